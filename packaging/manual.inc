[EXAMPLES]
.TP
.B nodeagent probe cvmfs gpu
What two probes find now.
.TP
.B nodeagent status
What is wrong, held or overridden on this node.
.TP
.B nodeagent explain NODE_IS_HEALTHY
Why the node is closed, and until when.
.TP
.B nodeagent override NODE_IS_HEALTHY=false \-\-for 2h \-\-reason 'new disk'
Close the node to new jobs for a while.
.TP
.B nodeagent check\-config \-\-print
The merged config, with each key's file.
.TP
.B nodeagent pool
The whole pool, from any machine that can query the collector.
.TP
.B nodeagent pool \-\-submit job.sub
How many nodes could run a job, and which clause shuts out the others.

[EXIT STATUS]
0 is success, 1 a failure or a negative answer, 2 bad usage or bad config.
.B status
and
.B pool
exit as monitoring plugins do: 0 OK, 1 warning, 2 critical, 3 unknown.

[FILES]
.TP
.I /etc/nodeagent/nodeagent.toml
The config, followed by the files in conf.d beside it.
.TP
.I /run/nodeagent/startd.conf
The attributes, as HTCondor config.
.TP
.I /usr/share/doc/nodeagent/
The manual.
