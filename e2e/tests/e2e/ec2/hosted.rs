use std::collections::BTreeSet;

use slipway_e2e::boot::Machine;
use slipway_e2e::ec2::{DISCOVERY, PROFILE, QUEUE, ROLE, class_and_pool};
use slipway_e2e::host_or_skip;

use super::*;

fn object(version: &str, kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec})
}

fn listed(account: &Account, service: &str, operation: &str, field: &str) -> Vec<Value> {
    account.cloud.call(service, operation, json!({}))[field].as_array().cloned().unwrap_or_default()
}

fn pod_routes(account: &Account) -> Vec<Value> {
    let tables = account.cloud.call("ec2", "DescribeRouteTables", json!({"RouteTableIds": [account.route_table]}));
    tables["RouteTables"][0]["Routes"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|one| one["GatewayId"] != "local")
        .cloned()
        .collect()
}

#[test]
fn a_real_kubelet_joins_from_an_instance_s_user_data_and_deleting_the_cluster_leaves_nothing() {
    let mut slipway = host_or_skip!();
    let (account, team) = start_on_ec2(&mut slipway);
    let [class, pool] = class_and_pool("default");
    apply_at_once(&team, &list([class, pool, workload("web", json!({})), service("web", "LoadBalancer")]));

    let instance = wait_for_instances(&account, 1).remove(0);
    let (id, address) = (text(&instance["InstanceId"]), text(&instance["PrivateIpAddress"]));
    let machine = Machine::boot(&slipway, "team", id, address.parse().ok(), &account.user_data(&instance));
    let claim = || team.get("nodeclaims")["items"][0].clone();
    let claim = until("the claim is ready", claim, |claim| condition(claim, "Ready")["status"] == "True");
    let node = team.get(&format!("node {id}"));
    assert_eq!((&claim["status"]["nodeName"], &claim["status"]["imageID"]), (&json!(id), &json!(account.image)));
    assert_eq!(node["spec"]["providerID"], provider_id(&instance));
    assert_eq!(node["metadata"]["labels"][INSTANCE_TYPE], instance["InstanceType"]);
    // The sandbox has the host's processors, and a t3.medium's two cores reserve 70m.
    let millicores = |of: &str| slipway_api::quantity::parse("cpu", text(&node["status"][of]["cpu"])).unwrap();
    assert_eq!(millicores("capacity") - millicores("allocatable"), 70);
    wait_for_replicas(&team, "web", 1);
    until("its serving certificate is approved", || team.run("get csr"), |all| !all.contains("Pending"));

    let route = until("its pods have a route", || pod_routes(&account), |routes| routes.len() == 1).remove(0);
    assert_eq!((&route["DestinationCidrBlock"], text(&route["InstanceId"])), (&node["spec"]["podCIDR"], id));
    let service = team.get("service web");
    let balancer = listed(&account, "elbv2", "DescribeLoadBalancers", "LoadBalancers").remove(0);
    assert_eq!(service["status"]["loadBalancer"]["ingress"][0]["hostname"], balancer["DNSName"]);
    let group = listed(&account, "elbv2", "DescribeTargetGroups", "TargetGroups").remove(0);
    assert_eq!(group["Port"], service["spec"]["ports"][0]["nodePort"]);
    let targets =
        || account.cloud.call("elbv2", "DescribeTargetHealth", json!({"TargetGroupArn": group["TargetGroupArn"]}));
    until("it is a target", targets, |all| all["TargetHealthDescriptions"][0]["Target"]["Id"] == id);

    drop(machine);
    slipway.run("delete team");
    assert_eq!((account.instances(), pod_routes(&account)), (vec![], vec![]));
    for (service, operation, field) in [
        ("ec2", "DescribeLaunchTemplates", "LaunchTemplates"),
        ("elbv2", "DescribeLoadBalancers", "LoadBalancers"),
        ("elbv2", "DescribeTargetGroups", "TargetGroups"),
    ] {
        assert_eq!(listed(&account, service, operation, field), [""; 0], "{field}");
    }
    assert_eq!(
        distinct(&listed(&account, "iam", "ListInstanceProfiles", "InstanceProfiles"), "/InstanceProfileName").len(),
        1
    );
    let records = || slipway.management().names("configmaps -n slipway-system -l slipway.dev/ec2-record");
    until("no record is left", records, Vec::is_empty);
}

