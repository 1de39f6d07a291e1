//! Network load balancers whose targets are instances.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::error::{Cause, optional};
use crate::protocol::{Listing, tag_list};
use crate::service::Service::Elb;
use crate::xml::Element;
use crate::{Aws, Result, Tags};

const BALANCERS: Listing = listing("DescribeLoadBalancers", "LoadBalancers");
const GROUPS: Listing = listing("DescribeTargetGroups", "TargetGroups");
const PAGE: u32 = 400;
const TARGETS_PER_CALL: usize = 200;
const STICKINESS: &str = "stickiness.enabled";

#[derive(Clone, Debug, PartialEq)]
pub struct LoadBalancer {
    pub name: String,
    pub arn: String,
    pub dns_name: String,
    pub vpc_id: String,
    pub is_internal: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LoadBalancerRequest {
    /// Up to 32 letters, digits and hyphens.
    pub name: String,
    /// At most one in each zone.
    pub subnet_ids: Vec<String>,
    pub is_internal: bool,
    pub tags: Tags,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TargetGroup {
    pub name: String,
    pub arn: String,
    pub protocol: String,
    pub port: u16,
    pub health_check: Option<HealthCheck>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TargetGroupRequest {
    /// Up to 32 letters, digits and hyphens.
    pub name: String,
    pub vpc_id: String,
    /// `TCP`, `UDP` or `TCP_UDP`.
    pub protocol: String,
    pub port: u16,
    /// `None`: a TCP connection to the group's own port.
    pub health_check: Option<HealthCheck>,
    pub tags: Tags,
}

/// Over HTTP.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct HealthCheck {
    pub port: u16,
    pub path: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Listener {
    pub arn: String,
    pub protocol: String,
    pub port: u16,
    pub target_group_arn: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    pub instance_id: String,
    /// It has been deregistered, and is listed until its connections end.
    pub is_draining: bool,
}

impl Aws {
    pub async fn load_balancer(&self, name: &str) -> Result<Option<LoadBalancer>> {
        Ok(optional(self.list(BALANCERS, json!({"Names": [name]}), balancer).await)?.and_then(|mut found| found.pop()))
    }

    pub async fn create_load_balancer(&self, request: &LoadBalancerRequest) -> Result<LoadBalancer> {
        let input = json!({
            "Name": request.name,
            "Type": "network",
            "Scheme": if request.is_internal { "internal" } else { "internet-facing" },
            "Subnets": request.subnet_ids,
            "Tags": tag_list(&request.tags),
        });
        self.create(listing("CreateLoadBalancer", "LoadBalancers"), input, balancer).await
    }

    /// Its listeners go with it, but not their target groups.
    pub async fn delete_load_balancer(&self, arn: &str) -> Result<()> {
        self.change(Elb, "DeleteLoadBalancer", json!({"LoadBalancerArn": arn})).await
    }

    /// All in the region.
    pub async fn target_groups(&self) -> Result<Vec<TargetGroup>> {
        self.list(GROUPS, json!({"PageSize": PAGE}), group).await
    }

    pub async fn create_target_group(&self, request: &TargetGroupRequest) -> Result<TargetGroup> {
        let check = request.health_check.as_ref();
        let input = json!({
            "Name": request.name,
            "VpcId": request.vpc_id,
            "TargetType": "instance",
            "Protocol": request.protocol,
            "Port": request.port,
            "HealthCheckProtocol": if check.is_some() { "HTTP" } else { "TCP" },
            "HealthCheckPort": check.map(|check| check.port),
            "HealthCheckPath": check.map(|check| &check.path),
            "Tags": tag_list(&request.tags),
        });
        self.create(listing("CreateTargetGroup", "TargetGroups"), input, group).await
    }

    /// No listener may use it.
    pub async fn delete_target_group(&self, arn: &str) -> Result<()> {
        self.change(Elb, "DeleteTargetGroup", json!({"TargetGroupArn": arn})).await
    }

    pub async fn listeners(&self, balancer_arn: &str) -> Result<Vec<Listener>> {
        self.list(listing("DescribeListeners", "Listeners"), json!({"LoadBalancerArn": balancer_arn}), listener).await
    }

    /// The listener has the protocol of the group.
    pub async fn create_listener(&self, balancer_arn: &str, port: u16, group: &TargetGroup) -> Result<Listener> {
        let input = json!({
            "LoadBalancerArn": balancer_arn,
            "Protocol": group.protocol,
            "Port": port,
            "DefaultActions": [{"Type": "forward", "TargetGroupArn": group.arn}],
        });
        self.create(listing("CreateListener", "Listeners"), input, listener).await
    }

    pub async fn delete_listener(&self, arn: &str) -> Result<()> {
        self.change(Elb, "DeleteListener", json!({"ListenerArn": arn})).await
    }

    pub async fn targets(&self, group_arn: &str) -> Result<Vec<Target>> {
        let read = |item: &Element| {
            let is_draining = item.text("TargetHealth/State") == "draining";
            Ok(Target { instance_id: item.required("Target/Id")?, is_draining })
        };
        let listing = listing("DescribeTargetHealth", "TargetHealthDescriptions");
        self.list(listing, json!({"TargetGroupArn": group_arn}), read).await
    }

    /// They must be running.
    pub async fn register_targets(&self, group_arn: &str, instance_ids: &[String]) -> Result<()> {
        self.retarget("RegisterTargets", group_arn, instance_ids).await
    }

    pub async fn deregister_targets(&self, group_arn: &str, instance_ids: &[String]) -> Result<()> {
        self.retarget("DeregisterTargets", group_arn, instance_ids).await
    }

    /// Whether a client's address decides its target.
    pub async fn is_sticky(&self, group_arn: &str) -> Result<bool> {
        let reply = self.query(Elb, "DescribeTargetGroupAttributes", &json!({"TargetGroupArn": group_arn})).await?;
        Ok(reply.items("Attributes").iter().any(|one| one.text("Key") == STICKINESS && one.text("Value") == "true"))
    }

    pub async fn set_sticky(&self, group_arn: &str, is_sticky: bool) -> Result<()> {
        let attributes =
            json!([{"Key": STICKINESS, "Value": is_sticky}, {"Key": "stickiness.type", "Value": "source_ip"}]);
        let input = json!({"TargetGroupArn": group_arn, "Attributes": attributes});
        self.change(Elb, "ModifyTargetGroupAttributes", input).await
    }

    async fn retarget(&self, action: &'static str, group_arn: &str, instance_ids: &[String]) -> Result<()> {
        for ids in instance_ids.chunks(TARGETS_PER_CALL) {
            let targets = Value::from_iter(ids.iter().map(|id| json!({"Id": id})));
            self.change(Elb, action, json!({"TargetGroupArn": group_arn, "Targets": targets})).await?;
        }
        Ok(())
    }

    /// What is created comes back as a list of one.
    async fn create<T>(&self, listing: Listing, input: Value, read: fn(&Element) -> Result<T, Cause>) -> Result<T> {
        let action = listing.action;
        self.list(listing, input, read).await?.pop().ok_or_else(|| Cause::BadReply("it is empty".to_owned()).of(action))
    }
}

const fn listing(action: &'static str, items: &'static str) -> Listing {
    Listing { service: Elb, action, items }
}

fn balancer(item: &Element) -> Result<LoadBalancer, Cause> {
    Ok(LoadBalancer {
        name: item.required("LoadBalancerName")?,
        arn: item.required("LoadBalancerArn")?,
        dns_name: item.text("DNSName"),
        vpc_id: item.text("VpcId"),
        is_internal: item.text("Scheme") == "internal",
    })
}

fn group(item: &Element) -> Result<TargetGroup, Cause> {
    // A group of functions has no port, and a check's port may be the word `traffic-port`.
    let port = item.optional("Port").unwrap_or(0);
    let check =
        HealthCheck { port: item.optional("HealthCheckPort").unwrap_or(port), path: item.text("HealthCheckPath") };
    Ok(TargetGroup {
        name: item.required("TargetGroupName")?,
        arn: item.required("TargetGroupArn")?,
        protocol: item.text("Protocol"),
        port,
        health_check: (item.text("HealthCheckProtocol") == "HTTP").then_some(check),
    })
}

fn listener(item: &Element) -> Result<Listener, Cause> {
    Ok(Listener {
        arn: item.required("ListenerArn")?,
        protocol: item.text("Protocol"),
        port: item.optional("Port").unwrap_or(0),
        target_group_arn: item.text("DefaultActions/member/TargetGroupArn"),
    })
}
