//! The Cluster kind: what a team asks for.

mod status;

use ipnet::Ipv4Net;
use jiff::Timestamp;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::ValidationRule;
use kube::CustomResource;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::status::*;
use crate::backup::Backups;
use crate::condition::{self, Condition, READY};
use crate::duration::Span;
use crate::machine::Joined;
use crate::names::{self, annotation};
use crate::oidc::Oidc;
use crate::placing::{Grant, Move};
use crate::quantity::Resources;
use crate::schema::rule;
use crate::site;
use crate::sleep::{Sleep, SleepState};
use crate::usage::Rate;
use crate::workspace::Path;

/// A Kubernetes cluster with a hosted control plane, whose nodes come and go with its pods.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, CustomResource, JsonSchema)]
#[kube(group = "slipway.dev", version = "v1alpha1", kind = "Cluster", namespaced, status = "ClusterStatus")]
#[kube(category = "slipway", doc = "A Kubernetes cluster whose nodes come and go with its pods.")]
#[kube(printcolumn = r#"{"name": "Phase", "type": "string", "jsonPath": ".status.phase"}"#)]
#[kube(printcolumn = r#"{"name": "Version", "type": "string", "jsonPath": ".status.version"}"#)]
#[kube(printcolumn = r#"{"name": "Site", "type": "string", "jsonPath": ".status.site"}"#)]
#[kube(printcolumn = r#"{"name": "Endpoint", "type": "string", "jsonPath": ".status.endpoint"}"#)]
#[kube(printcolumn = r#"{"name": "Machines", "type": "integer", "jsonPath": ".status.machines"}"#)]
#[kube(printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#)]
#[schemars(extend("x-kubernetes-validations" = ClusterSpec::rules()))]
#[serde(default, rename_all = "camelCase")]
pub struct ClusterSpec {
    /// The Kubernetes version, such as v1.34.3, or v1.33 for the pinned patch of that minor. Raising it upgrades
    /// the control plane, then the add-ons, and then the nodes.
    pub version: String,
    /// The Providers that it may take machines from. Absent: all that its workspace may use.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub providers: Option<Vec<String>>,
    /// The most that all its machines may have together: cpu, memory, nodes. The tenant cannot raise it.
    #[serde(skip_serializing_if = "Resources::is_empty")]
    pub limits: Resources,
    pub network: Network,
    pub addons: Addons,
    /// The DataStore that holds its objects. Changing it moves them. Absent: the default one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub data_store: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub oidc: Option<Box<Oidc>>,
    #[serde(skip_serializing_if = "Sleep::is_usual")]
    pub sleep: Sleep,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backups: Option<Backups>,
    /// How long after its creation it is deleted, such as 4h. Absent: never.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ttl: Option<Span>,
    /// Delete: its data goes with it. Retain: its objects, keys and volumes are kept. Refuse: it cannot be deleted.
    pub deletion_policy: DeletionPolicy,
    /// What Slipway's controllers may do in it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub controllers: Option<Controllers>,
    /// Attaches an existing cluster, instead of hosting a new one. The Secret is in the Cluster's namespace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kubeconfig_secret_ref: Option<SecretRef>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Controllers {
    /// Absent: Active, or Observe in an attached cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(default, schema_with = "Mode::schema")]
    pub autoscaler: Option<Mode>,
    /// Absent: Active, or Off in an attached cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(default, schema_with = "Mode::schema")]
    pub cloud: Option<Mode>,
}

/// Active: it acts. Observe: it says what it would do, and writes nothing to the cluster. Off: it does not look.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Value")]
pub enum Mode {
    Active,
    Observe,
    Off,
}

/// kubectl reads a bare `Off` in YAML as `false`.
impl TryFrom<Value> for Mode {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        match value.as_str() {
            Some("Active") => Ok(Self::Active),
            Some("Observe") => Ok(Self::Observe),
            _ if value == "Off" || value == false => Ok(Self::Off),
            _ => Err(format!("{value} is not Active, Observe or Off")),
        }
    }
}

impl Mode {
    fn schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"x-kubernetes-preserve-unknown-fields": true, "enum": ["Active", "Observe", "Off", false]})
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SecretRef {
    /// The name of the Secret that has the kubeconfig.
    #[schemars(length(max = 253), pattern("^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$"))]
    pub name: String,
    /// Absent: value.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub key: Option<String>,
}

