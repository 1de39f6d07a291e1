//! The Sites, with their health and room.

use std::sync::Arc;

use kube::ResourceExt;
use maud::{Markup, html};
use slipway_api::cluster::Phase;
use slipway_api::quantity::{CLUSTERS, CPU, MEMORY};
use slipway_api::{Cluster, Site};

use super::Page;
use super::parts::{Tone, amount, badge, bar, counted, dollars, faults, grouped, share};

pub fn page(sites: &[Arc<Site>], clusters: &[Arc<Cluster>]) -> Page {
    let body = html! {
        div.heading { h1 { "Sites" } }
        ul.grid.sites {
            @for site in sites {
                (card(site, &Vec::from_iter(clusters.iter().filter(|one| one.site() == site.metadata.name.as_deref()))))
            }
        }
        @if sites.len() == 1 { p.muted { code { "slipway site add" } " places clusters on other Slipways too." } }
    };
    Page { title: "Sites".to_owned(), body }
}

fn card(site: &Site, clusters: &[&Arc<Cluster>]) -> Markup {
    let (status, capacity) = (site.status.clone().unwrap_or_default(), site.capacity());
    let (tone, state) = match site.obstacle() {
        None => (Tone::Good, "Ready"),
        Some(_) if !site.is_ready() => (Tone::Bad, "Out of reach"),
        Some(_) if site.spec.drain && status.reserved.get(CLUSTERS) == 0 => (Tone::Quiet, "Drained"),
        Some(_) if site.spec.drain => (Tone::Busy, "Draining"),
        Some(_) => (Tone::Quiet, "Cordoned"),
    };
    let room = |label: &str, resource: &str| {
        let (most, own, others) =
            (*capacity.0.get(resource)?, status.reserved.get(resource), status.reserved_by_others.get(resource));
        let figures = format!("{} of {}", amount(resource, own.saturating_add(others)), amount(resource, most));
        Some(bar(
            label,
            &figures,
            [("c1", "placed from here", share(own, most)), ("c0", "its own", share(others, most))],
        ))
    };
    let bars =
        [("Clusters", CLUSTERS), ("CPU", CPU), ("Memory", MEMORY)].map(|(label, resource)| room(label, resource));
    let asleep = clusters.iter().filter(|cluster| cluster.phase() == Phase::Asleep).count();
    html! {
        li.card id=[site.uid()] {
            div.top { h2 { (site.name_any()) } (badge(tone, state)) }
            ul.labels { @for (key, value) in site.labels() { li { (key) "=" (value) } } }
            @for fault in faults(site.conditions()) { p.fault { (fault.message) } }
            dl.facts {
                dt { "Hosts" }
                dd { a href={ "/?site=" (site.name_any()) } { (counted(clusters.len(), "cluster")) } ", " (grouped(asleep)) " asleep" }
                dt { "Machines" } dd { (grouped(clusters.iter().map(|one| one.rate().machines as usize).sum())) }
                dt { "An hour" } dd { (dollars(clusters.iter().map(|one| one.rate().cost_per_hour).sum())) }
                dt { "Providers" } dd { @if status.providers.is_empty() { "none" } @else { (status.providers.join(", ")) } }
                dt { "Address" } dd { (site.spec.gateway.as_deref().unwrap_or("this Slipway")) }
                @if capacity.is_empty() { dt { "Capacity" } dd { "not limited" } }
            }
            @for bar in bars.into_iter().flatten() { (bar) }
        }
    }
}
