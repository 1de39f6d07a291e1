//! The kubeconfig of an attached Cluster: from a user's file into a Secret, and out again.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Secret;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Resource, ResourceExt};
use slipway_api::Cluster;
use slipway_api::cluster::SecretRef;
use slipway_api::names;
use slipway_fleet::Access;
use slipway_operator::describe;

use crate::connection::{Connection, LARGEST_KUBECONFIG};
use crate::{BadInput, contexts};

pub fn read(path: &Path, context: Option<&str>) -> Result<Access> {
    let read = || {
        let mut content = Vec::new();
        File::open(path)?.take(LARGEST_KUBECONFIG + 1).read_to_end(&mut content)?;
        ensure!(content.len() as u64 <= LARGEST_KUBECONFIG, "a kubeconfig may have 4 MiB");
        let access = Access::parse(&content, context)?;
        access.client().map(|_| access)
    };
    read().map_err(|error| BadInput(format!("cannot attach with {}: {}", path.display(), describe(&error))).into())
}

/// A new name each time, so that it is never someone else's Secret, or one that is still being collected.
pub fn new_reference(cluster: &str) -> SecretRef {
    let suffix: String = std::iter::repeat_with(|| fastrand::digit(36)).take(5).collect();
    SecretRef { name: format!("{cluster}-attach-{suffix}"), key: None }
}

/// The Cluster owns the Secret, so that no credentials outlast it.
pub async fn store(connection: &Connection, cluster: &Cluster, access: &Access) -> Result<()> {
    let reference = cluster.spec.kubeconfig_secret_ref.as_ref().context("this Slipway cannot attach clusters")?;
    let metadata = ObjectMeta {
        name: Some(reference.name.clone()),
        owner_references: cluster.owner_ref(&()).map(|owner| vec![owner]),
        ..ObjectMeta::default()
    };
    let string_data = Some([(reference.key().to_owned(), text(cluster, access)?)].into());
    let secret = Secret { metadata, string_data, ..Secret::default() };
    let stored = secrets(connection, cluster).create(&PostParams::default(), &secret).await;
    stored.map(drop).with_context(|| format!("the Cluster is stored, but not its Secret {}", reference.name))
}

/// Only what Slipway itself would use, so that whoever wrote the Secret cannot make a colleague's kubectl run a program.
pub async fn kubeconfig(connection: &Connection, cluster: &Cluster, reference: &SecretRef) -> Result<String> {
    let (name, key) = (&reference.name, reference.key());
    let content = secrets(connection, cluster).get_opt(name).await?.and_then(|secret| secret.data?.remove(key));
    let content = content.with_context(|| format!("there is no Secret {name} with the key {key}"))?;
    text(cluster, &Access::parse(&content.0, None).with_context(|| format!("the kubeconfig in Secret {name}"))?)
}

fn text(cluster: &Cluster, access: &Access) -> Result<String> {
    contexts::yaml(&access.kubeconfig(&names::context(&cluster.namespace().unwrap_or_default(), &cluster.name_any())))
}

fn secrets(connection: &Connection, cluster: &Cluster) -> Api<Secret> {
    Api::namespaced(connection.client.clone(), &cluster.namespace().unwrap_or_default())
}