#[test]
#[ignore = "slow: run by `cargo xtask test --full`"]
fn each_generation_launches_is_replaced_for_a_new_image_and_is_drained_when_interrupted() {
    let mut slipway = host_or_skip!();
    let (account, team) = start_on_ec2(&mut slipway);
    let (tagged, [in_a, in_b]) = (json!({DISCOVERY: "demo"}), account.subnets.clone());
    let script = |generation: &str| format!("#!/bin/sh\necho from {generation}\n");

    let [mut class, pool] = class_and_pool("default");
    class["spec"]["subnetSelectorTerms"] = json!([{"id": in_a}]);
    (class["spec"]["tags"], class["spec"]["userData"]) = (json!({"made-by": "v1"}), json!(script("v1")));
    let beta_class = json!({
        "amiFamily": "AL2023", "role": ROLE, "tags": {"made-by": "v1beta1"}, "userData": script("v1beta1"),
        "subnetSelectorTerms": [{"id": in_b}], "securityGroupSelectorTerms": [{"name": "nodes"}],
    });
    let beta_pool = json!({
        "template": {"spec": {"nodeClassRef": {"name": "beta"}, "requirements": [], "kubelet": {"maxPods": 21}}},
        "disruption": {"consolidationPolicy": "WhenEmpty", "consolidateAfter": "1h", "expireAfter": "Never"},
    });
    let template = |generation: &str| json!({"subnetSelector": {"aws-ids": in_b}, "securityGroupSelector": tagged, "tags": {"made-by": generation}});
    let mut with_script = template("v1alpha1");
    with_script["userData"] = json!(script("v1alpha1"));
    let provisioner = |name: &str, spec: Value| object("karpenter.sh/v1alpha5", "Provisioner", name, spec);
    // Two classes and two pools are called `default`.
    let objects = [
        class,
        pool,
        object("karpenter.k8s.aws/v1beta1", "EC2NodeClass", "beta", beta_class),
        object("karpenter.sh/v1beta1", "NodePool", "beta", beta_pool),
        object("karpenter.k8s.aws/v1alpha1", "AWSNodeTemplate", "default", with_script),
        provisioner("default", json!({"providerRef": {"name": "default"}, "kubeletConfiguration": {"maxPods": 22}})),
        provisioner("inline", json!({"provider": template("inline")})),
    ];
    let (of_pool, of_provisioner) = ("karpenter.sh/nodepool", "karpenter.sh/provisioner-name");
    let generations = [
        ("v1", of_pool, "default", &in_a, 1, 110),
        ("v1beta1", of_pool, "beta", &in_b, 2, 21),
        ("v1alpha1", of_provisioner, "default", &in_b, 2, 22),
        ("inline", of_provisioner, "inline", &in_b, 2, 110),
    ];
    apply_at_once(&team, &list(objects));
    team.apply(&list(generations.map(|(name, label, pool, ..)| workload(name, json!({label: pool})))));

    let kubelets = Kubelets::new(&account, &team, false);
    for (name, label, pool, subnet, hop_limit, max_pods) in generations {
        let instance = kubelets.home_of(name, |_| true);
        assert_eq!((&instance["SubnetId"], &instance["ImageId"]), (&json!(subnet), &json!(account.image)), "{name}");
        assert_eq!((text(&instance["Tags"]["made-by"]), text(&instance["Tags"][label])), (name, pool));
        assert_eq!(instance["Tags"]["slipway.dev/cluster-id"], slipway.id_of("team"));
        assert_eq!(instance["MetadataOptions"]["HttpPutResponseHopLimit"], hop_limit, "{name}");
        let user_data = account.user_data(&instance);
        assert_eq!(user_data.contains(&format!("echo from {name}\n")), name != "inline", "{user_data}");
        assert!(user_data.replace(['"', '\\', ' '], "").contains(&format!("maxPods:{max_pods}")), "{user_data}");
    }
    let template = team.get("awsnodetemplate default");
    assert_eq!(
        (&template["status"]["subnets"][0]["id"], text(&template["status"]["instanceProfile"])),
        (&json!(in_b), PROFILE)
    );
    assert!(template["metadata"]["annotations"]["karpenter.k8s.aws/nodetemplate-hash"].is_string(), "{template}");
    assert_eq!(team.get("provisioner default")["status"]["resources"]["nodes"], "1");
    assert_eq!(account.instances().len(), 4);

    let newer = account.release_image("second");
    // An inline class waits for its next regular look.
    team.run("annotate ec2nodeclasses,awsnodetemplates --all look=again");
    let homes = generations.map(|(name, ..)| kubelets.home_of(name, |instance| instance["ImageId"] == newer));
    kubelets.until("the old instances are gone", || account.instances().len(), |count| *count == 4);
    let versions =
        || distinct(&items(&team, "ec2nodeclasses,awsnodetemplates,provisioners"), "/metadata/resourceVersion");
    kubelets.until("their claims are gone", || team.names("nodeclaims").len(), |count| *count == 4);

    warn_of_interruption(&account, QUEUE, &homes[0]);
    let before = versions();
    kubelets.home_of("v1", |instance| instance["InstanceId"] != homes[0]["InstanceId"]);
    let remaining = || distinct(&account.instances(), "/InstanceId");
    kubelets.until("it is terminated", remaining, |ids| !ids.contains(text(&homes[0]["InstanceId"])));
    assert_eq!(versions(), before, "a settled class is not written to");

    let catalog = slipway.run("catalog");
    assert!(catalog.lines().any(|line| line.starts_with("m5.large,0.096")), "{catalog}");
    assert!(slipway.json("plan --cluster team")["currentCostPerHour"].as_f64().unwrap() > 0.1);
}

