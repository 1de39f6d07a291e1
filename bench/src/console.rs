//! How the console's list of clusters keeps up as they grow in number. Slipway is stopped, so that they are only objects.

use std::process::ExitCode;
use std::time::Instant;

use rustix::process::Signal;
use serde_json::json;
use slipway_e2e::Slipway;
use slipway_e2e::api::Api;
use slipway_e2e::browser::Browser;
use slipway_e2e::console::Console;

use crate::measure::{median, report, spread};
use crate::rehearsal::object;

const ROUNDS: usize = 15;
const CLUSTERS: &str = "/apis/slipway.dev/v1alpha1/namespaces/default/clusters";
/// Milliseconds since the navigation began, once the rows are in the page.
const SHOWN: &str = "new Promise(function look(done) { document.querySelector('tbody tr') ? done(performance.now()) : setTimeout(look, 1, done) })";

pub fn run() -> ExitCode {
    let Some(mut slipway) = Slipway::on_new_host() else { return ExitCode::FAILURE };
    slipway.up();
    let api = Api::from_kubeconfig(&slipway.json("kubeconfig"));
    slipway.signal(Signal::KILL);
    let (console, browser) = (Console::start(&slipway, ""), Browser::start(&slipway));
    browser.open(&console.url("/sites"));
    let [few, many] = [0..50, 50..1000].map(|numbers| {
        let count = numbers.end;
        numbers.for_each(|number| {
            api.post(CLUSTERS, &object("slipway.dev/v1alpha1", "Cluster", &format!("c{number}"), json!({})))
        });
        let load = |_| {
            browser.open(&format!("{}/", console.origin));
            browser.evaluate(SHOWN).as_f64().unwrap() / 1000.0
        };
        let loads = Vec::from_iter((0..ROUNDS).map(load));
        let change = |round: usize| {
            let (began, site) = (Instant::now(), format!("site-{count}-{round}"));
            api.write("PATCH", &format!("{CLUSTERS}/c0/status"), &json!({"status": {"site": site}}));
            slipway_e2e::api::poll("the change is shown", || browser.text("tbody tr:first-child").contains(&site));
            let took = began.elapsed().as_secs_f64();
            std::thread::sleep(std::time::Duration::from_millis(500));
            took
        };
        [loads, Vec::from_iter((0..ROUNDS).map(change))]
    });
    for (what, few, many) in [("loading the list", &few[0], &many[0]), ("showing a change", &few[1], &many[1])] {
        report(
            &format!("{what}: {} with 1,000 clusters, {} with 50", spread(many), spread(few)),
            median(many) / median(few),
            2.0,
            "times",
        );
    }
    ExitCode::SUCCESS
}
