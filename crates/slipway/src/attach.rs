//! The kubeconfig of an attached Cluster or of a Site: from a user's file into a Secret.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::Api;
use kube::api::{ObjectMeta, PostParams};
use slipway_api::cluster::SecretRef;
use slipway_fleet::Access;
use slipway_operator::describe;

use crate::connection::{Connection, LARGEST_KUBECONFIG};
use crate::{BadInput, contexts};

/// `purpose` is such as "attach".
pub fn read(path: &Path, context: Option<&str>, purpose: &str) -> Result<Access> {
    let read = || {
        let mut content = Vec::new();
        File::open(path)?.take(LARGEST_KUBECONFIG + 1).read_to_end(&mut content)?;
        ensure!(content.len() as u64 <= LARGEST_KUBECONFIG, "a kubeconfig may have 4 MiB");
        let access = Access::parse(&content, context)?;
        access.client().map(|_| access)
    };
    read().map_err(|error| BadInput(format!("cannot {purpose} with {}: {}", path.display(), describe(&error))).into())
}

/// A new name each time, so that it is never someone else's Secret, or one that is still being collected.
pub fn new_reference(owner: &str) -> SecretRef {
    let suffix: String = std::iter::repeat_with(|| fastrand::digit(36)).take(5).collect();
    SecretRef { name: format!("{owner}-attach-{suffix}"), key: None }
}

/// The Cluster or the Site owns the Secret, so that no credentials outlast it.
pub async fn store(
    connection: &Connection,
    owner: Option<OwnerReference>,
    namespace: &str,
    reference: &SecretRef,
    access: &Access,
) -> Result<()> {
    let (name, owner_references) = (Some(reference.name.clone()), owner.map(|owner| vec![owner]));
    let string_data = Some([(reference.key().to_owned(), contexts::yaml(&access.kubeconfig("slipway"))?)].into());
    let metadata = ObjectMeta { name, owner_references, ..ObjectMeta::default() };
    let secret = Secret { metadata, string_data, ..Secret::default() };
    let stored = Api::namespaced(connection.client.clone(), namespace).create(&PostParams::default(), &secret).await;
    stored.map(drop).with_context(|| format!("cannot store its Secret {}", reference.name))
}
