# promtool test rules alerts_test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a service is down, or cut off from PostgreSQL, only if all of its replicas are
    interval: 1m
    input_series:
      - {series: 'skerry_database_up{component="runs", instance="a"}', values: 1x2 stale}
      - {series: 'skerry_database_up{component="runs", instance="b"}', values: 1x20}
      - {series: 'skerry_database_up{component="fleets", instance="c"}', values: 1x2 stale}
      - {series: 'skerry_database_up{component="offers", instance="d"}', values: 0x20}
      - {series: 'skerry_database_up{component="offers", instance="e"}', values: 1x20}
      - {series: 'skerry_database_up{component="metering", instance="f"}', values: 0x20}
      - {series: 'skerry_database_up{component="agent-gateway", instance="g"}', values: 1x20}
    alert_rule_test:
      - {alertname: SkerryServiceDown, eval_time: 4m}
      - alertname: SkerryServiceDown
        eval_time: 10m
        exp_alerts:
          - exp_labels: {component: fleets, severity: critical}
            exp_annotations: {summary: No replica of fleets can be scraped. Read its log.}
      - alertname: SkerryDatabaseUnreachable
        eval_time: 10m
        exp_alerts:
          - exp_labels: {component: metering, severity: critical}
            exp_annotations: {summary: No replica of metering can read PostgreSQL.}

  - name: users' own mistakes are no failures
    interval: 1m
    input_series:
      - {series: 'skerry_rpcs_total{component="runs", code="OK"}', values: 0+90x20}
      - {series: 'skerry_rpcs_total{component="runs", code="INTERNAL"}', values: 0+10x20}
      - {series: 'skerry_rpcs_total{component="fleets", code="NOT_FOUND"}', values: 0+90x20}
      - {series: 'skerry_rpcs_total{component="fleets", code="UNAVAILABLE"}', values: 0+1x20}
    alert_rule_test:
      - alertname: SkerryCallsFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {component: runs, severity: critical}
            exp_annotations: {summary: runs fails 10% of its calls. Read its log.}

  - name: queues, where a short outage is no alarm
    interval: 1m
    input_series:
      - {series: 'skerry_queue_lag_seconds{component="runs", queue="steer", instance="a"}', values: 40x20}
      - {series: 'skerry_queue_lag_seconds{component="runs", queue="steer", instance="b"}', values: 40x20}
      - {series: 'skerry_queue_lag_seconds{component="runs", queue="route", instance="a"}', values: 20x20}
      - {series: 'skerry_queue_lag_seconds{component="runs", queue="route", instance="b"}', values: 20x20}
      - {series: 'skerry_queue_batches_total{component="fleets", queue="usage", outcome="delayed"}', values: 0+3x20}
      - {series: 'skerry_queue_batches_total{component="fleets", queue="updates", outcome="delayed"}', values: 0x5 3x15}
      - {series: 'skerry_queue_batches_total{component="fleets", queue="updates", outcome="done"}', values: 0+9x20}
    alert_rule_test:
      - alertname: SkerryQueueBehind
        eval_time: 10m
        exp_alerts:
          - exp_labels: {component: runs, queue: steer, severity: warning}
            exp_annotations: {summary: The steer queue of runs is 40s behind.}
      - alertname: SkerryQueueFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {component: fleets, queue: usage, severity: warning}
            exp_annotations: {summary: The usage queue of fleets keeps failing. Its log says why.}

  - name: starts
    interval: 1m
    input_series:
      - {series: 'skerry_submit_to_start_seconds_bucket{job="slow", le="1800.0"}', values: 0+8x30}
      - {series: 'skerry_submit_to_start_seconds_bucket{job="slow", le="3600.0"}', values: 0+10x30}
      - {series: 'skerry_submit_to_start_seconds_bucket{job="slow", le="+Inf"}', values: 0+10x30}
      - {series: 'skerry_submit_to_start_seconds_bucket{job="quick", le="1800.0"}', values: 0+19x30}
      - {series: 'skerry_submit_to_start_seconds_bucket{job="quick", le="3600.0"}', values: 0+20x30}
      - {series: 'skerry_submit_to_start_seconds_bucket{job="quick", le="+Inf"}', values: 0+20x30}
    alert_rule_test:
      - alertname: SkerryStartsSlow
        eval_time: 30m
        exp_alerts:
          - exp_labels: {job: slow, severity: warning}
            exp_annotations:
              summary: A tenth of jobs wait over 30 minutes to start. `skerry ps` says what for.

  - name: hosts are counted once, however many replicas report them
    interval: 1m
    input_series:
      - {series: 'skerry_hosts{project="main", backend="aws", state="unreachable", instance="a"}', values: 2x40}
      - {series: 'skerry_hosts{project="main", backend="aws", state="unreachable", instance="b"}', values: 2x40}
      - {series: 'skerry_hosts{project="main", backend="aws", state="busy", instance="a"}', values: 9x40}
      - {series: 'skerry_hosts{project="main", backend="aws", state="terminating", instance="a"}', values: 1x40}
      - {series: 'skerry_hosts{project="main", backend="(own)", state="terminating", instance="a"}', values: 1x40}
    alert_rule_test:
      - alertname: SkerryHostsUnwell
        eval_time: 15m
        exp_alerts:
          - exp_labels: {project: main, backend: aws, state: unreachable, severity: warning}
            exp_annotations: {summary: "Hosts that are unreachable in project main: 2. See `skerry fleet list`."}
      - {alertname: SkerryMachinesNotDeleted, eval_time: 15m}
      - alertname: SkerryMachinesNotDeleted
        eval_time: 35m
        exp_alerts:
          - exp_labels: {project: main, backend: aws, severity: critical}
            exp_annotations:
              summary: aws is not deleting machines of project main, which may still cost money.

  - name: spend, where a project with no past has jumped too
    interval: 1m
    input_series:
      - {series: 'skerry_spend_usd_per_hour{project="steady"}', values: 100x150}
      - {series: 'skerry_run_spend_usd_per_hour{project="steady"}', values: 88x150}
      - {series: 'skerry_spend_usd_per_hour{project="growing"}', values: 20x120 60x30}
      - {series: 'skerry_run_spend_usd_per_hour{project="growing"}', values: 15x120 55x30}
      - {series: 'skerry_spend_usd_per_hour{project="small"}', values: 1x120 9x30}
      - {series: 'skerry_spend_usd_per_hour{project="new"}', values: _x120 70x30}
    alert_rule_test:
      - alertname: SkerryIdleSpend
        eval_time: 145m
        exp_alerts:
          - exp_labels: {project: steady, severity: warning}
            exp_annotations: {summary: Project steady pays $12.00 an hour for capacity that no run holds.}
      - alertname: SkerrySpendJumped
        eval_time: 145m
        exp_alerts:
          - exp_labels: {project: growing, severity: warning}
            exp_annotations:
              summary: Project growing spends $60.00 an hour, over twice its peak of the day before.
          - exp_labels: {project: new, severity: warning}
            exp_annotations:
              summary: Project new spends $70.00 an hour, over twice its peak of the day before.
