use rustix::process::Signal;
use slipway_e2e::ec2::class_and_pool;
use slipway_e2e::host_or_skip;

use super::*;

fn static_pool(name: &str, replicas: usize) -> Value {
    let [_, mut pool] = class_and_pool("default");
    (pool["metadata"]["name"], pool["spec"]["replicas"]) = (json!(name), json!(replicas));
    pool
}

fn wait_for_launched(team: &Kubectl, count: usize) {
    let ids = || distinct(&items(team, "nodeclaims"), "/status/providerID").iter().filter(|id| !id.is_empty()).count();
    until(&format!("{count} claims have an instance of their own"), ids, |ids| *ids == count);
}

#[test]
#[ignore = "slow: run by `cargo xtask test --full`"]
fn a_class_that_cannot_be_used_says_why_and_launches_nothing() {
    let mut slipway = host_or_skip!();
    let (account, team) = start_on_ec2(&mut slipway);
    let foreign = json!({"Name": "theirs", "ImageLocation": "111122223333/x", "Architecture": "x86_64"});
    let foreign = account.cloud.call("ec2", "RegisterImage", foreign)["ImageId"].take();
    let other_subnet = account.cloud.call("ec2", "DescribeSubnets", json!({}))["Subnets"][0]["SubnetId"].take();
    let cases = [
        (json!({"subnetSelectorTerms": [{"tags": {"a": "b"}}]}), "SubnetsReady", "subnetSelectorTerms match nothing"),
        (json!({"subnetSelectorTerms": [{"id": other_subnet}]}), "SubnetsReady", "allow.subnets"),
        (json!({"securityGroupSelectorTerms": [{"name": "default"}]}), "SecurityGroupsReady", "allow.securityGroups"),
        (json!({"amiSelectorTerms": [{"alias": "al2023@v19990101"}]}), "AMIsReady", "amiSelectorTerms match nothing"),
        (json!({"amiFamily": "Custom", "amiSelectorTerms": [{"id": foreign}]}), "AMIsReady", "allow.imageOwners"),
        (json!({"role": "nodes/admin"}), "InstanceProfileReady", "admin is not in spec.ec2.allow.roles"),
        (json!({"userData": "#".repeat(17_000)}), "ValidationSucceeded", "the limit is 16384"),
        (json!({"tags": {"slipway.dev/installation": "x"}}), "ValidationSucceeded", "says who owns a machine"),
        (
            json!({"placementGroupSelector": {"name": "x"}}),
            "ValidationSucceeded",
            "placementGroupSelector is not supported",
        ),
    ];
    let objects = cases.iter().enumerate().flat_map(|(index, (fields, ..))| {
        let [mut class, pool] = class_and_pool(&format!("case-{index}"));
        class["spec"].as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        [class, pool]
    });
    apply_at_once(&team, &list(objects.chain([workload("web", json!({}))])));
    let expect = |what: String, kind: &str, cause: &str| {
        let look = || condition(&team.get(&what), kind);
        until(&format!("{what} says {cause:?}"), look, |one| {
            one["status"] == "False" && text(&one["message"]).contains(cause)
        });
    };
    for (index, (_, kind, cause)) in cases.iter().enumerate() {
        expect(format!("ec2nodeclass case-{index}"), kind, cause);
        expect(format!("nodepool case-{index}"), "NodeClassReady", cause);
    }

    account.cloud.refuse_credentials(true);
    apply_at_once(&team, &list(class_and_pool("good")));
    until(
        "it is refused",
        || condition(&team.get("ec2nodeclass good"), "Ready"),
        |one| one["reason"] == "CredentialsRefused",
    );
    assert_eq!(account.cloud.calls("CreateFleet"), 0);
    account.cloud.refuse_credentials(false);
    team.run("annotate ec2nodeclass good look=again");
    wait_for_instances(&account, 1);
    assert!(!std::fs::read_to_string(slipway.path("log")).unwrap().contains(slipway_e2e::aws::SECRET_ACCESS_KEY));
}

