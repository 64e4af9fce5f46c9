# Alert rules for Egret. They assume that the scrape job is named "egret". The thresholds of the last
# two suit coding agents: change them to suit yours.
groups:
  - name: egret
    rules:
      - alert: EgretDown
        expr: up{job="egret"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: Prometheus cannot reach this replica.
      - alert: EgretAuditLogDown
        expr: egret_audit_up == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: The audit log cannot be written, so every request gets 503.
      - alert: EgretStoreDown
        expr: egret_store_up == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: The store is unreachable. After store.maxStale, every request gets 503.
      - alert: EgretEnforcementDown
        expr: egret_enforcement_up == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: An enforcement task has stalled, so every request gets 503.
      - alert: EgretAuditLagging
        expr: egret_audit_lag_seconds > 60
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: Records are not reaching their destination, and may exist only on this replica's disk.
      - alert: EgretAuditBacklog
        expr: egret_audit_lag_chains > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: Records that ended processes left on this disk have still not been shipped.
      - alert: EgretAuditRejected
        expr: increase(egret_audit_rejected_total[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: The collector dropped records that it was sent, and they will not be sent again.
      - alert: EgretReloadFailed
        expr: egret_last_reload_failed == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The policy file does not load, so the previous policy is still in force.
      - alert: EgretPolicyDrift
        expr: count by (job) (count by (job, digest) (egret_policy_info)) > 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: The replicas have different policies. Run egret replicas.
      - alert: EgretCaExpiring
        expr: egret_ca_expiry_timestamp_seconds - time() < 30 * 86400
        labels: { severity: warning }
        annotations:
          summary: The certificate authority expires within 30 days. Run egret ca rotate.
      - alert: EgretAgentOftenRefused
        expr: sum by (job, agent) (increase(egret_agent_decisions_total{decision="deny"}[10m])) > 100
        labels: { severity: warning }
        annotations:
          summary: An agent was refused more than 100 times in ten minutes.
      - alert: EgretAgentUploadingMuch
        expr: sum by (job, agent) (increase(egret_agent_bytes_total{direction="up"}[1h])) > 2 ^ 30
        labels: { severity: warning }
        annotations:
          summary: An agent sent more than 1 GiB in an hour.
