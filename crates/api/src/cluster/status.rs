//! A Cluster's status, and the names of its conditions.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::backup::{BACKED_UP, LastBackup};
use crate::condition::Condition;
use crate::placing::{ADMITTED, Decision, Grant, MOVED, Move, PLACED};
use crate::workspace::Path;

pub const CONTROL_PLANE_READY: &str = "ControlPlaneReady";
pub const AUTOSCALER_READY: &str = "AutoscalerReady";
/// A reason of that condition, which holds although the autoscaler stands back.
pub const KARPENTER_RUNNING: &str = "KarpenterRunning";
/// A reason of that condition, which fails while Karpenter's lease cannot be read.
pub const LEASE_UNKNOWN: &str = "LeaseUnknown";
/// The reason of a condition that only waits for something to start.
pub const STARTING: &str = "Starting";
/// Says what the cloud controller does, unless it is simply Active in a hosted cluster.
pub const CLOUD_CONTROLLER_READY: &str = "CloudControllerReady";
/// False when no provider can give the cluster machines. The cluster is still Ready.
pub const NODES_AVAILABLE: &str = "NodesAvailable";
/// False while a node that has been asked for is not yet in service. The cluster is still Ready.
pub const NODES_READY: &str = "NodesReady";
/// False while some pending pod fits nowhere. The cluster is still Ready.
pub const PODS_PLACEABLE: &str = "PodsPlaceable";
/// False while nodes lack their way out, or part of it. The cluster is still Ready.
pub const NETWORK_READY: &str = "NetworkReady";
/// False while the default StorageClass cannot be written. The cluster is still Ready.
pub const STORAGE_READY: &str = "StorageReady";
/// The reason of that condition while the StorageClass is there.
pub const STORAGE_INSTALLED: &str = "Installed";
/// False while the running cluster has not followed the spec, or cannot.
pub const UP_TO_DATE: &str = "UpToDate";
/// A reason of that condition.
pub const UNKNOWN_VERSION: &str = "UnknownVersion";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterStatus {
    /// Random, and never reused. It names the control plane, the datastore prefix and the machines.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    #[serde(default)]
    pub phase: Phase,
    /// The path of the workspace that has its namespace, such as root:shop:dev.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub workspace: Option<Path>,
    /// The Site that hosts it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub site: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grant: Option<Grant>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decision: Option<Decision>,
    #[serde(rename = "move", skip_serializing_if = "Option::is_none")]
    pub moving: Option<Move>,
    /// The version that is running.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// Stands for the certificate authority that new nodes get.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub authority: Option<String>,
    /// Where users reach the API server.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub endpoint: Option<String>,
    /// Where nodes reach the API server.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub site_endpoint: Option<String>,
    /// The UID of an attached cluster's namespace kube-system. A kubeconfig that leads to another is refused.
    #[serde(rename = "attachedUID", skip_serializing_if = "Option::is_none")]
    pub attached_uid: Option<String>,
    /// The add-ons that are installed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub addons: Vec<String>,
    /// How many volumes hold data, counting those that a reclaim policy has retained.
    #[serde(default)]
    pub volumes: u32,
    /// How many machines its providers have for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub machines: Option<u32>,
    /// What they cost together, in US dollars.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost_per_hour: Option<f64>,
    /// When its ttl is over.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<Time>,
    /// Of those on a schedule.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_backup: Option<LastBackup>,
    /// When a sleeping cluster wakes for its next CronJob.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wakes_at: Option<Time>,
    /// Its webhooks may have the exemption that lets nodes start while nothing answers for them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub exempts_webhooks: bool,
    /// The Providers whose default NodePool the cluster has been given. It is given only once.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub seeded_providers: Vec<String>,
    /// Ready, Admitted, Placed, ControlPlaneReady, AutoscalerReady, NodesAvailable and UpToDate. Where they apply, also
    /// AddonsReady, CloudControllerReady, NetworkReady, StorageReady, NodesReady, PodsPlaceable, WithinQuota, MaySleep,
    /// BackedUp and Moved.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}

impl ClusterStatus {
    /// The conditions that do not come from where it is hosted.
    pub const OWN_CONDITIONS: [&str; 4] = [ADMITTED, PLACED, MOVED, BACKED_UP];

    /// `hosted`, with the fields of this one that do not come from where it is hosted, and with its conditions.
    pub fn around(self, hosted: Self) -> Self {
        let Self { workspace, site, grant, decision, moving, expires_at, last_backup, conditions, .. } = self;
        Self { workspace, site, grant, decision, moving, expires_at, last_backup, conditions, ..hosted }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    #[default]
    Pending,
    Starting,
    Ready,
    Asleep,
    Upgrading,
    Deleting,
}
