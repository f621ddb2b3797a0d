# Each fault starts at about minute 150: too young to alert at minute 152, and alerting at 190.
rule_files: [../contrib/prometheus/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="nodeagent",instance="a"}', values: 1x150 0x50}
      - {series: 'up{job="nodeagent",instance="b"}', values: 1x200}
    alert_rule_test:
      - {eval_time: 152m, alertname: NodeagentDown}
      - eval_time: 190m
        alertname: NodeagentDown
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, job: nodeagent}
            exp_annotations: {summary: "a: the agent is down; see `systemctl status nodeagent`"}
  - interval: 1m
    input_series:
      - {series: 'nodeagent_heartbeat_timestamp_seconds{instance="a"}', values: 0+60x150 9000x50}
    alert_rule_test:
      - {eval_time: 152m, alertname: NodeagentDown}
      - eval_time: 190m
        alertname: NodeagentDown
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "a: the agent is down; see `systemctl status nodeagent`"}
  - interval: 1m
    input_series:
      - {series: 'nodeagent_advert_confirmed{instance="a",scheduler="htcondor"}', values: 1x148 0x50}
    alert_rule_test:
      - {eval_time: 152m, alertname: NodeagentAdvertUnconfirmed}
      - eval_time: 190m
        alertname: NodeagentAdvertUnconfirmed
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, scheduler: htcondor}
            exp_annotations: {summary: "a: htcondor lacks the advert; run `nodeagent doctor`"}
  - interval: 1m
    input_series:
      - {series: 'nodeagent_attribute{instance="a",name="NODE_IS_HEALTHY"}', values: 1x148 0x50}
      - {series: 'nodeagent_attribute{instance="a",name="HAS_R"}', values: 0x200}
    alert_rule_test:
      - {eval_time: 152m, alertname: NodeagentNodeUnhealthy}
      - eval_time: 190m
        alertname: NodeagentNodeUnhealthy
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, name: NODE_IS_HEALTHY}
            exp_annotations: {summary: "a: run `nodeagent explain NODE_IS_HEALTHY`"}
  - interval: 1m
    input_series:
      - {series: 'nodeagent_probe_status{instance="a",status="stuck",target="x.org"}', values: 0x148 1x50}
    alert_rule_test:
      - {eval_time: 152m, alertname: NodeagentProbeStuck}
      - eval_time: 190m
        alertname: NodeagentProbeStuck
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, status: stuck, target: x.org}
            exp_annotations: {summary: "a: x.org hangs; free its mount with `umount -f`"}
  - interval: 1m
    input_series:
      - {series: 'nodeagent_attribute{instance="a",name="HAS_CVMFS_x_org"}', values: 1x148 0x50}
      - {series: 'nodeagent_attribute{instance="b",name="HAS_CVMFS_x_org"}', values: 1x200}
    alert_rule_test:
      - {eval_time: 152m, alertname: NodeagentRepositoryLostAcrossPool}
      - eval_time: 190m
        alertname: NodeagentRepositoryLostAcrossPool
        exp_alerts:
          - exp_labels: {severity: critical, name: HAS_CVMFS_x_org}
            exp_annotations: {summary: "HAS_CVMFS_x_org is false on over a fifth of the nodes; check the proxies"}
  - interval: 1m
    input_series:
      - {series: 'nodeagent_cvmfs_revision{instance="a",repository="x.org"}', values: 1+1x30 31x170}
      - {series: 'nodeagent_cvmfs_revision{instance="b",repository="x.org"}', values: 1+1x200}
    alert_rule_test:
      - {eval_time: 152m, alertname: NodeagentRepositoryStale}
      - eval_time: 190m
        alertname: NodeagentRepositoryStale
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, repository: x.org}
            exp_annotations: {summary: "a: x.org is over 2 hours behind the pool"}
  - interval: 1m
    input_series:
      - {series: 'nodeagent_reconfigs_total{instance="a"}', values: 0x150 1+1x50}
    alert_rule_test:
      - {eval_time: 152m, alertname: NodeagentReconfigsTooOften}
      - eval_time: 190m
        alertname: NodeagentReconfigsTooOften
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "a: an attribute flaps; see `journalctl -u nodeagent`"}
  - interval: 1m
    input_series:
      - {series: 'nodeagent_config_ok{instance="a"}', values: 1x148 0x50}
    alert_rule_test:
      - {eval_time: 152m, alertname: NodeagentConfigRejected}
      - eval_time: 190m
        alertname: NodeagentConfigRejected
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "a: the old config is in force; run `nodeagent check-config`"}
  - interval: 1m
    input_series:
      - {series: 'nodeagent_attribute{instance="a",name="SCRATCH_OK"}', values: 1x148 0x50}
    alert_rule_test:
      - {eval_time: 152m, alertname: NodeagentCheckFailing}
      - eval_time: 190m
        alertname: NodeagentCheckFailing
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, name: SCRATCH_OK}
            exp_annotations: {summary: "a: run `nodeagent explain SCRATCH_OK`"}
  - interval: 1m
    input_series:
      - {series: 'nodeagent_jobs_closures_in_a_row{instance="a"}', values: 0x148 1x10 2x40}
    alert_rule_test:
      - {eval_time: 152m, alertname: NodeagentBlackHole}
      - eval_time: 190m
        alertname: NodeagentBlackHole
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations: {summary: "a: jobs keep failing at once; run `nodeagent explain JOBS_OK`"}
  - interval: 1m
    input_series:
      - {series: 'nodeagent_attribute{instance="a",name="JOBS_OK"}', values: 1x148 0x50}
    alert_rule_test:
      - {eval_time: 152m, alertname: NodeagentPoolClosing}
      - eval_time: 190m
        alertname: NodeagentPoolClosing
        exp_alerts:
          - exp_labels: {severity: critical, name: JOBS_OK}
            exp_annotations: {summary: "JOBS_OK is false on over a fifth of the nodes; run `nodeagent pool`"}
  - interval: 1m
    input_series:
      - {series: 'nodeagent_gate_jobs_total{instance="a",verdict="returned"}', values: 0x148 0+1x50}
    alert_rule_test:
      - {eval_time: 152m, alertname: NodeagentGateTrouble}
      - eval_time: 190m
        alertname: NodeagentGateTrouble
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, verdict: returned}
            exp_annotations: {summary: "a: many jobs were returned at the gate; run `nodeagent status`"}
