//! The node class of Provider `simulated`.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{CustomResource, CustomResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::duration::Span;
use crate::machine::MachineSpec;
use crate::schema;

/// Settings of simulated nodes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, CustomResource, JsonSchema)]
#[kube(group = "slipway.dev", version = "v1alpha1", kind = "SimulatedNodeClass", category = "karpenter")]
#[kube(doc = "Settings of nodes that have no kubelet, and only pretend to run their pods.")]
#[serde(default, rename_all = "camelCase")]
pub struct SimulatedNodeClassSpec {
    /// One of the Provider's catalogs, or example. Absent: the Provider's first, or else example.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253))]
    pub catalog: Option<String>,
    /// Absent: us-east-1.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(pattern("^[a-z0-9]([-a-z0-9]{0,58}[a-z0-9])?$"))]
    pub region: Option<String>,
    /// As in an EC2NodeClass. Only what changes a node's size has an effect.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::open_object")]
    pub kubelet: Option<Value>,
    /// As in an EC2NodeClass.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ami_family: Option<String>,
    /// As in an EC2NodeClass.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::open_objects")]
    pub block_device_mappings: Option<Vec<Value>>,
    /// As in an EC2NodeClass.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instance_store_policy: Option<String>,
    /// How long after its launch a machine registers. Absent: at once.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub boot_delay: Option<BootDelay>,
    /// Offerings that are offered as usual, and fail at launch.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1000))]
    pub sold_out: Vec<OfferingFilter>,
    /// How much less memory the nodes have than their type promises.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = 90))]
    pub memory_shortfall_percent: Option<u8>,
    /// Leaves start-up taints on, as when the agent that should remove them fails.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keep_startup_taints: Option<bool>,
}

/// Each machine's delay lies in this range, and follows from its name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct BootDelay {
    /// Absent: 0s. With Never, no machine registers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min: Option<Span>,
    /// Absent: the same as min.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max: Option<Span>,
}

/// A field that is absent matches every offering.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct OfferingFilter {
    /// The name of a type in the catalog, such as m5.large.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instance_type: Option<String>,
    /// The name of a zone, such as us-east-1a.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub zone: Option<String>,
    /// Either on-demand or spot.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(pattern("^(spot|on-demand)$"))]
    pub capacity_type: Option<String>,
}

impl OfferingFilter {
    pub fn matches(&self, machine: &MachineSpec) -> bool {
        let fits = |wanted: &Option<String>, actual: &String| wanted.as_ref().is_none_or(|wanted| wanted == actual);
        fits(&self.instance_type, &machine.instance_type)
            && fits(&self.zone, &machine.zone)
            && fits(&self.capacity_type, &machine.capacity_type)
    }
}

/// [`SimulatedNodeClass`], whose `spec` may be left out.
pub fn node_class_crd() -> CustomResourceDefinition {
    let mut crd = SimulatedNodeClass::crd();
    schema::default_spec(&mut crd);
    crd
}
