//! EC2's instances and their images.

use std::net::Ipv4Addr;

use jiff::Timestamp;
use serde_json::json;

use crate::error::Cause;
use crate::protocol::Listing;
use crate::service::Service::Ec2;
use crate::xml::Element;
use crate::{Aws, Filter, Result, Tags};

const IDS_PER_CALL: usize = 500;

#[derive(Clone, Debug, PartialEq)]
pub struct Image {
    pub id: String,
    pub name: String,
    pub owner_id: String,
    pub owner_alias: Option<String>,
    /// In EC2's words: `x86_64`, `arm64` and others.
    pub architecture: Option<String>,
    /// RFC 3339, in UTC, so that it sorts as text.
    pub created: String,
    pub deprecated: bool,
    pub tags: Tags,
}

/// One that has ended no longer has a subnet, addresses or groups.
#[derive(Clone, Debug, PartialEq)]
pub struct Instance {
    pub id: String,
    pub state: InstanceState,
    pub instance_type: String,
    pub zone: String,
    pub subnet_id: String,
    pub image_id: String,
    pub is_spot: bool,
    pub private_address: Option<Ipv4Addr>,
    pub security_group_ids: Vec<String>,
    pub tags: Tags,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InstanceState {
    Pending,
    Running,
    Stopping,
    Stopped,
    ShuttingDown,
    Terminated,
}

impl Aws {
    /// Deprecated images are included. With no owners, anyone's match.
    pub async fn images(&self, owners: &[String], filters: &[Filter]) -> Result<Vec<Image>> {
        let input = json!({"Owner": owners, "IncludeDeprecated": true, "MaxResults": 1000});
        self.describe(Listing::ec2("DescribeImages", "imagesSet"), input, filters, image).await
    }

    /// A new instance may be missing for a while, and one that has ended is listed for about an hour.
    pub async fn instances(&self, filters: &[Filter]) -> Result<Vec<Instance>> {
        let listing = Listing::ec2("DescribeInstances", "reservationSet");
        let read = |reservation: &Element| reservation.items("instancesSet").iter().map(instance).collect();
        let reservations: Vec<Vec<_>> = self.describe(listing, json!({"MaxResults": 1000}), filters, read).await?;
        Ok(reservations.into_iter().flatten().collect())
    }

    /// One ID that EC2 does not know fails the call for the others too.
    pub async fn terminate_instances(&self, ids: &[String]) -> Result<()> {
        for ids in ids.chunks(IDS_PER_CALL) {
            self.change(Ec2, "TerminateInstances", json!({"InstanceId": ids})).await?;
        }
        Ok(())
    }
}

fn image(item: &Element) -> Result<Image, Cause> {
    Ok(Image {
        id: item.required("imageId")?,
        name: item.text("name"),
        owner_id: item.text("imageOwnerId"),
        owner_alias: item.optional("imageOwnerAlias"),
        architecture: item.optional("architecture"),
        created: item.text("creationDate"),
        deprecated: item.optional("deprecationTime").is_some_and(|from: Timestamp| from <= Timestamp::now()),
        tags: item.tags(),
    })
}

fn instance(item: &Element) -> Result<Instance, Cause> {
    let state = match item.text("instanceState/name").as_str() {
        "pending" => InstanceState::Pending,
        "running" => InstanceState::Running,
        "stopping" => InstanceState::Stopping,
        "stopped" => InstanceState::Stopped,
        "shutting-down" => InstanceState::ShuttingDown,
        "terminated" => InstanceState::Terminated,
        other => return Err(Cause::BadReply(format!("it has an instance in the unknown state {other:.64}"))),
    };
    Ok(Instance {
        id: item.required("instanceId")?,
        state,
        instance_type: item.text("instanceType"),
        zone: item.text("placement/availabilityZone"),
        subnet_id: item.text("subnetId"),
        image_id: item.text("imageId"),
        is_spot: item.text("instanceLifecycle") == "spot",
        private_address: item.optional("privateIpAddress"),
        security_group_ids: item.items("groupSet").iter().map(|group| group.text("groupId")).collect(),
        tags: item.tags(),
    })
}
