//! What an API server adds to a pod when it is created.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::PodSpec;
use k8s_openapi::api::node::v1::RuntimeClass;
use k8s_openapi::api::scheduling::v1::PriorityClass;

const BUILT_IN: [(&str, i32); 2] =
    [("system-cluster-critical", 2_000_000_000), ("system-node-critical", 2_000_001_000)];

#[derive(Default)]
pub struct Admission {
    pub priority_classes: BTreeMap<String, PriorityClass>,
    pub runtime_classes: BTreeMap<String, RuntimeClass>,
}

impl Admission {
    /// Returns a remark for each class that the pod names and that is not known.
    pub fn admit(&self, spec: &mut PodSpec) -> Vec<String> {
        // Only an API server sets it, and has then done the rest too.
        if spec.priority.is_some() {
            return Vec::new();
        }
        let unknown = [self.set_priority(spec).err(), self.add_runtime(spec).err()].into_iter().flatten();
        unknown.map(|class| format!("{class} is not among the inputs, and is taken to add nothing")).collect()
    }

    fn set_priority(&self, spec: &mut PodSpec) -> Result<(), String> {
        let Some(name) = spec.priority_class_name.as_deref().filter(|name| !name.is_empty()) else {
            let defaults = self.priority_classes.values().filter(|class| class.global_default == Some(true));
            spec.priority = defaults.map(|class| class.value).min();
            return Ok(());
        };
        let built_in = BUILT_IN.iter().find(|(known, _)| *known == name).map(|(_, value)| *value);
        let value = self.priority_classes.get(name).map(|class| class.value).or(built_in);
        spec.priority = Some(value.ok_or_else(|| format!("PriorityClass {name}"))?);
        Ok(())
    }

    fn add_runtime(&self, spec: &mut PodSpec) -> Result<(), String> {
        let Some(name) = spec.runtime_class_name.as_deref().filter(|name| !name.is_empty()) else { return Ok(()) };
        let class = self.runtime_classes.get(name).ok_or_else(|| format!("RuntimeClass {name}"))?;
        if let Some(overhead) = &class.overhead {
            spec.overhead.clone_from(&overhead.pod_fixed);
        }
        if let Some(scheduling) = class.scheduling.clone() {
            spec.node_selector.get_or_insert_default().extend(scheduling.node_selector.unwrap_or_default());
            spec.tolerations.get_or_insert_default().extend(scheduling.tolerations.unwrap_or_default());
        }
        Ok(())
    }
}