impl SecretRef {
    pub fn key(&self) -> &str {
        self.key.as_deref().unwrap_or(names::KUBECONFIG_KEY)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum DeletionPolicy {
    #[default]
    Delete,
    Retain,
    Refuse,
}

impl Default for ClusterSpec {
    fn default() -> Self {
        Self {
            version: names::DEFAULT_VERSION.to_owned(),
            providers: None,
            limits: Resources::default(),
            network: Network::default(),
            addons: Addons::default(),
            data_store: None,
            oidc: None,
            sleep: Sleep::default(),
            backups: None,
            ttl: None,
            deletion_policy: DeletionPolicy::default(),
            controllers: None,
            kubeconfig_secret_ref: None,
        }
    }
}

impl ClusterSpec {
    fn rules() -> Vec<ValidationRule> {
        [
            rule(
                "!has(self.ttl) || self.ttl == 'Never' || self.deletionPolicy != 'Refuse'",
                "a cluster with deletionPolicy Refuse cannot have a ttl",
            ),
            rule(
                "has(self.kubeconfigSecretRef) == has(oldSelf.kubeconfigSecretRef)",
                "kubeconfigSecretRef cannot be added or removed; create a new Cluster",
            ),
            rule(
                "!has(self.kubeconfigSecretRef) || self.deletionPolicy != 'Retain'",
                "an attached cluster cannot have deletionPolicy Retain; deleting it only detaches it",
            ),
            rule(
                "!has(self.kubeconfigSecretRef) || self.version == oldSelf.version",
                "an attached cluster cannot be upgraded by Slipway",
            ),
            rule(
                "!has(self.kubeconfigSecretRef) || !has(self.sleep) || self.sleep.state == 'Awake' && !has(self.sleep.after)",
                "an attached cluster cannot sleep",
            ),
            rule("!has(self.kubeconfigSecretRef) || !has(self.backups)", "an attached cluster cannot be backed up"),
            rule("!has(self.kubeconfigSecretRef) || !has(self.oidc)", "an attached cluster cannot be given an issuer"),
        ]
        .concat()
    }

    pub fn is_attached(&self) -> bool {
        self.kubeconfig_secret_ref.is_some()
    }

    pub fn is_asleep(&self) -> bool {
        self.sleep.state == SleepState::Asleep
    }

    pub fn autoscaler_mode(&self) -> Mode {
        let usual = if self.is_attached() { Mode::Observe } else { Mode::Active };
        self.controllers.and_then(|controllers| controllers.autoscaler).unwrap_or(usual)
    }

    pub fn cloud_mode(&self) -> Mode {
        let usual = if self.is_attached() { Mode::Off } else { Mode::Active };
        self.controllers.and_then(|controllers| controllers.cloud).unwrap_or(usual)
    }
}

/// Address ranges. Clusters do not share a network, so they may all use the same ones.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = Network::rules()))]
#[serde(default)]
pub struct Network {
    /// The range of pod addresses. Each node takes a /24 of it. Where a Provider hands them out, Slipway fills it in.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "crate::schema::ipv4_ranges")]
    pub pods: Vec<Ipv4Net>,
    /// The range of Service addresses.
    #[schemars(schema_with = "crate::schema::ipv4_ranges")]
    pub services: Vec<Ipv4Net>,
}

impl Network {
    fn rules() -> Vec<ValidationRule> {
        let apart = "!has(self.pods) || !isCIDR(self.pods[0]) || !isCIDR(self.services[0]) || \
                     !(cidr(self.pods[0]).containsCIDR(self.services[0]) || cidr(self.services[0]).containsCIDR(self.pods[0]))";
        let same =
            "self.services == oldSelf.services && (!has(oldSelf.pods) || has(self.pods) && self.pods == oldSelf.pods)";
        [rule(apart, "pods and services must not overlap"), rule(same, "cannot be changed; create a new cluster")]
            .concat()
    }
}

impl Default for Network {
    fn default() -> Self {
        Self {
            pods: names::POD_RANGE.parse().into_iter().collect(),
            services: names::SERVICE_RANGE.parse().into_iter().collect(),
        }
    }
}

/// Which add-ons Slipway installs and keeps in repair.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Addons {
    #[serde(rename = "coreDNS")]
    pub core_dns: bool,
    pub kube_proxy: bool,
    /// The nodes' CNI configuration, and flannel where routes will not do. Switch it off to bring your own.
    pub pod_network: bool,
    /// A default StorageClass.
    pub storage: bool,
}

impl Default for Addons {
    fn default() -> Self {
        Self { core_dns: true, kube_proxy: true, pod_network: true, storage: true }
    }
}

impl Cluster {
    pub fn id(&self) -> Option<&str> {
        self.status.as_ref()?.id.as_deref()
    }

