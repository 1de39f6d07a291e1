//! Each method, on a day when nothing goes wrong and every list comes one item to a page.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;
use slipway_aws::{
    Aws, BlockDevice, Filter, FleetRequest, HealthCheck, InstanceProfile, InstanceState, LaunchTemplateData,
    LoadBalancerRequest, Metadata, Route, Tags, TargetGroupRequest,
};
use slipway_catalog::{Catalog, InstanceType};
use slipway_e2e::aws::{ACCOUNT, Cloud};
use slipway_e2e::host_or_skip;

use super::{Site, ZONE, client, tagged, tags, text};

const AWKWARD: &str = " a&b=<c> +%20 \"é\" ";

#[tokio::test]
async fn every_call_does_what_it_says() {
    let host = host_or_skip!();
    let cloud = Cloud::start(&host);
    let (aws, site) = (client(&cloud), Site::new(&cloud));
    cloud.set_page_size(1);
    assert_eq!(aws.account().await.unwrap(), ACCOUNT);
    selectors(&aws, &cloud, &site).await;
    templates(&aws, &cloud, &site).await;
    let instances = launches(&aws, &cloud, &site).await;
    routes(&aws, &cloud, &site, &instances[0]).await;
    balancers(&aws, &cloud, &site, &instances).await;
    profiles(&aws, &cloud).await;
    parameters_queues_and_clusters(&aws, &cloud, &site).await;
    cloud.set_page_size(7);
    catalogue(&aws, &cloud).await;

    aws.terminate_instances(&instances).await.unwrap();
    let states = Vec::from_iter(aws.instances(&[]).await.unwrap().iter().map(|one| one.state));
    assert_eq!(states, [InstanceState::Terminated; 4]);
    assert!(aws.terminate_instances(&["i-0123456789abcdef0".into()]).await.unwrap_err().is_not_found());
}

async fn selectors(aws: &Aws, cloud: &Cloud, site: &Site) {
    let ids = [site.subnet.clone(), site.group.clone(), site.image.clone()];
    let given = json!([{"Key": "use", "Value": "k8s"}, {"Key": "odd", "Value": AWKWARD}]);
    cloud.call("ec2", "CreateTags", json!({"Resources": ids, "Tags": given}));
    let [subnet] = &aws.subnets(&tagged("use", "k*")).await.unwrap()[..] else { panic!() };
    assert_eq!([&subnet.id, &subnet.vpc_id, &subnet.zone, &subnet.tags["odd"]], [&ids[0], &site.vpc, ZONE, AWKWARD]);
    assert!(subnet.zone_id.starts_with("use1-az") && subnet.free_addresses == 4091, "{subnet:?}");
    assert_eq!((aws.subnets(&[]).await.unwrap().len(), cloud.calls("DescribeSubnets")), (7, 1 + 7));
    assert_eq!(aws.subnets(&[Filter { name: "subnet-id".into(), values: Vec::new() }]).await.unwrap(), []);

    cloud.call("ec2", "DeleteTags", json!({"Resources": ids, "Tags": [{"Key": "odd"}]}));
    let [group] = &aws.security_groups(&tagged("use", "k8s")).await.unwrap()[..] else { panic!() };
    assert_eq!([&group.id, &group.name, &group.vpc_id], [&site.group, "nodes", &site.vpc]);
    assert_eq!(group.tags, tags("use", "k8s"));

    let theirs = json!({"Name": "old", "Architecture": "arm64", "ImageLocation": "amazon/old"});
    let theirs = text(&cloud.call("ec2", "RegisterImage", theirs)["ImageId"]);
    for (id, from) in [(&theirs, "2020-01-01T00:00:00Z"), (&site.image, "2999-01-01T00:00:00Z")] {
        cloud.call("ec2", "EnableImageDeprecation", json!({"ImageId": id, "DeprecateAt": from}));
    }
    let [own, old] = &aws.images(&["self".into(), "amazon".into()], &[]).await.unwrap()[..] else { panic!() };
    assert_eq!((&*own.id, &*own.owner_id, own.deprecated, &own.tags), (&*site.image, ACCOUNT, false, &group.tags));
    assert_eq!([old.owner_alias.as_deref(), old.architecture.as_deref()], [Some("amazon"), Some("arm64")]);
    assert!(old.name == "old" && old.deprecated && old.created >= own.created && own.created.ends_with('Z'));
    assert_eq!(aws.images(&["self".into()], &[Filter::new("name", ["old"])]).await.unwrap(), []);
}

