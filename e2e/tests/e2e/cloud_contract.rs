//! The contract of Kubernetes's cloud provider interface, one case for each of its operations, against every provider.

use serde_json::{Value, json};
use slipway_e2e::ec2::{Account, class_and_pool};
use slipway_e2e::metal::pretender::Pretender;
use slipway_e2e::metal::{self, hardware};
use slipway_e2e::prism::{ELEMENTS, Kind, Prism, Version};
use slipway_e2e::stand_in::UNINITIALIZED;
use slipway_e2e::{Kubectl, Slipway, host_or_skip, system, until};

use crate::manifests::*;
use crate::rehearsal::*;

/// A provider, with the means to see and change its infrastructure behind Slipway's back.
enum Cloud {
    Local,
    Simulated,
    Ec2(Account),
    Nutanix(Prism),
    Metal(Pretender),
}

/// What the infrastructure itself says of the cluster's one machine.
struct Truth {
    node_name: String,
    provider_id: String,
    addresses: Vec<String>,
    region: &'static str,
    /// Empty where Slipway alone knows.
    zone: String,
    /// What on it names its cluster.
    mark: String,
}

struct Suite<'a> {
    slipway: &'a Slipway,
    cloud: Cloud,
    team: Kubectl,
    cluster_id: String,
}

#[test]
fn local_keeps_the_contract() {
    let mut slipway = host_or_skip!();
    slipway.up();
    slipway.management().apply(&cluster("team", json!({"providers": ["local"], "addons": {"coreDNS": false}})));
    run(&slipway, Cloud::Local, "local", &["LoadBalancers"]);
}

#[test]
#[ignore = "slow: run by `cargo xtask test --full`"]
fn simulated_keeps_the_contract() {
    let mut slipway = host_or_skip!();
    start(&mut slipway);
    run(&slipway, Cloud::Simulated, "simulated", &["LoadBalancers", "Routes", "Volumes"]);
}

#[test]
#[ignore = "slow: run by `cargo xtask test --full`"]
fn ec2_keeps_the_contract() {
    let mut slipway = host_or_skip!();
    let (account, _) = crate::ec2::start_on_ec2(&mut slipway);
    run(&slipway, Cloud::Ec2(account), "ec2", &["Volumes"]);
}

#[test]
#[ignore = "slow: run by `cargo xtask test --full`"]
fn nutanix_keeps_the_contract() {
    let mut slipway = host_or_skip!();
    let (prism, _) = crate::nutanix::start_on_nutanix(&mut slipway, Version::V4_2);
    run(&slipway, Cloud::Nutanix(prism), "nutanix", &["LoadBalancers", "Routes", "Volumes"]);
}

#[test]
#[ignore = "slow: run by `cargo xtask test --full`"]
fn metal_keeps_the_contract() {
    let mut slipway = host_or_skip!();
    let bed = crate::bare_metal::start_for_pretenders(&mut slipway, json!({}));
    let (server, _bmc, fields) = crate::bare_metal::behind_bmc(&slipway, 1);
    let addons = json!({"coreDNS": false, "kubeProxy": false, "podNetwork": false});
    bed.apply(&list([hardware(1, fields), cluster("team", json!({"providers": ["metal"], "addons": addons}))]));
    run(&slipway, Cloud::Metal(server), "metal", &["LoadBalancers", "Routes", "Volumes"]);
}

fn run(slipway: &Slipway, cloud: Cloud, provider: &str, unsupported: &[&str]) {
    let (management, team) = (slipway.management(), slipway.create("team --if-not-exists"));
    let suite = Suite { slipway, cloud, team, cluster_id: slipway.id_of("team") };

    // Initialize, and which parts are supported.
    let status = || management.get(&format!("provider {provider}"))["status"]["unsupported"].take();
    until("the Provider says what it lacks", status, |listed| *listed == json!(unsupported));
    suite.list_clusters_and_master();
    let (machine, truth) = suite.launch();
    let node = suite.instance_metadata_and_zones(&machine, &truth);
    suite.missing_labels_are_put_back(&truth, &node);
    suite.create_and_list_routes(&truth, &node, unsupported.contains(&"Routes"));
    suite.load_balancers(&truth);
    suite.instance_shutdown(&truth);
    suite.instance_exists(&machine, &truth);
    // DeleteRoute.
    until("no route is left", || suite.routes(), Vec::is_empty);
}