    pub fn expires_at(&self) -> Option<Timestamp> {
        let lives = [self.spec.ttl.as_ref().and_then(Span::length), self.grant().and_then(Grant::longest_life)];
        self.metadata.creation_timestamp.as_ref()?.0.checked_add(lives.into_iter().flatten().min()?).ok()
    }

    pub fn grant(&self) -> Option<&Grant> {
        self.status.as_ref()?.grant.as_ref()
    }

    /// Those of its spec, as far as they have been granted.
    pub fn limits(&self) -> Resources {
        self.grant().into_iter().fold(self.spec.limits.clone(), |asked, grant| asked.within(&grant.limits))
    }

    pub fn may_use(&self, provider: &str) -> bool {
        self.refusal_of(provider).is_none()
    }

    /// Why it may not use a Provider.
    pub fn refusal_of(&self, provider: &str) -> Option<String> {
        let omits = |list: &Option<Vec<String>>| list.as_ref().is_some_and(|all| all.iter().all(|one| one != provider));
        if omits(&self.spec.providers) {
            return Some(format!("Provider {provider} is not in the Cluster's spec.providers"));
        }
        self.grant().filter(|grant| omits(&grant.providers))?;
        Some(format!("Provider {provider} has not been granted to its workspace"))
    }

    /// Its path, or nothing outside any.
    pub fn workspace(&self) -> String {
        self.status.as_ref().and_then(|status| status.workspace.as_ref()).map(Path::to_string).unwrap_or_default()
    }

    pub fn rate(&self) -> Rate {
        let counted = self.status.as_ref().and_then(|status| status.machines.zip(status.cost_per_hour));
        counted.map(|(machines, cost_per_hour)| Rate { machines, cost_per_hour }).unwrap_or_default()
    }

    pub fn site(&self) -> Option<&str> {
        self.status.as_ref()?.site.as_deref()
    }

    /// Its Site, if that is another Slipway.
    pub fn remote_site(&self) -> Option<&str> {
        self.site().filter(|site| *site != site::LOCAL)
    }

    pub fn moving(&self) -> Option<&Move> {
        self.status.as_ref()?.moving.as_ref()
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.metadata.annotations.as_ref()?.get(key).map(String::as_str)
    }

    /// It is kept asleep for a move, whatever its spec says.
    pub fn is_held(&self) -> bool {
        self.moving().is_some() || self.annotation(annotation::HELD).is_some()
    }

    pub fn is_to_sleep(&self) -> bool {
        self.spec.is_asleep() || self.is_held()
    }

    /// The running one, or else the one that it will have.
    pub fn version(&self) -> &str {
        let expected = if self.spec.is_attached() { "unknown" } else { &self.spec.version };
        self.status.as_ref().and_then(|status| status.version.as_deref()).unwrap_or(expected)
    }

    /// What a node that is launched now gets. An attached cluster has none.
    pub fn joined(&self) -> Option<Joined> {
        let status = self.status.as_ref()?;
        Some(Joined { version: status.version.clone()?, authority: status.authority.clone()? })
    }

    pub fn phase(&self) -> Phase {
        self.status.as_ref().map(|status| status.phase).unwrap_or_default()
    }

    /// The reason of its condition Ready.
    pub fn reason(&self) -> &str {
        condition::find(self.conditions(), READY).map_or("", |ready| &ready.reason)
    }

    /// What a gateway last vouched for, unless that is further ahead than any would.
    pub fn in_use_until(&self) -> Option<Timestamp> {
        let until: Timestamp = self.annotation(annotation::IN_USE_UNTIL)?.parse().ok()?;
        (until < Timestamp::now().checked_add(self.spec.sleep.period()? * 2).ok()?).then_some(until)
    }

    pub fn ready_since(&self) -> Option<Timestamp> {
        let ready = condition::find(self.conditions(), READY).filter(|ready| ready.status == "True");
        ready.map(|ready| ready.last_transition_time.0)
    }

    pub fn conditions(&self) -> &[Condition] {
        self.status.as_ref().map_or(&[], |status| &status.conditions)
    }
}
