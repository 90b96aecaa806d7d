# For a Prometheus without the operator: list this file under scrape_config_files. It names the jobs as the chart's
# ServiceMonitors do, which the alerts and the dashboard rely on.
scrape_configs:
  - job_name: lockstep
    kubernetes_sd_configs:
      - role: pod
        selectors:
          - {role: pod, label: app.kubernetes.io/name=lockstep}
    relabel_configs:
      - {source_labels: [__meta_kubernetes_pod_phase], regex: Running, action: keep}
      - source_labels: [__meta_kubernetes_pod_label_app_kubernetes_io_component]
        target_label: job
        replacement: lockstep-$1
      - {source_labels: [__meta_kubernetes_pod_name], target_label: pod}
