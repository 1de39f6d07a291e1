//! The Workspace kind: a team, and what it may have.

mod path;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{CustomResource, CustomResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::path::Path;
use crate::condition::Condition;
use crate::duration::Span;
use crate::quantity::Resources;
use crate::schema;

/// False while one of `spec.namespaces` is not the workspace's.
pub const NAMESPACES_JOINED: &str = "NamespacesJoined";
const PATH: &str = "^root(:[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?){0,8}$";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, CustomResource, JsonSchema)]
#[kube(group = "slipway.dev", version = "v1alpha1", kind = "Workspace", namespaced, status = "WorkspaceStatus")]
#[kube(category = "slipway", shortname = "ws", doc = "A team and what it may have. It lives in its parent's home.")]
#[kube(printcolumn = r#"{"name": "Path", "type": "string", "jsonPath": ".status.path"}"#)]
#[kube(printcolumn = r#"{"name": "Home", "type": "string", "jsonPath": ".status.namespace"}"#)]
#[kube(printcolumn = r#"{"name": "Clusters", "type": "string", "jsonPath": ".status.used.clusters"}"#)]
#[kube(printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#)]
#[serde(default, rename_all = "camelCase")]
pub struct WorkspaceSpec {
    pub members: Members,
    /// The Providers that its Clusters may use, as far as its parent may. Absent: all but local.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub providers: Option<Vec<String>>,
    /// Its members may attach existing clusters, if its parent's may. Slipway then calls whatever address they give.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub may_attach: bool,
    /// The longest ttl of a new Cluster, here and below. One that names none gets this.
    #[serde(rename = "maxTTL", skip_serializing_if = "Option::is_none")]
    pub max_ttl: Option<Span>,
    /// The most clusters, and the most cpu and memory in their limits, here and below.
    #[serde(skip_serializing_if = "Resources::is_empty")]
    pub quota: Resources,
    /// Existing namespaces whose Clusters are the workspace's too.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64), inner(pattern("^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$")))]
    pub namespaces: Vec<String>,
    /// The workspaces, each with those below it, whose Placements may use its Locations. Those below itself always may.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<String>", length(max = 64), inner(pattern(PATH)))]
    pub share_locations_with: Vec<Path>,
}

/// Those who manage its Clusters and Placements, as the management API knows them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Members {
    /// User names. They are not members of the workspaces below. Taking one out ends the rights that it has from here.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256), inner(length(min = 1, max = 253)))]
    pub users: Vec<String>,
    /// Group names. Every user in one of them is a member.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256), inner(length(min = 1, max = 253)))]
    pub groups: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct WorkspaceStatus {
    /// Its name after those of its ancestors, such as root:shop:dev.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub path: Option<Path>,
    /// Its home, where its Clusters, Locations, Placements and Workspaces live.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    /// Those of spec.namespaces that it has.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub namespaces: Vec<String>,
    /// What counts against its quota.
    #[serde(skip_serializing_if = "Resources::is_empty")]
    pub used: Resources,
    /// Ready, and NamespacesJoined, which is false while one of spec.namespaces cannot be had.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}

impl Workspace {
    /// Absent until it has its home.
    pub fn path(&self) -> Option<&Path> {
        self.status.as_ref()?.path.as_ref()
    }

    /// Its home first.
    pub fn namespaces(&self) -> Vec<String> {
        self.status.iter().flat_map(|status| status.namespace.iter().chain(&status.namespaces)).cloned().collect()
    }

    pub fn conditions(&self) -> &[Condition] {
        self.status.as_ref().map_or(&[], |status| &status.conditions)
    }
}

pub(crate) fn crd() -> CustomResourceDefinition {
    let mut crd = Workspace::crd();
    schema::restrict_names(&mut crd, "a-z0-9", schema::LABEL_ADVICE);
    schema::default_spec(&mut crd);
    schema::restrict_to_load(&mut crd, &["spec", "quota"]);
    crd
}
