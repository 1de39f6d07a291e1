//! The Location controller, which counts Sites.

use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use jiff::Timestamp;
use kube::ResourceExt;
use kube::core::SelectorExt;
use serde_json::json;
use slipway_api::condition::{self, Finding, READY};
use slipway_api::scheduling::{LABELS_ANNOTATION, LocationStatus};
use slipway_api::{Location, Site};
use slipway_operator::{Key, Next, Queue, Reconcile};

use crate::selection::INVALID_SELECTOR;
use crate::{AT_ONCE, Directory};

struct Locations(Arc<Directory>);

pub async fn run(directory: &Arc<Directory>) {
    let (queue, locations) = (Queue::default(), &directory.locations.cache);
    let poke = {
        let (queue, locations) = (queue.clone(), locations.clone());
        move |home: Option<String>| {
            let found = home.map_or_else(|| locations.list(), |home| locations.select_in(&home, |_| true));
            found.iter().for_each(|location| queue.poke(Key::of(&**location)));
        }
    };
    let poke_all = poke.clone();
    let _subscriptions = [
        directory.sites.observe_changes(|site| (site.labels().clone(), site.obstacle()), move |_| poke_all(None)),
        directory.tree.observe_workspaces(move |own| own.path().iter().for_each(|path| poke(Some(path.home())))),
        queue.follow(locations, |location| [Key::of(location)]),
    ];
    queue.run_at_most(AT_ONCE, "Location", Arc::new(Locations(directory.clone()))).await;
}

#[async_trait]
impl Reconcile for Locations {
    async fn reconcile(&self, key: &Key) -> Result<Next> {
        let Directory { locations, sites, tree, .. } = &*self.0;
        self.0.fresh().await?;
        let Some(location) = locations.cache.get(key) else { return Ok(Next::OnChange) };
        let mut location = Location::clone(&location);
        let line = Vec::from_iter(location.labels().iter().map(|(key, value)| format!("{key}={value}"))).join(" ");
        if location.annotations().get(LABELS_ANNOTATION) != Some(&line) {
            let patch = json!({"metadata": {"annotations": {LABELS_ANNOTATION: line}}});
            location = locations.cache.patch(&location, patch).await?;
        }

        let invalid = |fault| Finding::no(INVALID_SELECTOR, fault);
        let mut status = LocationStatus::default();
        match tree.resident(&key.namespace).and_then(|_| location.sites().map_err(invalid)) {
            Ok(selector) => {
                let own = sites.select(|site| selector.matches(site.labels()));
                let available = own.iter().filter(|site| Site::obstacle(site).is_none()).count();
                (status.instances, status.available_instances) = (own.len() as u32, available as u32);
            }
            Err(fault) => {
                status.conditions = location.status.clone().unwrap_or_default().conditions;
                condition::set(&mut status.conditions, READY, fault, location.metadata.generation, Timestamp::now());
            }
        }
        locations.cache.set_status(&location, status).await.map(|_| Next::OnChange)
    }
}
