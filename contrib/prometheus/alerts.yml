# Alerts for a pool. They expect the scrape job to be named "nodeagent".
groups:
  - name: nodeagent
    rules:
      - alert: NodeagentDown
        expr: up{job="nodeagent"} == 0 or time() - nodeagent_heartbeat_timestamp_seconds > 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }}: the agent is down; see `systemctl status nodeagent`"
      - alert: NodeagentAdvertUnconfirmed
        expr: nodeagent_advert_confirmed == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }}: {{ $labels.scheduler }} lacks the advert; run `nodeagent doctor`"
      - alert: NodeagentNodeUnhealthy
        expr: nodeagent_attribute{name=~"NODE_IS_HEALTHY|NODE_GPU_HEALTHY"} == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }}: run `nodeagent explain {{ $labels.name }}`"
      - alert: NodeagentCheckFailing
        expr: nodeagent_attribute{name=~".+_OK", name!="JOBS_OK"} == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }}: run `nodeagent explain {{ $labels.name }}`"
      - alert: NodeagentBlackHole
        expr: nodeagent_jobs_closures_in_a_row > 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }}: jobs keep failing at once; run `nodeagent explain JOBS_OK`"
      - alert: NodeagentPoolClosing
        expr: avg by (name) (nodeagent_attribute{name=~"NODE_IS_HEALTHY|.+_OK"}) < 0.8
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.name }} is false on over a fifth of the nodes; run `nodeagent pool`"
      - alert: NodeagentGateTrouble
        expr: increase(nodeagent_gate_jobs_total{verdict!="passed"}[1h]) > 20
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }}: many jobs were {{ $labels.verdict }} at the gate; run `nodeagent status`"
      - alert: NodeagentProbeStuck
        expr: nodeagent_probe_status{status="stuck"} == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }}: {{ $labels.target }} hangs; free its mount with `umount -f`"
      - alert: NodeagentRepositoryLostAcrossPool
        expr: avg by (name) (nodeagent_attribute{name=~"HAS_CVMFS_.+"}) < 0.8
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.name }} is false on over a fifth of the nodes; check the proxies"
      - alert: NodeagentRepositoryStale
        expr: >
          nodeagent_cvmfs_revision
          < on (repository) group_left max by (repository) (nodeagent_cvmfs_revision offset 2h)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }}: {{ $labels.repository }} is over 2 hours behind the pool"
      - alert: NodeagentReconfigsTooOften
        expr: increase(nodeagent_reconfigs_total[1h]) > 15 or increase(nodeagent_updates_total[1h]) > 21
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }}: an attribute flaps; see `journalctl -u nodeagent`"
      - alert: NodeagentConfigRejected
        expr: nodeagent_config_ok == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }}: the old config is in force; run `nodeagent check-config`"
