//! All clusters, a page at a time.

use std::sync::Arc;

use jiff::Timestamp;
use kube::ResourceExt;
use maud::{Markup, html};
use slipway_api::Cluster;
use slipway_api::cluster::Phase;
use slipway_api::workspace::Path;
use slipway_operator::Key;

use super::parts::{self, cost_tile, counted, dollars, faults, grouped, tile};
use super::{Page, link_to};
use crate::actions::Form;

const ROWS: usize = 50;
const MOST_SUGGESTIONS: usize = 200;
const STATES: [(&str, &str); 4] = [("", "All"), ("awake", "Awake"), ("asleep", "Asleep"), ("faulty", "Need attention")];
const ORDERS: [(&str, &str); 3] = [("", "By name"), ("cost", "Dearest first"), ("age", "Newest first")];

pub struct Filter {
    text: String,
    site: String,
    state: String,
    order: String,
    /// From 1.
    page: usize,
}

impl Filter {
    pub fn parse(query: &str) -> Self {
        let form = Form::parse(query.as_bytes());
        let [text, site, state, order, page] =
            ["q", "site", "state", "order", "page"].map(|field| form.get(field).unwrap_or_default().to_lowercase());
        Self { text, site, state, order, page: page.parse().unwrap_or(1) }
    }

    fn takes(&self, cluster: &Cluster) -> bool {
        let site = cluster.site().unwrap_or_default();
        let has = |word: &str| [&cluster.name_any(), &cluster.workspace(), site].iter().any(|text| text.contains(word));
        is_in(&self.state, cluster) && ["", site].contains(&&*self.site) && self.text.split_whitespace().all(has)
    }

    fn link(&self, page: usize) -> String {
        let page = page.to_string();
        let fields =
            [("q", &self.text), ("site", &self.site), ("state", &self.state), ("order", &self.order), ("page", &page)];
        let given = fields.into_iter().filter(|(_, value)| !value.is_empty());
        format!("/?{}", form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish())
    }
}

fn is_in(state: &str, cluster: &Cluster) -> bool {
    match state {
        "awake" => cluster.phase() != Phase::Asleep,
        "asleep" => cluster.phase() == Phase::Asleep,
        "faulty" => faults(cluster.conditions()).next().is_some(),
        _ => true,
    }
}

/// `workspaces` are those to choose from, unless the console has only one.
pub fn page(all: &[Arc<Cluster>], filter: &Filter, workspaces: Option<&[&Path]>, now: Timestamp) -> Page {
    let count = |state| all.iter().filter(|cluster| is_in(state, cluster)).count();
    let rates = || all.iter().map(|cluster| cluster.rate());
    let body = html! {
        div.heading { h1 { "Clusters" } button.primary type="button" data-opens="create" { "New cluster" } }
        dl.tiles {
            (tile("Clusters", grouped(all.len()), format!("{} awake, {} asleep", grouped(count("awake")), grouped(count("asleep")))))
            (tile(
                "Machines",
                grouped(rates().map(|rate| rate.machines as usize).sum()),
                format!("in {}", counted(rates().filter(|rate| rate.machines > 0).count(), "cluster")),
            ))
            (cost_tile(rates().map(|rate| rate.cost_per_hour).sum()))
            (tile("Need attention", grouped(count("faulty")), html! {
                @if count("faulty") > 0 { a href="/?state=faulty" { "Show them" } } @else { "All is well" }
            }))
        }
        @if all.is_empty() {
            (parts::empty("No clusters yet", "A new one accepts pods in seconds, and gets nodes when its pods need them."))
        } @else {
            section.card #clusters { (controls(filter)) (table(all, filter, now)) }
        }
        (creation(workspaces))
    };
    Page { title: "Clusters".to_owned(), body }
}

fn controls(filter: &Filter) -> Markup {
    let choice = |name: &str, label: &str, options: &[(&str, &str)], chosen: &str| {
        html! {
            select name=(name) aria-label=(label) {
                @for (value, text) in options { option value=(value) selected[*value == chosen] { (text) } }
            }
        }
    };
    html! {
        form.controls role="search" {
            input type="search" name="q" value=(filter.text) placeholder="Name, workspace or site"
                aria-label="Search" aria-keyshortcuts="/" autocomplete="off";
            @if !filter.site.is_empty() {
                label.check { input type="checkbox" name="site" value=(filter.site) checked; "At " (filter.site) }
            }
            (choice("state", "State", &STATES, &filter.state))
            (choice("order", "Order", &ORDERS, &filter.order))
        }
    }
}

