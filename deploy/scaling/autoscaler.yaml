# Needs an adapter that serves workqueue_depth, summed for each Pod, in the custom metrics API. For prometheus-adapter:
#
#   - seriesQuery: workqueue_depth{job=~".*reckon.*"}
#     resources: { overrides: { namespace: { resource: namespace }, pod: { resource: pod } } }
#     metricsQuery: sum by (<<.GroupBy>>) (avg_over_time(<<.Series>>{<<.LabelMatchers>>}[2m]))
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: reckon-reconciler
  namespace: reckon
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: reckon-reconciler }
  minReplicas: 3
  # A controller has 32 partitions, so workers beyond 32 would stay idle.
  maxReplicas: 16
  metrics:
    - type: Pods
      pods:
        metric: { name: workqueue_depth }
        target: { type: AverageValue, averageValue: "50" }
  # Each change moves partitions, so a short burst is not worth one.
  behavior:
    scaleUp: { stabilizationWindowSeconds: 60 }
    scaleDown: { stabilizationWindowSeconds: 600 }