async fn templates(aws: &Aws, cloud: &Cloud, site: &Site) {
    let disk = BlockDevice {
        device_name: "/dev/xvda".into(),
        delete_on_termination: Some(true),
        encrypted: Some(false),
        iops: Some(3000),
        kms_key_id: Some("key".into()),
        snapshot_id: Some("snap-1".into()),
        throughput: Some(125),
        volume_initialization_rate: Some(200),
        volume_size_gib: Some(20),
        volume_type: Some("gp3".into()),
    };
    let metadata = Metadata {
        http_endpoint: Some("enabled".into()),
        http_protocol_ipv6: Some("disabled".into()),
        http_put_response_hop_limit: Some(2),
        http_tokens: Some("required".into()),
    };
    let full = LaunchTemplateData {
        user_data: AWKWARD.into(),
        instance_profile: Some("profile".into()),
        associate_public_address: Some(false),
        block_devices: vec![disk],
        metadata,
        detailed_monitoring: true,
        tags: tags("for", "interfaces"),
        ..site.template()
    };
    aws.create_launch_template("full", &full, &Tags::new()).await.unwrap();
    let stored = cloud.call("ec2", "DescribeLaunchTemplateVersions", json!({"LaunchTemplateName": "full"}));
    let expected = json!({
        "ImageId": site.image,
        "UserData": BASE64_STANDARD.encode(AWKWARD),
        "IamInstanceProfile": {"Name": "profile"},
        "NetworkInterfaces": [{"DeviceIndex": 0, "AssociatePublicIpAddress": false, "Groups": [site.group]}],
        "BlockDeviceMappings": [{"DeviceName": "/dev/xvda", "Ebs": {
            "DeleteOnTermination": true, "Encrypted": false, "Iops": 3000, "KmsKeyId": "key", "SnapshotId": "snap-1",
            "Throughput": 125, "VolumeInitializationRate": 200, "VolumeSize": 20, "VolumeType": "gp3",
        }}],
        "MetadataOptions": {
            "HttpEndpoint": "enabled", "HttpProtocolIpv6": "disabled", "HttpPutResponseHopLimit": 2,
            "HttpTokens": "required",
        },
        "Monitoring": {"Enabled": true},
        "TagSpecifications": [{"ResourceType": "network-interface", "Tags": [{"Key": "for", "Value": "interfaces"}]}],
    });
    assert_eq!(stored["LaunchTemplateVersions"][0]["LaunchTemplateData"], expected);

    aws.create_launch_template("nodes", &site.template(), &tags("of", "us")).await.unwrap();
    let twice = aws.create_launch_template("nodes", &full, &Tags::new()).await.unwrap_err();
    assert_eq!(twice.code(), Some("InvalidLaunchTemplateName.AlreadyExistsException"));
    assert_eq!(aws.launch_templates(&[]).await.unwrap().len(), 2);
    let [ours] = &aws.launch_templates(&tagged("of", "us")).await.unwrap()[..] else { panic!() };
    assert_eq!((&*ours.name, &ours.tags), ("nodes", &tags("of", "us")));
    aws.delete_launch_template("full").await.unwrap();
    assert!(aws.delete_launch_template("full").await.unwrap_err().is_not_found());
}

