//! BareMetalDiscovery: a machine, as it has described itself.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Inventory;
use crate::schema::fixed;

/// An annotation, which is removed again: everything in its status goes, but that it is dirty.
pub const FORGET: &str = "slipway.dev/forget";

/// A machine that has booted Slipway's agent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, CustomResource, JsonSchema)]
#[kube(group = "baremetal.com.rmb938", version = "v1alpha1", kind = "BareMetalDiscovery", shortname = "bmd")]
#[kube(plural = "baremetaldiscoveries", status = "DiscoveryStatus", doc = "A machine that has booted Slipway's agent.")]
#[kube(printcolumn = r#"{"name": "CPU Model", "type": "string", "jsonPath": ".status.hardware.cpu.modelName"}"#)]
#[kube(printcolumn = r#"{"name": "CPU Count", "type": "string", "jsonPath": ".status.hardware.cpu.cpus"}"#)]
#[kube(printcolumn = r#"{"name": "Ram", "type": "string", "jsonPath": ".status.hardware.ram"}"#)]
#[kube(printcolumn = r#"{"name": "Conflict", "type": "string", "jsonPath": ".status.conflicts[*].mac"}"#)]
#[kube(printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#)]
pub struct DiscoverySpec {
    /// The UUID in its firmware.
    #[serde(rename = "systemUUID")]
    #[schemars(length(max = 64), extend("x-kubernetes-validations" = fixed()))]
    pub system_uuid: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct DiscoveryStatus {
    /// It changes only when the machine's parts do.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hardware: Option<Inventory>,
    /// Its latest boot of the agent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent: Option<Boot>,
    /// Machines that have this UUID too. While there is one, none is touched.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conflicts: Vec<Conflict>,
    /// Its BareMetalHardware was deleted before it was wiped. The next one is wiped first.
    #[serde(rename = "dirty", skip_serializing_if = "std::ops::Not::not")]
    pub is_dirty: bool,
    /// Those that it had then. The addresses of their endpoints stay taken.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub dirty_macs: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Boot {
    /// When it asked for its boot script.
    pub booted_at: MicroTime,
    /// The address from which the agent called.
    pub ip: String,
    /// The SHA-256 of the key that it calls with.
    pub key_digest: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Conflict {
    /// Of the NIC that it booted from.
    pub mac: String,
    /// What is wrong, for people to read.
    pub message: String,
}
