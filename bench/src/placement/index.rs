//! The listers at full size, beside a hundredth of that.

use std::collections::BTreeSet;
use std::hint::black_box;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use slipway_api::scheduling::Instances;
use slipway_api::workspace::Path;
use slipway_operator::{Cache, Key};
use slipway_placement::{Directory, follow_locations};

use super::feed::Feed;
use crate::measure::{median, report};

const WORKSPACES: usize = 10_000;
const PLACEMENTS_EACH: usize = 10;
const ROUNDS: usize = 15;
const CALLS: usize = 100_000;

struct Index {
    directory: Directory,
    feed: Feed,
    /// What is asked for, at random.
    calls: Vec<(Path, String)>,
}

fn location(number: usize, available: u32) -> Value {
    let metadata =
        json!({"namespace": "default", "name": format!("l{number}"), "labels": {"site": number.to_string()}});
    json!({"metadata": metadata, "spec": {"resource": Instances::default()}, "status": {"instances": 1, "availableInstances": available}})
}

/// Each Location is root's, and has one Site. Each Placement matches two, and has selected the first.
async fn fill(workspaces: usize) -> Index {
    let (path, locations) = (|number: usize| Path::root().child(&format!("w{number}")).unwrap(), workspaces / 10);
    let workspace = |number| {
        let (path, metadata) = (path(number), json!({"namespace": "default", "name": format!("w{number}")}));
        json!({"metadata": metadata, "spec": {}, "status": {"namespace": path.home(), "path": path}})
    };
    let placement = |number: usize| {
        let selectors =
            [number, number + 1].map(|site| json!({"matchLabels": {"site": (site % locations).to_string()}}));
        let scheduled = json!({"type": "Scheduled", "status": "True", "lastTransitionTime": "2026-01-01T00:00:00Z"});
        let selected = json!({"path": "root", "locationName": format!("l{}", number % locations)});
        json!({
            "metadata": {"namespace": path(number / PLACEMENTS_EACH).home(), "name": format!("p{}", number % PLACEMENTS_EACH)},
            "spec": {"locationResource": Instances::default(), "locationWorkspace": "root", "locationSelectors": selectors},
            "status": {"phase": "Bound", "selectedLocation": selected, "conditions": [scheduled]},
        })
    };
    let feed = Feed::default();
    let client = feed.client(
        [
            ("workspaces", (0..workspaces).map(workspace).collect()),
            ("placements", (0..workspaces * PLACEMENTS_EACH).map(placement).collect()),
            ("locations", (0..locations).map(|number| location(number, 1)).collect()),
        ]
        .into(),
    );
    let directory = Directory::new(&client, Cache::all(&client), Cache::all(&client));
    directory.fresh().await.unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    let calls = (0..CALLS).map(|_| (path(random.usize(..workspaces)), format!("p{}", random.usize(..PLACEMENTS_EACH))));
    Index { directory, feed, calls: calls.collect() }
}

pub fn measure() {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        let both = [fill(WORKSPACES / 100).await, fill(WORKSPACES).await];
        compare(&both, "a get", |all, path, name| drop(black_box(all.placements.workspace(path).get(name).unwrap())));
        compare(&both, "a list of one workspace", |all, path, _| {
            assert_eq!(black_box(all.placements.workspace(path).all()).len(), PLACEMENTS_EACH);
        });
        lose_a_site(&both[1]).await;
    });
}

fn compare(both: &[Index; 2], what: &str, call: impl Fn(&Directory, &Path, &str)) {
    let nanoseconds = |index: &Index| {
        let began = Instant::now();
        index.calls.iter().for_each(|(path, name)| call(&index.directory, path, name));
        began.elapsed().as_nanos() as f64 / CALLS as f64
    };
    let rounds = Vec::from_iter((0..ROUNDS).map(|_| both.each_ref().map(nanoseconds)));
    let [small, large] = [0, 1].map(|size| median(&Vec::from_iter(rounds.iter().map(|round| round[size]))));
    report(&format!("{what} ({small:.0} to {large:.0} ns)"), large / small, 2.0, "times");
}

/// The Location controller passes a change of a Site on as one of each Location that it matters to.
async fn lose_a_site(Index { directory, feed, .. }: &Index) {
    let poked = Arc::new(Mutex::new(BTreeSet::new()));
    let own = poked.clone();
    let _subscriptions = follow_locations(directory, move |placement| own.lock().unwrap().extend([Key::of(placement)]));
    feed.change("locations", location(7, 0));
    while poked.lock().unwrap().is_empty() {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    let affected = directory.placements.cache.select(|one| one.selected().unwrap().location_name == "l7");
    let poked = poked.lock().unwrap();
    assert!(affected.iter().all(|placement| poked.contains(&Key::of(&**placement))));
    report("Placements that are looked at when a Site fails", poked.len() as f64, affected.len() as f64, "of 100,000");
}
