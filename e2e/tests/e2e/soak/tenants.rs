//! The soak's users: what each wishes for, and what each has been told.

use std::collections::BTreeSet;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};
use slipway_e2e::api::Api;
use slipway_e2e::ec2::class_and_pool;

use super::CALL_LIMIT;
use super::faults::LAUNCH;
use crate::manifests::*;
use crate::rehearsal::{deployment, pool_of_class, simulated_class, with};

pub const MAPS: &str = "/api/v1/namespaces/default/configmaps";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Local,
    Ec2,
    Simulated,
    /// At the Site, with simulated nodes.
    Remote,
}

/// ConfigMaps with numbers as their names.
#[derive(Default)]
pub struct Diary {
    attempted: usize,
    acknowledged: Vec<usize>,
}

impl Diary {
    pub fn write(&mut self, api: &Api) {
        self.attempted += 1;
        if api.attempt("POST", MAPS, &json!({"metadata": {"name": self.attempted.to_string()}})) == Some(201) {
            self.acknowledged.push(self.attempted);
        }
    }

    /// Fails while they cannot be read, and panics if one is lost.
    pub fn verify(&self, api: &Api) -> Result<(), String> {
        let stored = api.list(MAPS)?;
        let names = BTreeSet::from_iter(stored.iter().map(|map| text(&map["metadata"]["name"])));
        let lost = Vec::from_iter(self.acknowledged.iter().filter(|number| !names.contains(&*number.to_string())));
        assert!(lost.is_empty(), "these acknowledged writes are lost: {lost:?}");
        Ok(())
    }

    pub fn acknowledged(&self) -> usize {
        self.acknowledged.len()
    }
}

/// One cluster after another.
pub struct Tenant {
    pub kind: Kind,
    incarnation: usize,
    pub is_retired: bool,
    pub is_to_sleep: bool,
    pub nodes: usize,
    /// Earlier ones, whose deletion has not been acknowledged.
    doomed: Vec<String>,
    has_told_management: bool,
    has_told_cluster: bool,
    pub is_created: bool,
    pub api: Option<Api>,
    pub diary: Diary,
    pub address: Option<String>,
    pub verified_now: usize,
    verified_earlier: usize,
}

impl Tenant {
    pub fn new(kind: Kind) -> Self {
        Self {
            kind,
            incarnation: 1,
            is_retired: false,
            is_to_sleep: false,
            nodes: 1,
            doomed: Vec::new(),
            has_told_management: false,
            has_told_cluster: false,
            is_created: false,
            api: None,
            diary: Diary::default(),
            address: None,
            verified_now: 0,
            verified_earlier: 0,
        }
    }

    pub fn name(&self) -> String {
        format!("{:?}-{}", self.kind, self.incarnation).to_lowercase()
    }

    fn namespace(&self) -> &str {
        if self.kind == Kind::Remote { "ws-east" } else { "ws-hub" }
    }

    fn path_of(&self, cluster: &str) -> String {
        format!("/apis/slipway.dev/v1alpha1/namespaces/{}/clusters/{cluster}", self.namespace())
    }

    pub fn change_wish(&mut self, random: &mut fastrand::Rng) -> String {
        match random.usize(..16) {
            0 => self.begin_anew(),
            _ if self.is_to_sleep => self.set_sleep(false),
            1..=3 => self.set_sleep(true),
            _ => {
                (self.nodes, self.has_told_cluster) =
                    (random.usize(..if self.kind == Kind::Local { 3 } else { 6 }), false)
            }
        }
        format!(
            "{} {}",
            self.name(),
            if self.is_to_sleep { "sleeps".to_owned() } else { format!("has {} nodes", self.nodes) }
        )
    }

    /// A wish for which Slipway makes that call to EC2.
    pub fn call_for(&mut self, call: Option<&str>, random: &mut fastrand::Rng) -> String {
        self.nodes = if call == Some(LAUNCH) { self.nodes + 1 } else { random.usize(..self.nodes.max(1)) };
        self.has_told_cluster = false;
        self.set_sleep(false);
        format!("{} has {} nodes", self.name(), self.nodes)
    }

    pub fn set_sleep(&mut self, is_to_sleep: bool) {
        (self.is_to_sleep, self.has_told_management) = (is_to_sleep, false);
    }

