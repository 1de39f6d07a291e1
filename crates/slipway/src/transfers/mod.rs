//! Backups, restores and clones are done where the DataStores can be reached, and streamed to and from the command.
//!
//! The reply is any backup in frames, each after its length in four bytes; an empty frame; and the outcome in JSON.

pub mod client;
pub mod installation;
pub mod server;

use serde::{Deserialize, Serialize};
use slipway_backup::Manifest;

const LARGEST_FRAME: usize = 256 << 10;

/// A Cluster's namespace and name.
type Named = [String; 2];

#[derive(Serialize, Deserialize)]
pub enum Job {
    /// With no cluster, of the installation.
    BackUp(Option<Named>),
    /// The backup follows the request.
    StageRestore {
        target: Named,
    },
    StageClone {
        original: Named,
        target: Named,
    },
}

#[derive(Default, Serialize, Deserialize)]
pub struct Done {
    /// The name by which the target asks for what has been staged.
    pub staged: String,
    /// Of a clone.
    pub manifest: Option<Manifest>,
}
