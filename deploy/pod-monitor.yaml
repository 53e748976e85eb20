# For the Prometheus Operator: scrapes every Reckon service in the namespace, as the job "reckon".
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: reckon
  namespace: reckon
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      app.kubernetes.io/name: reckon
  podMetricsEndpoints:
    - port: metrics
      relabelings:
        - { sourceLabels: [__meta_kubernetes_pod_label_app_kubernetes_io_instance], targetLabel: installation }
    # The webhook's container, where it shares a Pod with the other services.
    - port: webhook-metrics
      relabelings:
        - { sourceLabels: [__meta_kubernetes_pod_label_app_kubernetes_io_instance], targetLabel: installation }