async fn launches(aws: &Aws, cloud: &Cloud, site: &Site) -> Vec<String> {
    let other = text(&cloud.call("ec2", "RegisterImage", json!({"Name": "other"}))["ImageId"]);
    let spot =
        FleetRequest { is_spot: true, image_id: Some(other.clone()), context: Some("c".into()), ..site.fleet("b", 1) };
    let mut ids = aws.create_fleet(&site.fleet("a", 2)).await.unwrap().instance_ids;
    ids.extend(aws.create_fleet(&spot).await.unwrap().instance_ids);
    let instances = aws.instances(&[Filter::new("tag-key", ["batch"])]).await.unwrap();
    let seen = Vec::from_iter(instances.iter().map(|one| (&one.id, one.is_spot, &one.image_id, &*one.tags["batch"])));
    let image = &site.image;
    assert_eq!(seen, [(&ids[0], false, image, "a"), (&ids[1], false, image, "a"), (&ids[2], true, &other, "b")]);

    let described = cloud.call("ec2", "DescribeInstances", json!({"InstanceIds": [ids[0]]}));
    let (theirs, one) = (&described["Reservations"][0]["Instances"][0], &instances[0]);
    assert_eq!([&one.instance_type, &one.zone, &one.subnet_id], ["m5.large", ZONE, &site.subnet]);
    assert_eq!((one.state, &one.security_group_ids), (InstanceState::Running, &vec![site.group.clone()]));
    assert_eq!(json!(one.private_address), theirs["PrivateIpAddress"]);
    ids
}

async fn routes(aws: &Aws, cloud: &Cloud, site: &Site, instance: &str) {
    let create = || cloud.call("ec2", "CreateRouteTable", json!({"VpcId": site.vpc}));
    let tables = [(); 2].map(|()| text(&create()["RouteTable"]["RouteTableId"]));
    let range = "10.244.1.0/24".parse().unwrap();
    aws.create_route(&tables[1], range, instance).await.unwrap();
    assert_eq!(aws.create_route(&tables[1], range, instance).await.unwrap_err().code(), Some("RouteAlreadyExists"));
    let route = Route { destination: Some(range), instance_id: Some(instance.into()), is_blackhole: false };
    let holders = async || {
        let found = aws.route_tables(&tables).await.unwrap();
        Vec::from_iter(found.into_iter().filter(|table| table.routes.contains(&route)).map(|table| table.id))
    };
    assert_eq!(holders().await, tables[1..]);
    aws.delete_route(&tables[1], range).await.unwrap();
    assert!(holders().await.is_empty());

    let doomed = aws.create_fleet(&site.fleet("doomed", 1)).await.unwrap().instance_ids;
    aws.create_route(&tables[0], range, &doomed[0]).await.unwrap();
    aws.terminate_instances(&doomed).await.unwrap();
    let routes = aws.route_tables(&tables[..1]).await.unwrap().remove(0).routes;
    assert_eq!(Vec::from_iter(routes.iter().map(|route| route.is_blackhole)), [false, true]);

    aws.disable_source_check(instance).await.unwrap();
    let attribute = json!({"InstanceId": instance, "Attribute": "sourceDestCheck"});
    assert_eq!(cloud.call("ec2", "DescribeInstanceAttribute", attribute)["SourceDestCheck"]["Value"], false);
}

