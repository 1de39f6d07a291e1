//! One cluster.

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Event;
use kube::ResourceExt;
use maud::{Markup, html};
use slipway_api::Cluster;
use slipway_api::cluster::{DeletionPolicy, PODS_PLACEABLE, Phase};
use slipway_api::condition::{self, READY};
use slipway_api::quantity;
use slipway_api::sleep::MAY_SLEEP;

use super::parts::{self, cost_tile, counted, faults, grouped, notice, tile};
use super::{Page, nodes, pending, savings, timeline};
use crate::inside::Inside;

/// There is no `inside` while it does not run.
pub fn page(
    cluster: &Cluster,
    mut events: Vec<Arc<Event>>,
    inside: Option<&Result<Inside, String>>,
    now: Timestamp,
) -> Page {
    let open = inside.and_then(|inside| inside.as_ref().ok()).filter(|inside| inside.has_filled());
    let (pods, own_events) = open.map(|inside| (inside.pods.list(), inside.events.list())).unwrap_or_default();
    let planned = open.and_then(|inside| inside.advice.borrow().clone());
    let advice = planned.as_ref().and_then(|planned| planned.as_deref().ok());
    let waiting = pods.iter().filter(|pod| pending::is_pending(pod)).count();
    events
        .extend(own_events.iter().filter(|event| event.involved_object.kind.as_deref() == Some("NodeClaim")).cloned());
    let body = html! {
        nav.trail aria-label="Trail" { a href="/" { "Clusters" } " / " (cluster.workspace()) }
        div.heading { div.title { h1 { (cluster.name_any()) } (parts::state(cluster)) } (buttons(cluster)) }
        div #notices { (notices(cluster, waiting > 0)) }
        dl.tiles {
            (tile("Machines", grouped(cluster.rate().machines as usize), limits(cluster)))
            (cost_tile(cluster.rate().cost_per_hour))
            @if open.is_some() {
                (tile("Pods", grouped(pods.len()), format!("{} pending", grouped(waiting))))
            } @else {
                (tile("Pods", "–", "known while it runs"))
            }
            (savings::tile(advice))
        }
        div.columns {
            div {
                @if let Some(inside) = open {
                    (pending::section(&pods, &own_events))
                    (nodes::section(&inside.nodes.list(), &pods, advice))
                } @else {
                    (closed(cluster, inside.and_then(|inside| inside.as_ref().err())))
                }
            }
            div {
                @if open.is_some() { (savings::section(&planned)) }
                (timeline::section(cluster, &events, now))
                (details(cluster, now))
            }
        }
        (dialogs(cluster))
    };
    Page { title: cluster.name_any(), body }
}

fn form(cluster: &Cluster, action: &str, content: Markup) -> Markup {
    html! {
        form method="post" action={ "/do/" (action) } {
            input type="hidden" name="namespace" value=[cluster.namespace()];
            input type="hidden" name="name" value=(cluster.name_any());
            input type="hidden" name="uid" value=[cluster.uid()];
            (content)
        }
    }
}

