//! The AWS client against moto. What it does is read back with boto3, and what it reads is set up with boto3.

mod credentials;
mod faults;
mod resources;

use serde_json::{Value, json};
use slipway_aws::{Aws, Credentials, Filter, FleetRequest, LaunchTemplateData, Settings, Tags};
use slipway_e2e::aws::{ACCESS_KEY_ID, Cloud, REGION, SECRET_ACCESS_KEY};

const ZONE: &str = "us-east-1b";

fn keys(secret: &str) -> Credentials {
    Credentials::Static { access_key_id: ACCESS_KEY_ID.into(), secret_access_key: secret.into(), session_token: None }
}

fn client(cloud: &Cloud) -> Aws {
    let endpoints = [("default".to_owned(), cloud.endpoint().to_owned())].into();
    Aws::new(Settings { region: REGION.into(), endpoints, credentials: keys(SECRET_ACCESS_KEY) }).unwrap()
}

#[track_caller]
fn text(value: &Value) -> String {
    value.as_str().unwrap().to_owned()
}

fn tags(key: &str, value: &str) -> Tags {
    [(key.to_owned(), value.to_owned())].into()
}

fn tagged(key: &str, value: &str) -> [Filter; 1] {
    [Filter::new(format!("tag:{key}"), [value])]
}

/// What a launch needs.
struct Site {
    vpc: String,
    subnet: String,
    group: String,
    image: String,
}

impl Site {
    fn new(cloud: &Cloud) -> Self {
        let vpc = text(&cloud.call("ec2", "CreateVpc", json!({"CidrBlock": "10.0.0.0/16"}))["Vpc"]["VpcId"]);
        let subnet = json!({"VpcId": vpc, "CidrBlock": "10.0.0.0/20", "AvailabilityZone": ZONE});
        let group = json!({"VpcId": vpc, "GroupName": "nodes", "Description": "nodes"});
        Self {
            subnet: text(&cloud.call("ec2", "CreateSubnet", subnet)["Subnet"]["SubnetId"]),
            group: text(&cloud.call("ec2", "CreateSecurityGroup", group)["GroupId"]),
            image: text(&cloud.call("ec2", "RegisterImage", json!({"Name": "node"}))["ImageId"]),
            vpc,
        }
    }

    fn template(&self) -> LaunchTemplateData {
        let security_group_ids = vec![self.group.clone()];
        LaunchTemplateData { image_id: self.image.clone(), security_group_ids, ..Default::default() }
    }

    /// From the template `nodes`, and tagged with the token.
    fn fleet(&self, token: &str, count: u32) -> FleetRequest {
        FleetRequest {
            client_token: token.into(),
            launch_template: "nodes".into(),
            instance_type: "m5.large".into(),
            subnet_id: self.subnet.clone(),
            zone: ZONE.into(),
            count,
            tags: tags("batch", token),
            ..Default::default()
        }
    }
}
