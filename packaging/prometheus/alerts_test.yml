# promtool test rules alerts_test.yml
# Each alert is checked once when it must be silent, and once when it must fire.
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - series: up{job="egret",instance="one"}
        values: 1x9 0x10
    alert_rule_test:
      - { alertname: EgretDown, eval_time: 9m }
      - alertname: EgretDown
        eval_time: 13m
        exp_alerts:
          - exp_labels: { severity: critical, instance: one, job: egret }
            exp_annotations:
              summary: Prometheus cannot reach this replica.
  - interval: 1m
    input_series:
      - series: egret_audit_up{instance="one"}
        values: 1x9 0x10
    alert_rule_test:
      - { alertname: EgretAuditLogDown, eval_time: 10m }
      - alertname: EgretAuditLogDown
        eval_time: 12m
        exp_alerts:
          - exp_labels: { severity: critical, instance: one }
            exp_annotations:
              summary: The audit log cannot be written, so every request gets 503.
  - interval: 1m
    input_series:
      - series: egret_store_up{instance="one"}
        values: 1x9 0x10
    alert_rule_test:
      - { alertname: EgretStoreDown, eval_time: 10m }
      - alertname: EgretStoreDown
        eval_time: 12m
        exp_alerts:
          - exp_labels: { severity: critical, instance: one }
            exp_annotations:
              summary: The store is unreachable. After store.maxStale, every request gets 503.
  - interval: 1m
    input_series:
      - series: egret_enforcement_up{instance="one"}
        values: 1x9 0x10
    alert_rule_test:
      - { alertname: EgretEnforcementDown, eval_time: 10m }
      - alertname: EgretEnforcementDown
        eval_time: 12m
        exp_alerts:
          - exp_labels: { severity: critical, instance: one }
            exp_annotations:
              summary: An enforcement task has stalled, so every request gets 503.
  - interval: 1m
    input_series:
      - series: egret_audit_lag_seconds{instance="one",destination="store"}
        values: 0 90 0x7 60+60x10
    alert_rule_test:
      - { alertname: EgretAuditLagging, eval_time: 3m }
      - alertname: EgretAuditLagging
        eval_time: 14m
        exp_alerts:
          - exp_labels: { severity: warning, instance: one, destination: store }
            exp_annotations:
              summary: Records are not reaching their destination, and may exist only on this replica's disk.
  - interval: 1m
    input_series:
      - series: egret_audit_lag_chains{instance="one",destination="otlp"}
        values: 0x9 3x40
    alert_rule_test:
      - { alertname: EgretAuditBacklog, eval_time: 30m }
      - alertname: EgretAuditBacklog
        eval_time: 45m
        exp_alerts:
          - exp_labels: { severity: warning, instance: one, destination: otlp }
            exp_annotations:
              summary: Records that ended processes left on this disk have still not been shipped.
  - interval: 1m
    input_series:
      - series: egret_audit_rejected_total{instance="one",destination="otlp"}
        values: 0x9 2x20
    alert_rule_test:
      - { alertname: EgretAuditRejected, eval_time: 9m }
      - alertname: EgretAuditRejected
        eval_time: 12m
        exp_alerts:
          - exp_labels: { severity: warning, instance: one, destination: otlp }
            exp_annotations:
              summary: The collector dropped records that it was sent, and they will not be sent again.
  - interval: 1m
    input_series:
      - series: egret_last_reload_failed{instance="one"}
        values: 0x9 1x10
    alert_rule_test:
      - { alertname: EgretReloadFailed, eval_time: 12m }
      - alertname: EgretReloadFailed
        eval_time: 16m
        exp_alerts:
          - exp_labels: { severity: warning, instance: one }
            exp_annotations:
              summary: The policy file does not load, so the previous policy is still in force.
  - interval: 1m
    input_series:
      - series: egret_policy_info{job="egret",instance="one",digest="a"}
        values: 1x30
      - series: egret_policy_info{job="egret",instance="two",digest="a"}
        values: 1x14 stale
      - series: egret_policy_info{job="egret",instance="two",digest="b"}
        values: _x15 1x15
    alert_rule_test:
      - { alertname: EgretPolicyDrift, eval_time: 14m }
      - alertname: EgretPolicyDrift
        eval_time: 27m
        exp_alerts:
          - exp_labels: { severity: warning, job: egret }
            exp_annotations:
              summary: The replicas have different policies. Run egret replicas.
  - interval: 1m
    input_series:
      - series: egret_ca_expiry_timestamp_seconds{instance="one"}
        values: 2592600x20
    alert_rule_test:
      - { alertname: EgretCaExpiring, eval_time: 9m }
      - alertname: EgretCaExpiring
        eval_time: 11m
        exp_alerts:
          - exp_labels: { severity: warning, instance: one }
            exp_annotations:
              summary: The certificate authority expires within 30 days. Run egret ca rotate.
  - interval: 1m
    input_series:
      - series: egret_agent_decisions_total{instance="one",agent="a",decision="deny"}
        values: 0x14 0+8x15
      - series: egret_agent_decisions_total{instance="two",agent="a",decision="deny"}
        values: 0+8x30
      - series: egret_agent_decisions_total{instance="one",agent="b",decision="allow"}
        values: 0+900x30
    alert_rule_test:
      - { alertname: EgretAgentOftenRefused, eval_time: 14m }
      - alertname: EgretAgentOftenRefused
        eval_time: 29m
        exp_alerts:
          - exp_labels: { severity: warning, agent: a }
            exp_annotations:
              summary: An agent was refused more than 100 times in ten minutes.
  - interval: 1m
    input_series:
      - series: egret_agent_bytes_total{instance="one",agent="a",direction="up"}
        values: 0x9 0+200000000x10
      - series: egret_agent_bytes_total{instance="one",agent="b",direction="down"}
        values: 0+900000000x20
    alert_rule_test:
      - { alertname: EgretAgentUploadingMuch, eval_time: 12m }
      - alertname: EgretAgentUploadingMuch
        eval_time: 19m
        exp_alerts:
          - exp_labels: { severity: warning, agent: a }
            exp_annotations:
              summary: An agent sent more than 1 GiB in an hour.