#[test]
#[ignore = "slow: run by `cargo xtask test --full`"]
fn lost_replies_a_crash_and_shortages_buy_nothing_twice_and_only_our_own_leaks_are_collected() {
    let mut slipway = host_or_skip!();
    let (account, team) = start_on_ec2(&mut slipway);
    let ([class, _], cloud) = (class_and_pool("default"), &account.cloud);
    cloud.set_page_size(2);
    cloud.sell_out("t3.medium", "*", "*");
    apply_at_once(&team, &list([class, static_pool("fixed", 1)]));
    let first = wait_for_instances(&account, 1).remove(0);
    assert_eq!(first["InstanceType"], "c5.large");

    let stray = |installation: &Value| {
        let tags =
            json!([{"ResourceType": "instance", "Tags": [{"Key": "slipway.dev/installation", "Value": installation}]}]);
        let launch = json!({"ImageId": account.image, "MinCount": 1, "MaxCount": 1, "TagSpecifications": tags});
        text(&cloud.call("ec2", "RunInstances", launch)["Instances"][0]["InstanceId"]).to_owned()
    };
    let (leaked, foreign) = (stray(&first["Tags"]["slipway.dev/installation"]), stray(&json!("another")));

    cloud.hide_new_instances(Duration::from_secs(20));
    cloud.lose_replies("CreateFleet", 1);
    team.run("scale nodepool fixed --replicas=4");
    wait_for_launched(&team, 4);

    cloud.lose_replies("CreateFleet", 1000);
    team.run("scale nodepool fixed --replicas=7");
    wait_for_instances(&account, 7 + 2);
    slipway.signal(Signal::KILL);
    cloud.lose_replies("CreateFleet", 0);
    slipway.up();
    wait_for_launched(&team, 7);

    let running = || distinct(&account.instances(), "/InstanceId");
    let running = until("the leak is collected", running, |ids| !ids.contains(&leaked));
    assert!(running.contains(&foreign) && running.len() == 7 + 1, "{running:?}");
    assert_eq!(account.instances_in(&["terminated"]).len(), 1);

    cloud.call("ec2", "TerminateInstances", json!({"InstanceIds": [first["InstanceId"]]}));
    let claimed = || distinct(&items(&team, "nodeclaims"), "/status/providerID");
    until("its claim is given up", claimed, |ids| !ids.contains(&provider_id(&first)));
}

#[test]
#[ignore = "slow: run by `cargo xtask test --full`"]
fn machines_outlast_a_provider_that_points_elsewhere_for_a_while() {
    let mut slipway = host_or_skip!();
    let (account, team) = start_on_ec2(&mut slipway);
    let ([class, _], management) = (class_and_pool("default"), slipway.management());
    apply_at_once(&team, &list([class, static_pool("fixed", 2)]));
    let machines = || items(&management, "machines -A");
    let have_addresses =
        |all: &Vec<Value>| all.len() == 2 && all.iter().all(|one| one["status"]["addresses"].is_array());
    let before = distinct(&until("they are listed", machines, have_addresses), "/metadata/uid");
    let point_at = |region: &str, reason: &str| {
        management.patch("provider ec2", json!({"spec": {"ec2": {"region": region}}}));
        until(&format!("they are {reason}"), machines, |all| {
            all.iter().all(|one| condition(one, "Ready")["reason"] == reason)
        });
    };
    point_at("us-west-2", "Unhealthy");
    // Longer than an instance may go unlisted.
    std::thread::sleep(Duration::from_secs(100));
    point_at("us-east-1", "Running");
    std::thread::sleep(Duration::from_secs(45));
    assert_eq!((distinct(&machines(), "/metadata/uid"), account.instances().len()), (before, 2));
}

#[test]
#[ignore = "slow: run by `cargo xtask test --full`"]
fn five_hundred_launches_under_a_throttle_all_finish_and_none_twice() {
    let mut slipway = host_or_skip!();
    let (account, team) = start_on_ec2(&mut slipway);
    account.cloud.throttle(50, 5);
    // Each pool's machines have other tags, so that there are more batches than the bucket has tokens.
    let ([class, _], pools) = (class_and_pool("default"), (0..100).map(|pool| static_pool(&format!("pool-{pool}"), 5)));
    apply_at_once(&team, &list(pools.chain([class])));
    wait_for_launched(&team, 500);
    assert!(account.cloud.calls("CreateFleet") >= 100);
    assert_eq!(account.instances_in(&["pending", "running", "terminated"]).len(), 500);
}
