//! Node classes: each is resolved against AWS into a [`Blueprint`], which is all that a launch knows of it.

mod blueprint;
mod checks;
mod controller;
mod drift;
mod images;
mod profiles;
mod resolve;
mod selectors;

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Instant;

use parking_lot::Mutex;
use serde_json::{Value, json};
use slipway_api::aws::{AttachedEks, Ec2Settings};
use slipway_api::condition::Finding;
use slipway_api::ec2::ClassKind;
use slipway_catalog::Catalog;
use slipway_operator::describe;
use slipway_provider::{ClassSource, ReadClass};

pub use self::blueprint::{Blueprint, EksCluster};
pub use self::controller::keep;
use self::drift::Standard;
pub use self::profiles::remove_all as remove_profiles;
use self::resolve::Resolution;
use crate::Ec2;
use crate::account::Link;

/// By cluster id. Each cluster's controller owns its table.
#[derive(Default)]
pub struct Classes(Mutex<HashMap<String, Weak<Table>>>);

type Table = Mutex<HashMap<ClassId, Entry>>;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct ClassId {
    kind: ClassKind,
    name: String,
    /// It is the `provider` of the Provisioner of this name.
    is_inline: bool,
}

struct Entry {
    /// The spec as it was written.
    source: Value,
    /// What else it was resolved under.
    circumstances: Circumstances,
    resolved: Instant,
    resolution: Resolution,
    /// What the autoscaler has been told, by a pool's own kubelet settings.
    reads: HashMap<Option<String>, (Arc<Catalog>, ReadClass)>,
}

#[derive(Clone)]
struct Circumstances {
    link: Result<Arc<Link>, Finding>,
    may_write: bool,
    /// The user's own annotations, so that touching one has the class resolved at once.
    annotations: Vec<String>,
}

impl PartialEq for Circumstances {
    fn eq(&self, other: &Self) -> bool {
        self.link.as_ref().map(Arc::as_ptr) == other.link.as_ref().map(Arc::as_ptr)
            && (self.may_write, &self.annotations) == (other.may_write, &other.annotations)
    }
}

impl Classes {
    fn open(&self, cluster_id: &str) -> Arc<Table> {
        let (mut all, table) = (self.0.lock(), Arc::default());
        all.retain(|_, table| table.strong_count() > 0);
        all.insert(cluster_id.to_owned(), Arc::downgrade(&table));
        table
    }
}

pub fn read(ec2: &Ec2, source: &ClassSource) -> Result<ReadClass, Finding> {
    let waiting = || Finding::no("Resolving", format!("{} {} is being resolved", source.kind, source.name));
    let (catalog, kind) = (ec2.account.catalog()?, ClassKind::from_name(source.kind).ok_or_else(waiting)?);
    let table = ec2.classes.0.lock().get(source.cluster_id).and_then(Weak::upgrade).ok_or_else(waiting)?;
    let (mut table, id) = (table.lock(), ClassId { kind, name: source.name.to_owned(), is_inline: source.is_inline });
    let entry = table.get_mut(&id).filter(|entry| entry.source == *source.spec.unwrap_or(&Value::Null));
    let (entry, variant) = (entry.ok_or_else(waiting)?, source.kubelet.map(Value::to_string));
    if let Some((_, read)) = entry.reads.get(&variant).filter(|(of, _)| Arc::ptr_eq(of, &catalog)) {
        return Ok(read.clone());
    }

    let named =
        |fault: Finding| Finding { message: format!("{} {}: {}", source.kind, source.name, fault.message), ..fault };
    let invalid = |cause: String| named(Finding::no("NodeClassInvalid", cause));
    let mut blueprint = entry.resolution.blueprint.clone().map_err(named)?;
    if let Some(kubelet) = source.kubelet {
        blueprint.class = blueprint.class.with_kubelet(kubelet).map_err(invalid)?;
    }
    let offerings =
        ec2.account.link().and_then(|link| ec2.listings.of(&catalog, &link.settings.region, Some(&blueprint)));
    let read = ReadClass {
        counts: Vec::new(),
        offerings: offerings.map_err(|error| invalid(describe(&error)))?,
        spec: Some(json!(blueprint).into()),
        hash: blueprint.class.hash(),
        drift: Some(Arc::new(Standard { blueprint, inventory: ec2.inventory.clone() })),
    };
    entry.reads.insert(variant, (catalog, read.clone()));
    Ok(read)
}

/// What the administrator has said of an attached Cluster, given as `namespace/name`.
pub fn eks_of<'a>(settings: &'a Ec2Settings, cluster: &str) -> Result<&'a AttachedEks, Finding> {
    settings.attached.iter().find(|attached| attached.cluster == cluster).ok_or_else(|| {
        Finding::no("NotAllowed", format!("spec.ec2.attached of Provider ec2 has no entry for Cluster {cluster}"))
    })
}
