# For `promtool test rules`. Each alert is silent on a healthy Slipway, and fires on a broken one.
rule_files: [../examples/monitoring/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'slipway_leader{job="slipway"}', values: 1x90}
      - {series: 'slipway_datastore_ready{datastore="default"}', values: 1x40 0 1x48}
      - {series: slipway_state_disk_free_bytes, values: 9000000000x90}
      - {series: 'slipway_cluster_fault{cluster="a/b", condition="PodsPlaceable"}', values: 1x90}
      - {series: 'slipway_site_ready{site="local"}', values: 1x90}
      - {series: 'slipway_provider_ready{provider="ec2"}', values: 0x5 1x84}
      - {series: 'karpenter_cloudprovider_errors_total{provider="ec2", method="Create"}', values: 0x10 3x79}
      - {series: 'controller_runtime_reconcile_total{job="slipway", controller="Machine", result="error"}', values: 0+1x90}
      - {series: 'controller_runtime_reconcile_total{job="slipway", controller="Machine", result="success"}', values: 0+9x90}
      - {series: 'karpenter_scheduler_unschedulable_pods_count{job="slipway", cluster="a/b"}', values: 4x10 0x79}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertstate="firing"}[90m])
        eval_time: 90m
        exp_samples: []
  - interval: 1m
    input_series:
      - {series: 'slipway_datastore_ready{datastore="default"}', values: 0x90}
      - {series: slipway_state_disk_free_bytes, values: 1000000000x90}
      - {series: 'slipway_cluster_fault{cluster="a/b", condition="Ready"}', values: 1x90}
      - {series: 'slipway_cluster_fault{cluster="a/b", condition="BackedUp"}', values: 1x90}
      - {series: 'slipway_cluster_fault{cluster="a/b", condition="WithinQuota"}', values: 1x90}
      - {series: 'slipway_site_ready{site="east"}', values: 0x90}
      - {series: 'slipway_provider_ready{provider="ec2"}', values: 0x90}
      - {series: 'karpenter_cloudprovider_errors_total{provider="ec2", method="Create"}', values: 0+1x90}
      - {series: 'controller_runtime_reconcile_total{job="slipway", controller="Machine", result="error"}', values: 0+9x90}
      - {series: 'controller_runtime_reconcile_total{job="slipway", controller="Machine", result="success"}', values: 0+1x90}
      - {series: 'karpenter_scheduler_unschedulable_pods_count{job="slipway", cluster="a/b"}', values: 4x90}
    promql_expr_test:
      - expr: count(count by (alertname) (ALERTS{alertstate="firing"}))
        eval_time: 90m
        exp_samples: [{labels: "{}", value: 11}]
