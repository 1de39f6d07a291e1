//! What it takes for a Node to be deleted.

use slipway_e2e::host_or_skip;
use slipway_e2e::prism::Fault;

use super::*;

/// How often Prism must say that a VM does not exist.
const DENIALS: usize = 3;
/// How often a call is sent if its failure may pass.
const ATTEMPTS: usize = 4;

/// Launches VMs and writes their Nodes. Those are not Ready, as the Node of a VM that is gone would not be.
fn launch(management: &Kubectl, team: &Kubectl, prism: &Prism, count: usize) -> Vec<Value> {
    apply_at_once(team, &static_pool(count));
    let vms = wait_for_launched(management, prism, count);
    let taints = ["karpenter.sh/unregistered", "node.cloudprovider.kubernetes.io/uninitialized"];
    let taints = taints.map(|key| json!({"key": key, "effect": "NoSchedule"}));
    let node = |vm: &Value| json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": vm["name"]}, "spec": {"taints": taints}});
    team.apply(&list(vms.iter().map(node)));
    let ids = || distinct(&items(team, "nodes"), "/spec/providerID");
    until("the Nodes are initialised", ids, |ids| *ids == vms.iter().map(provider_id).collect());
    vms
}

/// The names of Machines and of Nodes, but for those that are being deleted.
fn standing(management: &Kubectl, team: &Kubectl) -> [Vec<String>; 2] {
    [items(management, "machines -A"), items(team, "nodes")].map(|mut all| {
        all.retain(|one| one["metadata"]["deletionTimestamp"].is_null());
        Vec::from_iter(distinct(&all, "/metadata/name"))
    })
}

/// Takes a VM out of the list for each fault, which is all that asking after it gets. Returns once each has been asked
/// after so often, and one of them once more, which shows that the last answer has been acted on.
fn lose_behind(prism: &Prism, vms: &[Value], faults: &[(Fault, usize)]) {
    let calls = Vec::from_iter(vms.iter().map(|vm| format!("GET /ahv/config/vms/{}", text(&vm["extId"]))));
    prism.reset_requests();
    for ((vm, call), (fault, _)) in vms.iter().zip(&calls).zip(faults) {
        prism.inject(call, *fault, usize::MAX);
        prism.remove(Kind::Vm, text(&vm["extId"]));
    }
    for (call, (fault, times)) in calls.iter().zip(faults) {
        for time in 1..=*times {
            until(&format!("{fault:?} has been the answer {time} times"), || prism.count(call), |count| *count >= time);
        }
    }
    let total = || calls.iter().map(|call| prism.count(call)).sum::<usize>();
    let so_far = total();
    until("it asks again", total, |count| *count > so_far);
}

#[test]
#[ignore = "slow: run by `cargo xtask test --full`"]
fn a_node_goes_only_when_prism_itself_keeps_saying_that_its_vm_is_gone() {
    let mut slipway = host_or_skip!();
    let (prism, team) = start_on_nutanix(&mut slipway, Version::V4_2);
    let management = slipway.management();
    let vms = launch(&management, &team, &prism, 5);
    let [lost @ .., off, moved] = &vms[..] else { unreachable!() };
    let before = standing(&management, &team);

    prism.patch(Kind::Vm, text(&off["extId"]), json!({"powerState": "OFF", "host": null, "nics": null}));
    // A failover gives it another id.
    let mut twin = moved.clone();
    twin.as_object_mut().unwrap().remove("extId");
    let twin = prism.put(Kind::Vm, twin);
    prism.remove(Kind::Vm, text(&moved["extId"]));
    lose_behind(&prism, lost, &[Fault::HtmlNotFound, Fault::Status(401), Fault::Status(500)].map(|one| (one, DENIALS)));
    assert_eq!(standing(&management, &team), before);
    let taints = || team.get(&format!("node {}", text(&off["name"])))["spec"]["taints"].to_string();
    until("the Node of the VM that is off says so", taints, |all| {
        all.contains("node.cloudprovider.kubernetes.io/shutdown")
    });

    prism.reset_requests();
    prism.heal();
    let kept = Vec::from_iter(distinct(&[off.clone(), moved.clone()], "/name"));
    until("the Nodes of the lost VMs are gone", || team.names("nodes"), |names| *names == kept);
    for vm in lost {
        let answers = prism.requests(&format!("GET /ahv/config/vms/{}", text(&vm["extId"])));
        assert!(answers.iter().filter(|one| one.status == 404).count() >= DENIALS, "{answers:?}");
    }
    until("they are replaced", || prism.all(Kind::Vm).len(), |count| *count == vms.len());
    assert!(prism.get(Kind::Vm, &twin).is_object());
    slipway.run("delete team");
    assert_eq!(prism.all(Kind::Vm), [""; 0]);
}

#[test]
#[ignore = "slow: run by `cargo xtask test --full`"]
fn no_node_goes_while_prism_is_overloaded_or_silent() {
    let mut slipway = host_or_skip!();
    let (prism, team) = start_on_nutanix(&mut slipway, Version::V4_0);
    let management = slipway.management();
    let vms = launch(&management, &team, &prism, 3);
    let before = standing(&management, &team);
    lose_behind(&prism, &vms[..2], &[429, 503].map(|status| (Fault::Status(status), DENIALS * ATTEMPTS)));
    assert_eq!(standing(&management, &team), before);
    lose_behind(&prism, &vms[2..], &[(Fault::Hang, ATTEMPTS)]);
    assert_eq!(standing(&management, &team), before);
    prism.heal();
    until("the Nodes are gone", || team.names("nodes"), Vec::is_empty);
}
