//! Where a pod's volumes let it run, and which nodes have volumes that would go with them.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use k8s_openapi::api::storage::v1::{CSINode, StorageClass};
use kube::ResourceExt;
use slipway_api::names::label;
use slipway_planner::{Demand, Resources, Terms, Test};

use super::Inventory;
use super::pod::{PodRecord, VolumeUse};
use super::selectors::{self, current_label, is_in};

const EBS: &str = "ebs.csi.aws.com";
/// What nearly every EC2 type can attach beside its root volume and its network interfaces.
const USUAL_EBS_LIMIT: i64 = 25;
const NO_PROVISIONER: &str = "kubernetes.io/no-provisioner";

/// The resource that stands for a driver's attachments.
fn attachments(driver: &str) -> String {
    format!("volumes of {}", if driver == "kubernetes.io/aws-ebs" { EBS } else { driver })
}

/// How many volumes of each driver each node can attach, by its name.
pub fn attach_limits(inventory: &Inventory) -> HashMap<String, Resources> {
    let of_node = |node: &Arc<CSINode>| {
        let counts = node
            .spec
            .drivers
            .iter()
            .filter_map(|driver| Some((attachments(&driver.name), i64::from(driver.allocatable.as_ref()?.count?))));
        (node.name_any(), counts.collect())
    };
    inventory.csi_nodes.iter().map(of_node).collect()
}

/// What a node is expected to attach before its drivers have said: as few as any other.
pub fn usual_attach_limits(inventory: &Inventory) -> Resources {
    let mut least = Resources::new();
    for (name, count) in attach_limits(inventory).into_values().flatten() {
        least.entry(name).and_modify(|least| *least = count.min(*least)).or_insert(count);
    }
    least.entry(attachments(EBS)).or_insert(USUAL_EBS_LIMIT);
    least
}

pub struct Storage<'a> {
    claims: HashMap<(&'a str, &'a str), &'a PersistentVolumeClaim>,
    volumes: BTreeMap<&'a str, &'a PersistentVolume>,
    inventory: &'a Inventory,
    limited: &'a Resources,
    /// By namespace and name, the claims that some pod has, or is to have.
    in_use: HashSet<(String, String)>,
    /// By StorageClass that makes none, how many of its free volumes are to be claimed.
    spoken_for: HashMap<&'a str, usize>,
}

#[derive(Default)]
struct Mount {
    terms: Terms,
    driver: Option<String>,
}

impl<'a> Storage<'a> {
    /// `limited` has the drivers whose attachments are counted.
    pub fn new(inventory: &'a Inventory, limited: &'a Resources) -> Self {
        let claims = inventory.volume_claims.iter().filter_map(|claim| {
            Some((
                (claim.metadata.namespace.as_deref().unwrap_or("default"), claim.metadata.name.as_deref()?),
                &**claim,
            ))
        });
        let volumes = inventory.volumes.iter().filter_map(|volume| Some((volume.metadata.name.as_deref()?, &**volume)));
        let running = inventory.pods.iter().filter(|pod| pod.is_bound() && pod.ends.is_none());
        let in_use = running.flat_map(|pod| pod.volumes.iter().map(|used| claim_key(pod, used))).collect();
        Self {
            claims: claims.collect(),
            volumes: volumes.collect(),
            inventory,
            limited,
            in_use,
            spoken_for: HashMap::new(),
        }
    }

    /// Takes volumes for pending pods. If there are too few, it says how many pods get theirs, and what stops the rest.
    pub fn shortage(&mut self, pod: &PodRecord) -> Option<(usize, String)> {
        let shortages = pod.volumes.iter().filter_map(|used| self.take(pod, used));
        shortages.min().filter(|(served, _)| *served < pod.count)
    }

