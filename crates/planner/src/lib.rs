//! Decides which machines to buy for pending pods, and which to give up for cheaper ones.
//!
//! Every answer is a function of the [`Problem`] alone: no Kubernetes types, no `async`, no clock. Groups of pods,
//! nodes, shapes and limits are named by their index in the problem.
//!
//! `model` turns labels into bit sets and the rules between pods into counters. `place` gives pods nodes or domains, and
//! `pack` chooses the machines.

mod bound;
mod consolidate;
mod demand;
mod labels;
mod model;
mod pack;
mod place;
mod planner;
mod problem;

pub use bound::lower_bound;
pub use consolidate::{Candidate, Consolidation};
pub use demand::*;
pub use labels::{Labels, NodeLabels};
pub use place::Reason;
pub use planner::Planner;
pub use problem::*;

/// One entry for each key, in order.
fn sum_by_key(mut counts: Vec<(usize, usize)>) -> Vec<(usize, usize)> {
    counts.sort_unstable();
    counts.dedup_by(|next, kept| (next.0 == kept.0).then(|| kept.1 += next.1).is_some());
    counts
}
