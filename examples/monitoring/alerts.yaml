# Prometheus's rules for Slipway. They expect its targets in a job named slipway.
groups:
  - name: slipway
    rules:
      - alert: SlipwayHasNoLeader
        expr: absent(slipway_leader{job="slipway"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No Slipway runs its controllers, so no cluster scales, wakes or is repaired.
      - alert: SlipwayDataStoreDown
        expr: slipway_datastore_ready == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: DataStore {{ $labels.datastore }} does not answer, and neither do its clusters.
      - alert: SlipwayDiskFilling
        expr: slipway_state_disk_free_bytes < 2 * 1024 ^ 3
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The state directory has {{ $value | humanize1024 }}B left. etcd stops when it is full.
      - alert: SlipwayClusterNotReady
        expr: max by (cluster) (slipway_cluster_fault{condition="Ready"}) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Cluster {{ $labels.cluster }} is not ready. `slipway describe` says why.
      - alert: SlipwayBackupFailing
        expr: max by (cluster) (slipway_cluster_fault{condition="BackedUp"}) == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The scheduled backups of cluster {{ $labels.cluster }} fail.
      - alert: SlipwayClusterOverQuota
        expr: max by (cluster) (slipway_cluster_fault{condition="WithinQuota"}) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Cluster {{ $labels.cluster }} is over its storage quota, and refuses writes.
      - alert: SlipwaySiteOutOfReach
        expr: slipway_site_ready == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Site {{ $labels.site }} is out of reach.
      - alert: SlipwayProviderNotReady
        expr: slipway_provider_ready == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Provider {{ $labels.provider }} can launch nothing. `slipway doctor` says how to mend it.
      - alert: SlipwayProviderCallsFailing
        expr: sum by (provider, method) (rate(karpenter_cloudprovider_errors_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Calls of {{ $labels.method }} keep failing at Provider {{ $labels.provider }}.
      - alert: SlipwayControllerFailing
        expr: >-
          sum by (controller) (rate(controller_runtime_reconcile_total{job="slipway", result="error"}[5m]))
          > 0.5 * sum by (controller) (rate(controller_runtime_reconcile_total{job="slipway"}[5m]))
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Most steps of the controller "{{ $labels.controller }}" fail. Slipway's log says why.
      - alert: SlipwayPodsFitNowhere
        expr: karpenter_scheduler_unschedulable_pods_count{job="slipway"} > 0
        for: 30m
        labels: {severity: info}
        annotations:
          summary: No node can be had for {{ $value }} pod(s) of cluster {{ $labels.cluster }}.
