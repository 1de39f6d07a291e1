//! What several pages have.

use jiff::Timestamp;
use maud::{Markup, Render, html};
use slipway_api::Cluster;
use slipway_api::cluster::Phase;
use slipway_api::condition::{self, Condition};
use slipway_api::quantity::{CPU, MEMORY};

const HOURS_A_MONTH: f64 = 730.0;

/// A colour is never the only sign of a state.
#[derive(Clone, Copy, PartialEq)]
pub enum Tone {
    Good,
    Busy,
    Quiet,
    Bad,
}

impl Render for Tone {
    fn render_to(&self, out: &mut String) {
        out.push_str(["good", "busy", "quiet", "bad"][*self as usize]);
    }
}

pub fn badge(tone: Tone, text: &str) -> Markup {
    html! { span.badge.(tone) { (text) } }
}

pub fn state(cluster: &Cluster) -> Markup {
    let (tone, text) = match cluster.phase() {
        _ if cluster.metadata.deletion_timestamp.is_some() => (Tone::Busy, "Deleting"),
        _ if cluster.moving().is_some() => (Tone::Busy, "Moving"),
        _ if condition::find(cluster.conditions(), condition::READY).is_some_and(condition::is_fault) => {
            (Tone::Bad, "Not ready")
        }
        Phase::Asleep if cluster.is_to_sleep() => (Tone::Quiet, "Asleep"),
        Phase::Asleep => (Tone::Busy, "Waking"),
        Phase::Ready | Phase::Upgrading if cluster.is_to_sleep() => (Tone::Busy, "Falling asleep"),
        Phase::Ready => (Tone::Good, "Ready"),
        Phase::Upgrading => (Tone::Busy, "Upgrading"),
        Phase::Pending | Phase::Starting | Phase::Deleting => (Tone::Busy, "Starting"),
    };
    badge(tone, text)
}

pub fn faults(conditions: &[Condition]) -> impl Iterator<Item = &Condition> {
    conditions.iter().filter(|condition| condition::is_fault(condition))
}

pub fn notice(text: impl Render) -> Markup {
    html! { div.notice { (text) } }
}

pub fn empty(headline: &str, explanation: impl Render) -> Markup {
    html! { div.empty { strong { (headline) } p { (explanation) } } }
}

pub fn tile(label: &str, value: impl Render, remark: impl Render) -> Markup {
    html! { div.tile { dt { (label) } dd.value { (value) } dd.muted { (remark) } } }
}

pub fn cost_tile(per_hour: f64) -> Markup {
    tile("Cost an hour", dollars(per_hour), format!("{} a month", monthly(per_hour)))
}

/// A bar with its label and figures. `segments` are colours' classes, names and shares of the whole.
pub fn bar<'a>(label: &str, figures: &str, segments: impl IntoIterator<Item = (&'a str, &'a str, f64)>) -> Markup {
    let placed = segments.into_iter().scan(0.0, |used: &mut f64, (colour, name, share)| {
        let (start, width) = (*used, (share * 100.0).min(100.0 - *used).max(0.0));
        *used += width;
        Some((colour, name, start, width))
    });
    html! {
        div.bar {
            span { (label) }
            svg aria-hidden="true" {
                @for (colour, name, start, width) in placed.filter(|(.., width)| *width > 0.0) {
                    rect.(colour) x=(format!("{start:.2}%")) width=(format!("{width:.2}%")) height="100%" { title { (name) } }
                }
            }
            span.figures { (figures) }
        }
    }
}

pub fn share(part: i64, whole: i64) -> f64 {
    if whole > 0 { part as f64 / whole as f64 } else { 0.0 }
}

pub fn dollars(amount: f64) -> String {
    match amount {
        _ if amount.abs() < 0.0005 => "$0".to_owned(),
        ..1.0 => format!("${amount:.3}"),
        _ => format!("${amount:.2}"),
    }
}

pub fn monthly(per_hour: f64) -> String {
    format!("${}", grouped((per_hour * HOURS_A_MONTH).round() as usize))
}

pub fn grouped(number: usize) -> String {
    if number < 1000 { number.to_string() } else { format!("{},{:03}", grouped(number / 1000), number % 1000) }
}

pub fn counted(count: usize, noun: &str) -> String {
    format!("{} {noun}{}", grouped(count), if count == 1 { "" } else { "s" })
}

/// Rounded, for reading.
pub fn amount(resource: &str, amount: i64) -> String {
    let (value, unit) = match resource {
        CPU => (amount as f64 / 1000.0, ""),
        MEMORY if amount >= 1 << 40 => (amount as f64 / (1u64 << 40) as f64, " TiB"),
        MEMORY => (amount as f64 / f64::from(1 << 30), " GiB"),
        _ => (amount as f64, ""),
    };
    format!("{}{unit}", (value * 10.0).round() / 10.0)
}

pub fn span(from: Timestamp, to: Timestamp) -> String {
    match to.duration_since(from).as_secs() / 60 {
        ..1 => "<1 min".to_owned(),
        minutes @ 1..120 => format!("{minutes} min"),
        minutes @ 120..2880 => format!("{} h", minutes / 60),
        minutes => format!("{} days", minutes / 1440),
    }
}

pub fn ago(then: Timestamp, now: Timestamp) -> Markup {
    let text = if now.duration_since(then).as_secs() < 60 { "just now".to_owned() } else { span(then, now) + " ago" };
    html! { time datetime=(then) title=(then.strftime("%F %T UTC")) { (text) } }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_read_well_at_every_size() {
        assert_eq!([0.0, -0.0, 0.0765, 133.171].map(dollars), ["$0", "$0", "$0.076", "$133.17"]);
        assert_eq!([1, 1000, 1_020_003].map(|count| counted(count, "pod")), ["1 pod", "1,000 pods", "1,020,003 pods"]);
        assert_eq!(
            [(CPU, 1950), (MEMORY, 3 << 29), (MEMORY, 2 << 40)].map(|(of, n)| amount(of, n)),
            ["2", "1.5 GiB", "2 TiB"]
        );
    }

    #[test]
    fn a_bar_never_overflows() {
        let drawn = bar("", "", [("a", "", 0.75), ("b", "", 0.75), ("c", "", 0.1)]).into_string();
        assert!(drawn.contains(r#"x="75.00%" width="25.00%""#) && drawn.matches("<rect").count() == 2, "{drawn}");
    }
}
