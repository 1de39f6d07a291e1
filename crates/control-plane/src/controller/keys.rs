//! A control plane's keys and credentials, from its Secrets to its description.

use anyhow::Result;
use k8s_openapi::api::core::v1::Node;
use kube::Api;
use kube::api::ListParams;
use slipway_api::condition::Finding;
use slipway_api::kamaji::{AUTHORITY_SETTLED, ROLLED_OUT};
use slipway_api::names;
use time::{Duration, OffsetDateTime};

use super::turn::Turn;
use crate::datastore::Account;
use crate::datastore::moving::Verdict;
use crate::description::{self, Description, Role};
use crate::hosting::{Address, Place};
use crate::pki::{Pki, Wanted};
use crate::secrets::END_OVERLAP;

const AUTHORITIES: [&str; 2] = ["ca", "front-proxy-ca"];
/// Time for people and pods to pick up their new kubeconfigs.
const SHORTEST_OVERLAP: Duration = Duration::hours(24);

impl Turn<'_> {
    /// Stores the certificates that name its addresses, and lets it into its DataStores.
    pub(super) async fn describe(&mut self, version: String, place: Place) -> Result<Description> {
        let (now, secrets) = (OffsetDateTime::now_utc(), &self.planes.secrets);
        let mut loaded = secrets.load(&self.plane, now).await?;
        let account = Account::of(&self.plane)?.with_password_from(&loaded.pki)?;
        let (storage, verdict) = self.settle_storage(&account).await?;
        storage.main.equip(&account, &mut loaded.pki, now)?;
        self.tend_authorities(&mut loaded.pki, now).await?;

        let role = if self.plane.cluster_id().is_some() { Role::OfCluster } else { Role::Direct };
        let server_name = (role == Role::OfCluster).then(|| names::server_name(&account.schema));
        let service_server = place.for_neighbours.as_ref().map(Address::url);
        let wanted = Wanted {
            id: &place.cluster_name,
            hosts: &description::serving_hosts(&self.spec, &place, server_name.as_deref()),
            server: &place.for_users.url(),
            server_name: server_name.as_deref(),
            local_server: &place.local_server(),
            service_server: service_server.as_deref(),
            has_konnectivity: self.spec.addons.konnectivity.is_some(),
        };
        loaded.pki = std::mem::take(&mut loaded.pki).complete(&wanted, now)?;
        let before = self.status.certificates.clone();
        secrets.store(&self.plane, &loaded, &mut self.status).await?;
        if self.status.certificates != before {
            // An announced signing key must not be taken for trusted, should this turn end here.
            self.note(ROLLED_OUT, Finding::no("RollingOut", "its keys have changed"));
        }
        let is_stopped = verdict == Verdict::Stop || self.plane.is_asleep();
        if !is_stopped {
            self.grant(&account, &storage).await?;
        }
        let (id, spec) = (account.schema, self.spec.clone());
        Ok(Description {
            id,
            role,
            version,
            spec,
            is_stopped,
            standing: self.standing,
            place,
            storage,
            pki: loaded.pki,
        })
    }

    /// Replaces an authority that is near its end, and stops trusting a former one that no node can still need.
    async fn tend_authorities(&mut self, pki: &mut Pki, now: OffsetDateTime) -> Result<()> {
        let mut finding = Finding::yes(AUTHORITY_SETTLED);
        for name in AUTHORITIES {
            if pki.is_near_its_end(name, now) {
                pki.rotate_authority(name, now)?;
            }
            let Some(since) = pki.rotated_at(name) else { continue };
            let is_due = now > since + SHORTEST_OVERLAP && self.holds(ROLLED_OUT);
            if is_due && (name != "ca" || self.has_only_nodes_from(since).await) {
                pki.end_overlap(name);
            } else {
                let end = format!(
                    "until a day has passed and every older node is gone, or the annotation {END_OVERLAP} is set"
                );
                finding = Finding::no("Overlapping", format!("the former {name} is trusted {end}"));
            }
        }
        self.note(AUTHORITY_SETTLED, finding);
        Ok(())
    }

    async fn has_only_nodes_from(&self, since: OffsetDateTime) -> bool {
        let Some(session) = self.session() else { return false };
        let listed = Api::<Node>::all(session.tenant.client.clone()).list_metadata(&ListParams::default()).await;
        listed.is_ok_and(|nodes| {
            let mut births = nodes.iter().filter_map(|node| node.metadata.creation_timestamp.as_ref());
            births.all(|born| born.0.as_second() > since.unix_timestamp())
        })
    }
}
