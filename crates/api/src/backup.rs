//! Backups on a schedule, and the places that keep them.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::schema::rule;

/// False while the last scheduled backup has failed.
pub const BACKED_UP: &str = "BackedUp";
/// A reason of the condition Ready.
pub const RESTORING: &str = "Restoring";

/// Backups on a schedule. Taking one does not wake the cluster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Backups {
    /// Five cron fields in UTC, or a macro such as @daily.
    #[schemars(length(max = 128))]
    pub schedule: String,
    /// How many are kept.
    #[serde(default = "usual_keep")]
    #[schemars(range(min = 1, max = 1000))]
    pub keep: u16,
    /// The BackupStore that gets them.
    #[serde(default = "usual_store")]
    #[schemars(length(max = 253), pattern("^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$"))]
    pub store: String,
}

fn usual_keep() -> u16 {
    7
}

fn usual_store() -> String {
    "default".to_owned()
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LastBackup {
    /// When it was begun.
    pub time: Time,
    /// A path, or an s3:// URL.
    pub location: String,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, CustomResource, JsonSchema)]
#[kube(group = "slipway.dev", version = "v1alpha1", kind = "BackupStore")]
#[kube(category = "slipway", doc = "A directory or a bucket that keeps the scheduled backups of Clusters.")]
#[schemars(extend("x-kubernetes-validations" = rule("has(self.directory) != has(self.s3)", "give either directory or s3")))]
#[serde(rename_all = "camelCase")]
pub struct BackupStoreSpec {
    /// One that exists, where Slipway runs.
    #[schemars(length(max = 1024), pattern("^/"))]
    pub directory: Option<String>,
    /// A bucket at AWS or on a compatible server, in place of directory.
    pub s3: Option<S3>,
    /// A Secret in slipway-system, with whose key passphrase each backup is encrypted. Absent: they are not.
    #[schemars(length(max = 253), pattern("^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$"))]
    pub passphrase_secret: Option<String>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct S3 {
    /// Its name. Slipway does not create it.
    #[schemars(pattern("^[a-z0-9][-.a-z0-9]{1,61}[a-z0-9]$"))]
    pub bucket: String,
    /// The folder in it, such as slipway/eu.
    #[schemars(length(max = 512), pattern("^([a-zA-Z0-9_][-.a-zA-Z0-9_]*/?)+$"))]
    pub prefix: Option<String>,
    /// Absent: us-east-1.
    pub region: Option<String>,
    /// The URL of a server other than AWS's.
    pub endpoint: Option<String>,
    /// A Secret in slipway-system, with the keys AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.
    #[schemars(length(max = 253), pattern("^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$"))]
    pub credentials_secret: String,
}
