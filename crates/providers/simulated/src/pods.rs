//! Marks the pods on simulated nodes as running, and completes their deletion.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use futures::{StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Container, Pod};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use parking_lot::Mutex;
use serde_json::{Value, json};
use slipway_api::node::is_ready;
use slipway_operator::{Cache, Key, Next, Pass, Wake, run_passes, status_code};

use crate::kubelets::Kubelets;
use crate::node;

const CALLS_AT_ONCE: usize = 16;
/// So that a pass ends well within its deadline.
const MOST_IN_A_PASS: usize = 512;

/// Runs until it is dropped.
pub async fn run(kubelets: Arc<Kubelets>) {
    let (pods, waiting) = (kubelets.scope.tenant.pods(), Arc::new(Mutex::new(BTreeSet::new())));
    let note = {
        let waiting = waiting.clone();
        move |pod: &Pod| {
            let is_waiting = needs_its_kubelet(pod);
            waiting.lock().extend(is_waiting.then(|| Key::of(pod)));
            is_waiting
        }
    };
    let wake = Wake::default().on(&kubelets.nodes).on_some(&pods, note);
    waiting.lock().extend(pods.select(needs_its_kubelet).iter().map(|pod| Key::of(&**pod)));
    run_passes(format!("simulated pods of {}", kubelets.scope.key), wake, Pods { kubelets, pods, waiting }).await;
}

struct Pods {
    kubelets: Arc<Kubelets>,
    pods: Cache<Pod>,
    /// Those that may need something, so that no pass looks at them all.
    waiting: Arc<Mutex<BTreeSet<Key>>>,
}

#[async_trait]
impl Pass for Pods {
    async fn pass(&mut self) -> Result<Next> {
        tokio::try_join!(self.pods.fresh(), self.kubelets.nodes.fresh())?;
        let due = self.due();
        let next = if due.is_empty() { Next::OnChange } else { Next::After(Duration::ZERO) };
        let steps: Vec<_> = due.iter().map(|pod| self.advance(pod)).collect();
        let outcomes: Vec<Result<()>> = stream::iter(steps).buffer_unordered(CALLS_AT_ONCE).collect().await;
        let is_overtaken = |error: &anyhow::Error| matches!(status_code(error), Some(404 | 409));
        outcomes.into_iter().filter_map(Result::err).find(|error| !is_overtaken(error)).map_or(Ok(next), Err)
    }
}

impl Pods {
    /// A pod stays on the list until the cache shows that it needs nothing more, however long its node is silent.
    fn due(&self) -> Vec<Arc<Pod>> {
        let mut due = Vec::new();
        self.waiting.lock().retain(|key| {
            if due.len() == MOST_IN_A_PASS {
                return true;
            }
            let Some(pod) = self.pods.get(key).filter(|pod| needs_its_kubelet(pod)) else { return false };
            let name = node_name(&pod).unwrap_or_default();
            if self.kubelets.running_machine(name).is_none() {
                return false;
            }
            let node = self.kubelets.nodes.get(&Key::global(name));
            if node.is_some_and(|node| is_ready(&node) && !node::is_silent(&node)) {
                due.push(pod);
            }
            true
        });
        due
    }

    async fn advance(&self, pod: &Pod) -> Result<()> {
        if pod.metadata.deletion_timestamp.is_none() {
            return self.pods.patch_status(pod, running(pod)).await.map(drop);
        }
        self.pods.delete_at_once(pod).await?;
        // A Job holds on to its pod until that has ended.
        if !pod.finalizers().is_empty() {
            self.pods.patch_status(pod, json!({"phase": "Failed"})).await?;
        }
        Ok(())
    }
}

fn node_name(pod: &Pod) -> Option<&str> {
    pod.spec.as_ref()?.node_name.as_deref()
}

fn needs_its_kubelet(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    node_name(pod).is_some()
        && (pod.metadata.deletion_timestamp.is_some()
            || !conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True"))
}

/// It gets no address, so that no Service sends it traffic.
fn running(pod: &Pod) -> Value {
    let now = Time(Timestamp::now());
    let started = pod.status.as_ref().and_then(|status| status.start_time.as_ref()).unwrap_or(&now);
    let status = |container: &Container, runs: bool| {
        let state = match runs {
            true => json!({"running": {"startedAt": started}}),
            false => {
                json!({"terminated": {"exitCode": 0, "reason": "Completed", "startedAt": started, "finishedAt": started}})
            }
        };
        json!({"name": container.name, "ready": true, "started": runs, "restartCount": 0, "state": state})
    };
    let containers = pod.spec.iter().flat_map(|spec| &spec.containers).map(|container| status(container, true));
    let init_containers = pod.spec.iter().flat_map(|spec| spec.init_containers.iter().flatten());
    let init_containers =
        init_containers.map(|container| status(container, container.restart_policy.as_deref() == Some("Always")));
    let conditions = ["Initialized", "ContainersReady", "Ready"]
        .map(|kind| json!({"type": kind, "status": "True", "lastTransitionTime": now}));
    json!({
        "phase": "Running",
        "startTime": started,
        "conditions": conditions,
        "containerStatuses": Value::from_iter(containers),
        "initContainerStatuses": Value::from_iter(init_containers),
    })
}
