//! Networks, endpoints, and what cloud-init makes of them.

use slipway_e2e::tools::{self, run, tool};
use slipway_metal_protocol::{Outcome, Task};

use super::*;

/// Prints the drive as cloud-init's ConfigDrive source reads it, with the network that its own parser accepts.
const READER: &str = "
import json, sys
from cloudinit.net import network_state
from cloudinit.sources.DataSourceConfigDrive import read_config_drive
from cloudinit.sources.helpers.openstack import convert_net_json
drive = read_config_drive(sys.argv[1])
network = convert_net_json(drive['networkdata'], known_macs=json.loads(sys.argv[2]))
state = network_state.parse_net_config_data(network, skip_broken=False)
links = {link['name']: link for link in state.iter_interfaces()}
print(json.dumps({'metadata': drive['metadata'], 'userData': drive['userdata'].decode(), 'links': links}))
";

#[test]
fn cloud_init_reads_a_bond_with_a_vlan_and_addresses_of_both_families_one_from_a_third_party() {
    let mut slipway = host_or_skip!();
    let bed = start_for_pretenders(&mut slipway, json!({}));
    let (management, agent) = (&bed.management, Identity::of(1).boot());
    let foreign = json!({"group": "ipam.example.com", "kind": "Pool", "name": "storage"});
    let nic = json!({
        "name": "uplink", "primary": true, "networkRef": network_ref("lan"), "mtu": 9000,
        "bond": {"interfaces": ["eth1", "eth0"], "mode": "lacp"},
        "extraNetworks": [{"networkRef": network_ref("six")}, {"networkRef": foreign, "vlan": 40}],
    });
    let own = "#cloud-config\nruncmd: ['echo \"$HOME\" €']\n";
    bed.apply(&list([
        hardware(1, json!({"nics": [nic]})),
        instance("os", json!({"userData": own, "sshKeys": ["ssh-ed25519 AAAA"]})),
    ]));
    until("a network is missed", || management.run("get events"), |events| events.contains("no BareMetalNetwork six"));
    bed.apply(&network("six", "fd00:6::/64", ["fd00:6::1", "fd00:6::1", "fd00:6::ffff"]));

    let is_foreign = |one: &Value| one["spec"]["networkRef"] == foreign && one["status"]["phase"] == "Pending";
    let endpoint = until(
        "it is left to its own controller",
        || items(management, "bme").into_iter().find(is_foreign),
        Option::is_some,
    )
    .unwrap();
    assert_eq!(endpoint["metadata"]["labels"]["baremetal.com.rmb938/nic"], "uplink");
    let as_third_party = format!("bme {} --subresource=status", text(&endpoint["metadata"]["name"]));
    let address =
        json!({"ip": "10.40.0.7", "cidr": "10.40.0.0/22", "gateway": "10.40.0.1", "nameservers": ["10.40.0.2"]});
    management.patch(&as_third_party, json!({"status": {"phase": "Addressed", "address": address}}));

    let Task::Install { config_drive, .. } = agent.next_job().task else { panic!("it is not an install") };
    let drive = slipway.path("drive");
    std::fs::create_dir_all(drive.join("openstack/latest")).unwrap();
    config_drive.iter().for_each(|(path, text)| std::fs::write(drive.join(path), text).unwrap());
    let mut reader = tool("env");
    reader.env("PYTHONPATH", tools::cache().cache_dir.join("cloud-init/usr/lib/python3/dist-packages"));
    reader
        .args(["/usr/bin/python3", "-B", "-c", READER])
        .arg(drive)
        .arg(json!({mac(1): "ens1", mac(0x8001): "ens2"}).to_string());
    let read: Value = serde_json::from_str(&run(&mut reader)).unwrap();
    assert_eq!((&read["metadata"]["local-hostname"], &read["userData"]), (&json!("os"), &json!(own)));
    assert_eq!(read["metadata"]["instance-id"], management.get("bmi os")["metadata"]["uid"]);
    assert_eq!(read["metadata"]["public_keys"]["key-0"], "ssh-ed25519 AAAA");
    let (links, bond) = (&read["links"], &read["links"]["bond0"]);
    assert_eq!([&links["ens1"]["bond-master"], &links["ens2"]["bond-master"]], ["bond0"; 2], "{links}");
    assert_eq!((&bond["mtu"], &links["ens2"]["mtu"]), (&json!(9000), &json!(9000)), "{links}");
    assert!(bond.to_string().contains("\"802.3ad\""), "{bond}");
    let summary = |subnet: &Value| json!([subnet["address"], subnet["prefix"], subnet["routes"][0]["gateway"]]);
    assert_eq!(summary(&bond["subnets"][0]), json!(["198.51.100.10", 24, "198.51.100.1"]));
    assert_eq!(summary(&bond["subnets"][1]), json!(["fd00:6::2", 64, "fd00:6::1"]));
    assert_eq!(summary(&links["bond0.40"]["subnets"][0]), json!(["10.40.0.7", 22, null]));

    // A network stays while it is in use, and an endpoint until its own controller is done.
    management.run("delete bmn six --wait=false");
    management.expect_event("six", "NetworkInUse");
    management.run("delete bme --all --wait=false");
    until("its addresses are kept", || management.run("get events"), |events| events.contains("AddressInUse"));
    management.run("delete bmi os --wait=false");
    bed.wait_for("bmh server-1", "/status/work/action", "Clean");
    agent.finish(&agent.next_job(), Outcome::Done);
    until("only the foreign one is left", || management.names("bme,bmn").len(), |count| *count == 2);
    management.patch(&as_third_party, json!({"status": {"phase": "Deleted"}}));
    wait_until_gone(&bed, "bme");

    for example in ["provider", "hardware"] {
        let file = format!("{}/../examples/metal/{example}.yaml", env!("CARGO_MANIFEST_DIR"));
        let line = "apply --server-side --force-conflicts --dry-run=server -n kube-public -f";
        management.attempt(line, &[&file], b"").unwrap();
    }
    assert_bad_manifests_are_refused(&bed);
}

