//! What is done inside a cluster as it falls asleep and wakes.

pub mod clock;
pub mod cron_jobs;
pub mod nodes;
pub mod webhooks;
