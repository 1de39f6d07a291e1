use slipway_e2e::ec2::class_and_pool;
use slipway_e2e::host_or_skip;

use super::*;
use crate::attached::{attach, existing};

const FINALIZER: &str = "karpenter.sh/termination";

/// An instance with its Node and NodeClaim, as Karpenter leaves them.
fn launched_by_karpenter(kubelets: &Kubelets, name: &str, eks_cluster: &str) -> Value {
    let (account, theirs) = (kubelets.account, kubelets.cluster);
    let tags = [(format!("kubernetes.io/cluster/{eks_cluster}"), "owned"), ("karpenter.sh/nodepool".into(), "default")];
    let launch = json!({
        "ImageId": account.image, "InstanceType": "m5.large", "MinCount": 1, "MaxCount": 1,
        "SubnetId": account.subnets[0], "SecurityGroupIds": [account.group],
        "TagSpecifications": [{"ResourceType": "instance", "Tags": tags.map(|(key, value)| json!({"Key": key, "Value": value}))}],
    });
    let instance = account.cloud.call("ec2", "RunInstances", launch)["Instances"][0].take();
    let labels = json!({
        INSTANCE_TYPE: "m5.large", ZONE: "us-east-1a", CAPACITY_TYPE: "on-demand", "karpenter.sh/nodepool": "default",
        "karpenter.sh/registered": "true", "karpenter.sh/initialized": "true", "claim": name,
    });
    kubelets.register(&instance, labels.clone());
    let hashes = json!({"karpenter.sh/nodepool-hash": "1234", "karpenter.sh/nodepool-hash-version": "v3"});
    let claim = json!({
        "apiVersion": "karpenter.sh/v1",
        "kind": "NodeClaim",
        "metadata": {"name": name, "labels": labels, "annotations": hashes, "finalizers": [FINALIZER]},
        "spec": class_and_pool("default")[1]["spec"]["template"]["spec"],
    });
    apply_at_once(theirs, &claim);
    let conditions = ["Launched", "Registered", "Initialized", "Ready"].map(|kind| {
        json!({"type": kind, "status": "True", "reason": kind, "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"})
    });
    let status = json!({"providerID": provider_id(&instance), "nodeName": kubelets.name_of(&instance), "conditions": conditions});
    theirs.patch(&format!("nodeclaim {name} --subresource=status"), json!({"status": status}));
    instance
}

#[test]
#[ignore = "slow: run by `cargo xtask test --full`"]
fn karpenter_s_nodes_are_taken_over_and_handed_back_and_no_other_is_touched() {
    let Some(crds) = shared_data("karpenter/crds/v1.14.1") else { return };
    let mut slipway = host_or_skip!();
    slipway.up();
    let (account, management, theirs) = (Account::open(&slipway), slipway.management(), existing(&slipway, "own"));
    let eks = json!({"name": "prod", "version": "1.34", "roleArn": "arn:aws:iam::123456789012:role/eks", "resourcesVpcConfig": {}});
    let endpoint = account.cloud.call("eks", "CreateCluster", eks)["cluster"]["endpoint"].take();
    account.cloud.call("sqs", "CreateQueue", json!({"QueueName": "prod"}));
    let attached = json!([{"cluster": "default/theirs", "eksCluster": "prod", "interruptionQueue": "prod"}]);
    management.patch("provider ec2", json!({"spec": {"ec2": {"attached": attached}}}));

    theirs.attempt("apply --server-side -f", &[crds.to_str().unwrap()], b"").unwrap();
    let [class, mut pool] = class_and_pool("default");
    pool["spec"]["template"]["spec"]["taints"] = json!([{"key": "team", "effect": "PreferNoSchedule"}]);
    apply_at_once(&theirs, &list([class, pool]));
    let kubelets = Kubelets::new(&account, &theirs, true);
    let [kept, interrupted, forged] = [("kept", "prod"), ("interrupted", "prod"), ("forged", "another")]
        .map(|(name, eks_cluster)| launched_by_karpenter(&kubelets, name, eks_cluster));
    warn_of_interruption(&account, "prod", &interrupted);

    attach(&slipway, "theirs", "own").unwrap();
    theirs.apply(&workload("web", json!({"karpenter.k8s.aws/instance-family": "c5"})));
    let advice = || condition(&management.get("cluster theirs"), "NodesReady")["message"].take();
    kubelets.until("it advises", advice, |advice| text(advice).contains("would launch 1 node(s) and remove 0"));
    assert_eq!(
        (theirs.get("ec2nodeclass default")["status"].take(), management.names("machines -A")),
        (Value::Null, vec![])
    );
    assert_eq!(account.cloud.calls("CreateInstanceProfile"), 0);

    management.patch("cluster theirs", json!({"spec": {"controllers": {"autoscaler": "Active"}}}));
    let new = kubelets.home_of("web", |_| true);
    // Its stand-in kubelet has not registered the taint.
    assert_eq!(theirs.get(&format!("node {}", kubelets.name_of(&new)))["spec"]["taints"][0]["key"], "team");
    let user_data = account.user_data(&new);
    assert!(user_data.contains("NodeConfig") && user_data.contains(text(&endpoint)), "{user_data}");
    assert_eq!(
        (&new["Tags"]["kubernetes.io/cluster/prod"], &new["Tags"]["eks:eks-cluster-name"]),
        (&json!("owned"), &json!("prod"))
    );
    kubelets.until(
        "the interrupted one has gone",
        || theirs.names("nodeclaims"),
        |all| !all.contains(&"interrupted".into()),
    );
    theirs.expect_event("forged", "lacks the tags");
    assert_eq!(theirs.get("nodeclaim forged")["metadata"]["annotations"]["karpenter.sh/nodepool-hash"], "1234");
    let adopted = theirs.get("nodeclaim kept");
    assert_eq!((condition(&adopted, "Drifted"), &adopted["status"]["imageID"]), (Value::Null, &json!(account.image)));

    let mut plan = slipway.command("plan --context own --aws --region us-east-1 -o json");
    let context = theirs.run("config current-context");
    theirs.run(&format!("config rename-context {context} own"));
    plan.env("KUBECONFIG", slipway.path("own")).envs([
        ("AWS_ENDPOINT_URL", account.cloud.endpoint()),
        ("AWS_ACCESS_KEY_ID", slipway_e2e::aws::ACCESS_KEY_ID),
        ("AWS_SECRET_ACCESS_KEY", slipway_e2e::aws::SECRET_ACCESS_KEY),
        ("AWS_EC2_METADATA_DISABLED", "true"),
    ]);
    let plan: Value = serde_json::from_str(&slipway_e2e::tools::run(&mut plan)).unwrap();
    assert_eq!(plan["currentCostPerHour"], 0.277, "two m5.large and a c5.large");

    slipway.run("delete theirs");
    until("its Machines are forgotten", || management.names("machines -A"), Vec::is_empty);
    until("and its record", || management.names("configmaps -A -l slipway.dev/ec2-record"), Vec::is_empty);
    assert_eq!(distinct(&account.instances(), "/InstanceId"), distinct(&[kept, forged, new], "/InstanceId"));
    for claim in items(&theirs, "nodeclaims") {
        assert_eq!(claim["metadata"]["finalizers"], json!([FINALIZER]), "{claim}");
        assert_eq!(condition(&claim, "Ready")["status"], "True", "{claim}");
        assert!(theirs.get(&format!("node {}", text(&claim["status"]["nodeName"]))).is_object(), "{claim}");
    }
}