fn table(all: &[Arc<Cluster>], filter: &Filter, now: Timestamp) -> Markup {
    let mut found = Vec::from_iter(all.iter().filter(|cluster| filter.takes(cluster)));
    match filter.order.as_str() {
        "cost" => found.sort_by(|a, b| b.rate().cost_per_hour.total_cmp(&a.rate().cost_per_hour)),
        "age" => found.sort_by(|a, b| b.metadata.creation_timestamp.cmp(&a.metadata.creation_timestamp)),
        _ => found.sort_by(|a, b| a.metadata.name.cmp(&b.metadata.name)),
    }
    let pages = found.len().div_ceil(ROWS).max(1);
    let page = filter.page.clamp(1, pages);
    html! {
        @if found.is_empty() {
            (parts::empty("No cluster matches", html! { a href="/" { "Show all" } }))
        } @else {
            table {
                thead { tr {
                    th { "Name" } th { "State" } th.wide { "Workspace" } th.wide { "Site" } th.wider { "Version" }
                    th.number.wide { "Machines" } th.number { "An hour" } th.number.wider { "Age" }
                } }
                tbody { @for cluster in found.iter().skip((page - 1) * ROWS).take(ROWS) { (row(cluster, now)) } }
            }
        }
        @if pages > 1 {
            nav.pages aria-label="Pages" {
                span.muted { "Page " (page) " of " (pages) ", " (counted(found.len(), "cluster")) }
                @if page > 1 { a.button href=(filter.link(page - 1)) rel="prev" { "Previous" } }
                @if page < pages { a.button href=(filter.link(page + 1)) rel="next" { "Next" } }
            }
        }
    }
}

fn row(cluster: &Cluster, now: Timestamp) -> Markup {
    let (rate, site) = (cluster.rate(), cluster.site().unwrap_or("none yet"));
    html! {
        tr id=[cluster.uid()] {
            th scope="row" {
                a href=(link_to(&Key::of(cluster))) { (cluster.name_any()) }
                small.narrow.muted { (cluster.workspace()) " at " (site) }
                @if let Some(fault) = faults(cluster.conditions()).next() { small.fault title=(fault.message) { (fault.message) } }
            }
            td { (parts::state(cluster)) }
            td.wide { (cluster.workspace()) }
            td.wide { (site) }
            td.wider.muted { (cluster.version()) }
            td.number.wide.muted[rate.machines == 0] { (grouped(rate.machines as usize)) }
            td.number.muted[rate.machines == 0] { (dollars(rate.cost_per_hour)) }
            td.number.wider.muted { (parts::span(cluster.creation_timestamp().map_or(now, |time| time.0), now)) }
        }
    }
}

fn creation(workspaces: Option<&[&Path]>) -> Markup {
    let field = |name: &str, label: &str, example: &str| {
        html! { label { (label) input name=(name) placeholder=(example) autocomplete="off"; } }
    };
    html! {
        dialog #create aria-labelledby="create-title" {
            form method="post" action="/do/create" {
                h2 #create-title { "New cluster" }
                label { "Name" input name="name" required maxlength="63" autocomplete="off" autocapitalize="off" autofocus; }
                @if let Some(paths) = workspaces {
                    label { "Workspace" input name="workspace" list="workspaces" placeholder="root" autocomplete="off"; }
                    datalist #workspaces { @for path in paths.iter().take(MOST_SUGGESTIONS) { option value=(path) {} } }
                }
                div.pair { (field("cpu", "Most CPUs", "no limit, or 16")) (field("memory", "Most memory", "no limit, or 64Gi")) }
                div.pair { (field("sleep-after", "Sleep when idle for", "never, or 15m")) (field("ttl", "Delete after", "never, or 8h")) }
                label.check { input type="checkbox" name="asleep"; "Start nothing until its first request" }
                p.complaint role="alert" {}
                div.buttons { button type="button" data-closes { "Cancel" } button.primary { "Create" } }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    fn shown(query: &str) -> Vec<String> {
        let cluster = |number: usize| {
            let (phase, site) = (["Ready", "Asleep"][number % 2], ["eu", "eu-2"][number / 500]);
            let status = json!({"phase": phase, "site": site, "machines": 1, "costPerHour": number});
            let metadata = json!({"name": format!("c{number:03}"), "namespace": "default"});
            Arc::new(from_value(json!({"metadata": metadata, "spec": {}, "status": status})).unwrap())
        };
        let page = page(&Vec::from_iter((0..1000).map(cluster)), &Filter::parse(query), None, Timestamp::now());
        page.body.into_string().split("/clusters/default/").skip(1).map(|rest| rest[..4].to_owned()).collect()
    }

    #[test]
    fn a_thousand_clusters_are_searched_sorted_and_shown_a_page_at_a_time() {
        assert_eq!((shown("").len(), &*shown("page=2")[0], &*shown("page=99")[49]), (ROWS, "c050", "c999"));
        assert_eq!(shown("q=C99+eu&state=asleep&order=cost"), ["c999", "c997", "c995", "c993", "c991"]);
        assert_eq!(shown("site=eu&order=cost&page=0")[0], "c499");
    }
}
