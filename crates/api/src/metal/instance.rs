//! BareMetalInstance: an operating system on some machine.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Taint, Toleration};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::ValidationRule;
use kube::{CustomResource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::work::Progress;
use super::{BareMetalHardware, Conditions};
use crate::schema::rule;

pub const FINALIZER: &str = "bmi.finalizer.baremetal.com.rmb938";

pub const SCHEDULED: &str = "InstanceScheduled";
pub const NETWORK_CONFIGURED: &str = "InstanceNetworkConfigured";
pub const IMAGED: &str = "InstanceImaged";
pub const CLEANED: &str = "InstanceCleaned";
/// The reason of [`IMAGED`] while something that an install needs is missing.
pub const STALLED: &str = "InstanceProvisioning";

/// The only key that is read of a Secret with user data, so that no instance can be given a BMC's password.
pub const USER_DATA_KEY: &str = "userData";
pub const MOST_USER_DATA_BYTES: usize = 64 << 10;
/// Of a file in Slipway's directory of images.
pub const IMAGE_NAME_PATTERN: &str = "^[A-Za-z0-9][-_.A-Za-z0-9]{0,199}$";

/// An operating system on one of the machines in its namespace.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, CustomResource, JsonSchema)]
#[kube(group = "baremetal.com.rmb938", version = "v1alpha1", kind = "BareMetalInstance", shortname = "bmi")]
#[kube(namespaced, status = "InstanceStatus", doc = "An operating system on one of the machines in its namespace.")]
#[kube(printcolumn = r#"{"name": "Status", "type": "string", "jsonPath": ".status.phase"}"#)]
#[kube(printcolumn = r#"{"name": "Hardware", "type": "string", "jsonPath": ".status.hardwareName"}"#)]
#[kube(printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#)]
#[schemars(extend("x-kubernetes-validations" = Self::rules()))]
#[serde(rename_all = "camelCase")]
pub struct InstanceSpec {
    /// Labels that its BareMetalHardware must have.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub hardware_selector: BTreeMap<String, String>,
    /// The only BareMetalHardware that it may have.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hardware_name: Option<String>,
    /// The taints of BareMetalHardware that it puts up with. None gets it a machine that is dirty or not ready.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tolerations: Vec<Toleration>,
    /// Absent: the default of Provider metal.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<Image>,
    /// For cloud-init. Whoever can read this object can read it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = MOST_USER_DATA_BYTES))]
    pub user_data: Option<String>,
    /// A Secret beside it, which has that under the key `userData`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user_data_secret: Option<String>,
    /// Lines for authorized_keys.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32), inner(length(max = 4096), pattern(r"^[^\r\n]+$")))]
    pub ssh_keys: Vec<String>,
}

/// A disk image: raw, compressed or qcow2.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = Self::rules()))]
pub struct Image {
    /// Where the machine downloads it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 4096), pattern("^https?://[^ ]+$"))]
    pub url: Option<String>,
    /// A file in Slipway's directory of images.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(pattern(IMAGE_NAME_PATTERN))]
    pub name: Option<String>,
    /// Of the file: `sha256:HEX` or `sha512:HEX`. Absent: what `NAME.sha256` beside it says.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(pattern("^(sha256:[0-9a-fA-F]{64}|sha512:[0-9a-fA-F]{128})$"))]
    pub checksum: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct InstanceStatus {
    /// InstanceScheduled, InstanceNetworkConfigured and InstanceImaged; and once it is deleted, InstanceCleaned.
    #[serde(skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
    /// Running means that its image is written and started from the disk, and not that the system on it is up.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Phase")]
    pub phase: Option<Phase>,
    /// The BareMetalHardware that it has been given.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub hardware_name: String,
    /// While an agent works on its machine.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent_info: Option<AgentInfo>,
    /// Of that work.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub progress: Option<Progress>,
    /// What is installed. It is set once everything else that this needs is there.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<Image>,
    /// Those of its endpoints, the primary first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub addresses: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    Pending,
    Provisioning,
    Imaging,
    Running,
    Cleaning,
    Terminating,
    Terminated,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AgentInfo {
    /// The address from which the agent called, which need not be one of the instance's.
    pub ip: String,
}

impl Image {
    fn rules() -> Vec<ValidationRule> {
        let source = rule("has(self.url) != has(self.name)", "give either url or name");
        [source, rule("!has(self.url) || has(self.checksum)", "a url needs a checksum")].concat()
    }
}

impl InstanceSpec {
    fn rules() -> Vec<ValidationRule> {
        let user_data = "!has(self.userData) || !has(self.userDataSecret)";
        let fixed = rule("self == oldSelf", "cannot be changed; delete the instance, and make another");
        [fixed, rule(user_data, "give only one of userData and userDataSecret")].concat()
    }

    pub fn selects(&self, hardware: &BareMetalHardware) -> bool {
        self.hardware_name.as_ref().is_none_or(|name| Some(name) == hardware.metadata.name.as_ref())
            && self.hardware_selector.iter().all(|(key, value)| hardware.labels().get(key) == Some(value))
    }

    pub fn tolerates(&self, hardware: &BareMetalHardware) -> bool {
        hardware.barring_taints().all(|taint| self.tolerations.iter().any(|one| covers(one, taint)))
    }
}

fn covers(toleration: &Toleration, taint: &Taint) -> bool {
    let text = |field: &Option<String>| field.clone().unwrap_or_default();
    let is_open_or = |field: &Option<String>, wanted: &str| ["", wanted].contains(&text(field).as_str());
    let takes_any_value = toleration.operator.as_deref() == Some("Exists");
    is_open_or(&toleration.effect, &taint.effect)
        && is_open_or(&toleration.key, &taint.key)
        && (takes_any_value || text(&toleration.value) == text(&taint.value))
}

impl BareMetalInstance {
    pub fn phase(&self) -> Option<Phase> {
        self.status.as_ref()?.phase
    }

    pub fn is_deleted(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    pub fn hardware_name(&self) -> Option<&str> {
        self.status.as_ref().map(|status| status.hardware_name.as_str()).filter(|name| !name.is_empty())
    }

    /// Whether the machine's own record says that it is this instance's.
    pub fn holds(&self, hardware: &BareMetalHardware) -> bool {
        hardware.instance_ref().is_some_and(|holder| Some(&holder.uid) == self.metadata.uid.as_ref())
    }
}
