//! The Secret beside a Cluster that lets its users in.

use anyhow::{Result, ensure};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::api::ObjectMeta;
use kube::{Resource, ResourceExt};
use slipway_api::names::{self, KUBECONFIG_KEY, label};
use slipway_api::{Cluster, TenantControlPlane};
use slipway_control_plane::Kubeconfig;
use slipway_operator::Key;

use super::Clusters;

pub fn owner_of_kubeconfig(secret: &Secret) -> Option<Key> {
    Some(Key::new(&secret.namespace()?, secret.name_any().strip_suffix(&names::kubeconfig_secret(""))?))
}

pub(super) fn kubeconfig_key(cluster: &Cluster) -> Key {
    Key::new(&cluster.namespace().unwrap_or_default(), &names::kubeconfig_secret(&cluster.name_any()))
}

impl Clusters {
    pub(super) async fn ensure_kubeconfig(&self, cluster: &Cluster, plane: &TenantControlPlane) -> Result<()> {
        let Some(mut kubeconfig) = self.planes.kubeconfig(plane).await? else { return Ok(()) };
        kubeconfig.server = self.sites.public_endpoint().unwrap_or(kubeconfig.server);
        self.store_kubeconfig(cluster, &plane.name_any(), kubeconfig).await
    }

    pub(super) async fn store_kubeconfig(&self, cluster: &Cluster, id: &str, kubeconfig: Kubeconfig) -> Result<()> {
        let key = kubeconfig_key(cluster);
        let content = ByteString(kubeconfig.render(&names::context(&key.namespace, &cluster.name_any()))?.into_bytes());
        let stored = self.kubeconfigs.get(&key);
        if stored.as_ref().and_then(|stored| stored.data.as_ref()?.get(KUBECONFIG_KEY)) == Some(&content) {
            return Ok(());
        }
        if stored.is_none() {
            let is_ours = |secret: Secret| {
                secret.owner_references().iter().any(|owner| Some(&owner.uid) == cluster.metadata.uid.as_ref())
            };
            ensure!(
                self.kubeconfigs.fetch(&key).await?.is_none_or(is_ours),
                "Secret {key} is someone else's; delete it, or name the cluster differently"
            );
        }
        let metadata = ObjectMeta {
            name: Some(key.name),
            namespace: Some(key.namespace),
            labels: Some([(label::CLUSTER_ID.to_owned(), id.to_owned())].into()),
            owner_references: cluster.controller_owner_ref(&()).map(|owner| vec![owner]),
            ..ObjectMeta::default()
        };
        let data = Some([(KUBECONFIG_KEY.to_owned(), content)].into());
        self.kubeconfigs.apply(&Secret { metadata, data, ..Secret::default() }).await.map(drop)
    }
}
