# Prometheus rules. For the Prometheus Operator, put `groups` under the `spec` of a PrometheusRule.
# They expect `namespace` and `job` labels, with "reckon" in the job's name, as deploy/pod-monitor.yaml gives. That keeps
# them off other controllers, which use some of the same metric names.
groups:
  - name: reckon
    rules:
      - alert: ReckonTargetDown
        expr: up{job=~".*reckon.*"} == 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} does not answer on /metrics."
      - alert: ReckonAbsent
        # The second half finds one installation among several, for an hour after its last Pod has gone.
        expr: >-
          absent(reckon_owned_partitions) or absent(reckon_writer_stuck_controllers)
          or absent(reckon_watch_age_seconds or reckon_cluster_ready)
          or (group by (namespace) (max_over_time(up{job=~".*reckon.*"}[1h])) unless (
          group by (namespace) (reckon_owned_partitions)
          * group by (namespace) (reckon_watch_age_seconds or reckon_cluster_ready)
          * group by (namespace) (reckon_writer_stuck_controllers)))
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: No watcher, no reconciler or no writer reports. Read their /readyz.
      - alert: ReckonPartitionsUnowned
        expr: sum by (namespace, controller) (reckon_owned_partitions) < 32
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "Only {{ $value }} of the 32 partitions of {{ $labels.controller }} have a worker."
      - alert: ReckonWatchStale
        expr: min by (namespace, source) (reckon_watch_age_seconds) > 300
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "The watch of {{ $labels.source }} has been silent for {{ $value | humanizeDuration }}."
      - alert: ReckonApiUnreachable
        # Watchers that cannot reach the cluster take turns at trying, so no watch grows old enough to be stale.
        expr: >-
          sum by (namespace, instance, host) (rate(rest_client_requests_total{job=~".*reckon.*", code="<error>"}[5m])) > 0
          unless sum by (namespace, instance, host) (rate(rest_client_requests_total{job=~".*reckon.*", code!="<error>"}[5m])) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} gets no answer from {{ $labels.host }}."
      - alert: ReckonClusterNotReady
        expr: max by (namespace, fleet, cluster) (reckon_cluster_ready) == 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The cluster {{ $labels.cluster }} is not ready. `reckon status` says why."
      - alert: ReckonLagging
        # Every worker reads the whole log, so their lags do not add up.
        expr: max by (namespace, controller) (reckon_lag_events) > 1000
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "A worker of {{ $labels.controller }} is {{ $value }} events behind the log. Give it more CPU, or narrow the inputs."
      - alert: ReckonQueueSlow
        expr: >-
          histogram_quantile(0.99, sum by (namespace, controller, le)
          (rate(workqueue_queue_duration_seconds_bucket{job=~".*reckon.*"}[10m]))) > 5
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Keys of {{ $labels.controller }} wait long for a run. Add reconcilers, or raise its concurrency."
      - alert: ReckonReconcileErrors
        expr: >-
          sum by (namespace, controller) (rate(controller_runtime_reconcile_errors_total{job=~".*reckon.*"}[10m]))
          / sum by (namespace, controller) (rate(controller_runtime_reconcile_total{job=~".*reckon.*"}[10m])) > 0.1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of the runs of {{ $labels.controller }} fail."
      - alert: ReckonKeysFailing
        expr: sum by (namespace, controller) (reckon_failing_keys) > 0
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.controller }} has had failing keys for an hour."
      - alert: ReckonKeyQuarantined
        expr: sum by (namespace, controller) (reckon_quarantined_keys) > 0
        labels: { severity: warning }
        annotations:
          summary: "The code of {{ $labels.controller }} ends a worker on {{ $value }} of its keys. `reckon status` names them."
      - alert: ReckonControllerStuck
        expr: >-
          max by (namespace, controller) (reckon_stuck_controllers) > 0
          or max by (namespace, controller) (reckon_writer_stuck_controllers) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.controller }} cannot do its work. `reckon status` says why."
      - alert: ReckonRolloutHalted
        expr: max by (namespace, controller) (reckon_rollout_halted) > 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "The new revision of {{ $labels.controller }} fails where the old one did not. `reckon status` says how."
      - alert: ReckonHistoryShort
        # A young installation's history is short too, but its streams have room.
        expr: >-
          max by (namespace) (reckon_history_seconds) < max by (namespace) (reckon_history_window_seconds) / 4
          unless max by (namespace) (reckon_stream_bytes / reckon_stream_max_bytes) < 0.5
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "History goes back only {{ $value | humanizeDuration }}. `reckon status` says who uses it. Raise bus.maxBytes."
      - alert: ReckonApiErrors
        expr: >-
          sum by (namespace, host) (rate(rest_client_requests_total{job=~".*reckon.*", code=~"401|403|5..|<error>"}[10m]))
          / sum by (namespace, host) (rate(rest_client_requests_total{job=~".*reckon.*"}[10m])) > 0.1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of the requests to {{ $labels.host }} fail or are not allowed."
      - alert: ReckonStreamNearlyFull
        # Compaction gives up history from 70%, and what lagging controllers hold from 80%. Publishers stop short of 90%.
        expr: max by (namespace, stream) (reckon_stream_bytes / (reckon_stream_max_bytes > 0)) > 0.8
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.stream }} is {{ $value | humanizePercentage }} full, and takes nothing from 90%. Raise bus.maxBytes."
      - alert: ReckonUnreadableMessages
        # The second half catches the first message, which starts the series.
        expr: >-
          increase(reckon_unreadable_messages_total[15m]) > 0
          or (reckon_unreadable_messages_total > 0 unless reckon_unreadable_messages_total offset 15m)
        labels: { severity: warning }
        annotations:
          summary: "The {{ $labels.service }} cannot read messages in {{ $labels.stream }}. Its log says why."
      - alert: ReckonBusUnstable
        expr: increase(reckon_bus_joins_total[15m]) > 5
        labels: { severity: warning }
        annotations:
          summary: "The {{ $labels.service }} keeps losing its connection to NATS."
      - alert: ReckonWebhookFailing
        expr: sum by (namespace, webhook) (rate(reckon_webhook_reviews_total{result=~"error|timeout"}[5m])) > 0
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: "The webhook at {{ $labels.webhook }} throws or times out."
      - alert: ReckonWebhookUnregistered
        expr: max by (namespace, cluster) (reckon_webhook_registered) == 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "No replica can check the webhooks' registration in cluster {{ $labels.cluster }}."
      - alert: ReckonWebhookCertificateExpiring
        expr: reckon_webhook_certificate_expiry_timestamp_seconds - time() < 7 * 86400
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "The webhook's certificate expires in {{ $value | humanizeDuration }}."
