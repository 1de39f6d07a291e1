//! Launch templates, and the instant fleets that use them.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::error::Cause;
use crate::protocol::{Listing, tag_list};
use crate::service::Service::Ec2;
use crate::xml::Element;
use crate::{Aws, Filter, Result, Tags};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LaunchTemplateData {
    pub image_id: String,
    /// Not encoded. EC2 takes 16 KiB.
    pub user_data: String,
    /// Its name.
    pub instance_profile: Option<String>,
    pub security_group_ids: Vec<String>,
    /// `None`: as the subnet says.
    pub associate_public_address: Option<bool>,
    pub block_devices: Vec<BlockDevice>,
    pub metadata: Metadata,
    pub detailed_monitoring: bool,
    /// For network interfaces, which a fleet cannot tag.
    pub tags: Tags,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct BlockDevice {
    pub device_name: String,
    pub delete_on_termination: Option<bool>,
    pub encrypted: Option<bool>,
    pub iops: Option<i64>,
    pub kms_key_id: Option<String>,
    pub snapshot_id: Option<String>,
    pub throughput: Option<i64>,
    pub volume_initialization_rate: Option<i64>,
    pub volume_size_gib: Option<i64>,
    pub volume_type: Option<String>,
}

/// In EC2's words: `enabled` or `disabled`, and for tokens `required` or `optional`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Metadata {
    pub http_endpoint: Option<String>,
    pub http_protocol_ipv6: Option<String>,
    pub http_put_response_hop_limit: Option<i64>,
    pub http_tokens: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct LaunchTemplate {
    pub name: String,
    pub created: Timestamp,
    pub tags: Tags,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FleetRequest {
    /// Up to 64 ASCII characters. The same request with the same token gets the first one's answer.
    pub client_token: String,
    /// Its name. The latest version is used.
    pub launch_template: String,
    pub instance_type: String,
    pub subnet_id: String,
    pub zone: String,
    /// In place of the template's.
    pub image_id: Option<String>,
    pub is_spot: bool,
    pub count: u32,
    pub context: Option<String>,
    /// For the instances, their volumes and the fleet.
    pub tags: Tags,
}

/// It may have fewer instances than were asked for, and then `errors` says why.
#[derive(Clone, Debug, PartialEq)]
pub struct Fleet {
    pub instance_ids: Vec<String>,
    pub errors: Vec<FleetError>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct FleetError {
    pub code: String,
    pub message: String,
}

impl Aws {
    pub async fn create_launch_template(&self, name: &str, data: &LaunchTemplateData, tags: &Tags) -> Result<()> {
        let input = json!({
            "LaunchTemplateName": name,
            "LaunchTemplateData": data.input(),
            "TagSpecification": tag_specifications(&["launch-template"], tags),
        });
        self.change(Ec2, "CreateLaunchTemplate", input).await
    }

    pub async fn launch_templates(&self, filters: &[Filter]) -> Result<Vec<LaunchTemplate>> {
        let read = |item: &Element| {
            let name = item.required("launchTemplateName")?;
            Ok(LaunchTemplate { name, created: item.required("createTime")?, tags: item.tags() })
        };
        let listing = Listing::ec2("DescribeLaunchTemplates", "launchTemplates");
        self.describe(listing, json!({"MaxResults": 200}), filters, read).await
    }

    pub async fn delete_launch_template(&self, name: &str) -> Result<()> {
        self.change(Ec2, "DeleteLaunchTemplate", json!({"LaunchTemplateName": name})).await
    }

    /// After an error that is no refusal, instances may have been launched: send the same request again to learn which.
    pub async fn create_fleet(&self, request: &FleetRequest) -> Result<Fleet> {
        const ACTION: &str = "CreateFleet";
        let reply = self.query(Ec2, ACTION, &request.input()).await?;
        let error = |item: &Element| FleetError { code: item.text("errorCode"), message: item.text("errorMessage") };
        let fleet = Fleet {
            instance_ids: reply.items("fleetInstanceSet").iter().flat_map(|item| item.texts("instanceIds")).collect(),
            errors: reply.items("errorSet").iter().map(error).collect(),
        };
        if fleet.instance_ids.is_empty() && fleet.errors.is_empty() {
            return Err(Cause::BadReply("it has neither instances nor errors".to_owned()).of(ACTION));
        }
        Ok(fleet)
    }
}

impl LaunchTemplateData {
    fn input(&self) -> Value {
        let mut input = json!({
            "ImageId": unless_empty(&self.image_id),
            "UserData": unless_empty(&BASE64_STANDARD.encode(&self.user_data)),
            "IamInstanceProfile": {"Name": self.instance_profile},
            "BlockDeviceMapping": Vec::from_iter(self.block_devices.iter().map(BlockDevice::input)),
            "MetadataOptions": {
                "HttpEndpoint": self.metadata.http_endpoint,
                "HttpProtocolIpv6": self.metadata.http_protocol_ipv6,
                "HttpPutResponseHopLimit": self.metadata.http_put_response_hop_limit,
                "HttpTokens": self.metadata.http_tokens,
            },
            "Monitoring": {"Enabled": self.detailed_monitoring},
            "TagSpecification": tag_specifications(&["network-interface"], &self.tags),
        });
        // Where a template describes an interface, EC2 wants the groups there and nowhere else.
        let groups = &self.security_group_ids;
        match self.associate_public_address {
            Some(is_public) => {
                input["NetworkInterface"] =
                    json!([{"DeviceIndex": 0, "AssociatePublicIpAddress": is_public, "SecurityGroupId": groups}]);
            }
            None => input["SecurityGroupId"] = json!(groups),
        }
        input
    }
}

impl BlockDevice {
    fn input(&self) -> Value {
        json!({
            "DeviceName": self.device_name,
            "Ebs": {
                "DeleteOnTermination": self.delete_on_termination,
                "Encrypted": self.encrypted,
                "Iops": self.iops,
                "KmsKeyId": self.kms_key_id,
                "SnapshotId": self.snapshot_id,
                "Throughput": self.throughput,
                "VolumeInitializationRate": self.volume_initialization_rate,
                "VolumeSize": self.volume_size_gib,
                "VolumeType": self.volume_type,
            },
        })
    }
}

impl FleetRequest {
    fn input(&self) -> Value {
        let (capacity_type, options, strategy) = if self.is_spot {
            ("spot", "SpotOptions", "price-capacity-optimized")
        } else {
            ("on-demand", "OnDemandOptions", "lowest-price")
        };
        json!({
            "Type": "instant",
            "ClientToken": unless_empty(&self.client_token),
            "Context": self.context,
            "LaunchTemplateConfigs": [{
                "LaunchTemplateSpecification": {"LaunchTemplateName": self.launch_template, "Version": "$Latest"},
                "Overrides": [{
                    "InstanceType": self.instance_type,
                    "SubnetId": self.subnet_id,
                    "AvailabilityZone": unless_empty(&self.zone),
                    "ImageId": self.image_id,
                }],
            }],
            "TargetCapacitySpecification": {
                "TotalTargetCapacity": self.count,
                "DefaultTargetCapacityType": capacity_type,
            },
            options: {"AllocationStrategy": strategy},
            "TagSpecification": tag_specifications(&["instance", "volume", "fleet"], &self.tags),
        })
    }
}

/// EC2 refuses a specification without tags.
fn tag_specifications(kinds: &[&str], tags: &Tags) -> Value {
    kinds.iter().filter(|_| !tags.is_empty()).map(|kind| json!({"ResourceType": kind, "Tag": tag_list(tags)})).collect()
}

fn unless_empty(text: &str) -> Option<&str> {
    Some(text).filter(|text| !text.is_empty())
}
