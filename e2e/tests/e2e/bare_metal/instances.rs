//! The life of instances, and what is kept from one to the next.

use rustix::process::Signal;
use slipway_metal_protocol::{Fault, JobReport, Order, Outcome, Task};
use slipway_rack::{Device, Machine};

use super::*;

#[test]
fn an_instance_goes_through_its_phases_also_across_a_crash_and_a_dirty_machine_goes_to_no_one() {
    let mut slipway = host_or_skip!();
    let bed = start_for_pretenders(&mut slipway, json!({}));
    let (management, machine) = (&bed.management, Identity::of(1));
    let taints = json!([{"key": "gpu", "effect": "NoSchedule"}]);
    bed.apply(&hardware(1, json!({"canProvision": false, "taints": taints})));
    management.expect_event("server-1", "DiscoveryNotFound");
    bed.apply(&instance("plain", json!({})));
    bed.apply(&instance("os", json!({"tolerations": [{"key": "gpu", "operator": "Exists"}]})));
    let agent = machine.boot();
    let accepted = wait_for_condition(&bed, "bmh server-1", "ImageDriveValid", "True", "sda");
    assert_eq!(accepted["status"]["hardware"]["nics"][0]["speed"], "10G");
    until(
        "it is only unschedulable",
        || management.get("bmh server-1"),
        |it| taints_of(it) == ["gpu", "unschedulable"],
    );
    wait_for_condition(&bed, "bmi os", "InstanceScheduled", "False", "0/1 hardwares are available: 1 unschedulable");

    management.patch("bmh server-1", json!({"spec": {"canProvision": true}}));
    let job = agent.next_job();
    assert!(matches!(&job.task, Task::Install { url, disk, .. } if url.ends_with("/os.raw") && disk.serial == "FIRST"));
    slipway.signal(Signal::KILL);
    slipway.up();
    let halfway = JobReport { id: job.id.clone(), done_bytes: 5, total_bytes: 10, outcome: None };
    let order = slipway_e2e::eventually("its key is still good", || agent.report(Some(halfway.clone())));
    assert!(order == Order::Continue);
    let at_work = bed.wait_for("bmi os", "/status/progress", json!({"doneBytes": 5, "totalBytes": 10}));
    assert_eq!(at_work["status"]["agentInfo"]["ip"], machine.address.to_string());
    assert!(agent.finish(&job, Outcome::Done) == Order::Reboot);
    let running = bed.wait_for("bmi os", "/status/phase", "Running");
    assert_eq!(
        (&running["status"]["agentInfo"], &running["status"]["addresses"]),
        (&Value::Null, &json!(["198.51.100.10"]))
    );
    assert!(machine.load_agent().is_none(), "a running machine is sent the agent");

    // The wipe fails, and its address may still be in use.
    management.run("delete bmi os --wait=false");
    wait_for_condition(&bed, "bmi os", "InstanceCleaned", "False", "restart its machine");
    let agent = machine.boot();
    for _ in 0..3 {
        let failure = Outcome::Failed { fault: Fault::DiskFailed, message: "sda has an I/O error".into() };
        assert!(agent.finish(&agent.next_job(), failure) == Order::Idle);
    }
    management.expect_event("os", "sda has an I/O error");
    management.patch("bmh server-1", json!({"spec": {"taints": null}}));
    wait_for_condition(&bed, "bmi plain", "InstanceScheduled", "False", "FailedScheduling");
    until("the instance is gone", || management.names("bmi"), |names| *names == ["plain"]);
    assert_eq!(items(management, "bme")[0]["metadata"]["ownerReferences"][0]["name"], "server-1");
    until("it is not ready", || management.get("bmh server-1"), |it| taints_of(it) == ["not-ready"]);

    // Not even new records make it clean, whether they come before the old one goes or after.
    let mut early = hardware(1, json!({"canProvision": false}));
    early["metadata"]["name"] = json!("early");
    bed.apply(&early);
    wait_for_condition(&bed, "bmh early", "Unique", "False", "server-1");
    management.run("delete bmh server-1");
    assert_eq!(wait_for_condition(&bed, "bmh early", "Unique", "True", "")["status"]["dirty"], true);
    management.run("delete bmh early");
    management.run(&format!("annotate bmd {} slipway.dev/forget=", uuid(1)));
    bed.wait_for(&format!("bmd {}", uuid(1)), "/status/hardware", Value::Null);
    until("its address is kept", || management.run("get events"), |events| events.contains("AddressInUse"));
    let agent = machine.boot();
    bed.apply(&hardware(1, json!({})));
    let job = agent.next_job();
    assert!(matches!(&job.task, Task::Wipe { disks, .. } if disks.len() == 1));
    assert_eq!(management.get("bmi plain")["status"]["phase"], "Pending");
    agent.finish(&job, Outcome::Done);
    assert!(matches!(agent.next_job().task, Task::Install { .. }));

    let events = management.run("get events");
    let of_hardware = "DiscoveryFound ValidNics HardwareReady HardwareSchedulable HardwareCleaning HardwareCleaned";
    let of_instance = "FailedScheduling InstanceScheduled InstanceNetworking Addressed InstanceNetworked InstanceImaging \
                       AgentWorking AgentFinished InstanceImaged InstanceCleaning AgentFailed InstanceNotCleaned InstanceUnscheduled";
    for reason in of_hardware.split(' ').chain(of_instance.split_whitespace()) {
        assert!(events.contains(&format!(" {reason} ")), "no {reason} in\n{events}");
    }
}