    fn take(&mut self, pod: &PodRecord, used: &VolumeUse) -> Option<(usize, String)> {
        let (namespace, name) = claim_key(pod, used);
        let claim = self.claims.get(&(namespace.as_str(), name.as_str())).copied();
        if claim.is_some_and(|claim| claim.metadata.deletion_timestamp.is_some()) {
            return Some((0, format!("its PersistentVolumeClaim {name} is being deleted")));
        }
        let (spec, is_first) =
            (claim.and_then(|claim| claim.spec.as_ref()), self.in_use.insert((namespace, name.clone())));
        if spec.is_some_and(|spec| spec.access_modes.iter().flatten().any(|mode| mode == "ReadWriteOncePod")) {
            return Some((is_first.into(), format!("its claim {name} is ReadWriteOncePod, and another pod has it")));
        }
        let (class, wanted) = match (spec, used) {
            (Some(spec), _) if is_first && spec.volume_name.is_none() => (&spec.storage_class_name, 1),
            (None, VolumeUse::Ephemeral { class, .. }) => (class, pod.count),
            _ => return None,
        };
        let class = self.class_named(class.as_deref()).filter(|class| class.provisioner == NO_PROVISIONER)?;
        let (free, class_name) = (self.free_volumes(class).count(), class.metadata.name.as_deref()?);
        let spoken_for = self.spoken_for.entry(class_name).or_default();
        let served = wanted.min(free - *spoken_for);
        *spoken_for += served;
        (served < wanted).then(|| (served, format!("StorageClass {class_name} has no free volume left for it")))
    }