fn buttons(cluster: &Cluster) -> Markup {
    let (is_going, is_attached) = (cluster.metadata.deletion_timestamp.is_some(), cluster.spec.is_attached());
    html! {
        div.buttons {
            (form(cluster, "kubeconfig", html! { button #kubeconfig disabled[is_going] { "Kubeconfig" } }))
            @if cluster.spec.is_asleep() {
                (form(cluster, "wake", html! { button.primary #rest disabled[is_going] { "Wake" } }))
            } @else if !is_attached {
                button #rest type="button" data-opens="sleep" disabled[is_going] { "Sleep" }
            }
            button.danger #remove type="button" data-opens="delete" disabled[is_going] {
                @if is_attached { "Detach" } @else { "Delete" }
            }
        }
    }
}

fn notices(cluster: &Cluster, lists_pending_pods: bool) -> Markup {
    let mut messages = Vec::new();
    for fault in faults(cluster.conditions()).filter(|fault| !lists_pending_pods || fault.type_ != PODS_PLACEABLE) {
        if !messages.contains(&&fault.message) {
            messages.push(&fault.message);
        }
    }
    let obstacle = condition::find(cluster.conditions(), MAY_SLEEP).filter(|may| may.status == "False");
    html! {
        @for message in messages { (notice(message)) }
        @if let Some(obstacle) = obstacle.filter(|_| cluster.spec.is_asleep()) {
            (notice(html! {
                span { "It stays awake: " (obstacle.message) }
                (form(cluster, "sleep", html! { input type="hidden" name="force" value="on"; button { "Sleep anyway" } }))
            }))
        }
    }
}

fn limits(cluster: &Cluster) -> String {
    let all = cluster.limits().0.into_iter().map(|(name, most)| format!("{} {name}", quantity::format(&name, most)));
    let all = Vec::from_iter(all).join(", ");
    if all.is_empty() { "no limits of its own".to_owned() } else { format!("at most {all}") }
}

fn closed(cluster: &Cluster, failure: Option<&String>) -> Markup {
    let step = condition::find(cluster.conditions(), READY).filter(|ready| ready.status != "True");
    match (failure, step) {
        (Some(failure), _) => parts::empty("The console cannot look inside", failure),
        _ if cluster.phase() == Phase::Asleep && cluster.is_to_sleep() => parts::empty(
            "It is asleep",
            "It has no machines and no control plane. Its data and addresses stay, and any request wakes it.",
        ),
        (None, Some(step)) => parts::empty("It is not running", &step.message),
        (None, None) => parts::empty("Connecting", "Its nodes and pods appear once its API server answers."),
    }
}

fn details(cluster: &Cluster, now: Timestamp) -> Markup {
    let status = cluster.status.clone().unwrap_or_default();
    let from_now = |time: Timestamp| format!("in {}", parts::span(now, time));
    let rows = [
        ("Site", status.site),
        ("Location", status.decision.and_then(|decision| decision.location)),
        ("Version", Some(cluster.version().to_owned())),
        ("Endpoint", status.endpoint),
        ("ID", status.id),
        ("Volumes", (status.volumes > 0).then(|| status.volumes.to_string())),
        ("Sleeps", cluster.spec.sleep.after.clone().map(|after| format!("when idle for {}", String::from(after)))),
        ("Wakes", status.wakes_at.map(|time| from_now(time.0))),
        ("Is deleted", cluster.expires_at().map(from_now)),
        ("Last backup", status.last_backup.map(|last| parts::span(last.time.0, now) + " ago")),
    ];
    html! {
        section.card #details {
            h2 { "Details" }
            dl.facts { @for (name, value) in rows { @if let Some(value) = value { dt { (name) } dd { (value) } } } }
        }
    }
}

fn dialogs(cluster: &Cluster) -> Markup {
    let dialog = |action: &str, verb: &str, consequence: &str| {
        let content = html! {
            h2 id={ (action) "-title" } { (verb) " " (cluster.name_any()) "?" }
            p { (consequence) }
            p.complaint role="alert" {}
            div.buttons {
                button type="button" data-closes autofocus { "Cancel" }
                button.primary.danger[action == "delete"] { (verb) }
            }
        };
        html! { dialog id=(action) aria-labelledby={ (action) "-title" } { (form(cluster, action, content)) } }
    };
    let volumes = cluster.status.as_ref().map_or(0, |status| status.volumes as usize);
    let loss = match cluster.spec.deletion_policy {
        _ if cluster.spec.is_attached() => "Slipway lets go of it. Nothing in it is deleted.".to_owned(),
        DeletionPolicy::Refuse => "Its deletion policy is Refuse, so this fails until that is changed.".to_owned(),
        DeletionPolicy::Retain => "Its machines go. Its objects and volumes are retained.".to_owned(),
        DeletionPolicy::Delete if volumes == 0 => {
            "Its machines and all its objects go. This cannot be undone.".to_owned()
        }
        DeletionPolicy::Delete => {
            format!(
                "Its machines, its objects and the data of {} go. This cannot be undone.",
                counted(volumes, "volume")
            )
        }
    };
    html! {
        (dialog("sleep", "Sleep", "Its machines are released, and pods without a controller are lost. Any request wakes it again."))
        (dialog("delete", if cluster.spec.is_attached() { "Detach" } else { "Delete" }, &loss))
    }
}
