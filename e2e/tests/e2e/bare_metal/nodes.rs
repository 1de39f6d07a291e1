//! From a server that is off to a pod on it, and back.

use std::os::unix::fs::FileExt;

use slipway_e2e::tools::{Daemon, tool};
use slipway_e2e::{Kubectl, eventually, within};
use slipway_rack::{Device, Disk, Firmware, Server, Spec};

use super::*;
use crate::rehearsal::apply_at_once;

#[test]
fn a_pod_powers_on_a_server_by_ipmi_reaches_a_local_pod_and_leaves_it_wiped_and_off() {
    let mut slipway = host_or_skip!();
    let bed = Bed::start(&mut slipway, json!({}));
    there_and_back(&slipway, &bed, Firmware::Bios, Bmc::Ipmi(any_port()));
}

#[test]
#[ignore = "slow: run by `cargo xtask test --full`"]
fn the_same_by_uefi_and_redfish() {
    let mut slipway = host_or_skip!();
    let bed = Bed::start(&mut slipway, json!({}));
    there_and_back(&slipway, &bed, Firmware::Uefi, Bmc::Redfish(any_port()));
}

#[test]
#[ignore = "slow: run by `cargo xtask test --full`"]
fn the_same_with_addresses_from_dnsmasq() {
    let mut slipway = host_or_skip!();
    let bed = Bed::start(&mut slipway, json!({"dhcp": "Proxy", "subnets": null}));
    let (other_host, leases) =
        (bed.lan.plug_in(&slipway.path("dhcp"), [198, 51, 100, 2].into()), slipway.path("leases"));
    let mut dnsmasq = tool("dnsmasq");
    dnsmasq.args("--keep-in-foreground --conf-file=/dev/null --pid-file= --port=0 --user=root --no-ping".split(' '));
    dnsmasq.args("--log-facility=- --interface=eth0 --dhcp-range=198.51.100.200,198.51.100.250".split(' '));
    dnsmasq.arg(format!("--dhcp-leasefile={}", leases.display())).stderr(std::process::Stdio::null());
    let _dnsmasq = Daemon(other_host.within(|| dnsmasq.spawn()).unwrap());

    there_and_back(&slipway, &bed, Firmware::Uefi, Bmc::Ipmi(any_port()));
    assert!(std::fs::read_to_string(leases).unwrap().contains(&mac(1)));
    assert_eq!(bed.management.get("configmap slipway-metal-leases -n slipway-system"), Value::Null);
}

/// Prints the guest's console if the test fails.
pub struct Watched(pub Server);

impl Drop for Watched {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let console = self.0.console();
            eprintln!("--- console\n{}", &console[console.ceil_char_boundary(console.len().saturating_sub(6000))..]);
        }
    }
}

fn there_and_back(slipway: &Slipway, bed: &Bed, firmware: Firmware, bmc: Bmc) {
    let mut spec = Spec { memory_mib: 1536, ..spec(1, firmware, bmc) };
    spec.disks.push(Disk { serial: "SECOND".into(), bytes: 64 << 20, is_read_only: false });
    let (watched, management) = (Watched(bed.server(spec)), &bed.management);
    let server = &watched.0;
    server.press_power_on(Device::Network);
    management.apply(&cluster("team", json!({"providers": ["local", "metal"], "addons": {"coreDNS": false}})));
    let team = slipway.create("team --if-not-exists");

    let found =
        bed.wait_for(&format!("bmd {}", uuid(1)), "/status/hardware/cpu/cpus", "1")["status"]["hardware"].take();
    assert_eq!((&found["nics"][0]["mac"], &found["uefi"]), (&json!(mac(1)), &json!(firmware == Firmware::Uefi)));
    assert_eq!((&found["storage"][0]["serial"], &found["storage"][0]["size"]), (&json!("FIRST"), &json!("4Gi")));
    assert!(is_blank(&server.disk(0)), "it was written before it was accepted");
    bed.apply(&hardware(1, bmc_of(server)));
    bed.wait_for("bmh server-1", "/status/poweredOn", false);
    assert!(!server.is_on());

    let on = |pool: &str| {
        let mut pod = web(pool, pool);
        pod["spec"]["nodeSelector"] = json!({"karpenter.sh/nodepool": pool});
        pod
    };
    apply_at_once(&team, &list(class_and_pool().into_iter().chain([on("metal"), on("default")])));
    bed.wait_for("bmh server-1", "/status/work/step", "Done");
    let is_running =
        |pod: Value| if pod["status"]["phase"] == "Running" { Ok(pod) } else { Err(pod["status"].clone()) };
    let pod = within(GUEST_PATIENCE, "the pod runs on the server", || is_running(team.get("pod metal")));
    let node = team.get(&format!("node {}", text(&pod["spec"]["nodeName"])));
    assert_eq!(node["status"]["nodeInfo"]["systemUUID"], uuid(1));
    assert_eq!(node["status"]["addresses"][0]["address"], "198.51.100.10");
    assert!(text(&node["spec"]["providerID"]).starts_with("metal://default/server-1/"), "{node}");
    assert_is_as_large_as_offered(&node, &items(management, "machines -A"));
    assert_pods_reach_each_other(&team);
    // As a pod with a local volume would.
    File::options().write(true).open(server.disk(1)).unwrap().write_all_at(b"a tenant's data", 33 << 20).unwrap();

    team.run("delete pod metal --wait=false");
    bed.wait_for("bmh server-1", "/status/work/action", "Clean");
    let hardware = bed.wait_for("bmh server-1", "/status/work/step", "Done");
    assert!(!server.is_on() && is_blank(&server.disk(0)) && is_blank(&server.disk(1)));
    assert_eq!((&hardware["status"]["dirty"], server.power_ons().len()), (&Value::Null, 4));
    wait_until_gone(bed, "bmi,bme");
    until("only the local node is left", || team.names("nodes").len(), |count| *count == 1);
}

#[track_caller]
fn assert_is_as_large_as_offered(node: &Value, machines: &[Value]) {
    let machine = machines.iter().find(|machine| machine["spec"]["provider"] == "metal").unwrap();
    for resource in ["cpu", "memory", "ephemeral-storage"] {
        let amount = |of: &Value| {
            slipway_api::quantity::parse(resource, text(&of["status"]["allocatable"][resource])).unwrap() as f64
        };
        let share = amount(machine) / amount(node);
        assert!((0.85..=1.0).contains(&share), "{share} of its {resource} was offered");
    }
}

fn assert_pods_reach_each_other(team: &Kubectl) {
    for (from, to) in [("metal", "default"), ("default", "metal")] {
        let fetch = format!("timeout 10 wget -qO- {}", text(&team.ready_pod(to)["status"]["podIP"]));
        assert_eq!(within(GUEST_PATIENCE, &format!("{from} reaches {to}"), || team.exec(from, &fetch)), to);
    }
    assert_eq!(eventually("its kubelet gives logs", || team.try_run("logs metal")), "serving metal");
}
