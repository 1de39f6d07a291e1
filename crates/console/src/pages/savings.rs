//! What `slipway plan` says of a cluster.

use std::collections::BTreeMap;

use maud::{Markup, html};
use slipway_autoscaler::{Advice, Machine};

use super::parts::{self, counted, dollars, monthly};
use crate::inside::Planned;

const MOST_ROWS: usize = 8;

fn saving(advice: &Advice) -> f64 {
    (advice.current_cost_per_hour - advice.cost_per_hour).max(0.0)
}

pub fn tile(advice: Option<&Advice>) -> Markup {
    match advice.map(saving) {
        Some(saving) => parts::tile("Could save an hour", dollars(saving), format!("{} a month", monthly(saving))),
        None => parts::tile("Could save an hour", "–", "known while it runs"),
    }
}

pub fn section(planned: &Planned) -> Markup {
    html! {
        section.card #savings {
            h2 { "Consolidation" }
            @match planned {
                None => p.muted { "Planning…" },
                Some(Err(cause)) => p.muted { "There is no plan: " (cause) },
                Some(Ok(advice)) => (plan(advice)),
            }
        }
    }
}

fn plan(advice: &Advice) -> Markup {
    let steps =
        [("Remove", by_type(advice.remove.iter().map(|one| &one.machine))), ("Launch", by_type(&advice.launch))];
    let mut obstacles = BTreeMap::<&str, usize>::new();
    advice.keep.iter().for_each(|kept| *obstacles.entry(&kept.reason).or_default() += 1);
    html! {
        @if advice.remove.is_empty() && advice.launch.is_empty() {
            p { "Nothing would be launched or removed." }
        } @else {
            p {
                "The cost would go from " strong { (dollars(advice.current_cost_per_hour)) }
                " to " strong { (dollars(advice.cost_per_hour)) } " an hour."
            }
            ul {
                @for (step, types) in &steps {
                    @for (kind, (count, price)) in types.iter().take(MOST_ROWS) {
                        li.top { span { (step) " " (count) " × " (kind) } span.muted { (dollars(*price)) } }
                    }
                }
            }
        }
        ul.remarks {
            @for (reason, count) in obstacles.iter().take(MOST_ROWS) { li { (counted(*count, "node")) " would stay: " (reason) } }
            @for warning in advice.warnings.iter().take(MOST_ROWS) { li { (warning) } }
        }
    }
}

/// How many there are, and what they cost together.
fn by_type<'a>(machines: impl IntoIterator<Item = &'a Machine>) -> BTreeMap<String, (usize, f64)> {
    let mut types = BTreeMap::<String, (usize, f64)>::new();
    for Machine { instance_type, capacity_type, price_per_hour, .. } in machines {
        let (count, price) = types.entry(format!("{instance_type}, {capacity_type}")).or_default();
        (*count, *price) = (*count + 1, *price + price_per_hour);
    }
    types
}