    fn begin_anew(&mut self) {
        let doomed = [std::mem::take(&mut self.doomed), vec![self.name()]].concat();
        let (incarnation, verified_earlier) = (self.incarnation + 1, self.verified_writes());
        *self = Self { incarnation, doomed, verified_earlier, ..Self::new(self.kind) };
    }

    pub fn retire(&mut self) {
        self.begin_anew();
        self.is_retired = true;
    }

    pub fn incarnations(&self) -> usize {
        self.incarnation - usize::from(self.is_retired)
    }

    pub fn verified_writes(&self) -> usize {
        self.verified_earlier + self.verified_now
    }

    pub fn work(&mut self, management: &Api) {
        let _ = self.pursue(management);
        self.api.iter().filter(|_| !self.is_to_sleep).for_each(|api| self.diary.write(api));
    }

    /// Repeats each request that has not been acknowledged, and no other. It fails while there is one.
    pub fn pursue(&mut self, management: &Api) -> Result<(), String> {
        while let Some(doomed) = self.doomed.last() {
            let status = management.attempt("DELETE", &self.path_of(doomed), &json!({}));
            matches!(status, Some(200 | 404)).then_some(()).ok_or(format!("deleting {doomed}: {status:?}"))?;
            self.doomed.pop();
        }
        if self.is_retired {
            return Ok(());
        }
        if !self.has_told_management {
            management.apply(&self.path_of(&self.name()), &self.manifest())?;
            (self.has_told_management, self.is_created) = (true, true);
        }
        if self.api.is_none() {
            let path = format!("/api/v1/namespaces/{}/secrets/{}-kubeconfig", self.namespace(), self.name());
            let secret: Value =
                serde_json::from_str(&management.get(&path).ok_or(format!("there is no {path}"))?).unwrap();
            let kubeconfig =
                serde_saphyr::from_slice(&STANDARD.decode(text(&secret["data"]["value"])).unwrap()).unwrap();
            self.api = Some(Api::from_kubeconfig(&kubeconfig).within(CALL_LIMIT));
        }
        if let Some(api) = self.api.as_ref().filter(|_| !self.has_told_cluster && !self.is_to_sleep) {
            self.contents().iter().try_for_each(|(path, object)| api.apply(path, object))?;
            self.has_told_cluster = true;
        }
        Ok(())
    }

    fn manifest(&self) -> Value {
        let provider = match self.kind {
            Kind::Local => "local",
            Kind::Ec2 => "ec2",
            Kind::Simulated | Kind::Remote => "simulated",
        };
        let addons = json!({"coreDNS": false, "kubeProxy": self.kind == Kind::Local});
        let sleep = json!({"state": if self.is_to_sleep { "Asleep" } else { "Awake" }});
        cluster(&self.name(), json!({"providers": [provider], "addons": addons, "sleep": sleep}))
    }

    /// Each pod needs a node of its own. EC2's instances have no kubelets, so there the pool has replicas instead.
    fn contents(&self) -> Vec<(String, Value)> {
        let apart = apart_from(json!({}), "web")["spec"]["affinity"].take();
        let web =
            with(deployment("web", self.nodes, "100m"), json!({"affinity": apart, "terminationGracePeriodSeconds": 1}));
        let (mut pool, [of_ec2, mut fixed]) = (pool_of_class("default"), class_and_pool("default"));
        pool["spec"]["disruption"] = json!({"consolidateAfter": "0s", "budgets": [{"nodes": "100%"}]});
        pool["metadata"]["annotations"] = json!({"slipway.dev/repair-after": "1m"});
        fixed["spec"]["replicas"] = json!(self.nodes);
        let objects = match self.kind {
            Kind::Local => {
                pool["spec"]["template"]["spec"]["nodeClassRef"] = default_class();
                vec![pool, web, service("web", "LoadBalancer")]
            }
            Kind::Ec2 => vec![of_ec2, fixed],
            Kind::Simulated | Kind::Remote => vec![simulated_class("default", json!({})), pool, web],
        };
        let path = |object: &Value| match (text(&object["apiVersion"]), text(&object["kind"]).to_lowercase()) {
            ("v1", _) => "/api/v1/namespaces/default/services/web".to_owned(),
            ("apps/v1", _) => "/apis/apps/v1/namespaces/default/deployments/web".to_owned(),
            (version, kind) => {
                format!("/apis/{version}/{kind}{}/default", if kind.ends_with('s') { "es" } else { "s" })
            }
        };
        objects.into_iter().map(|object| (path(&object), object)).collect()
    }
}