impl Suite<'_> {
    fn list_clusters_and_master(&self) {
        let listed = self.slipway.json("list")["items"][0].take();
        assert_eq!(listed["status"]["id"], self.cluster_id);
        assert_eq!(
            listed["status"]["endpoint"],
            self.slipway.json("kubeconfig team")["clusters"][0]["cluster"]["server"]
        );
    }

    /// Its pod is deleted again, so that no other machine takes its place later.
    fn launch(&self) -> (Value, Truth) {
        match &self.cloud {
            Cloud::Local => self.team.patch("nodepool default", remove_empty_nodes_after("Never")),
            Cloud::Simulated => apply_at_once(&self.team, &simulated_pool("default", json!({}))),
            Cloud::Ec2(_) => apply_at_once(&self.team, &list(class_and_pool("default"))),
            Cloud::Nutanix(_) => apply_at_once(&self.team, &list(crate::nutanix::class_and_pool("default", json!({})))),
            Cloud::Metal(_) => {
                let [class, mut pool] = metal::class_and_pool();
                pool["spec"]["disruption"]["consolidateAfter"] = json!("Never");
                apply_at_once(&self.team, &list([class, pool]));
            }
        }
        self.team.apply(&web("web", "hello"));
        let machine = || self.slipway.management().get("machines -A")["items"][0].clone();
        let is_known = |one: &Value| {
            one["status"]["addresses"].is_array() || text(&one["status"]["providerID"]).starts_with("simulated")
        };
        let machine = until("the machine runs", machine, is_known);
        let truth = self.truth(text(&machine["metadata"]["name"]));
        if matches!(self.cloud, Cloud::Ec2(_) | Cloud::Nutanix(_) | Cloud::Metal(_)) {
            // Their machines have no kubelet here. This is its Node before it is Ready.
            let taints =
                [UNINITIALIZED, "karpenter.sh/unregistered"].map(|key| json!({"key": key, "effect": "NoSchedule"}));
            let metadata = json!({"name": truth.node_name});
            self.team
                .apply(&json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata, "spec": {"taints": taints}}));
        } else {
            self.team.ready_pod("web");
        }
        self.team.run("delete pod web");
        (machine, truth)
    }

    fn truth(&self, machine: &str) -> Truth {
        let of_own = |provider_id: String, region| Truth {
            node_name: machine.to_owned(),
            mark: provider_id.clone(),
            provider_id,
            addresses: Vec::new(),
            region,
            zone: String::new(),
        };
        match &self.cloud {
            Cloud::Local => {
                let own = slipway_host::NetNamespace::open(&self.slipway.state_dir().join("machines").join(machine));
                let shown = own.unwrap().unwrap().within(|| Ok(system("ip -json -4 address show eth0"))).unwrap();
                let address = serde_json::from_str::<Value>(&shown).unwrap()[0]["addr_info"][0]["local"].take();
                Truth { addresses: vec![text(&address).to_owned()], ..of_own(format!("local://{machine}"), "local") }
            }
            Cloud::Simulated => of_own(format!("simulated://{}/{machine}", self.cluster_id), "us-east-1"),
            Cloud::Metal(_) => Truth {
                addresses: vec![text(&items(&self.slipway.management(), "bme")[0]["status"]["address"]["ip"]).into()],
                zone: "default".to_owned(),
                ..of_own(format!("metal://default/server-1/{machine}"), "metal")
            },
            Cloud::Ec2(account) => {
                let instance = account.instances().remove(0);
                let [id, zone, address, mark] = [
                    "/InstanceId",
                    "/Placement/AvailabilityZone",
                    "/PrivateIpAddress",
                    "/Tags/slipway.dev~1cluster-id",
                ]
                .map(|pointer| text(instance.pointer(pointer).unwrap()).to_owned());
                let provider_id = format!("aws:///{zone}/{id}");
                Truth {
                    node_name: id,
                    provider_id,
                    addresses: vec![address],
                    region: slipway_e2e::aws::REGION,
                    zone,
                    mark,
                }
            }
            Cloud::Nutanix(prism) => {
                let vm = prism.all(Kind::Vm).remove(0);
                let zone = ELEMENTS.into_iter().find(|name| vm["cluster"]["extId"] == prism.id_of(Kind::Cluster, name));
                Truth {
                    addresses: vec![
                        text(&vm["nics"][0]["nicNetworkInfo"]["ipv4Config"]["ipAddress"]["value"]).to_owned(),
                    ],
                    zone: zone.unwrap().to_owned(),
                    mark: text(&prism.get(Kind::Category, text(&vm["categories"][0]["extId"]))["value"]).to_owned(),
                    ..of_own(format!("nutanix://{}", text(&vm["extId"])), "Central_test")
                }
            }
        }
    }

    #[track_caller]
    fn wait_for_node(&self, truth: &Truth, what: &str, wanted: impl Fn(&Value) -> bool) -> Value {
        let look = || self.team.get(&format!("node {}", truth.node_name));
        until(&format!("the Node {what}"), look, |node| !node.is_null() && wanted(node))
    }

    /// Also ProviderName, HasClusterID, CurrentNodeName, InstanceID, InstanceType, NodeAddresses and GetZone.
    fn instance_metadata_and_zones(&self, machine: &Value, truth: &Truth) -> Value {
        let is_done = |node: &Value| !has_taint(node, UNINITIALIZED) && node["spec"]["podCIDR"].is_string();
        let node = self.wait_for_node(truth, "is initialised", is_done);
        assert_eq!(node["spec"]["providerID"], truth.provider_id);
        assert!(truth.mark.contains(&self.cluster_id), "{}", truth.mark);
        let (labels, spec) = (&node["metadata"]["labels"], &machine["spec"]);
        let zone = if truth.zone.is_empty() { text(&spec["zone"]) } else { &truth.zone };
        for (keys, value) in [
            ([INSTANCE_TYPE, "beta.kubernetes.io/instance-type"], text(&spec["instanceType"])),
            ([ZONE, "failure-domain.beta.kubernetes.io/zone"], zone),
            ([REGION, "failure-domain.beta.kubernetes.io/region"], truth.region),
        ] {
            assert_eq!(keys.map(|key| text(&labels[key])), [value; 2], "{keys:?}");
        }
        let internal =
            node["status"]["addresses"].as_array().into_iter().flatten().filter(|one| one["type"] == "InternalIP");
        assert_eq!(Vec::from_iter(internal.map(|one| text(&one["address"]))), truth.addresses);
        node
    }

    fn missing_labels_are_put_back(&self, truth: &Truth, node: &Value) {
        // A simulated Node is its provider's own work, and meets no cloud controller.
        if !matches!(self.cloud, Cloud::Simulated) {
            self.team.run(&format!("label node {} {ZONE}-", truth.node_name));
            let zone = &node["metadata"]["labels"][ZONE];
            self.wait_for_node(truth, "has its zone again", |now| now["metadata"]["labels"][ZONE] == *zone);
        }
    }

    fn routes(&self) -> Vec<String> {
        let all: Vec<String> = match &self.cloud {
            Cloud::Local => {
                let table = self.slipway.network_of("team").within(|| Ok(system("ip route"))).unwrap();
                table.lines().filter_map(|line| line.split(' ').next()).map(str::to_owned).collect()
            }
            Cloud::Ec2(account) => {
                let tables =
                    account.cloud.call("ec2", "DescribeRouteTables", json!({"RouteTableIds": [account.route_table]}));
                let routes = tables["RouteTables"][0]["Routes"].as_array().unwrap().iter();
                routes.map(|route| text(&route["DestinationCidrBlock"]).to_owned()).collect()
            }
            Cloud::Simulated | Cloud::Nutanix(_) | Cloud::Metal(_) => Vec::new(),
        };
        all.into_iter().filter(|range| range.starts_with("10.244.") && range.ends_with("/24")).collect()
    }

    fn create_and_list_routes(&self, truth: &Truth, node: &Value, is_unsupported: bool) {
        let reason = |node: &Value| condition(node, "NetworkUnavailable")["reason"].take();
        if is_unsupported {
            return assert!(!text(&reason(&self.wait_for_node(truth, "exists", |_| true))).ends_with("RouteCreated"));
        }
        self.wait_for_node(truth, "has its route", |node| reason(node) == "RouteCreated");
        assert_eq!(self.routes(), [text(&node["spec"]["podCIDR"])]);
    }

    /// GetLoadBalancer and its name, EnsureLoadBalancer, UpdateLoadBalancer and EnsureLoadBalancerDeleted.
    fn load_balancers(&self, truth: &Truth) {
        let mut foreign = service("foreign", "LoadBalancer");
        foreign["spec"]["loadBalancerClass"] = json!("example.com/other");
        self.team.apply(&list([foreign, service("web", "LoadBalancer")]));
        if matches!(self.cloud, Cloud::Simulated) {
            return self.team.expect_event("web", "SyncLoadBalancerFailed");
        }
        let web = || self.team.get("service web");
        let served = until("it has a balancer", web, |web| web["status"]["loadBalancer"]["ingress"][0].is_object());
        assert_eq!(served["metadata"]["finalizers"], json!(["service.kubernetes.io/load-balancer-cleanup"]));
        self.team.expect_event("web", "EnsuredLoadBalancer");
        assert_eq!(self.balancer_count(), 1);

        self.team
            .run(&format!("label node {} node.kubernetes.io/exclude-from-external-load-balancers=", truth.node_name));
        self.team.expect_event("web", "UnAvailableLoadBalancer");
        self.team
            .run(&format!("label node {} node.kubernetes.io/exclude-from-external-load-balancers-", truth.node_name));
        self.team.expect_event("web", "UpdatedLoadBalancer");

        self.team.run("delete service web");
        assert_eq!(self.balancer_count(), 0);
        assert_eq!(self.team.get("service foreign")["status"]["loadBalancer"], json!({}));
    }

    fn balancer_count(&self) -> usize {
        let listed = match &self.cloud {
            Cloud::Ec2(account) => {
                account.cloud.call("elbv2", "DescribeLoadBalancers", json!({}))["LoadBalancers"].take()
            }
            _ => self.slipway.management().get("addresspool local")["status"]["allocations"].take(),
        };
        listed.as_array().map_or(0, Vec::len)
    }

    fn instance_shutdown(&self, truth: &Truth) {
        assert!(!has_taint(&self.wait_for_node(truth, "exists", |_| true), SHUT_DOWN));
        match &self.cloud {
            // Nothing can switch these off.
            Cloud::Local | Cloud::Simulated => return,
            Cloud::Ec2(account) => {
                // Otherwise it would be drained and gone before the taint can be seen.
                self.slipway
                    .management()
                    .patch("cluster team", json!({"spec": {"controllers": {"autoscaler": "Observe"}}}));
                account.cloud.call("ec2", "StopInstances", json!({"InstanceIds": [truth.node_name]}));
            }
            Cloud::Nutanix(prism) => prism.patch(Kind::Vm, vm_id(truth), json!({"powerState": "OFF"})),
            Cloud::Metal(server) => {
                slipway_rack::Machine::cut_power(server);
                // Its BMC would otherwise be asked only in five minutes.
                self.slipway.management().run("annotate bmh server-1 slipway.dev/retry=");
            }
        }
        self.wait_for_node(truth, "is tainted", |node| has_taint(node, SHUT_DOWN));
        self.slipway.management().patch("cluster team", json!({"spec": {"controllers": {"autoscaler": "Active"}}}));
    }

    fn instance_exists(&self, machine: &Value, truth: &Truth) {
        let management = self.slipway.management();
        match &self.cloud {
            Cloud::Local | Cloud::Simulated => drop(
                management.run(&format!("delete machine -n slipway-system {}", text(&machine["metadata"]["name"]))),
            ),
            Cloud::Ec2(account) => {
                drop(account.cloud.call("ec2", "TerminateInstances", json!({"InstanceIds": [truth.node_name]})))
            }
            Cloud::Nutanix(prism) => prism.remove(Kind::Vm, vm_id(truth)),
            Cloud::Metal(_) => drop(management.run("delete bmi --all")),
        }
        until(
            "the Node and its Machine are gone",
            || [self.team.names("nodes"), management.names("machines -A")].concat(),
            Vec::is_empty,
        );
    }
}

fn vm_id(truth: &Truth) -> &str {
    truth.provider_id.trim_start_matches("nutanix://")
}
