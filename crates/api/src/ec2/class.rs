//! EC2NodeClass v1.

use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::rules::{self, MOST_INTERFACES, MOST_MAPPINGS, MOST_TERMS};
use super::{
    AmiTerm, BlockDeviceMapping, CapacityReservationTerm, ConnectionTracking, CpuOptions, EC2NodeClassStatus,
    InstanceStorePolicy, Kubelet, MetadataOptions, NetworkInterface, PlacementGroupSelector, SecurityGroupTerm,
    SubnetTerm,
};

/// How a pool's EC2 instances are set up.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, CustomResource, JsonSchema)]
#[kube(group = "karpenter.k8s.aws", version = "v1", kind = "EC2NodeClass", status = "EC2NodeClassStatus")]
#[kube(category = "karpenter", shortname = "ec2nc", shortname = "ec2ncs", derive = "Default", derive = "PartialEq")]
#[kube(doc = "How a pool's EC2 instances are set up.")]
#[kube(
    printcolumn = r#"{"name": "Ready", "type": "string", "jsonPath": ".status.conditions[?(@.type==\"Ready\")].status"}"#
)]
#[kube(printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#)]
#[kube(printcolumn = r#"{"name": "Role", "type": "string", "jsonPath": ".spec.role", "priority": 1}"#)]
#[serde(default, rename_all = "camelCase")]
pub struct EC2NodeClassSpec {
    /// A node goes into a subnet that matches any of these.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(min = 1, max = MOST_TERMS))]
    pub subnet_selector_terms: Vec<SubnetTerm>,
    /// A node gets every group that matches any of these.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(min = 1, max = MOST_TERMS))]
    pub security_group_selector_terms: Vec<SecurityGroupTerm>,
    /// A node starts from the newest image that suits its type and matches any of these.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(min = 1, max = MOST_TERMS))]
    pub ami_selector_terms: Vec<AmiTerm>,
    /// Not supported: reserved capacity that nodes may use.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MOST_TERMS))]
    pub capacity_reservation_selector_terms: Vec<CapacityReservationTerm>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub placement_group_selector: Option<PlacementGroupSelector>,
    /// Decides the format of the user data, and the default disks. An alias implies it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ami_family: Option<AmiFamily>,
    /// The nodes' IAM role, for which an instance profile is made.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1))]
    pub role: Option<String>,
    /// An existing instance profile, in place of a role.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1))]
    pub instance_profile: Option<String>,
    /// Merged with what makes the node join, except in the Custom family.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user_data: Option<String>,
    /// For instances, their volumes and their launch templates.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("x-kubernetes-validations" = rules::for_tags()))]
    pub tags: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kubelet: Option<Kubelet>,
    /// Disks, in place of the family's default ones.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MOST_MAPPINGS))]
    pub block_device_mappings: Vec<BlockDeviceMapping>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instance_store_policy: Option<InstanceStorePolicy>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metadata_options: Option<MetadataOptions>,
    /// Whether CloudWatch gets metrics every minute.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detailed_monitoring: Option<bool>,
    /// Absent: as the subnet says.
    #[serde(rename = "associatePublicIPAddress", skip_serializing_if = "Option::is_none")]
    pub associate_public_ip_address: Option<bool>,
    /// Not supported: how many address prefixes the first interface gets.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub ip_prefix_count: Option<i32>,
    /// Not supported: a class that has any is not Ready.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MOST_INTERFACES))]
    pub network_interfaces: Vec<NetworkInterface>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connection_tracking: Option<ConnectionTracking>,
    /// Not supported: a class that has it is not Ready.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_options: Option<CpuOptions>,
    /// Passed to CreateFleet as its Context.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub context: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum AmiFamily {
    #[serde(rename = "AL2")]
    Al2,
    #[default]
    #[serde(rename = "AL2023")]
    Al2023,
    Bottlerocket,
    Custom,
    Ubuntu,
    Windows2019,
    Windows2022,
    Windows2025,
}

impl AmiFamily {
    pub(super) const ALL: [Self; 8] = [
        Self::Al2,
        Self::Al2023,
        Self::Bottlerocket,
        Self::Custom,
        Self::Ubuntu,
        Self::Windows2019,
        Self::Windows2022,
        Self::Windows2025,
    ];

    /// What stands before the `@` of an alias, for the families that have one.
    pub fn alias_name(self) -> Option<&'static str> {
        match self {
            Self::Al2 => Some("al2"),
            Self::Al2023 => Some("al2023"),
            Self::Bottlerocket => Some("bottlerocket"),
            Self::Windows2019 => Some("windows2019"),
            Self::Windows2022 => Some("windows2022"),
            Self::Windows2025 => Some("windows2025"),
            Self::Custom | Self::Ubuntu => None,
        }
    }

    /// The family and version of an alias such as `al2023@latest`.
    pub fn of_alias(alias: &str) -> Option<(Self, &str)> {
        let (name, version) = alias.split_once('@').filter(|(_, version)| !version.is_empty())?;
        let family = Self::ALL.into_iter().find(|family| family.alias_name() == Some(name))?;
        (!family.is_windows() || version == "latest").then_some((family, version))
    }

    pub fn is_windows(self) -> bool {
        self.windows_build().is_some()
    }

    /// The value of the label `node.kubernetes.io/windows-build`.
    pub fn windows_build(self) -> Option<&'static str> {
        match self {
            Self::Windows2019 => Some("10.0.17763"),
            Self::Windows2022 => Some("10.0.20348"),
            Self::Windows2025 => Some("10.0.26100"),
            Self::Al2 | Self::Al2023 | Self::Bottlerocket | Self::Custom | Self::Ubuntu => None,
        }
    }
}
