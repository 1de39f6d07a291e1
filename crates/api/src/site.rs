//! The Site kind: a Slipway that hosts clusters.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{CustomResource, CustomResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::cluster::SecretRef;
use crate::condition::{self, Condition, READY};
use crate::quantity::Resources;
use crate::schema;

/// This Slipway itself.
pub const LOCAL: &str = "local";
/// Present while `spec.drain` is set.
pub const DRAINED: &str = "Drained";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, CustomResource, JsonSchema)]
#[kube(group = "slipway.dev", version = "v1alpha1", kind = "Site", status = "SiteStatus")]
#[kube(category = "slipway", doc = "A Slipway that hosts clusters: this one, named local, or another.")]
#[kube(
    printcolumn = r#"{"name": "Ready", "type": "string", "jsonPath": ".status.conditions[?(@.type==\"Ready\")].status"}"#
)]
#[kube(printcolumn = r#"{"name": "Clusters", "type": "string", "jsonPath": ".status.reserved.clusters"}"#)]
#[kube(printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#)]
#[serde(default, rename_all = "camelCase")]
pub struct SiteSpec {
    /// A Secret in slipway-system, with an administrator's kubeconfig for the other Slipway's management API.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kubeconfig_secret_ref: Option<SecretRef>,
    /// HOST:PORT of its port for all clusters. That of Site local is named in every Cluster's kubeconfig.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 260), pattern(r"^([-.a-zA-Z0-9]+|\[[:.a-fA-F0-9]+\]):[0-9]{1,5}$"))]
    pub gateway: Option<String>,
    /// The most clusters, and the most cpu and memory in their limits. Another Slipway's own capacity holds too.
    #[serde(skip_serializing_if = "Resources::is_empty")]
    pub capacity: Resources,
    /// It gets no new clusters.
    pub unschedulable: bool,
    /// It gets no new clusters, and those that it has are moved to other Sites.
    pub drain: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct SiteStatus {
    /// The UID of its namespace slipway-system.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// The last address at which its gateway has proved to be its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gateway: Option<String>,
    /// Those that can give it machines.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub providers: Vec<String>,
    /// What the other Slipway says that it has room for.
    #[serde(skip_serializing_if = "Resources::is_empty")]
    pub capacity: Resources,
    /// By the Clusters that this Slipway has placed there.
    #[serde(skip_serializing_if = "Resources::is_empty")]
    pub reserved: Resources,
    /// By its other Clusters.
    #[serde(skip_serializing_if = "Resources::is_empty")]
    pub reserved_by_others: Resources,
    /// Its own administrators have cordoned it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub unschedulable: bool,
    /// How many other Sites take new clusters.
    pub alternatives: u32,
    /// Ready says that it answers. Drained is there only while it is being drained or deleted.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}

impl Site {
    pub fn is_local(&self) -> bool {
        self.spec.kubeconfig_secret_ref.is_none()
    }

    pub fn is_ready(&self) -> bool {
        self.is_local() || condition::holds(self.conditions(), READY)
    }

    /// Why it takes no new clusters.
    pub fn obstacle(&self) -> Option<&'static str> {
        let obstacles = [
            (self.metadata.deletion_timestamp.is_some(), "is being removed"),
            (!self.is_ready(), "is out of reach"),
            (self.spec.drain, "is drained"),
            (self.spec.unschedulable || self.status.as_ref().is_some_and(|own| own.unschedulable), "is cordoned"),
        ];
        obstacles.into_iter().find_map(|(holds, obstacle)| holds.then_some(obstacle))
    }

    pub fn capacity(&self) -> Resources {
        self.status.iter().fold(self.spec.capacity.clone(), |own, status| own.within(&status.capacity))
    }

    pub fn conditions(&self) -> &[Condition] {
        self.status.as_ref().map_or(&[], |status| &status.conditions)
    }
}

pub(crate) fn crd() -> CustomResourceDefinition {
    let mut crd = Site::crd();
    schema::restrict_names(&mut crd, "a-z0-9", schema::LABEL_ADVICE);
    schema::default_spec(&mut crd);
    schema::restrict_to_load(&mut crd, &["spec", "capacity"]);
    for (rule, message) in [
        (
            "self.metadata.name == 'local' ? !has(self.spec.kubeconfigSecretRef) : \
             has(self.spec.kubeconfigSecretRef) && has(self.spec.gateway)",
            "Site local is this Slipway, and has no kubeconfigSecretRef; any other needs that and a gateway",
        ),
        (
            "!self.spec.drain || oldSelf.spec.drain || has(self.status) && self.status.alternatives > 0",
            "the only Site that takes clusters cannot be drained; add or uncordon another first",
        ),
    ] {
        schema::add_rule(&mut crd, &[], rule, message);
    }
    crd
}
