//! An instance's disks, interfaces and options. Values that go to EC2 as they are stay text.

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

use super::Amount;
use super::rules::{SWITCH, TOKEN_MODES, VOLUME_TYPES};
use crate::quantity::{self, EPHEMERAL_STORAGE};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct BlockDeviceMapping {
    /// Such as /dev/xvda.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub device_name: Option<String>,
    /// The EBS volume that is made for this device.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ebs: Option<Ebs>,
    /// Whether this is the disk that holds the kubelet's and the pods' files.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub root_volume: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Ebs {
    /// Whether the volume goes with its instance. Absent: left to EC2.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delete_on_termination: Option<bool>,
    /// Whether EBS encrypts the volume. Absent: left to EC2.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub encrypted: Option<bool>,
    /// The operations a second to provision, for gp3, io1 and io2.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub iops: Option<i64>,
    /// The KMS key that encrypts it, which the Provider's allow.keys must have.
    #[serde(rename = "kmsKeyID", skip_serializing_if = "Option::is_none")]
    pub kms_key_id: Option<String>,
    /// The snapshot that it starts from, which the Provider's allow.snapshots must have.
    #[serde(rename = "snapshotID", skip_serializing_if = "Option::is_none")]
    pub snapshot_id: Option<String>,
    /// In MiB/s.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub throughput: Option<i64>,
    /// How fast the snapshot is copied in, in MiB/s.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 100, max = 300))]
    pub volume_initialization_rate: Option<i32>,
    /// A whole number of Gi, G, Ti or T. Absent: the snapshot's size.
    #[serde(deserialize_with = "amount", skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 8), pattern("^[1-9][0-9]*[GT]i?$"))]
    pub volume_size: Option<String>,
    /// Passed to EC2 as it is. Absent: left to EC2.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("enum" = VOLUME_TYPES))]
    pub volume_type: Option<String>,
}

impl Ebs {
    /// The size as EC2 takes it, rounded up.
    pub fn volume_gib(&self) -> Option<u64> {
        let bytes = quantity::parse(EPHEMERAL_STORAGE, self.volume_size.as_ref()?).ok()?;
        Some(bytes.unsigned_abs().div_ceil(1 << 30))
    }
}

fn amount<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    Ok(Option::<Amount>::deserialize(deserializer)?.map(|amount| amount.0))
}

/// RAID0 joins an instance's own disks into one for the pods' files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum InstanceStorePolicy {
    #[default]
    #[serde(rename = "RAID0")]
    Raid0,
}

/// Who can reach the instance metadata service.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct MetadataOptions {
    /// Whether the instance has the service at all. cloud-init reads the user data from it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("enum" = SWITCH))]
    pub http_endpoint: Option<String>,
    /// Whether the service answers over IPv6 too.
    #[serde(rename = "httpProtocolIPv6", skip_serializing_if = "Option::is_none")]
    #[schemars(extend("enum" = SWITCH))]
    pub http_protocol_ipv6: Option<String>,
    /// With 1, only pods on the host's network get a token.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 64))]
    pub http_put_response_hop_limit: Option<i64>,
    /// With required, only version 2 of the service answers. With optional, version 1 does too.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("enum" = TOKEN_MODES))]
    pub http_tokens: Option<String>,
}

impl MetadataOptions {
    pub const HOP_LIMIT: i64 = 1;
    pub const HOP_LIMIT_BEFORE_V1: i64 = 2;

    /// With every field set.
    pub fn or_defaults(self, hop_limit: i64) -> Self {
        let or = |given: Option<String>, default: &str| given.or_else(|| Some(default.to_owned()));
        Self {
            http_endpoint: or(self.http_endpoint, "enabled"),
            http_protocol_ipv6: or(self.http_protocol_ipv6, "disabled"),
            http_put_response_hop_limit: self.http_put_response_hop_limit.or(Some(hop_limit)),
            http_tokens: or(self.http_tokens, "required"),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NetworkInterface {
    /// Stored, but not supported.
    #[schemars(range(min = 0))]
    pub network_card_index: i32,
    /// Stored, but not supported.
    #[schemars(range(min = 0))]
    pub device_index: i32,
    /// Stored, but not supported.
    #[schemars(extend("enum" = ["interface", "efa-only"]))]
    pub interface_type: String,
}

/// Not supported: after how many idle seconds an interface forgets a connection.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ConnectionTracking {
    /// Not supported: a class that has it is not Ready.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 60, max = 432_000))]
    pub tcp_established_timeout: Option<i32>,
    /// Not supported: a class that has it is not Ready.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 60, max = 180))]
    pub udp_stream_timeout: Option<i32>,
    /// Not supported: a class that has it is not Ready.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 30, max = 60))]
    pub udp_timeout: Option<i32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct CpuOptions {
    /// Stored, but not supported.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("enum" = SWITCH))]
    pub nested_virtualization: Option<String>,
}
