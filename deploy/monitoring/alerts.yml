# Prometheus's alert rules for Skerry. Every replica repeats the gauges, so those take a `max`.
groups:
  - name: skerry-control-plane
    rules:
      - alert: SkerryServiceDown
        expr: >-
          absent(skerry_database_up{component="runs"})
          or absent(skerry_database_up{component="fleets"})
          or absent(skerry_database_up{component="offers"})
          or absent(skerry_database_up{component="metering"})
          or absent(skerry_database_up{component="agent-gateway"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No replica of {{ $labels.component }} can be scraped. Read its log."

      - alert: SkerryDatabaseUnreachable
        expr: max by (job, component) (skerry_database_up) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No replica of {{ $labels.component }} can read PostgreSQL."

      - alert: SkerryCallsFailing
        expr: >-
          sum by (job, component) (rate(skerry_rpcs_total{code=~"INTERNAL|UNKNOWN|UNAVAILABLE"}[5m]))
          / sum by (job, component) (rate(skerry_rpcs_total[5m])) > 0.05
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.component }} fails {{ $value | humanizePercentage }} of its calls. Read its log."

      - alert: SkerryQueueBehind
        expr: max by (job, component, queue) (skerry_queue_lag_seconds) > 30
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.queue }} queue of {{ $labels.component }} is {{ $value | humanizeDuration }} behind."

      - alert: SkerryQueueFailing
        expr: sum by (job, component, queue) (rate(skerry_queue_batches_total{outcome!="done"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.queue }} queue of {{ $labels.component }} keeps failing. Its log says why."

  - name: skerry-work
    rules:
      - alert: SkerryStartsSlow
        expr: >-
          histogram_quantile(0.9, sum by (job, le) (rate(skerry_submit_to_start_seconds_bucket[1h])))
          > 1800
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A tenth of jobs wait over 30 minutes to start. `skerry ps` says what for.

      - alert: SkerryHostsUnwell
        expr: max by (job, project, backend, state) (skerry_hosts{state=~"unreachable|unhealthy"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Hosts that are {{ $labels.state }} in project {{ $labels.project }}: {{ $value }}. See `skerry fleet list`."

  - name: skerry-spend
    rules:
      - alert: SkerryMachinesNotDeleted
        expr: max by (job, project, backend) (skerry_hosts{state="terminating", backend!="(own)"}) > 0
        for: 30m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.backend }} is not deleting machines of project {{ $labels.project }}, which may still cost money."

      - alert: SkerryIdleSpend
        expr: >-
          max by (job, project) (skerry_spend_usd_per_hour)
          - max by (job, project) (skerry_run_spend_usd_per_hour) > 10
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: 'Project {{ $labels.project }} pays ${{ $value | printf "%.2f" }} an hour for capacity that no run holds.'

      - alert: SkerrySpendJumped
        expr: >-
          max by (job, project) (skerry_spend_usd_per_hour) > 50
          unless max by (job, project) (skerry_spend_usd_per_hour)
          <= 2 * max by (job, project) (max_over_time(skerry_spend_usd_per_hour[1d] offset 1h))
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: 'Project {{ $labels.project }} spends ${{ $value | printf "%.2f" }} an hour, over twice its peak of the day before.'