fn assert_bad_manifests_are_refused(bed: &Bed) {
    bed.apply(&instance("idle", json!({"hardwareSelector": {"rack": "1"}})));
    let nic = |name: &str, primary: bool| json!({"name": name, "primary": primary, "networkRef": network_ref("lan")});
    let endpoint = json!({"primary": true, "macs": "nonsense", "networkRef": network_ref("lan")});
    let bmc = json!({"address": "ipmi://admin:secret@host", "credentialsSecret": "bmc"});
    for (manifest, cause) in [
        (hardware(1, json!({"systemUUID": uuid(9)})), "spec.systemUUID: Invalid value"),
        (hardware(2, json!({"nics": [nic("a", true), nic("b", true)]})), "exactly one must be primary"),
        (hardware(2, json!({"nics": [nic("a", true), nic("a", false)]})), "their names must differ"),
        (hardware(2, json!({"bmc": bmc})), "spec.bmc.address"),
        (instance("idle", json!({"hardwareSelector": {"rack": "2"}})), "cannot be changed"),
        (instance("new", json!({"image": {"url": "http://images.invalid/a"}})), "a url needs a checksum"),
        (instance("new", json!({"image": {"name": "../key"}})), "spec.image.name"),
        (network("new", "10.0.0.0/24", ["10.0.1.1", "10.0.0.2", "10.0.0.9"]), "spec.gateway"),
        (network("new", "10.0.0.0/33", ["10.0.0.1", "10.0.0.2", "10.0.0.9"]), "spec.cidr"),
        (network("new", "10.0.0.0/16", ["10.0.0.1", "10.0.10.2", "10.0.9.9"]), "must not be above end"),
        (object("BareMetalEndpoint", "new", endpoint), "spec.macs"),
    ] {
        let refusal =
            bed.management.attempt("apply --server-side -f -", &[], manifest.to_string().as_bytes()).unwrap_err();
        assert!(refusal.contains(cause), "{refusal}");
    }
    bed.management.patch("provider metal", json!({"spec": {"metal": {"interfaces": ["absent"]}}}));
    wait_for_condition(bed, "provider metal", "Ready", "False", "absent");
}
