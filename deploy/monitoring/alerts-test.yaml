# For `promtool test rules`. Each alert is quiet, fires once for two processes, and is quiet again.
rule_files:
  - alerts.yaml
evaluation_interval: 1m

tests:
  - name: a failure fires through a restart
    interval: 1m
    input_series:
      - series: 'strait_group_state{job="strait", instance="a", group="shop_in", kind="sink", stream="shop", state="failed"}'
        values: 0 0 1 0 1 0x10
      - series: 'strait_group_state{job="strait", instance="b", group="shop_in", kind="sink", stream="shop", state="failed"}'
        values: 0 0 1 0 1 0x10
    alert_rule_test:
      - { alertname: StraitGroupFailed, eval_time: 1m }
      - alertname: StraitGroupFailed
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: critical, group: shop_in, kind: sink, stream: shop }
            exp_annotations:
              summary: "shop_in stopped on an error. Run `strait status shop_in` for the error and its fix, then start it again."
      - { alertname: StraitGroupFailed, eval_time: 8m }

  - name: down
    interval: 1m
    input_series:
      - series: 'strait_group_state{job="strait", instance="a", group="shop_in", kind="sink", stream="shop", state="down"}'
        values: 0 1x4 0x5
      - series: 'strait_group_state{job="strait", instance="b", group="shop_in", kind="sink", stream="shop", state="down"}'
        values: 0 1x4 0x5
    alert_rule_test:
      - { alertname: StraitGroupDown, eval_time: 2m }
      - alertname: StraitGroupDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: critical, group: shop_in, kind: sink, stream: shop }
            exp_annotations:
              summary: "shop_in is silent. Start it again, or check that its host reaches Kafka."
      - { alertname: StraitGroupDown, eval_time: 6m }

  - name: uncovered
    interval: 1m
    input_series:
      - series: 'strait_group_state{job="strait", instance="a", group="shop_in", kind="sink", stream="shop", state="uncovered"}'
        values: 0 1x4 0x5
      - series: 'strait_group_state{job="strait", instance="b", group="shop_in", kind="sink", stream="shop", state="uncovered"}'
        values: 0 1x4 0x5
    alert_rule_test:
      - { alertname: StraitTableNotCovered, eval_time: 2m }
      - alertname: StraitTableNotCovered
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: critical, group: shop_in, kind: sink, stream: shop }
            exp_annotations:
              summary: "The stream of shop_in lacks a selected table. Run `strait status shop_in` for the table and its fix."
      - { alertname: StraitTableNotCovered, eval_time: 6m }

  - name: stopped
    interval: 1m
    input_series:
      - series: 'strait_group_state{job="strait", instance="a", group="shop_in", kind="sink", stream="shop", state="stopped"}'
        values: 0 1x34 0x5
      - series: 'strait_group_state{job="strait", instance="b", group="shop_in", kind="sink", stream="shop", state="stopped"}'
        values: 0 1x34 0x5
    alert_rule_test:
      - { alertname: StraitGroupStopped, eval_time: 30m }
      - alertname: StraitGroupStopped
        eval_time: 31m
        exp_alerts:
          - exp_labels: { severity: warning, group: shop_in, kind: sink, stream: shop }
            exp_annotations:
              summary: "shop_in has been stopped for 30 minutes, and changes pile up for it. Start it, or run `strait drop shop_in` if it is done for good."
      - { alertname: StraitGroupStopped, eval_time: 36m }

  - name: only a long outage fires
    interval: 1m
    input_series:
      - series: 'strait_group_state{job="strait", instance="a", group="shop_in", kind="sink", stream="shop", state="retrying"}'
        values: 1x5 0 1x12 0x5
      - series: 'strait_group_state{job="strait", instance="b", group="shop_in", kind="sink", stream="shop", state="retrying"}'
        values: 1x5 0 1x12 0x5
    alert_rule_test:
      - { alertname: StraitGroupRetrying, eval_time: 16m }
      - alertname: StraitGroupRetrying
        eval_time: 17m
        exp_alerts:
          - exp_labels: { severity: critical, group: shop_in, kind: sink, stream: shop }
            exp_annotations:
              summary: "shop_in has been retrying for 10 minutes. Run `strait status shop_in` for the reason, and mend that server or change. It then goes on by itself."
      - { alertname: StraitGroupRetrying, eval_time: 20m }

  - name: unreachable only when no process gets an answer
    interval: 1m
    input_series:
      - series: 'strait_group_reachable{job="strait", instance="a", group="shop_in", kind="sink", stream="shop"}'
        values: 0x20
      - series: 'strait_group_reachable{job="strait", instance="b", group="shop_in", kind="sink", stream="shop"}'
        values: 1x9 0x6 1x5
    alert_rule_test:
      - { alertname: StraitGroupUnreachable, eval_time: 14m }
      - alertname: StraitGroupUnreachable
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: critical, group: shop_in, kind: sink, stream: shop }
            exp_annotations:
              summary: "The state of shop_in is unknown, because Kafka or its target does not answer. Run `strait check shop_in`."
      - { alertname: StraitGroupUnreachable, eval_time: 17m }

  - name: lag is not added up across processes
    interval: 1m
    input_series:
      - series: 'strait_lag_seconds{job="strait", instance="a", group="shop_in", kind="sink", stream="shop"}'
        values: 200x9 600x6 2x5
      - series: 'strait_lag_seconds{job="strait", instance="b", group="shop_in", kind="sink", stream="shop"}'
        values: 200x9 600x6 2x5
    alert_rule_test:
      - { alertname: StraitLagHigh, eval_time: 14m }
      - alertname: StraitLagHigh
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, group: shop_in, kind: sink, stream: shop }
            exp_annotations:
              summary: "shop_in is 10m 0s behind. Run `strait status` to see whether the capture or the sink is late. A busy sink may need more workers."
      - { alertname: StraitLagHigh, eval_time: 17m }

  - name: parked tables are counted once
    interval: 1m
    input_series:
      - series: 'strait_tables{job="strait", instance="a", group="shop_in", kind="sink", stream="shop", state="parked"}'
        values: 0 2x7 0x5
      - series: 'strait_tables{job="strait", instance="b", group="shop_in", kind="sink", stream="shop", state="parked"}'
        values: 0 2x7 0x5
      - series: 'strait_tables{job="strait", instance="a", group="shop_in", kind="sink", stream="shop", state="following"}'
        values: 3x15
    alert_rule_test:
      - { alertname: StraitTablesParked, eval_time: 5m }
      - alertname: StraitTablesParked
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: warning, group: shop_in, kind: sink, stream: shop }
            exp_annotations:
              summary: "shop_in has parked 2 of its tables. Run `strait status shop_in` for the row at fault, and mend it on the target."
      - { alertname: StraitTablesParked, eval_time: 9m }

  - name: new discards fire, and old ones do not, also in a new process
    interval: 1m
    input_series:
      - series: 'strait_discards_total{job="strait", instance="a", group="shop_in", kind="sink", stream="shop", table="public.orders", target="shop.orders"}'
        values: 4x19 5x30
      - series: 'strait_discards_total{job="strait", instance="b", group="shop_in", kind="sink", stream="shop", table="public.orders", target="shop.orders"}'
        values: _x10 4x9 5x30
    alert_rule_test:
      - { alertname: StraitChangesDiscarded, eval_time: 19m }
      - alertname: StraitChangesDiscarded
        eval_time: 21m
        exp_alerts:
          - exp_labels: { severity: warning, group: shop_in, kind: sink, stream: shop, table: public.orders, target: shop.orders }
            exp_annotations:
              summary: "shop_in discarded changes to shop.orders. Read its discard file, mend the cause, and run `strait sink shop_in --replay FILE`."
      - { alertname: StraitChangesDiscarded, eval_time: 40m }

  - name: warnings
    interval: 1m
    input_series:
      - series: 'strait_warnings{job="strait", instance="a", group="shop_in", kind="sink", stream="shop"}'
        values: 0 1x17 0x5
      - series: 'strait_warnings{job="strait", instance="b", group="shop_in", kind="sink", stream="shop"}'
        values: 0 1x17 0x5
    alert_rule_test:
      - { alertname: StraitWarnings, eval_time: 15m }
      - alertname: StraitWarnings
        eval_time: 16m
        exp_alerts:
          - exp_labels: { severity: warning, group: shop_in, kind: sink, stream: shop }
            exp_annotations:
              summary: "shop_in has warnings. Run `strait status shop_in`, and act on them before they stop it."
      - { alertname: StraitWarnings, eval_time: 19m }

  - name: one process cannot be scraped
    interval: 1m
    input_series:
      - series: 'up{job="strait", instance="a"}'
        values: 1 0x4 1x5
      - series: 'up{job="strait", instance="b"}'
        values: 1x10
      - series: 'up{job="other", instance="c"}'
        values: 0x10
    alert_rule_test:
      - { alertname: StraitTargetDown, eval_time: 2m }
      - alertname: StraitTargetDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: critical, job: strait, instance: a }
            exp_annotations:
              summary: "Prometheus cannot scrape a. If the process has ended, read its log. If it runs, check STRAIT_TOKEN and STRAIT_HOSTS."
      - { alertname: StraitTargetDown, eval_time: 6m }

  - name: no process is known
    interval: 1m
    input_series:
      - series: 'up{job="strait", instance="a"}'
        values: 1 1 stale _x7 1x5
      - series: 'up{job="other", instance="c"}'
        values: 1x15
    alert_rule_test:
      - { alertname: StraitTargetMissing, eval_time: 6m }
      - alertname: StraitTargetMissing
        eval_time: 7m
        exp_alerts:
          - exp_labels: { severity: critical, job: strait }
            exp_annotations:
              summary: "Prometheus knows no Strait process. Check that one is deployed, and that its scrape job is named strait."
      - { alertname: StraitTargetMissing, eval_time: 11m }
