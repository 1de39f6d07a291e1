//! The Machine kind: the record, out of the tenant's reach, of who owns which machine.

use std::collections::BTreeMap;
use std::net::IpAddr;

use k8s_openapi::api::core::v1::Taint;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::condition::{self, Condition, READY};
use crate::quantity::Resources;
use crate::schema::rule;

/// The reason of a Machine's Ready condition when its provider had none of its offering left. It is not tried again.
pub const SOLD_OUT: &str = "SoldOut";
/// The reason of that condition while nothing is wrong, and the provider is at work.
pub const LAUNCHING: &str = "Launching";

/// One machine of one cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, CustomResource, JsonSchema)]
#[kube(group = "slipway.dev", version = "v1alpha1", kind = "Machine", namespaced, status = "MachineStatus")]
#[kube(category = "slipway", doc = "One machine of one cluster.")]
#[kube(printcolumn = r#"{"name": "Cluster", "type": "string", "jsonPath": ".spec.clusterID"}"#)]
#[kube(printcolumn = r#"{"name": "Type", "type": "string", "jsonPath": ".spec.instanceType"}"#)]
#[kube(printcolumn = r#"{"name": "Phase", "type": "string", "jsonPath": ".status.phase"}"#)]
#[kube(printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#)]
#[schemars(extend("x-kubernetes-validations" = rule("self == oldSelf", "cannot be changed; delete the Machine instead")))]
#[serde(rename_all = "camelCase")]
pub struct MachineSpec {
    /// The `status.id` of the Cluster that owns it.
    #[serde(rename = "clusterID")]
    pub cluster_id: String,
    /// The name of the Provider that launches and terminates it.
    pub provider: String,
    /// The type that the autoscaler chose, by its Provider's name for it.
    pub instance_type: String,
    /// The zone that the autoscaler chose, among those in which its Provider offers the type.
    pub zone: String,
    /// How it is bought, such as on-demand or spot.
    pub capacity_type: String,
    /// The NodeClaim, in the cluster, that asked for it.
    pub claim: ClaimRef,
    /// The spec of the claim's node class at launch.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(default, schema_with = "crate::schema::open_object")]
    pub node_class: Option<serde_json::Value>,
    /// Taints that its Node registers with.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub taints: Vec<Taint>,
    /// The labels that its pool gives its Node.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    /// The provider ID of a running machine that is taken over. Nothing is launched.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub adopts: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ClaimRef {
    /// As `kubectl get nodeclaims` shows it in the cluster.
    pub name: String,
    /// Tells the claim from a later one of the same name.
    pub uid: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct MachineStatus {
    pub phase: Phase,
    /// What it counts for against limits. Written before the launch.
    #[serde(skip_serializing_if = "Resources::is_empty")]
    pub capacity: Resources,
    /// What is left of that for pods.
    #[serde(skip_serializing_if = "Resources::is_empty")]
    pub allocatable: Resources,
    /// The provider's labels for its Node: type, zone, architecture and the like.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    /// In US dollars.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub price_per_hour: Option<f64>,
    /// Its Provider's id for it, which its Node and its NodeClaim have too. Absent until the Provider has it.
    #[serde(rename = "providerID", skip_serializing_if = "Option::is_none")]
    pub provider_id: Option<String>,
    /// Its Node's name, where that is not its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_name: Option<String>,
    /// What it started from: an AMI's id on EC2, an image's name on Nutanix, an image's checksum on bare metal.
    #[serde(rename = "imageID", skip_serializing_if = "Option::is_none")]
    pub image_id: Option<String>,
    /// As its Provider reports them, without those of AddressPools. Its kubelet's certificate may name no others.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub addresses: Vec<IpAddr>,
    /// What its cluster had when it was launched. Once that changes, it has drifted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub joined: Option<Joined>,
    /// Its provider has it, switched off.
    #[serde(rename = "shutDown", skip_serializing_if = "std::ops::Not::not")]
    pub is_shut_down: bool,
    /// Ready, which its NodeClaim repeats as Launched. While false it has the cause, such as Launching or SoldOut.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Joined {
    /// The Kubernetes version of the control plane.
    pub version: String,
    /// As in the Cluster's status.
    pub authority: String,
}

/// Pending until limits admit it, and Launching until the provider has it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    #[default]
    Pending,
    Launching,
    Running,
    Terminating,
}

impl Machine {
    pub fn joined(&self) -> Option<&Joined> {
        self.status.as_ref()?.joined.as_ref()
    }

    pub fn provider_id(&self) -> Option<&str> {
        self.status.as_ref()?.provider_id.as_deref()
    }

    pub fn node_name(&self) -> &str {
        let given = self.status.as_ref().and_then(|status| status.node_name.as_deref());
        given.or(self.metadata.name.as_deref()).unwrap_or_default()
    }

    pub fn addresses(&self) -> &[IpAddr] {
        self.status.as_ref().map_or(&[], |status| &status.addresses)
    }

    pub fn is_shut_down(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.is_shut_down)
    }

    /// Its capacity, once limits have admitted it.
    pub fn capacity(&self) -> Option<&Resources> {
        self.status.as_ref().map(|status| &status.capacity).filter(|capacity| !capacity.is_empty())
    }

    /// One that is to be taken over counts for nothing until its provider has found it.
    pub fn counts_against_limits(&self) -> bool {
        self.spec.adopts.is_none() || self.provider_id().is_some()
    }

    pub fn is_sold_out(&self) -> bool {
        condition::find(self.conditions(), READY).is_some_and(|ready| ready.reason == SOLD_OUT)
    }

    pub fn conditions(&self) -> &[Condition] {
        self.status.as_ref().map_or(&[], |status| &status.conditions)
    }
}

/// What these machines count for against limits.
pub fn usage<'a>(machines: impl IntoIterator<Item = &'a Machine>) -> Resources {
    let mut used = Resources::default();
    machines
        .into_iter()
        .filter(|machine| machine.counts_against_limits())
        .filter_map(Machine::capacity)
        .for_each(|capacity| used.add_machine(capacity));
    used
}
