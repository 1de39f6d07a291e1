//! What a backup says about itself.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Manifest {
    pub taken_at: Timestamp,
    #[serde(flatten)]
    pub subject: Subject,
    /// The authorities and signing keys, in PEM, by file name.
    pub keys: BTreeMap<String, String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Subject {
    Cluster(ClusterRecord),
    /// The management API of `slipway up`, with all of its clusters.
    Installation {
        api_port: u16,
        volumes: u32,
    },
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterRecord {
    pub namespace: String,
    pub name: String,
    pub id: String,
    pub spec: Value,
    /// The version that wrote its objects. A cluster that has never run has none.
    pub version: Option<String>,
    pub endpoint: Option<String>,
    pub seeded_providers: Vec<String>,
    /// How many it had, none of whose contents are in the backup.
    pub volumes: u32,
}

impl Manifest {
    pub fn cluster(&self) -> Option<&ClusterRecord> {
        match &self.subject {
            Subject::Cluster(record) => Some(record),
            Subject::Installation { .. } => None,
        }
    }

    pub fn volumes(&self) -> u32 {
        match &self.subject {
            Subject::Cluster(ClusterRecord { volumes, .. }) | Subject::Installation { volumes, .. } => *volumes,
        }
    }
}