#[test]
#[ignore = "slow: run by `cargo xtask test --full`"]
fn a_dead_bmc_does_not_hold_up_deletion_and_its_machine_is_wiped_when_it_is_back() {
    let mut slipway = host_or_skip!();
    let bed = start_for_pretenders(&mut slipway, json!({}));
    let ((machine, bmc, fields), management) = (behind_bmc(&slipway, 1), &bed.management);
    let at = bmc.address().trim_start_matches("ipmi://").parse().unwrap();

    // The address is that of another machine's BMC.
    bed.apply(&hardware(2, fields.clone()));
    wait_for_condition(&bed, "bmh server-2", "BMCReachable", "False", "BMCWrongMachine");
    assert_eq!(machine.boots(), []);
    management.run("delete bmh server-2");

    bed.apply(&hardware(1, fields));
    bed.apply(&instance("os", json!({})));
    bed.wait_for("bmi os", "/status/phase", "Running");
    assert_eq!(machine.boots(), [Device::Network, Device::Network, Device::Disk]);
    drop(bmc);
    management.run("delete bmi os");
    let left = wait_for_condition(&bed, "bmh server-1", "BMCReachable", "False", "BMCUnreachable");
    assert_eq!((&left["status"]["dirty"], items(management, "bme").len()), (&json!(true), 1));

    let _bmc = bmc_for(&slipway, 1, &machine, at);
    wait_until_gone(&bed, "bme");
    until("it is free and off", || management.get("bmh server-1"), |it| taints_of(it).is_empty() && !machine.is_on());
    assert!(matches!(machine.tasks()[..], [Task::Install { .. }, Task::Wipe { .. }]));
}

#[test]
#[ignore = "slow: run by `cargo xtask test --full`"]
fn no_machine_and_no_address_is_given_twice_whenever_slipway_is_killed() {
    const MACHINES: u16 = 20;
    let mut slipway = host_or_skip!();
    let bed = start_for_pretenders(&mut slipway, json!({}));
    let machines = Vec::from_iter((0..MACHINES).map(|number| Pretender::new(Identity::of(number), |_, _| {})));
    machines.iter().for_each(|machine| machine.power_on(Device::Network));
    bed.apply(&list((0..MACHINES).map(|number| hardware(number, json!({})))));
    let mut random = fastrand::Rng::with_seed(8);
    for round in 0..5 {
        bed.apply(&list((0..6).map(|number| instance(&format!("os-{round}-{number}"), json!({})))));
        std::thread::sleep(std::time::Duration::from_millis(random.u64(..150)));
        slipway.signal(Signal::KILL);
        slipway.up();
    }
    let running =
        || Vec::from_iter(items(&bed.management, "bmi").into_iter().filter(|one| one["status"]["phase"] == "Running"));
    let running = until("each machine runs an instance", running, |all| all.len() >= MACHINES.into());
    for pointer in ["/status/hardwareName", "/status/addresses/0"] {
        assert_eq!(
            (running.len(), crate::rehearsal::distinct(&running, pointer).len()),
            (MACHINES.into(), MACHINES.into())
        );
    }
    assert_eq!(items(&bed.management, "bme").len(), usize::from(MACHINES));
}
