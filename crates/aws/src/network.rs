//! A VPC's subnets, security groups and routes.

use ipnet::Ipv4Net;
use serde_json::json;

use crate::protocol::Listing;
use crate::service::Service::Ec2;
use crate::xml::Element;
use crate::{Aws, Filter, Result, Tags};

#[derive(Clone, Debug, PartialEq)]
pub struct Subnet {
    pub id: String,
    pub vpc_id: String,
    pub zone: String,
    pub zone_id: String,
    pub free_addresses: u32,
    pub tags: Tags,
}

#[derive(Clone, Debug, PartialEq)]
pub struct SecurityGroup {
    pub id: String,
    pub name: String,
    pub vpc_id: String,
    pub tags: Tags,
}

#[derive(Clone, Debug, PartialEq)]
pub struct RouteTable {
    pub id: String,
    pub routes: Vec<Route>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Route {
    /// `None` for IPv6 and for prefix lists.
    pub destination: Option<Ipv4Net>,
    pub instance_id: Option<String>,
    /// Its target is gone.
    pub is_blackhole: bool,
}

impl Aws {
    pub async fn subnets(&self, filters: &[Filter]) -> Result<Vec<Subnet>> {
        let read = |item: &Element| {
            Ok(Subnet {
                id: item.required("subnetId")?,
                vpc_id: item.text("vpcId"),
                zone: item.required("availabilityZone")?,
                zone_id: item.text("availabilityZoneId"),
                free_addresses: item.optional("availableIpAddressCount").unwrap_or(0),
                tags: item.tags(),
            })
        };
        self.describe(Listing::ec2("DescribeSubnets", "subnetSet"), json!({"MaxResults": 500}), filters, read).await
    }

    pub async fn security_groups(&self, filters: &[Filter]) -> Result<Vec<SecurityGroup>> {
        let read = |item: &Element| {
            let id = item.required("groupId")?;
            Ok(SecurityGroup { id, name: item.text("groupName"), vpc_id: item.text("vpcId"), tags: item.tags() })
        };
        let listing = Listing::ec2("DescribeSecurityGroups", "securityGroupInfo");
        self.describe(listing, json!({"MaxResults": 500}), filters, read).await
    }

    /// A table that does not exist is an error.
    pub async fn route_tables(&self, ids: &[String]) -> Result<Vec<RouteTable>> {
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        let route = |item: &Element| Route {
            destination: item.optional("destinationCidrBlock"),
            instance_id: item.optional("instanceId"),
            is_blackhole: item.text("state") == "blackhole",
        };
        let read = |item: &Element| {
            let routes = item.items("routeSet").iter().map(route).collect();
            Ok(RouteTable { id: item.required("routeTableId")?, routes })
        };
        self.list(Listing::ec2("DescribeRouteTables", "routeTableSet"), json!({"RouteTableId": ids}), read).await
    }

    pub async fn create_route(&self, table: &str, destination: Ipv4Net, instance_id: &str) -> Result<()> {
        let input = json!({"RouteTableId": table, "DestinationCidrBlock": destination, "InstanceId": instance_id});
        self.change(Ec2, "CreateRoute", input).await
    }

    pub async fn delete_route(&self, table: &str, destination: Ipv4Net) -> Result<()> {
        self.change(Ec2, "DeleteRoute", json!({"RouteTableId": table, "DestinationCidrBlock": destination})).await
    }

    /// Lets an instance send and receive for addresses other than its own.
    pub async fn disable_source_check(&self, instance_id: &str) -> Result<()> {
        let input = json!({"InstanceId": instance_id, "SourceDestCheck": {"Value": false}});
        self.change(Ec2, "ModifyInstanceAttribute", input).await
    }
}
