//! An imitated AWS account that is ready for nodes, with Provider `ec2` pointed at it.

use base64::Engine;
use serde_json::{Value, json};

use crate::aws::{ACCESS_KEY_ID, Cloud, REGION, SECRET_ACCESS_KEY};
use crate::{Slipway, until};

/// The tag on the subnets and the security group.
pub const DISCOVERY: &str = "karpenter.sh/discovery";
pub const ROLE: &str = "nodes";
pub const PROFILE: &str = "ready-made";
pub const QUEUE: &str = "interruptions";

pub struct Account {
    pub cloud: Cloud,
    /// In zones a and b.
    pub subnets: [String; 2],
    pub group: String,
    pub route_table: String,
    /// What every alias of Amazon Linux stands for, on amd64.
    pub image: String,
}

impl Account {
    /// Slipway must be up.
    pub fn open(slipway: &Slipway) -> Self {
        let cloud = Cloud::start(slipway);
        let made = |operation: &str, input: Value, pointer: &str| text(&cloud.call("ec2", operation, input), pointer);
        let vpc = made("CreateVpc", json!({"CidrBlock": "172.20.0.0/16"}), "/Vpc/VpcId");
        let subnets = [("a", "172.20.0.0/20"), ("b", "172.20.16.0/20")].map(|(zone, range)| {
            let subnet = json!({"VpcId": vpc, "CidrBlock": range, "AvailabilityZone": format!("{REGION}{zone}")});
            made("CreateSubnet", subnet, "/Subnet/SubnetId")
        });
        let group =
            made("CreateSecurityGroup", json!({"VpcId": vpc, "GroupName": "nodes", "Description": "-"}), "/GroupId");
        let route_table = made("CreateRouteTable", json!({"VpcId": vpc}), "/RouteTable/RouteTableId");
        let tags = json!([{"Key": DISCOVERY, "Value": "demo"}]);
        cloud.call("ec2", "CreateTags", json!({"Resources": [subnets[0], subnets[1], group], "Tags": tags}));
        cloud.call("iam", "CreateRole", json!({"RoleName": ROLE, "AssumeRolePolicyDocument": "{}"}));
        cloud.call("iam", "CreateInstanceProfile", json!({"InstanceProfileName": PROFILE}));
        cloud.call("sqs", "CreateQueue", json!({"QueueName": QUEUE}));

        let mut account = Self { cloud, subnets, group, route_table, image: String::new() };
        account.image = account.release_image("first");
        account.connect(slipway);
        account
    }

    fn connect(&self, slipway: &Slipway) {
        let management = slipway.management();
        let keys = json!({"AWS_ACCESS_KEY_ID": ACCESS_KEY_ID, "AWS_SECRET_ACCESS_KEY": SECRET_ACCESS_KEY});
        let metadata = json!({"name": "aws", "namespace": "slipway-system"});
        management.apply(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": keys}));
        let allow = json!({
            "subnets": self.subnets, "securityGroups": ["nodes*"], "roles": [format!("{ROLE}*")], "podRanges": ["10.0.0.0/8"],
        });
        let settings = json!({
            "region": REGION, "endpoints": {"default": self.cloud.endpoint()}, "credentialsSecret": "aws", "allow": allow,
            "defaultInstanceProfile": PROFILE, "interruptionQueue": QUEUE, "routeTables": [self.route_table],
            "loadBalancers": {"subnets": self.subnets},
        });
        management.patch("provider ec2", json!({"spec": {"ec2": settings}}));
        let is_ready = |all: &Value| all.as_array().is_some_and(|all| all.iter().all(|one| one["status"] == "True"));
        until("Provider ec2 is ready", || management.get("provider ec2")["status"]["conditions"].take(), is_ready);
    }

    /// Publishes an image, and points the aliases at it.
    pub fn release_image(&self, name: &str) -> String {
        let image = json!({"Name": name, "ImageLocation": "amazon/eks", "Architecture": "x86_64"});
        let id = text(&self.cloud.call("ec2", "RegisterImage", image), "/ImageId");
        for family in ["amazon-linux-2", "amazon-linux-2023/x86_64/standard"] {
            let name = format!("/aws/service/eks/optimized-ami/1.34/{family}/recommended/image_id");
            self.cloud.call(
                "ssm",
                "PutParameter",
                json!({"Name": name, "Value": id, "Type": "String", "Overwrite": true}),
            );
        }
        id
    }

    /// Those that are running, each with its `Tags` as a map.
    pub fn instances(&self) -> Vec<Value> {
        self.instances_in(&["pending", "running"])
    }

    pub fn instances_in(&self, states: &[&str]) -> Vec<Value> {
        let filters = json!({"Filters": [{"Name": "instance-state-name", "Values": states}], "MaxResults": 1000});
        let listed = self.cloud.call("ec2", "DescribeInstances", filters);
        assert_eq!(listed["NextToken"], Value::Null);
        let items = |value: &Value| value.as_array().cloned().unwrap_or_default();
        let mut all = Vec::from_iter(items(&listed["Reservations"]).iter().flat_map(|one| items(&one["Instances"])));
        for instance in &mut all {
            instance["Tags"] =
                items(&instance["Tags"]).iter().map(|tag| (text(tag, "/Key"), tag["Value"].clone())).collect();
        }
        all
    }

    pub fn user_data(&self, instance: &Value) -> String {
        let asked = json!({"InstanceId": instance["InstanceId"], "Attribute": "userData"});
        let encoded = text(&self.cloud.call("ec2", "DescribeInstanceAttribute", asked), "/UserData/Value");
        String::from_utf8(base64::engine::general_purpose::STANDARD.decode(encoded).unwrap()).unwrap()
    }
}

/// An EC2NodeClass and a NodePool of one name. The pool buys on-demand nodes, and replaces all that drift at once.
pub fn class_and_pool(name: &str) -> [Value; 2] {
    let terms = json!([{"tags": {DISCOVERY: "demo"}}]);
    let class = json!({
        "subnetSelectorTerms": terms, "securityGroupSelectorTerms": terms, "role": ROLE,
        "amiSelectorTerms": [{"alias": "al2023@latest"}],
    });
    let node = json!({
        "nodeClassRef": {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": name},
        "requirements": [{"key": "karpenter.sh/capacity-type", "operator": "In", "values": ["on-demand"]}],
    });
    let pool = json!({"template": {"spec": node}, "disruption": {"consolidateAfter": "Never", "budgets": [{"nodes": "100%"}]}});
    [("karpenter.k8s.aws/v1", "EC2NodeClass", class), ("karpenter.sh/v1", "NodePool", pool)].map(
        |(version, kind, spec)| json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec}),
    )
}

#[track_caller]
fn text(value: &Value, pointer: &str) -> String {
    value.pointer(pointer).and_then(Value::as_str).unwrap_or_else(|| panic!("no {pointer} in {value}")).to_owned()
}
