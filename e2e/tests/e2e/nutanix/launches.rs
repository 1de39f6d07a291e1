//! Launches that go wrong half way.

use rustix::process::Signal;
use slipway_e2e::host_or_skip;
use slipway_e2e::prism::Fault;

use super::*;

#[test]
#[ignore = "slow: run by `cargo xtask test --full`"]
fn lost_replies_and_crashes_make_no_vm_twice_and_only_our_own_leaks_are_collected() {
    let mut slipway = host_or_skip!();
    let (prism, team) = start_on_nutanix(&mut slipway, Version::V4_0);
    let management = slipway.management();
    // Ours are on the second page.
    let bystander = |number: usize| json!({"name": format!("bystander-{number}")});
    let mut foreign = prism.put_all(Kind::Vm, (0..100).map(bystander).collect());

    prism.inject("POST /config/categories", Fault::LostReply, 1);
    prism.inject(CREATE, Fault::LostReply, 1);
    prism.inject(POWER_ON, Fault::EtagMismatch, 1);
    apply_at_once(&team, &static_pool(1));
    let first = wait_for_launched(&management, &prism, 1).remove(0);
    let [lost, repeated] = &prism.requests(CREATE)[..] else { panic!("{:?}", prism.requests(CREATE)) };
    assert_eq!((lost.status, &lost.request_id), (0, &repeated.request_id));
    assert_eq!(repeated.path, "/api/vmm/v4.0/ahv/config/vms");

    let (name, mark) = (text(&first["name"]), text(&first["description"]));
    let stray = |name: &str, mark: &str| prism.put(Kind::Vm, json!({"name": name, "description": mark}));
    let leaked = stray("leaked", &mark.replace(name, "leaked"));
    foreign.extend([stray("clone", mark), stray(name, &mark.replace("installation=", "installation=another"))]);

    // Each time Slipway dies before it has heard of the VM. It has only the request id to go by, and then only the name.
    let mut crash_in_launch = |replicas: usize, meanwhile: &dyn Fn()| {
        prism.inject(CREATE, Fault::LostReply, usize::MAX);
        team.run(&format!("scale nodepool fixed --replicas={replicas}"));
        let own = || prism.all(Kind::Vm).iter().filter(|vm| vm["cluster"].is_object()).count();
        until("the VM is made", own, |count| *count == replicas);
        slipway.signal(Signal::KILL);
        prism.heal();
        meanwhile();
        slipway.up();
    };
    prism.hide_new_vms(true);
    crash_in_launch(2, &|| prism.reset_requests());
    let uids = || distinct(&items(&management, "machines -A"), "/metadata/uid");
    let before = uids();
    let denials = || prism.requests("GET /ahv/config/vms/*").iter().filter(|one| one.status == 404).count();
    until("Prism has often denied that it has the new VM", denials, |count| *count >= 5);
    prism.hide_new_vms(false);
    wait_for_launched(&management, &prism, 2);
    assert_eq!(uids(), before);

    crash_in_launch(3, &|| prism.forget_request_ids());
    wait_for_launched(&management, &prism, 3);
    let tasks = prism.all(Kind::Task);
    assert_eq!(tasks.iter().filter(|task| task["operation"] == "CreateVm").count(), 3);

    until("the leak is collected", || prism.get(Kind::Vm, &leaked), Value::is_null);
    prism.inject("DELETE /ahv/config/vms/*", Fault::LostReply, 1);
    prism.inject("DELETE /ahv/config/vms/*", Fault::EtagMismatch, 2);
    slipway.run("delete team");
    assert_eq!(distinct(&prism.all(Kind::Vm), "/extId"), foreign.into_iter().collect());
    assert_eq!(prism.all(Kind::Category), [""; 0]);
}

#[test]
#[ignore = "slow: run by `cargo xtask test --full`"]
fn a_full_cluster_is_passed_over_and_a_learned_address_is_used() {
    let mut slipway = host_or_skip!();
    let (prism, team) = start_on_nutanix(&mut slipway, Version::V4_2);
    for host in ["pe-a-1", "pe-a-2"] {
        prism.patch(Kind::Host, &prism.id_of(Kind::Host, host), json!({"memorySizeBytes": 1 << 30}));
    }
    for subnet in prism.all(Kind::Subnet) {
        prism.patch(Kind::Subnet, text(&subnet["extId"]), json!({"ipConfig": null}));
    }
    let in_a = json!({"matchExpressions": [{"key": ZONE, "operator": "In", "values": ["pe-a"]}]});
    let preference = json!({"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "preference": in_a}]});
    let workload = with(deployment("web", 1, "1"), json!({"affinity": {"nodeAffinity": preference}}));
    apply_at_once(&team, &list(class_and_pool("default", json!({"uefi": true})).into_iter().chain([workload])));

    let management = slipway.management();
    let vm = wait_for_launched(&management, &prism, 1).remove(0);
    let tried = Vec::from_iter(prism.requests(CREATE).into_iter().map(|one| one.body["cluster"]["extId"].clone()));
    assert_eq!(tried[0], prism.id_of(Kind::Cluster, "pe-a"));
    assert_eq!(vm["cluster"]["extId"], prism.id_of(Kind::Cluster, "pe-b"));
    assert_eq!(prism.all(Kind::Vm), std::slice::from_ref(&vm), "those that could not start are deleted");

    let learned = json!([vm["nics"][0]["nicNetworkInfo"]["ipv4Info"]["learnedIpAddresses"][0]["value"]]);
    let addresses = || items(&management, "machines -A")[0]["status"]["addresses"].take();
    until("the Machine has the address", addresses, |addresses| *addresses == learned);
}
