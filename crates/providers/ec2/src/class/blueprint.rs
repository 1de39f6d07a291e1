//! A node class with all that it selects. It is stored in each Machine, out of the tenant's reach.

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use slipway_api::ec2::{AmiStatus, NodeClass, SubnetStatus};
use slipway_api::karpenter::{Operator, Requirement};
use slipway_catalog::ClassSettings;

/// Pods of a hosted cluster have routed addresses, so a type's network interfaces do not limit them.
const HOSTED_PODS: i32 = 110;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Blueprint {
    pub version: u32,
    pub class: NodeClass,
    pub subnets: Vec<SubnetStatus>,
    /// Their ids, in order.
    pub security_groups: Vec<String>,
    /// A type gets the first that suits it.
    pub images: Vec<AmiStatus>,
    pub instance_profile: Option<String>,
    /// `None`: for a hosted cluster.
    pub eks: Option<EksCluster>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct EksCluster {
    pub name: String,
    pub endpoint: String,
    /// In base64.
    pub authority: String,
    pub service_range: Option<String>,
}

impl Blueprint {
    pub const VERSION: u32 = 1;

    pub fn read(stored: &Value) -> Result<Self> {
        ensure!(stored["version"] == Self::VERSION, "its spec.nodeClass is not in a format that this Slipway knows");
        Self::deserialize(stored).context("its spec.nodeClass cannot be read")
    }

    pub fn settings(&self) -> Result<ClassSettings> {
        let mut spec = self.class.spec.clone();
        if self.eks.is_none() {
            spec.kubelet.get_or_insert_default().max_pods.get_or_insert(HOSTED_PODS);
        }
        Ok(ClassSettings::from_spec(&json!(spec))?)
    }

    /// For a type with these labels.
    pub fn image_for<'a>(&self, label: impl Fn(&str) -> Option<&'a str>) -> Option<&AmiStatus> {
        self.images.iter().find(|image| Self::meets(&image.requirements, &label))
    }

    pub fn meets<'a>(needs: &[Requirement], label: impl Fn(&str) -> Option<&'a str>) -> bool {
        needs.iter().all(|need| match (need.operator, label(&need.key)) {
            (Operator::DoesNotExist, value) => value.is_none(),
            (Operator::In, Some(value)) => need.values.iter().any(|allowed| allowed == value),
            (_, value) => value.is_some(),
        })
    }
}
