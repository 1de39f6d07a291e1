//! Backups, restores and clones.
//!
//! A restore or a clone has three steps. Its objects are staged beside the cluster, which changes nothing. One write to
//! the Cluster then names what was staged. From then on the Cluster controller carries it through, however often it
//! is cut short.

mod schedule;
mod shelves;
pub mod source;
pub mod staging;
pub mod transfer;

pub use self::schedule::keep_schedules;