async fn balancers(aws: &Aws, cloud: &Cloud, site: &Site, instances: &[String]) {
    let (subnet_ids, vpc_id) = (vec![site.subnet.clone()], site.vpc.clone());
    let request = LoadBalancerRequest { name: "web".into(), subnet_ids, is_internal: true, tags: tags("of", "web") };
    let web = aws.create_load_balancer(&request).await.unwrap();
    let public = LoadBalancerRequest { name: "public".into(), is_internal: false, ..request };
    let public = aws.create_load_balancer(&public).await.unwrap();
    let theirs = &cloud.call("elbv2", "DescribeLoadBalancers", json!({"Names": ["web"]}))["LoadBalancers"][0];
    assert_eq!([&theirs["Type"], &theirs["DNSName"], &theirs["VpcId"]], ["network", &web.dns_name, &web.vpc_id]);
    assert!(web.is_internal && !public.is_internal);
    assert_eq!(aws.load_balancer("web").await.unwrap(), Some(web.clone()));

    let request =
        TargetGroupRequest { name: "tcp".into(), vpc_id, protocol: "TCP".into(), port: 30080, ..Default::default() };
    let tcp = aws.create_target_group(&request).await.unwrap();
    let check = Some(HealthCheck { port: 10256, path: "/healthz".into() });
    let (name, protocol) = ("udp".into(), "UDP".into());
    let udp = TargetGroupRequest { name, protocol, health_check: check.clone(), tags: tags("of", "udp"), ..request };
    let udp = aws.create_target_group(&udp).await.unwrap();
    assert_eq!((tcp.port, &tcp.health_check, &*udp.protocol, &udp.health_check), (30080, &None, "UDP", &check));
    assert_eq!(aws.target_groups().await.unwrap(), [tcp.clone(), udp.clone()]);
    for (arn, owner) in [(&web.arn, "web"), (&udp.arn, "udp")] {
        let described = cloud.call("elbv2", "DescribeTags", json!({"ResourceArns": [arn]}));
        assert_eq!(described["TagDescriptions"][0]["Tags"], json!([{"Key": "of", "Value": owner}]));
    }

    let http = aws.create_listener(&web.arn, 80, &tcp).await.unwrap();
    let dns = aws.create_listener(&web.arn, 53, &udp).await.unwrap();
    assert_eq!((dns.port, &*dns.protocol, &dns.target_group_arn), (53, "UDP", &udp.arn));
    assert_eq!(aws.listeners(&web.arn).await.unwrap(), [http.clone(), dns.clone()]);
    aws.delete_listener(&http.arn).await.unwrap();
    assert_eq!(aws.listeners(&web.arn).await.unwrap(), [dns]);

    aws.register_targets(&udp.arn, instances).await.unwrap();
    aws.deregister_targets(&udp.arn, &instances[..1]).await.unwrap();
    let serving = aws.targets(&udp.arn).await.unwrap().into_iter().filter(|target| !target.is_draining);
    assert_eq!(Vec::from_iter(serving.map(|target| target.instance_id)), instances[1..]);
    for is_sticky in [true, false] {
        aws.set_sticky(&udp.arn, is_sticky).await.unwrap();
        assert_eq!(aws.is_sticky(&udp.arn).await.unwrap(), is_sticky);
    }

    for (balancer, group) in [(web, udp), (public, tcp)] {
        aws.delete_load_balancer(&balancer.arn).await.unwrap();
        aws.delete_target_group(&group.arn).await.unwrap();
        assert_eq!(aws.load_balancer(&balancer.name).await.unwrap(), None);
    }
    assert_eq!(aws.target_groups().await.unwrap(), []);
}

async fn profiles(aws: &Aws, cloud: &Cloud) {
    cloud.call("iam", "CreateRole", json!({"RoleName": "node", "AssumeRolePolicyDocument": "{}"}));
    aws.create_instance_profile("theirs", "/", &Tags::new()).await.unwrap();
    aws.create_instance_profile("ours", "/slipway/a/", &tags("of", "us")).await.unwrap();
    aws.add_role("ours", "node").await.unwrap();
    let stored = cloud.call("iam", "GetInstanceProfile", json!({"InstanceProfileName": "ours"}));
    assert_eq!(stored["InstanceProfile"]["Tags"], json!([{"Key": "of", "Value": "us"}]));
    let ours = InstanceProfile { name: "ours".into(), path: "/slipway/a/".into(), roles: vec!["node".into()] };
    assert_eq!(aws.instance_profile("ours").await.unwrap().as_ref(), Some(&ours));
    assert_eq!(aws.instance_profiles("/slipway/").await.unwrap(), [ours]);
    assert_eq!(aws.delete_instance_profile("ours").await.unwrap_err().code(), Some("DeleteConflict"));
    aws.remove_role("ours", "node").await.unwrap();
    aws.delete_instance_profile("ours").await.unwrap();
    assert_eq!(aws.instance_profile("ours").await.unwrap(), None);
}