    /// With no name, the default one.
    fn class_named(&self, name: Option<&str>) -> Option<&'a StorageClass> {
        self.inventory.storage_classes.iter().map(AsRef::as_ref).find(|class: &&StorageClass| match name {
            Some(name) => class.metadata.name.as_deref() == Some(name),
            None => {
                class.annotations().get("storageclass.kubernetes.io/is-default-class").is_some_and(|is| is == "true")
            }
        })
    }

    fn free_volumes(&self, class: &StorageClass) -> impl Iterator<Item = &'a PersistentVolume> {
        self.volumes.values().copied().filter(|volume| {
            let spec = volume.spec.as_ref();
            spec.is_some_and(|spec| spec.claim_ref.is_none() && spec.storage_class_name == class.metadata.name)
        })
    }

    /// The pod's demand with its volumes, or why no node would help it.
    pub fn demand_of(&self, pod: &PodRecord) -> Result<Demand, String> {
        let mut demand = Demand::clone(&pod.family.demand);
        for used in &pod.volumes {
            let Mount { terms, driver } = self.mount(&demand.namespace, used)?;
            if !terms.is_empty() && !demand.volume_terms.contains(&terms) {
                demand.volume_terms.push(terms);
            }
            if let Some(resource) =
                driver.map(|driver| attachments(&driver)).filter(|name| self.limited.contains_key(name))
            {
                *demand.requests.entry(resource).or_default() += 1;
            }
        }
        Ok(demand)
    }

    fn mount(&self, namespace: &str, used: &VolumeUse) -> Result<Mount, String> {
        let (VolumeUse::Claim(name) | VolumeUse::Ephemeral { claim: name, .. }) = used;
        let spec = self.claims.get(&(namespace, name.as_str())).and_then(|claim| claim.spec.as_ref());
        match (spec, used) {
            (Some(spec), _) => match spec.volume_name.as_deref().filter(|name| !name.is_empty()) {
                Some(volume) => self.volumes.get(volume).map(|volume| mount_of(volume)).ok_or_else(|| {
                    format!("its claim {name} is bound to the PersistentVolume {volume}, which is not there")
                }),
                None => self.mount_to_be(name, spec.storage_class_name.as_deref()),
            },
            (None, VolumeUse::Ephemeral { class, .. }) => self.mount_to_be(name, class.as_deref()),
            (None, VolumeUse::Claim(_)) => Err(format!("its PersistentVolumeClaim {name} is not there")),
        }
    }

    /// Among files, a claim that is not bound yet is taken to get its volume.
    fn mount_to_be(&self, claim: &str, class_name: Option<&str>) -> Result<Mount, String> {
        let class = self.class_named(class_name);
        let waits_for_pod =
            class.is_some_and(|class| class.volume_binding_mode.as_deref() == Some("WaitForFirstConsumer"));
        if self.inventory.cluster_id.is_some() && !waits_for_pod {
            return Err(format!("its PersistentVolumeClaim {claim} is not bound yet"));
        }
        let Some(class) = class else { return Ok(Mount::default()) };
        if class.provisioner == NO_PROVISIONER {
            let free: Vec<Terms> = self.free_volumes(class).map(|volume| mount_of(volume).terms).collect();
            if free.is_empty() {
                return Err(format!("StorageClass {} has no free volume for its claim {claim}", class.name_any()));
            }
            let terms = if free.iter().any(Vec::is_empty) { Terms::new() } else { free.concat() };
            return Ok(Mount { terms, driver: None });
        }
        let terms = class.allowed_topologies.iter().flatten().map(|term| {
            term.match_label_expressions
                .iter()
                .flatten()
                .map(|one| is_in(current_label(&one.key), &one.values))
                .collect()
        });
        Ok(Mount { terms: terms.collect(), driver: Some(class.provisioner.clone()) })
    }

    /// Each value by which a bound volume's affinity selects nodes, with that volume. A node's name may be among them.
    pub fn tied_down(&self) -> HashMap<String, &'a str> {
        let mut tied = HashMap::new();
        for (name, volume) in &self.volumes {
            let phase = volume.status.as_ref().and_then(|status| status.phase.as_deref());
            let is_claimed = volume.spec.as_ref().is_some_and(|spec| spec.claim_ref.is_some());
            let is_named = || {
                self.claims
                    .values()
                    .any(|claim| claim.spec.as_ref().and_then(|spec| spec.volume_name.as_deref()) == Some(name))
            };
            if phase.map_or_else(|| is_claimed || is_named(), |phase| phase == "Bound") {
                for requirement in mount_of(volume).terms.into_iter().flatten() {
                    if let Test::In(values) = requirement.test {
                        tied.extend(values.into_iter().map(|value| (value, *name)));
                    }
                }
            }
        }
        tied
    }

    /// A volume of the pod that is a directory on whichever node it runs on.
    pub fn directory_of(&self, pod: &PodRecord) -> Option<&'a str> {
        pod.volumes.iter().find_map(|(VolumeUse::Claim(claim) | VolumeUse::Ephemeral { claim, .. })| {
            let claim = self.claims.get(&(pod.family.demand.namespace.as_str(), claim.as_str()))?;
            let (name, volume) = self.volumes.get_key_value(claim.spec.as_ref()?.volume_name.as_deref()?)?;
            volume.spec.as_ref().filter(|spec| spec.host_path.is_some() && spec.node_affinity.is_none()).map(|_| *name)
        })
    }
}

fn claim_key(
    pod: &PodRecord,
    (VolumeUse::Claim(claim) | VolumeUse::Ephemeral { claim, .. }): &VolumeUse,
) -> (String, String) {
    (pod.family.demand.namespace.clone(), claim.clone())
}

fn mount_of(volume: &PersistentVolume) -> Mount {
    let Some(spec) = &volume.spec else { return Mount::default() };
    let required = spec.node_affinity.as_ref().and_then(|affinity| affinity.required.as_ref());
    // Older volumes say in their labels where they are.
    let by_labels = volume.labels().iter().map(|(key, values)| is_in(current_label(key), values.split("__")));
    let by_labels: Vec<_> = by_labels.filter(|one| [label::ZONE, label::REGION].contains(&one.key.as_str())).collect();
    let terms = match required {
        Some(required) => {
            selectors::node_terms(required).into_iter().map(|term| [term, by_labels.clone()].concat()).collect()
        }
        None if by_labels.is_empty() => Terms::new(),
        None => vec![by_labels],
    };
    let migrated = spec.aws_elastic_block_store.as_ref().map(|_| EBS.to_owned());
    Mount { terms, driver: spec.csi.as_ref().map(|csi| csi.driver.clone()).or(migrated) }
}
