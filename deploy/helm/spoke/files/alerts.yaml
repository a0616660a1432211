# Prometheus alert rules for Spoke. Each alert keeps the labels of the process that raised it.
groups:
  - name: spoke
    rules:
      - alert: SpokeStageDown
        expr: group by (namespace, job) (max_over_time(spoke_build_info[1h])) unless group by (namespace, job) (spoke_build_info)
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: No process of {{ $labels.job }} answers.
          description: Read the last lines of its log, which give the cause and the next step.
      - alert: SpokeProblem
        expr: spoke_problem == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.subject }} has been failing for 10 minutes."
          description: Run `spoke status` for the cause and the next step.
      - alert: SpokePollStale
        # A stream that this process polled often is held to 30 minutes. Slower listings and models are left out.
        expr: spoke_source_poll_age_seconds > 1800 and resets(spoke_source_poll_age_seconds[6h]) > 24
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.stream }} has not been polled for 30 minutes."
          description: HubSpot is down, a scope was lost, or the day's budget has run out. Run `spoke status`.
      - alert: SpokeProcessorBehind
        expr: min_over_time(spoke_raw_lag_messages[15m]) > 100
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The processor has been behind for 15 minutes.
          description: Run `spoke check` to see which queries are recomputed whole.
      - alert: SpokeTargetStalled
        expr: min_over_time(spoke_target_lag_messages[30m]) > 0 and increase(spoke_target_written_rows_total[30m]) == 0
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: "Target {{ $labels.target }} has rows waiting and has taken none for 30 minutes."
          description: Nothing is lost while the topics keep the changes. Run `spoke status`.
      - alert: SpokeBudgetLow
        expr: spoke_budget_remaining_calls < 0.02 * spoke_budget_allowed_calls
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: The day's share of API calls is almost spent.
          description: Polls and writes slow down until the account's midnight. Raise hubspot.daily_share, or read less.
      - alert: SpokeRateLimited
        expr: >-
          sum without (status) (rate(spoke_hubspot_calls_total{status="429"}[15m]))
          > 0.05 * sum without (status) (rate(spoke_hubspot_calls_total[15m]))
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: HubSpot answers 429 to more than 5% of {{ $labels.lane }} calls.
          description: Another program is spending from the same token or account.
      - alert: SpokeRowsSetAside
        expr: delta(spoke_stream_rows{stream="rejects"}[1h]) > 0
        for: 15m
        labels: { severity: info }
        annotations:
          summary: More rows were set aside in the last hour.
          description: Run `spoke rejects` for the reasons.
      - alert: SpokeSyncHeld
        expr: spoke_sync_held_rows > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Sync {{ $labels.sync }} holds {{ $value }} rows for approval."
          description: Check that its source is right, then run `spoke approve {{ $labels.sync }}`.
