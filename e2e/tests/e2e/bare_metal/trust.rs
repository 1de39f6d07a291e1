//! Who gets a ticket, a job and user data.

use slipway_api::metal::NO_UUID;
use slipway_metal_protocol::{Order, Task};

use super::*;

#[test]
fn user_data_goes_only_to_the_latest_boot_of_its_own_machine_and_twins_are_left_alone() {
    let mut slipway = host_or_skip!();
    let bed = start_for_pretenders(&mut slipway, json!({}));
    let (management, own, other) = (&bed.management, Identity::of(1), Identity::of(2));
    let status = |outcome: Result<String, (u16, String)>| outcome.unwrap_err().0;

    let stranger = Identity { address: [127, 0, 0, 1].into(), ..own.clone() };
    assert_eq!(status(stranger.script()), 403);
    let (agent, neighbour) = (own.boot(), other.boot());
    let with = |change: fn(&mut slipway_metal_protocol::Hello)| {
        let mut copy = agent.clone();
        change(&mut copy.hello);
        copy
    };
    assert_eq!(status(with(|hello| hello.key = "1".repeat(64)).say_hello()), 401, "a ticket is good twice");
    assert_eq!(status(with(|hello| hello.ticket.insert(0, '0')).say_hello()), 401);
    assert_eq!(status(with(|hello| hello.uuid = uuid(2)).say_hello()), 401);
    assert_eq!(status(with(|hello| hello.inventory.cpu_model = "x".repeat(2 << 20)).say_hello()) % 400, 0);

    let secret = |key: &str| json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "own"}, "stringData": {key: "#hidden"}});
    bed.apply(&list([hardware(1, json!({})), secret("password"), instance("os", json!({"userDataSecret": "own"}))]));
    wait_for_condition(&bed, "bmi os", IMAGED, "False", "spec.userDataSecret: Secret own has no key userData");
    bed.apply(&secret("userData"));
    let Task::Install { config_drive, .. } = agent.next_job().task else { panic!("it is not an install") };
    assert_eq!(config_drive["openstack/latest/user_data"], "#hidden");
    let mut borrower = neighbour.clone();
    borrower.hello.uuid = uuid(1);
    assert_eq!(borrower.report(None).err().unwrap().0, 401);

    // A new boot ends the old one's rights.
    let again = own.boot();
    assert_eq!(agent.report(None).err().unwrap().0, 401);
    wait_for_condition(&bed, "bmi os", IMAGED, "False", "AgentReplaced");
    let job = again.next_job();

    let twin = Identity { uuid: uuid(1), ..Identity::of(3) }.load_agent().unwrap();
    assert_eq!(status(twin.say_hello()), 409);
    wait_for_condition(&bed, "bmh server-1", "Unique", "False", &mac(3));
    let at_work = slipway_metal_protocol::JobReport { id: job.id, done_bytes: 0, total_bytes: 0, outcome: None };
    assert!(again.report(Some(at_work)) == Ok(Order::Idle));
    assert_eq!(twin.report(None).err().unwrap().0, 401);

    let blank = Identity { uuid: NO_UUID.into(), ..Identity::of(4) }.load_agent().unwrap();
    assert_eq!(status(blank.say_hello()), 409);
    assert_eq!(management.get(&format!("bmd {NO_UUID}"))["status"]["conflicts"][0]["mac"], mac(4));
    bed.apply(&list([hardware(2, json!({})), hardware(5, json!({"systemUUID": uuid(2).to_uppercase()}))]));
    wait_for_condition(&bed, "bmh server-2", "Unique", "False", "default/server-5 has the same systemUUID");
    management.run("delete bmh server-5");
    wait_for_condition(&bed, "bmh server-2", "Unique", "True", "");

    let all =
        management.run("get bmd,bmh,bmi,bme,events -o yaml") + &std::fs::read_to_string(slipway.path("log")).unwrap();
    assert!(!all.contains("#hidden") && !all.contains(&again.hello.key));
}
