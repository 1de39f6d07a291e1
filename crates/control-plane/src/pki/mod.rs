//! The keys, certificates and kubeconfigs of one control plane, as a function of those that it already has.

mod authority;
mod keys;
mod rotation;

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use rcgen::{PKCS_ECDSA_P256_SHA256, SignatureAlgorithm};
use time::OffsetDateTime;

pub use authority::{Authority, Pair, Subject, host_of};

use crate::kubeconfig::Kubeconfig;

pub const ADMIN_GROUP: &str = "kubeadm:cluster-admins";
pub const SUPERUSER_GROUP: &str = "system:masters";
pub const KUBELET_CLIENT: &str = "kube-apiserver-kubelet-client";
pub const FRONT_PROXY_CLIENT: &str = "front-proxy-client";
pub const KONNECTIVITY_SERVER: &str = "system:konnectivity-server";

/// Contents by file name.
#[derive(Clone, Default, PartialEq)]
pub struct Pki(pub BTreeMap<String, String>);

/// What the certificates must say.
pub struct Wanted<'a> {
    /// The name of the kubeconfigs' context.
    pub id: &'a str,
    pub hosts: &'a [String],
    /// Where users reach the API server, and the name by which they check it, if that is not the server's.
    pub server: &'a str,
    pub server_name: Option<&'a str>,
    /// Where the programs beside it reach it.
    pub local_server: &'a str,
    /// Where the pods of the management cluster do.
    pub service_server: Option<&'a str>,
    pub has_konnectivity: bool,
}

impl Pki {
    /// Adds what is missing and renews what is near its end. A damaged authority is an error, never replaced:
    /// every node and kubeconfig depends on it.
    pub fn complete(mut self, wanted: &Wanted, now: OffsetDateTime) -> Result<Self> {
        let authority = self.ensure_authority("ca", "kubernetes", &PKCS_ECDSA_P256_SHA256, now)?;
        let front_proxy = self.ensure_authority("front-proxy-ca", "front-proxy-ca", &PKCS_ECDSA_P256_SHA256, now)?;
        for (name, own) in [("ca", &authority), ("front-proxy-ca", &front_proxy)] {
            let bundle = self.0.entry(format!("{name}-bundle.crt")).or_default();
            if own.chain.is_empty() || !bundle.contains(&own.certificate) {
                bundle.clone_from(&own.certificate);
            }
        }
        self.complete_signing_keys()?;

        let client = |name| Subject { name, ..Subject::default() };
        for (file, issuer, subject) in [
            ("apiserver", &authority, Subject { hosts: wanted.hosts, ..client("kube-apiserver") }),
            ("apiserver-kubelet-client", &authority, client(KUBELET_CLIENT)),
            ("front-proxy-client", &front_proxy, client(FRONT_PROXY_CLIENT)),
        ] {
            self.set_pair(file, issuer.renew(self.pair(file), &subject, now)?);
        }
        let (public, local) = (Some((wanted.server, wanted.server_name)), Some((wanted.local_server, None)));
        let service = wanted.service_server.map(|server| (server, None));
        for (file, name, group, server) in [
            ("admin.conf", "kubernetes-admin", Some(ADMIN_GROUP), public),
            ("admin.svc", "kubernetes-admin", Some(ADMIN_GROUP), service),
            ("super-admin.conf", "kubernetes-super-admin", Some(SUPERUSER_GROUP), public),
            ("super-admin.svc", "kubernetes-super-admin", Some(SUPERUSER_GROUP), service),
            ("controller-manager.conf", "system:kube-controller-manager", None, local),
            ("scheduler.conf", "system:kube-scheduler", None, local),
            ("konnectivity-server.conf", KONNECTIVITY_SERVER, None, local.filter(|_| wanted.has_konnectivity)),
        ] {
            let existing = self.0.remove(file).and_then(|text| Kubeconfig::parse(&text).ok()).map(|config| config.user);
            let Some((server, server_name)) = server else { continue };
            let config = Kubeconfig {
                server: server.to_owned(),
                server_name: server_name.map(str::to_owned),
                authority: self.file("ca-bundle.crt")?.to_owned(),
                user: authority.renew(existing, &Subject { group, ..client(name) }, now)?,
            };
            self.0.insert(file.to_owned(), config.render(wanted.id)?);
        }
        Ok(self)
    }

    pub fn ensure_authority(
        &mut self,
        file: &str,
        name: &str,
        algorithm: &'static SignatureAlgorithm,
        now: OffsetDateTime,
    ) -> Result<Authority> {
        if ["crt", "key"].iter().all(|kind| !self.0.contains_key(&format!("{file}.{kind}"))) {
            self.set_pair(file, Authority::generate(name, algorithm, now)?);
        }
        self.authority(file)
    }

    pub fn authority(&self, file: &str) -> Result<Authority> {
        let Some(pair) = self.pair(file) else { bail!("{file}.crt or {file}.key is missing") };
        let mut authority =
            Authority::load(&pair).with_context(|| format!("{file}.crt and {file}.key cannot be used"))?;
        authority.chain = self.0.get(&format!("{file}-cross.crt")).cloned().unwrap_or_default();
        Ok(authority)
    }

    pub fn file(&self, name: &str) -> Result<&str> {
        self.0.get(name).map(String::as_str).with_context(|| format!("{name} is missing"))
    }

    pub fn pair(&self, file: &str) -> Option<Pair> {
        let part = |kind: &str| self.0.get(&format!("{file}.{kind}")).cloned();
        Some(Pair { certificate: part("crt")?, key: part("key")? })
    }

    pub fn set_pair(&mut self, file: &str, pair: Pair) {
        self.0.extend([(format!("{file}.crt"), pair.certificate), (format!("{file}.key"), pair.key)]);
    }

    /// Of the files that programs read, so that renewing an administrator's kubeconfig restarts nothing.
    pub fn digest(&self) -> String {
        let read = Vec::from_iter(self.0.iter().filter(|(name, _)| !name.contains("admin.")));
        slipway_programs::sha256(format!("{read:?}").as_bytes())
    }
}

#[cfg(test)]
mod tests;
