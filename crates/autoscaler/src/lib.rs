//! The autoscaler of one cluster: pending pods become NodeClaims, NodeClaims become Machines, and nodes that are
//! wasteful, outdated or dead are replaced.
//!
//! An [`Inventory`] of objects becomes a `catalog` and a `snapshot`, which are plain values. [`advise`] only reasons
//! about them, and the `controller` acts on them. The tenant can write any NodeClaim, so nothing here grants anything:
//! the Machine controller checks limits again.

mod advice;
mod catalog;
mod controller;
mod install;
mod inventory;
mod residents;
mod snapshot;

use std::sync::Arc;

pub use advice::{Advice, Kept, Machine, Removal, Unschedulable, advise};
pub use controller::closing;
pub use install::keep_kinds;
pub use inventory::requests::{amounts, of_pod as requests_of};
pub use inventory::{Class, Inventory, Limit};
pub use residents::{Residents, is_workload, residents};
use slipway_provider::Scope;

/// Runs until it is dropped.
pub async fn run(scope: Arc<Scope>) {
    let installed = Arc::new(tokio::sync::Notify::new());
    let scale = async {
        // A watch of a kind that is not there yet would only back off.
        installed.notified().await;
        controller::run(scope.clone()).await;
    };
    tokio::join!(install::run(scope.clone(), installed.clone()), scale);
}
