//! What has happened to a cluster, latest first.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Event;
use kube::ResourceExt;
use maud::{Markup, html};
use slipway_api::Cluster;
use slipway_api::condition::{self, READY};

use super::parts::{Tone, ago};

const MOST_ENTRIES: usize = 20;
const BURST: SignedDuration = SignedDuration::from_secs(30);

/// An event's time has only seconds. Slipway ends its name with the nanoseconds.
pub fn order_of(event: &Event) -> (Option<Timestamp>, &str) {
    let name = event.metadata.name.as_deref().unwrap_or_default();
    (event.last_timestamp.as_ref().map(|time| time.0), name.rsplit('.').next().unwrap_or_default())
}

pub fn section(cluster: &Cluster, events: &[Arc<Event>], now: Timestamp) -> Markup {
    let mut events = Vec::from_iter(events.iter().map(Arc::as_ref));
    events.sort_by_key(|event| std::cmp::Reverse(order_of(event)));
    // Of a burst, only its end.
    events.dedup_by(|earlier, later| {
        let apart = order_of(later).0.zip(order_of(earlier).0).map(|(later, earlier)| later.duration_since(earlier));
        [&earlier, &later].iter().all(|one| one.reason.as_deref() == Some("Scaled")) && apart < Some(BURST)
    });
    // Events expire, and the Cluster keeps the time of its last change.
    let ready = condition::find(cluster.conditions(), READY);
    let untold = ready.filter(|ready| events.iter().all(|event| event.reason.as_ref() != Some(&ready.reason)));
    let untold =
        untold.filter(|ready| events.last().is_none_or(|first| order_of(first).0 > Some(ready.last_transition_time.0)));
    html! {
        section.card #timeline {
            h2 { "Timeline" }
            ol.timeline {
                @for event in events.iter().take(MOST_ENTRIES) { (of_event(event, now)) }
                @if let Some(ready) = untold { (entry(Tone::Quiet, &ready.reason, &ready.message, ready.last_transition_time.0, now)) }
                (entry(Tone::Quiet, "Created", "", cluster.creation_timestamp().map_or(now, |time| time.0), now))
            }
        }
    }
}

fn of_event(event: &Event, now: Timestamp) -> Markup {
    let [reason, message, kind, name] =
        [&event.reason, &event.message, &event.involved_object.kind, &event.involved_object.name]
            .map(|text| text.as_deref().unwrap_or_default());
    let tone = match reason {
        _ if event.type_.as_deref() == Some("Warning") => Tone::Bad,
        READY | "Recovered" => Tone::Good,
        _ => Tone::Quiet,
    };
    let note = if kind == "Cluster" { message.to_owned() } else { format!("{name}: {message}") };
    entry(tone, reason, &note, order_of(event).0.unwrap_or(now), now)
}

fn entry(tone: Tone, title: &str, note: &str, time: Timestamp, now: Timestamp) -> Markup {
    html! {
        li.(tone) {
            div.top { strong { (title) } span.muted { (ago(time, now)) } }
            @if !note.is_empty() { p.muted title=(note) { (note) } }
        }
    }
}
