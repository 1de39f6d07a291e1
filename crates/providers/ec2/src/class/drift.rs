//! Whether a machine still has an image, a subnet and security groups that its class selects.

use std::sync::Arc;

use serde_json::Value;
use slipway_api::Machine;
use slipway_api::condition::Finding;
use slipway_provider::Drift;

use super::Blueprint;
use crate::instance_id;
use crate::inventory::Inventory;

pub struct Standard {
    pub blueprint: Blueprint,
    pub inventory: Arc<Inventory>,
}

impl Drift for Standard {
    fn of(&self, machine: &Machine) -> Option<Finding> {
        let (blueprint, labels) = (&self.blueprint, &machine.status.as_ref()?.labels);
        let instance = self.inventory.get(instance_id(machine.provider_id()?))?;
        let drifted = |reason: &str, message: String| Some(Finding { holds: true, ..Finding::no(reason, message) });
        if !blueprint.subnets.iter().any(|subnet| subnet.id == instance.subnet_id) {
            return drifted("SubnetDrift", format!("its node class no longer selects {}", instance.subnet_id));
        }
        if blueprint.class.launch_template.is_some() {
            return None;
        }
        let image = blueprint.image_for(|key| labels.get(key).map(String::as_str)).map(|image| image.id.as_str());
        if image != Some(&instance.image_id) {
            let now = image.unwrap_or("no image");
            return drifted("AMIDrift", format!("it runs {}, and its node class selects {now}", instance.image_id));
        }
        // Those that it was launched with, since a group that something else adds later would be added to its successor too.
        let launched_with = machine.spec.node_class.as_ref().and_then(|stored| stored["securityGroups"].as_array());
        let mut groups: Vec<&str> = match launched_with {
            Some(groups) => groups.iter().filter_map(Value::as_str).collect(),
            None => instance.security_group_ids.iter().map(String::as_str).collect(),
        };
        groups.sort_unstable();
        if groups == blueprint.security_groups {
            return None;
        }
        drifted("SecurityGroupDrift", format!("its node class now selects {}", blueprint.security_groups.join(", ")))
    }
}
