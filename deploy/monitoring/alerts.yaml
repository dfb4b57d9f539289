# Every process reports the same values for a group, so each rule takes the maximum across them.
groups:
  - name: strait
    rules:
      # Looks back, so that automatic restarts do not make it flap.
      - alert: StraitGroupFailed
        expr: max by (group, kind, stream) (max_over_time(strait_group_state{state="failed"}[2m])) == 1
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.group }} stopped on an error. Run `strait status {{ $labels.group }}` for the error and its fix, then start it again."

      - alert: StraitGroupDown
        expr: max by (group, kind, stream) (strait_group_state{state="down"}) == 1
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.group }} is silent. Start it again, or check that its host reaches Kafka."

      - alert: StraitTableNotCovered
        expr: max by (group, kind, stream) (strait_group_state{state="uncovered"}) == 1
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "The stream of {{ $labels.group }} lacks a selected table. Run `strait status {{ $labels.group }}` for the table and its fix."

      - alert: StraitGroupStopped
        expr: max by (group, kind, stream) (strait_group_state{state="stopped"}) == 1
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.group }} has been stopped for 30 minutes, and changes pile up for it. Start it, or run `strait drop {{ $labels.group }}` if it is done for good."

      - alert: StraitGroupRetrying
        expr: max by (group, kind, stream) (strait_group_state{state="retrying"}) == 1
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.group }} has been retrying for 10 minutes. Run `strait status {{ $labels.group }}` for the reason, and mend that server or change. It then goes on by itself."

      - alert: StraitGroupUnreachable
        expr: max by (group, kind, stream) (strait_group_reachable) == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "The state of {{ $labels.group }} is unknown, because Kafka or its target does not answer. Run `strait check {{ $labels.group }}`."

      - alert: StraitLagHigh
        expr: max by (group, kind, stream) (strait_lag_seconds) > 300
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.group }} is {{ $value | humanizeDuration }} behind. Run `strait status` to see whether the capture or the sink is late. A busy sink may need more workers."

      - alert: StraitTablesParked
        expr: max by (group, kind, stream) (strait_tables{state="parked"}) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.group }} has parked {{ $value }} of its tables. Run `strait status {{ $labels.group }}` for the row at fault, and mend it on the target."

      - alert: StraitChangesDiscarded
        expr: max by (group, kind, stream, table, target) (increase(strait_discards_total[15m])) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.group }} discarded changes to {{ $labels.target }}. Read its discard file, mend the cause, and run `strait sink {{ $labels.group }} --replay FILE`."

      - alert: StraitWarnings
        expr: max by (group, kind, stream) (strait_warnings) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.group }} has warnings. Run `strait status {{ $labels.group }}`, and act on them before they stop it."

      # Without a manager, this is how a failed group shows: its process has ended, and its metrics with it.
      - alert: StraitTargetDown
        expr: up{job="strait"} == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "Prometheus cannot scrape {{ $labels.instance }}. If the process has ended, read its log. If it runs, check STRAIT_TOKEN and STRAIT_HOSTS."

      - alert: StraitTargetMissing
        expr: absent(up{job="strait"})
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "Prometheus knows no Strait process. Check that one is deployed, and that its scrape job is named strait."
