//! Lost replies, throttles, shortages and refusals.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::try_join_all;
use slipway_aws::{Aws, BlockDevice, FleetRequest, InstanceState, LaunchTemplateData, Tags};
use slipway_e2e::aws::Cloud;
use slipway_e2e::host_or_skip;

use super::{Site, client, tagged};

#[tokio::test]
async fn faults_launch_nothing_twice_and_fail_nothing_needlessly() {
    let host = host_or_skip!();
    let cloud = Cloud::start(&host);
    let (aws, site) = (client(&cloud), Site::new(&cloud));
    aws.create_launch_template("nodes", &site.template(), &Tags::new()).await.unwrap();
    lost_replies(&aws, &cloud, &site).await;
    shortage_and_delay(&aws, &cloud, &site).await;
    bad_requests(&aws, &cloud, &site).await;
    throttles(&aws, &cloud, &site).await;

    let ids = aws.create_fleet(&site.fleet("many", 1000)).await.unwrap().instance_ids;
    aws.terminate_instances(&ids).await.unwrap();
    let listed = aws.instances(&tagged("batch", "many")).await.unwrap();
    assert_eq!(listed.iter().filter(|one| one.state == InstanceState::Terminated).count(), 1000);
    assert_eq!(cloud.calls("TerminateInstances"), 2);
}

async fn lost_replies(aws: &Aws, cloud: &Cloud, site: &Site) {
    cloud.lose_replies("CreateFleet", 1);
    let lost = aws.create_fleet(&site.fleet("lost", 2)).await.unwrap_err();
    assert_eq!((lost.is_refusal(), lost.code(), cloud.calls("CreateFleet")), (false, None, 1));
    cloud.lose_replies("DescribeInstances", 2);
    let launched = aws.instances(&[]).await.unwrap();
    assert_eq!((launched.len(), cloud.calls("DescribeInstances")), (2, 3));

    let again = aws.create_fleet(&site.fleet("lost", 2)).await.unwrap();
    assert_eq!(again.instance_ids, Vec::from_iter(launched.iter().map(|one| one.id.clone())));
    let changed = aws.create_fleet(&site.fleet("lost", 3)).await.unwrap_err();
    assert_eq!((changed.is_refusal(), changed.code()), (true, Some("IdempotentParameterMismatch")));
    assert_eq!(aws.instances(&[]).await.unwrap(), launched);

    cloud.lose_replies("DescribeSubnets", 100);
    assert!(aws.subnets(&[]).await.unwrap_err().to_string().starts_with("DescribeSubnets: no reply: "));
}

async fn shortage_and_delay(aws: &Aws, cloud: &Cloud, site: &Site) {
    cloud.sell_out("m5.*", "*", "spot");
    let spot = |token| FleetRequest { is_spot: true, ..site.fleet(token, 1) };
    let short = aws.create_fleet(&spot("short")).await.unwrap();
    assert_eq!((short.instance_ids.len(), &*short.errors[0].code), (0, "InsufficientInstanceCapacity"));
    assert_eq!(aws.create_fleet(&site.fleet("on demand", 1)).await.unwrap().errors, []);

    cloud.restock();
    cloud.hide_new_instances(Duration::from_secs(3));
    assert_eq!(aws.create_fleet(&spot("late")).await.unwrap().instance_ids.len(), 1);
    cloud.hide_new_instances(Duration::ZERO);
    assert_eq!(aws.instances(&tagged("batch", "late")).await.unwrap(), []);
    tokio::time::sleep(Duration::from_secs(3)).await;
    assert_eq!(aws.instances(&tagged("batch", "late")).await.unwrap().len(), 1);
}

async fn bad_requests(aws: &Aws, cloud: &Cloud, site: &Site) {
    let long = LaunchTemplateData { user_data: "x".repeat(16385), ..site.template() };
    let error = aws.create_launch_template("long", &long, &Tags::new()).await.unwrap_err();
    assert!(error.to_string().starts_with("CreateLaunchTemplate: InvalidUserData.Malformed: "), "{error}");

    let disk = BlockDevice { volume_type: Some("floppy".into()), ..Default::default() };
    let odd = LaunchTemplateData { block_devices: vec![disk], ..site.template() };
    assert!(aws.create_launch_template("odd", &odd, &Tags::new()).await.unwrap_err().is_refusal());
    assert!(aws.instance_profile("").await.unwrap_err().is_refusal());
    let [enumeration, length] = &cloud.take_violations()[..] else { panic!() };
    assert!(enumeration.contains("VolumeType: floppy") && length.contains("InstanceProfileName"));
}

async fn throttles(aws: &Aws, cloud: &Cloud, site: &Site) {
    let launch = async |aws: &Aws, name: &str, count: usize| {
        let requests = Vec::from_iter((0..count).map(|index| site.fleet(&format!("{name}-{index}"), 1)));
        let fleets = try_join_all(requests.iter().map(|request| aws.create_fleet(request))).await.unwrap();
        let listed = aws.instances(&tagged("batch", &format!("{name}-*"))).await.unwrap();
        let launched = BTreeSet::from_iter(fleets.into_iter().flat_map(|fleet| fleet.instance_ids));
        assert_eq!((launched.len(), listed.len()), (count, count));
    };
    // Someone else is using most of the account's allowance.
    cloud.throttle(2, 3);
    launch(aws, "shared", 8).await;
    let throttled = cloud.throttled();
    assert!(throttled > 0);

    // EC2's own bucket, with two seconds' worth to spare for calls that are slow on their way.
    cloud.throttle(60, 5);
    launch(&client(cloud), "alone", 75).await;
    assert_eq!(cloud.throttled(), throttled);
}
