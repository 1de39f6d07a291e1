//! The console, in Chromium.

mod door;
mod pages;

use serde_json::{Value, json};
use slipway_e2e::browser::{Browser, ENTER, ESCAPE};
use slipway_e2e::console::Console;
use slipway_e2e::{Kubectl, eventually, host_or_skip, until};

use crate::manifests::*;
use crate::rehearsal::*;

const MARKUP: &str = "<img src=x onerror=alert(1)><b id=injected>";

#[test]
fn by_keyboard_a_cluster_is_created_gets_a_node_sleeps_wakes_and_is_deleted() {
    let mut slipway = host_or_skip!();
    slipway.up();
    let (console, browser) = (Console::start(&slipway, ""), Browser::start(&slipway));
    browser.open(&console.url("/"));
    browser.wait_for("main", "No clusters yet");
    assert_eq!(browser.evaluate("location.href"), format!("{}/", console.origin));
    browser.photograph("empty");

    browser.choose("New cluster");
    browser.press(&format!("<b>{ENTER}"));
    browser.wait_for("#create .complaint", "Name: it contains '<'");
    browser.photograph("create");
    browser.press(&format!("{}team{ENTER}", "\u{e003}".repeat(3)));
    browser.wait_for(".title", "team Ready");
    browser.wait_for("#nodes", "No nodes");

    browser.choose("Kubeconfig");
    let team = Kubectl::new(slipway.program("kubectl"), slipway.path("team.kubeconfig"));
    eventually("the kubeconfig is saved", || std::fs::metadata(team.kubeconfig()));
    let picky = with(deployment("picky", 2, "1"), json!({"nodeSelector": {"disk": "floppy"}}));
    team.apply(&list([deployment("web", 1, "500m"), picky]));
    browser.wait_for(".node .badge", "Ready");
    assert!(browser.wait_for(".legend", "default/web").contains("kube-system/"));
    assert!(browser.text(".node").contains(&team.names("nodes")[0]));
    assert!(browser.wait_for("#pending", "disk").contains("default/picky 2"));
    browser.wait_for("#timeline", "to 1 machine");
    browser.wait_for("#savings", "1 node would stay");
    assert_eq!(browser.evaluate("document.activeElement.id"), "kubeconfig");

    browser.choose("Sleep");
    browser.press(ESCAPE);
    assert_eq!(browser.evaluate("document.querySelector(':modal')"), Value::Null);
    browser.press(ENTER);
    browser.choose("Sleep");
    browser.wait_for(".title", "team Asleep");
    browser.wait_for("#timeline", "it has fallen asleep");
    browser.photograph("asleep");
    assert_eq!(slipway.json("describe team")["machines"], json!([]));
    assert_eq!(slipway.json("describe team")["cluster"]["spec"]["sleep"]["state"], "Asleep");

    browser.choose("Wake");
    browser.wait_for(".title", "team Ready");
    browser.choose("Delete");
    browser.photograph("delete");
    browser.choose("Delete");
    browser.wait_for("main", "No clusters yet");
    assert_eq!((slipway.management().names("clusters,machines -A"), browser.complaints()), (vec![], vec![]));

    let usage = until(
        "its usage ends",
        || slipway.management().get("usages -A"),
        |all| all["items"][0]["spec"]["rate"]["machines"] == 0,
    );
    let (row, ratio) = (slipway.json("usage --from 2020-01-01")["items"][0].take(), |row: &Value| {
        row["cost"].as_f64().unwrap() / row["machineHours"].as_f64().unwrap()
    });
    assert_eq!(
        (&row["cluster"], &row["workspace"], usage["items"].as_array().unwrap().len()),
        (&json!("team"), &json!("root"), 1)
    );
    assert!((0.03..0.1).contains(&ratio(&row)), "{row}");
}
