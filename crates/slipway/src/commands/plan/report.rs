//! A plan for people to read.

use std::collections::BTreeMap;

use slipway_autoscaler::Advice;

use super::remarks::Skipped;
use crate::output::{self, plain};

const HOURS_PER_MONTH: f64 = 730.0;
/// How many names stand for a group.
const EXAMPLES: usize = 3;
const MOST_ROWS: usize = 100;

pub fn text(advice: &Advice, skipped: &[Skipped]) -> String {
    let is_idle = advice.launch.is_empty() && advice.remove.is_empty();
    let sections = [
        if is_idle { "Nothing would be launched or removed.".to_owned() } else { launches(advice) },
        removals(advice),
        unplaced(advice),
        keeps(advice),
        costs(advice),
        footer(skipped, &advice.warnings),
    ];
    Vec::from_iter(sections.into_iter().filter(|section| !section.is_empty())).join("\n\n")
}

fn launches(advice: &Advice) -> String {
    let groups = grouped(&advice.launch, |one| (&one.node_pool, &one.instance_type, &one.capacity_type));
    let rows = groups.into_iter().map(|((pool, instance_type, capacity_type), launches)| {
        let zones = grouped(launches.iter().copied(), |one| one.zone.as_str()).into_keys();
        [
            launches.len().to_string(),
            instance_type.clone(),
            capacity_type.clone(),
            pool.clone(),
            Vec::from_iter(zones).join(","),
            launches.iter().flat_map(|one| one.pods.values()).sum::<usize>().to_string(),
            format!("{:.4}", launches.iter().map(|one| one.price_per_hour).sum::<f64>()),
        ]
    });
    section(["LAUNCH", "TYPE", "CAPACITY", "POOL", "ZONES", "PODS", "$/HOUR"], rows)
}

fn removals(advice: &Advice) -> String {
    let groups = grouped(&advice.remove, |one| (&one.machine.instance_type, &one.reason));
    let rows = groups.into_iter().map(|((instance_type, reason), removals)| {
        [
            removals.len().to_string(),
            instance_type.clone(),
            some_of(removals.iter().map(|one| one.node.as_str())),
            format!("{:.4}", removals.iter().map(|one| one.machine.price_per_hour).sum::<f64>()),
            reason.clone(),
        ]
    });
    section(["REMOVE", "TYPE", "NODES", "$/HOUR", "REASON"], rows)
}

fn unplaced(advice: &Advice) -> String {
    let rows = advice.unschedulable.iter().map(|one| [one.count.to_string(), one.workload.clone(), one.reason.clone()]);
    section(["CANNOT PLACE", "WORKLOAD", "REASON"], rows)
}

fn keeps(advice: &Advice) -> String {
    let rows = grouped(&advice.keep, |one| &one.reason).into_iter().map(|(reason, kept)| {
        [kept.len().to_string(), some_of(kept.iter().map(|one| one.node.as_str())), reason.clone()]
    });
    section(["KEEP", "NODES", "REASON"], rows)
}

fn costs(advice: &Advice) -> String {
    let (today, proposed) = (advice.current_cost_per_hour, advice.cost_per_hour);
    let share =
        |part: f64, whole: f64| if whole > 0.0 { format!("{:.1}%", part / whole * 100.0) } else { String::new() };
    let (change, amount) = (if proposed > today + 1e-9 { "Increase" } else { "Saving" }, (today - proposed).abs());
    let row = |name: &str, cost: f64, remark: String| {
        [name.to_owned(), format!("{cost:.4}"), format!("{:.2}", cost * HOURS_PER_MONTH), remark]
    };
    let rows = [
        row("Today", today, String::new()),
        row("Proposed", proposed, String::new()),
        row(change, amount, share(amount, today)),
        row("Lower bound", advice.lower_bound_per_hour, String::new()),
    ];
    output::table(["COST", "$/HOUR", "$/MONTH", "CHANGE"], rows)
}

fn footer(skipped: &[Skipped], warnings: &[String]) -> String {
    let skips = grouped(skipped, |one| one.reason).into_iter().map(|(reason, kinds)| {
        let counted =
            kinds.iter().map(|one| one.count.map_or(one.kind.to_owned(), |count| format!("{count} {}", one.kind)));
        format!("Skipped {}: {reason}.", Vec::from_iter(counted).join(", "))
    });
    let notes = warnings.iter().map(|note| format!("Note: {note}."));
    Vec::from_iter(skips.chain(notes).map(|line| plain(&line))).join("\n")
}

fn section<const N: usize>(header: [&str; N], rows: impl ExactSizeIterator<Item = [String; N]>) -> String {
    match rows.len() {
        0 => String::new(),
        1..=MOST_ROWS => output::table(header, rows),
        all => format!(
            "{}\nand {} more rows; -o json has all",
            output::table(header, rows.take(MOST_ROWS)),
            all - MOST_ROWS
        ),
    }
}

fn grouped<'a, T, K: Ord>(items: impl IntoIterator<Item = &'a T>, key: impl Fn(&'a T) -> K) -> BTreeMap<K, Vec<&'a T>> {
    let mut groups: BTreeMap<K, Vec<&T>> = BTreeMap::new();
    items.into_iter().for_each(|item| groups.entry(key(item)).or_default().push(item));
    groups
}

fn some_of<'a>(names: impl ExactSizeIterator<Item = &'a str>) -> String {
    let more = names.len().saturating_sub(EXAMPLES);
    let shown = Vec::from_iter(names.take(EXAMPLES)).join(", ");
    if more == 0 { shown } else { format!("{shown} and {more} more") }
}