async fn parameters_queues_and_clusters(aws: &Aws, cloud: &Cloud, site: &Site) {
    let alias = "/aws/service/bottlerocket/aws-k8s-1.34/x86_64/latest/image_id";
    assert_eq!(aws.parameter(alias).await.unwrap(), None);
    cloud.call("ssm", "PutParameter", json!({"Name": alias, "Value": site.image, "Type": "String"}));
    assert_eq!(aws.parameter(alias).await.unwrap().as_ref(), Some(&site.image));

    assert!(aws.queue_url("events").await.unwrap_err().is_not_found());
    cloud.call("sqs", "CreateQueue", json!({"QueueName": "events"}));
    // Nothing listens where moto's URL points.
    let url = aws.queue_url("events").await.unwrap();
    cloud.call("sqs", "SendMessage", json!({"QueueUrl": url, "MessageBody": AWKWARD}));
    let [message] = &aws.receive(&url).await.unwrap()[..] else { panic!() };
    assert_eq!(message.body, AWKWARD);
    let held = || {
        let counts = cloud.call("sqs", "GetQueueAttributes", json!({"QueueUrl": url, "AttributeNames": ["All"]}));
        text(&counts["Attributes"]["ApproximateNumberOfMessagesNotVisible"])
    };
    assert_eq!(held(), "1");
    aws.delete_message(&url, &message.receipt).await.unwrap();
    assert_eq!(held(), "0");

    let cluster = json!({
        "name": "prod", "version": "1.34", "roleArn": format!("arn:aws:iam::{ACCOUNT}:role/eks"),
        "resourcesVpcConfig": {}, "kubernetesNetworkConfig": {"serviceIpv4Cidr": "10.100.0.0/16"},
    });
    let theirs = &cloud.call("eks", "CreateCluster", cluster)["cluster"];
    let ours = aws.cluster("prod").await.unwrap();
    assert_eq!(
        [&theirs["endpoint"], &theirs["certificateAuthority"]["data"]],
        [&ours.endpoint, &ours.authority_base64]
    );
    assert_eq!([ours.name, ours.version, ours.service_range.unwrap()], ["prod", "1.34", "10.100.0.0/16"]);
    assert!(aws.cluster("no such").await.unwrap_err().is_not_found());
}

async fn catalogue(aws: &Aws, cloud: &Cloud) {
    let find = |catalog: &Catalog, name: &str| catalog.types().iter().find(|one| one.name == name).unwrap().clone();
    let file = "instance_type,on_demand_usd_per_hour,spot_usd_per_hour,vcpu,memory_mib,ref_pod_eni\n\
                g4dn.xlarge,2,1,1,1,39\nm5.large,3,,1,1,\nunsold.large,1,1,1,1,";
    let fallback = Catalog::parse(file.as_bytes()).unwrap();
    let live = aws.catalog(Some(&fallback)).await.unwrap();
    let expected = InstanceType {
        name: "g4dn.xlarge".into(),
        on_demand_price: 0.526,
        spot_price: Some(0.526),
        zone_spot_prices: [("us-east-1a".into(), 0.2104), ("us-east-1b".into(), 0.1841)].into(),
        zones: vec!["us-east-1a".into(), "us-east-1b".into()],
        cpus: 4,
        memory_mib: 16384,
        arch: "amd64".into(),
        cpu_manufacturer: "intel".into(),
        clock_mhz: 2500,
        hypervisor: "nitro".into(),
        gpus: 1,
        gpu_manufacturer: "nvidia".into(),
        gpu_name: "t4".into(),
        gpu_memory_mib: 16384,
        neuron_devices: 0,
        local_nvme_gb: 125,
        interfaces: 3,
        addresses_per_interface: 10,
        pod_interfaces: 39,
        network_mbps: 5000,
        ebs_mbps: 3500,
        encrypts_in_transit: Some(true),
    };
    assert_eq!((live.types().len(), find(&live, "g4dn.xlarge")), (16, expected));
    assert_eq!((find(&live, "inf2.xlarge").neuron_devices, &*find(&live, "m6g.large").arch), (1, "arm64"));
    assert_eq!(find(&live, "c5.metal").network_mbps, 25000);
    assert_eq!(Catalog::parse(live.to_csv().as_bytes()), Ok(live));

    cloud.deny("GetProducts", true);
    let priced = aws.catalog(Some(&fallback)).await.unwrap();
    let prices = priced.types().iter().map(|one| (one.on_demand_price, one.spot_price, one.zone_spot_prices.len()));
    assert_eq!(Vec::from_iter(prices), [(2.0, Some(1.0), 0), (3.0, Some(3.0), 3)]);
    let error = format!("{:#}", aws.catalog(None).await.unwrap_err());
    assert!(error.contains("has a price") && error.contains("GetProducts: AccessDeniedException"), "{error}");
}
