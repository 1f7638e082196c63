# For Prometheus's `rule_files`. Scrape each node's listen.metrics, in a job named "bastion".
groups:
  - name: bastion
    rules:
      - alert: BastionDown
        expr: up{job="bastion"} == 0 or absent(up{job="bastion"})
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "A node cannot be scraped"
      - alert: BastionNotReady
        expr: min by (instance) (bastion_ready) == 0
        for: 3m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} refuses actions; its /readyz says why"
      - alert: BastionDatabaseAway
        expr: min by (instance) (bastion_database_up) == 0
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot read or write the database; its log says why"
      - alert: BastionSealingLate
        expr: max by (instance) (bastion_seal_age_seconds) > 45
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} is not sealing its log, and refuses actions at 120 seconds"
      - alert: BastionWorkerDown
        expr: bastion_worker_up == 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "Worker {{ $labels.worker }} of {{ $labels.instance }} does not answer"
      - alert: BastionDiskLow
        expr: min by (instance) (bastion_disk_free_bytes) < 2 * 1024 ^ 3
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has under 2 GB for its journal and recordings"
      - alert: BastionDiskShort
        expr: max by (instance) (bastion_disk_short) == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} is ending sessions that record much, and refuses all once its disk is full"
      - alert: BastionSessionLimit
        expr: sum by (instance, limit) (increase(bastion_session_limits_total[10m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} refused or ended a session, by the limit {{ $labels.limit }}"
      - alert: BastionUploadsLate
        expr: max by (instance) (bastion_upload_backlog_seconds) > 300
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Recordings exist only on the disk of {{ $labels.instance }}"
      - alert: BastionConnectorMissing
        expr: min by (instance, connector) (bastion_connector_links) == 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "A worker of {{ $labels.instance }} has no link to the connector {{ $labels.connector }}"
      - alert: BastionOverloaded
        expr: histogram_quantile(0.99, rate(bastion_loop_lag_seconds_bucket[5m])) > 0.1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Worker {{ $labels.worker }} of {{ $labels.instance }} is slow enough for typing to lag"
