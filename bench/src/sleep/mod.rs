//! What sleep, spares, the gateway and backups cost.

mod backups;
mod crowd;
mod times;

use std::process::ExitCode;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::json;
use slipway_e2e::Slipway;
use slipway_e2e::api::Api;

const MAPS: &str = "/api/v1/namespaces/default/configmaps";
const WRITERS: usize = 16;

pub fn run(names: &[&str]) -> ExitCode {
    let parts: [crate::Part; 5] = [
        ("wake", times::wake),
        ("spare", times::spare),
        ("list", times::list),
        ("backup", backups::memory),
        ("crowd", crowd::thousand),
    ];
    crate::run_parts(&parts, names)
}

fn api_of(slipway: &Slipway, cluster: &str) -> Api {
    Api::from_kubeconfig(&slipway.json(&format!("kubeconfig {cluster}")))
}

/// ConfigMaps with 1 KiB of random text each.
fn add_objects(api: &Api, numbers: std::ops::Range<usize>) {
    let next = AtomicUsize::new(numbers.start);
    let write = || {
        while let Some(number) = Some(next.fetch_add(1, Ordering::Relaxed)).filter(|number| numbers.contains(number)) {
            let text = String::from_iter(std::iter::repeat_with(fastrand::alphanumeric).take(1024));
            api.post(MAPS, &json!({"metadata": {"name": format!("m{number}")}, "data": {"text": text}}));
        }
    };
    std::thread::scope(|scope| (0..WRITERS).for_each(|_| drop(scope.spawn(write))));
}
