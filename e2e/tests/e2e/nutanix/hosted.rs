//! VMs that really boot.

use std::collections::BTreeMap;
use std::fs;

use slipway_e2e::boot::{Guest, Machine};
use slipway_e2e::lan::{self, Lan};
use slipway_e2e::{eventually, host_or_skip};

use super::*;

/// Stands in for the hypervisor: each VM that is on has a sandbox.
struct Guests<'a> {
    slipway: &'a Slipway,
    lan: &'a Lan,
    prism: &'a Prism,
    running: BTreeMap<String, Machine>,
}

impl Guests<'_> {
    /// Returns how many run.
    fn follow_prism(&mut self) -> usize {
        let mut vms = self.prism.all(Kind::Vm);
        vms.retain(|vm| vm["powerState"] == "ON");
        self.running.retain(|id, _| vms.iter().any(|vm| vm["extId"] == id.as_str()));
        for vm in &vms {
            let id = text(&vm["extId"]);
            self.running.entry(id.to_owned()).or_insert_with(|| {
                let guest = Guest {
                    uuid: text(&vm["biosUuid"]),
                    address: address(vm).parse().unwrap(),
                    metadata: &self.prism.metadata(id),
                    user_data: &self.prism.user_data(id),
                };
                Machine::boot_on(self.slipway, self.lan, &guest)
            });
        }
        self.running.len()
    }
}

fn address(vm: &Value) -> &str {
    text(&vm["nics"][0]["networkInfo"]["ipv4Config"]["ipAddress"]["value"])
}

#[test]
fn pending_pods_get_two_vms_reach_each_other_and_leave_nothing_behind() {
    let mut slipway = host_or_skip!();
    let (lan, prism) = (Lan::around(&slipway), Prism::start(&slipway, Version::V4_2));
    prism.furnish();
    let category = prism.put(Kind::Category, json!({"key": "team", "value": "web"}));
    slipway.use_site_address(lan::HOST);
    // CoreDNS would keep a node.
    let team = start_with(&mut slipway, &prism, json!({"coreDNS": false}));
    let own = "#cloud-config\nwrite_files:\n- path: /etc/own\n  content: kept\n";
    let fields = json!({"categories": {"team": "web"}, "diskSize": "20Gi", "userData": own});
    apply_at_once(&team, &list(class_and_pool("default", fields)));
    let pods = [("left", "pe-a"), ("right", "pe-b")];
    team.apply(&list(pods.into_iter().flat_map(|(name, zone)| {
        let mut pod = requesting(web(name, name), "500m");
        pod["spec"]["nodeSelector"] = json!({ZONE: zone});
        [pod, service(name, "ClusterIP")]
    })));

    let mut guests = Guests { slipway: &slipway, lan: &lan, prism: &prism, running: BTreeMap::new() };
    until("two VMs have booted", || guests.follow_prism(), |count| *count == 2);
    let homes = pods.map(|(name, zone)| {
        let pod = team.ready_pod(name);
        let node = team.get(&format!("node {}", text(&pod["spec"]["nodeName"])));
        let vm = prism.get(Kind::Vm, &prism.id_of(Kind::Vm, text(&pod["spec"]["nodeName"])));
        assert_eq!(condition(&node, "Ready")["status"], "True");
        assert_eq!(node["spec"]["providerID"], provider_id(&vm));
        assert_eq!(node["status"]["nodeInfo"]["systemUUID"], vm["biosUuid"]);
        assert_eq!(node["status"]["addresses"][0], json!({"type": "InternalIP", "address": address(&vm)}));
        let labels = [ZONE, "topology.kubernetes.io/region", INSTANCE_TYPE].map(|key| &node["metadata"]["labels"][key]);
        assert_eq!(labels, [zone, "Central_test", "small"]);

        assert_eq!(vm["cluster"]["extId"], prism.id_of(Kind::Cluster, zone));
        assert_eq!((&vm["numSockets"], &vm["memorySizeBytes"]), (&json!(2), &json!(4_u64 << 30)));
        assert_eq!(vm["disks"][0]["backingInfo"]["diskSizeBytes"], 20_u64 << 30);
        let categories = vm["categories"].as_array().unwrap().iter();
        let categories = Vec::from_iter(categories.map(|one| prism.get(Kind::Category, text(&one["extId"]))));
        assert_eq!(distinct(&categories, "/value"), ["web".to_owned(), slipway.id_of("team")].into());
        assert_eq!(fs::read_to_string(guests.running[text(&vm["extId"])].path("/etc/own")).unwrap(), "kept");
        pod
    });
    for ((from, _), to) in pods.iter().zip(homes.iter().rev()) {
        let name = text(&to["metadata"]["name"]);
        for address in [&to["status"]["podIP"], &team.get(&format!("service {name}"))["spec"]["clusterIP"]] {
            let fetch = format!("timeout 5 wget -qO- {}", text(address));
            assert_eq!(eventually(&format!("{from} reaches {name} at {address}"), || team.exec(from, &fetch)), name);
        }
    }

    team.run("delete pods --all");
    team.patch("nodepool default", remove_empty_nodes_after("0s"));
    team.patch("nodepool default", json!({"spec": {"disruption": {"budgets": [{"nodes": "100%"}]}}}));
    until("the VMs are deleted", || guests.follow_prism(), |count| *count == 0);
    until("their Nodes and claims are gone", || team.names("nodes,nodeclaims"), Vec::is_empty);
    slipway.run("delete team");
    assert_eq!((prism.all(Kind::Vm), distinct(&prism.all(Kind::Category), "/extId")), (vec![], [category].into()));
    let creations = prism.requests(CREATE).into_iter().filter(|one| one.status == 202);
    assert_eq!(Vec::from_iter(creations.map(|one| one.path)), ["/api/vmm/v4.2/ahv/config/vms"; 2]);
}
