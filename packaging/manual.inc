[EXIT STATUS]
0 is success, 1 a failure or a negative answer, 2 bad usage or bad config.
.B status
exits as monitoring plugins do: 0 OK, 1 warning, 2 critical, 3 unknown.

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
