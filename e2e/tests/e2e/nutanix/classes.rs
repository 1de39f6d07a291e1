//! Settings that cannot be used.

use slipway_e2e::host_or_skip;
use slipway_e2e::prism::API_KEY;

use super::*;

#[test]
#[ignore = "slow: run by `cargo xtask test --full`"]
fn a_class_or_a_login_that_cannot_be_used_says_why_and_launches_nothing() {
    let mut slipway = host_or_skip!();
    let (prism, team) = start_on_nutanix(&mut slipway, Version::V4_0);
    let named = |name: &str| json!({"name": name});
    prism.put_all(Kind::Image, ["secret", "debian-twin", "debian-twin"].map(named).into());
    prism.put(Kind::Cluster, named("secret"));
    prism.put(Kind::Subnet, named("secret"));
    prism.put(Kind::Subnet, json!({"name": "lan-a", "clusterReference": prism.id_of(Kind::Cluster, "pe-a")}));
    prism.put(Kind::Category, json!({"key": "secret", "value": "yes"}));
    let tiny = json!([{"name": "tiny", "cpu": 1, "memory": "512Mi", "pricePerHour": 1}]);
    let cases = [
        (json!({"image": "debian-13"}), "spec.image: Prism Central has no image \"debian-13\""),
        (json!({"image": "debian-twin"}), "more than one image"),
        (json!({"image": "secret"}), "not allowed by spec.nutanix.images"),
        (json!({"subnets": ["lan-9"]}), "spec.subnets: Prism Central has no subnet \"lan-9\""),
        (json!({"subnets": ["secret"]}), "not allowed by spec.nutanix.subnets"),
        (json!({"subnets": ["lan-a"], "clusters": ["pe-b"]}), "in cluster \"pe-b\": Prism Central has no subnet"),
        (json!({"clusters": ["pe-z"]}), "spec.clusters: Prism Central has no cluster \"pe-z\""),
        (json!({"clusters": ["secret"]}), "not allowed by spec.nutanix.clusters"),
        (json!({"categories": {"team": "it's"}}), "spec.categories: Prism Central has no category"),
        (json!({"categories": {"secret": "yes"}}), "not allowed by spec.nutanix.categories"),
        (json!({"categories": {"SlipwayCluster": "another"}}), "Slipway's own"),
        (json!({"diskSize": "1Gi"}), "spec.diskSize: the image needs at least 2Gi"),
        (json!({"shapes": tiny}), "spec.shapes[0].memory"),
        (json!({"userData": "#cloud-config\n- ["}), "cloud-config"),
        (json!({"userData": format!("#!/bin/sh\n#{}", "x".repeat(17_000))}), "the limit is"),
    ];
    let objects = (0..).zip(&cases).flat_map(|(index, case)| class_and_pool(&format!("case-{index}"), case.0.clone()));
    apply_at_once(&team, &list(objects.chain([deployment("web", 1, "1")])));
    for (index, (_, cause)) in cases.iter().enumerate() {
        wait_for_condition(&team, &format!("nodepool case-{index}"), "NodeClassReady", "False", cause);
    }

    let management = slipway.management();
    prism.accept(None, Some(API_KEY));
    wait_for_condition(&management, "provider nutanix", "Ready", "False", "refuses the credentials");
    assert_eq!(prism.count("POST *"), 0);
    // It mends the first class.
    prism.put(Kind::Image, named("debian-13"));
    give_credentials(&management, "api_key", json!({"apiKey": API_KEY}));
    wait_for_launched(&management, &prism, 1);
    assert_eq!(prism.requests(CREATE)[0].login, "key");

    management.patch("provider nutanix", json!({"spec": {"nutanix": {"certificateSHA256": "ab".repeat(32)}}}));
    wait_for_condition(&management, "provider nutanix", "Ready", "False", "certificate");
    management.patch("provider nutanix", json!({"spec": {"nutanix": {"certificateSHA256": prism.sha256}}}));
    wait_for_condition(&management, "provider nutanix", "Ready", "True", "");
    let log = std::fs::read_to_string(slipway.path("log")).unwrap();
    assert!(!log.contains(PASSWORD) && !log.contains(API_KEY), "{log}");
}
