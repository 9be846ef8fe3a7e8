# What to do about each is in docs/monitoring.md. Each upstream is judged apart, so that a busy one hides no other.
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
          sum by (upstream) (increase(throughline_runs_total{outcome="failed"}[30m])) >= 3
          and sum by (upstream) (increase(throughline_runs_total{outcome="failed"}[30m]))
            / sum by (upstream) (increase(throughline_runs_total[30m])) > 0.05
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: 'More than 5% of the runs of {{ or $labels.upstream "the default upstream" }} fail.'
      - alert: ThroughlineRefusingRuns
        expr: sum(rate(throughline_rejections_total{code=~"too_many_runs|store_unavailable|identity_unavailable|secret_mismatch|upstream_(error|unreachable|invalid_response)|service_credentials_failed|internal_error"}[5m])) by (upstream, code) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: 'Requests for {{ or $labels.upstream "the default upstream" }} are being refused with {{ $labels.code }}.'
      - alert: ThroughlineMostlyUnprotected
        expr: |
          sum by (upstream) (increase(throughline_unprotected_total[30m])) >= 20
          and sum by (upstream) (increase(throughline_unprotected_total[30m]))
            > sum by (upstream) (increase(throughline_protected_total[30m]))
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: 'Most requests for {{ or $labels.upstream "the default upstream" }} get no protection.'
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
          sum by (upstream) (increase(throughline_interruptions_total{cause!~"takeover|handover"}[30m]))
            / (sum by (upstream) (increase(throughline_runs_total[30m])) + sum by (upstream) (increase(throughline_checkpoints_total[30m]))) > 0.1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: 'More than 10% of the legs of {{ or $labels.upstream "the default upstream" }} break off, so tokens or tool calls are being spent twice.'
      - alert: ThroughlineSlowFollowUps
        expr: histogram_quantile(0.9, sum(rate(throughline_checkpoint_gap_seconds_bucket[30m])) by (upstream, le)) > 60
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: 'Runs of {{ or $labels.upstream "the default upstream" }} stand still for over a minute at their checkpoints or pauses.'
      - alert: ThroughlineOutcomeUnknown
        expr: sum by (upstream) (increase(throughline_run_failures_total{code="outcome_unknown"}[30m])) > 0
        labels: { severity: warning }
        annotations:
          summary: 'An approved call or a background response of {{ or $labels.upstream "the default upstream" }} may have run with nobody told.'
      - alert: ThroughlineEdgeGaveUp
        expr: sum(increase(throughline_edge_give_ups_total[10m])) > 0
        labels: { severity: critical }
        annotations:
          summary: Clients behind an edge have lost their runs.
