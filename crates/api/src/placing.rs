//! The part of a Cluster's status that says what it was granted, and where it runs.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::duration::Span;
use crate::quantity::{CLUSTERS, Resources};

/// False while its workspace or its Site does not allow all that the spec asks for.
pub const ADMITTED: &str = "Admitted";
/// False while it has no Site.
pub const PLACED: &str = "Placed";
/// There, and false, only while its Site is drained.
pub const MOVED: &str = "Moved";
/// A reason of that condition, while nothing is in the way.
pub const MOVING: &str = "Moving";
/// Another, while it waits its turn.
pub const QUEUED: &str = "Queued";
/// A reason of the condition Ready.
pub const SITE_UNREACHABLE: &str = "SiteUnreachable";

/// What it may have, whatever its spec says.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Grant {
    /// What is reserved for it, in its workspace's quota and at its Site.
    #[serde(skip_serializing_if = "Resources::is_empty")]
    pub limits: Resources,
    /// Absent: all.
    pub providers: Option<Vec<String>>,
    /// The longest that it may live, from the maxTTL of its workspaces. It is never lowered. Absent: no limit.
    pub ttl: Option<Span>,
}

impl Grant {
    pub fn longest_life(&self) -> Option<Duration> {
        self.ttl.as_ref()?.length()
    }

    /// What it counts for against quotas and capacities.
    pub fn load(&self) -> Resources {
        let mut load = self.limits.clone();
        load.0.insert(CLUSTERS.to_owned(), 1);
        load
    }
}

/// How its Site was chosen, or why none was.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Decision {
    /// The Placement, after the path of its workspace.
    pub placement: Option<String>,
    /// The name of the Location through which its Site was found.
    pub location: Option<String>,
    /// Up to 32 of the other Sites.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rejected_sites: Vec<Rejection>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Rejection {
    /// The name of the Site.
    pub name: String,
    /// Why it was passed over, for people to read.
    pub reason: String,
}

/// While it is there, the cluster is kept asleep.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Move {
    /// The Site that it is moving to.
    pub to: String,
    /// When the move began.
    pub since: Time,
}
