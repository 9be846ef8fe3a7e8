# What to do about each is in docs/operations.md.
groups:
  - name: throughline
    rules:
      - alert: ThroughlineStoreDown
        expr: throughline_store_up == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot write to Redis. Its live runs fail after two minutes."
      - alert: ThroughlineRunsFailing
        expr: |
          sum(increase(throughline_runs_total{outcome="failed"}[30m])) >= 3
          and sum(increase(throughline_runs_total{outcome="failed"}[30m]))
            / sum(increase(throughline_runs_total[30m])) > 0.05
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: More than 5% of runs fail.
      - alert: ThroughlineRefusingRuns
        expr: sum(rate(throughline_rejections_total{code=~"too_many_runs|store_unavailable|identity_unavailable|secret_mismatch|upstream_.*|service_credentials_failed|internal_error"}[5m])) by (code) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Requests are being refused with {{ $labels.code }}."
      - alert: ThroughlineRunsNotDurable
        expr: sum(increase(throughline_not_durable_runs_total[10m])) > 0
        labels: { severity: warning }
        annotations:
          summary: Some runs live in one process only, and would not survive its death.
      - alert: ThroughlineRepeatedTakeovers
        expr: sum(increase(throughline_takeovers_total[10m])) > 0
        for: 20m
        labels: { severity: warning }
        annotations:
          summary: Replicas keep dying, or keep being taken for dead.
      - alert: ThroughlineLegsInterrupted
        expr: |
          sum(increase(throughline_interruptions_total{cause!~"takeover|handover"}[30m]))
            / (sum(increase(throughline_runs_total[30m])) + sum(increase(throughline_checkpoints_total[30m]))) > 0.1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: More than 10% of legs break off, so tool calls are being repeated.
      - alert: ThroughlineSlowFollowUps
        expr: histogram_quantile(0.9, sum(rate(throughline_checkpoint_gap_seconds_bucket[30m])) by (le)) > 60
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Runs stand still for over a minute at their checkpoints.