#[test]
#[ignore = "slow: run by `cargo xtask test --full`"]
fn clusters_that_share_route_tables_get_pod_ranges_of_their_own() {
    let mut slipway = host_or_skip!();
    slipway.up();
    let (_account, management) = (Account::open(&slipway), slipway.management());
    let allow =
        |range: &str| management.patch("provider ec2", json!({"spec": {"ec2": {"allow": {"podRanges": [range]}}}}));
    allow("10.240.0.0/21");
    // With a version that there is not, no control plane is started.
    let new = |name: &str, providers: &str| cluster(name, json!({"version": "v1.1.1", "providers": [providers]}));
    let tried = || {
        management.attempt("create --dry-run=server -o json -f -", &[], new("a", "ec2").to_string().as_bytes()).unwrap()
    };
    until("pods have no default", tried, |made| !made.contains("\"pods\""));
    let range_of = |name: &str| {
        let look = || management.get(&format!("cluster {name}"))["spec"]["network"]["pods"][0].clone();
        text(&until("it has a pod range", look, Value::is_string)).to_owned()
    };

    management.apply(&list([new("a", "ec2"), new("b", "ec2"), new("at-home", "local")]));
    let (a, b) = (range_of("a"), range_of("b"));
    assert_eq!(BTreeSet::from([a.as_str(), b.as_str()]), ["10.240.0.0/22", "10.240.4.0/22"].into());
    assert_eq!(range_of("at-home"), "10.244.0.0/16");
    for pods in [json!(["10.9.0.0/16"]), Value::Null] {
        let change = json!({"spec": {"network": {"pods": pods}}}).to_string();
        let refusal = management.attempt("patch cluster a --type=merge -p", &[&change], b"").unwrap_err();
        assert!(refusal.contains("cannot be changed"), "{refusal}");
    }

    management.apply(&new("late", "ec2"));
    let ready = || condition(&management.get("cluster late"), "Ready");
    until("it says what it lacks", ready, |ready| text(&ready["message"]).contains("allow.podRanges"));
    slipway.run("delete b");
    assert_eq!(range_of("late"), b);
}
