//! What the cluster can buy: the offerings of each node class, narrowed by each pool. It is kept until those change.

mod claims;
pub mod requirements;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use kube::ResourceExt;
use slipway_api::NodePool;
use slipway_api::condition::Finding;
use slipway_api::karpenter::{NodeClassRef, check_node};
use slipway_api::names::label;
use slipway_api::quantity::NODES;
use slipway_planner::{Labels, NodeLabels, Resources, Shape, Test};
use slipway_provider::Offering;

pub use self::claims::{CLASS_HASH, offering_for_claim, stamps};
use self::requirements::Asked;
use crate::inventory::older::pool_label;
use crate::inventory::requests::raise;
use crate::inventory::selectors::{self, current_label};
use crate::inventory::{Class, Inventory, volumes};

const MOST_POOLS: usize = 100;
/// Over all of a cluster's pools.
const MOST_SHAPES: usize = 250_000;
const SOLD_OUT_FOR_DOUBT: usize = 4;
/// Taken off a weight, it puts a shape behind those of every pool.
const LAST_RESORT: i32 = 1000;

pub struct Catalog {
    /// In the inventory's order. Pool `n` has limit `n` of a problem, then come the inventory's limits and counts.
    pub pools: Vec<Pool>,
    /// Of the pools that follow demand.
    pub shapes: Arc<[Shape]>,
    /// The pool of each shape.
    pub pool_of: Vec<usize>,
    /// The most that any shape has of each resource.
    pub largest: Resources,
    pub attach_limits: Resources,
    pub sold_out: usize,
    classes: BTreeMap<NodeClassRef, Result<Class, Finding>>,
    /// Every class's offerings, by instance type.
    by_type: HashMap<String, Vec<(NodeClassRef, Vec<usize>)>>,
    asked: Asked,
}

pub struct Pool {
    pub name: String,
    pub hash: String,
    /// Why nothing can be bought from it.
    pub fault: Option<Finding>,
    /// For a pool with replicas: the cheapest that it can have now.
    pub standard: Option<Shape>,
    made_from: Arc<NodePool>,
}

impl Catalog {
    pub fn of(inventory: &Inventory) -> Self {
        let mut catalog = Self {
            pools: Vec::new(),
            shapes: Arc::default(),
            pool_of: Vec::new(),
            largest: Resources::new(),
            attach_limits: volumes::usual_attach_limits(inventory),
            sold_out: 0,
            classes: inventory.classes.clone(),
            by_type: HashMap::new(),
            asked: asked(inventory),
        };
        for (reference, class) in inventory.classes.iter().filter_map(|(key, class)| Some((key, class.as_ref().ok()?)))
        {
            let mut own = HashMap::<&str, Vec<usize>>::new();
            class
                .offerings
                .iter()
                .enumerate()
                .for_each(|(index, one)| own.entry(one.label(label::INSTANCE_TYPE)).or_default().push(index));
            for (name, offerings) in own {
                catalog.by_type.entry(name.to_owned()).or_default().push((reference.clone(), offerings));
            }
        }
        let mut all = Vec::new();
        for (index, pool) in inventory.pools.iter().enumerate() {
            let (shapes, fault) = match catalog.shapes_of(inventory, index, MOST_SHAPES - all.len()) {
                Ok(shapes) => (shapes, None),
                Err(fault) => (Vec::new(), Some(fault)),
            };
            for alike in shapes.chunk_by(|a, b| Arc::ptr_eq(&a.allocatable, &b.allocatable)) {
                raise(&mut catalog.largest, &alike[0].allocatable);
            }
            let mut standard = None;
            match pool.spec.replicas {
                Some(_) => {
                    standard =
                        shapes.into_iter().min_by(|a, b| b.weight.cmp(&a.weight).then(a.price.total_cmp(&b.price)))
                }
                None => all.extend(shapes),
            }
            catalog.pool_of.resize(all.len(), index);
            catalog.pools.push(Pool {
                name: pool.name_any(),
                hash: pool.template_hash(),
                fault,
                standard,
                made_from: pool.clone(),
            });
        }
        Self { shapes: all.into(), ..catalog }
    }

    pub fn is_current(&self, inventory: &Inventory) -> bool {
        let same_pool = |(own, now): (&Pool, &Arc<NodePool>)| {
            own.made_from.metadata.uid == now.metadata.uid && own.made_from.spec == now.spec
        };
        let same_class = |(own, now): (&Result<Class, Finding>, &Result<Class, Finding>)| match (own, now) {
            (Ok(own), Ok(now)) => {
                (Arc::ptr_eq(&own.offerings, &now.offerings) || own.offerings == now.offerings)
                    && (&own.sold_out, &own.learnt) == (&now.sold_out, &now.learnt)
            }
            _ => own.as_ref().err() == now.as_ref().err(),
        };
        self.pools.len() == inventory.pools.len()
            && self.pools.iter().zip(&inventory.pools).all(same_pool)
            && self.classes.keys().eq(inventory.classes.keys())
            && self.classes.values().zip(inventory.classes.values()).all(same_class)
            && self.attach_limits == volumes::usual_attach_limits(inventory)
            && self.asked == asked(inventory)
    }

    /// The offering behind a node with these labels, by preference in its own class.
    pub fn offering_like(&self, labels: &NodeLabels, own: Option<&NodeClassRef>) -> Option<(&Class, &Offering)> {
        let classes = self.by_type.get(labels.get(label::INSTANCE_TYPE)?)?;
        let (reference, indices) = classes.iter().find(|(reference, _)| Some(reference) == own).or(classes.first())?;
        let class = self.classes.get(reference)?.as_ref().ok()?;
        let capacity_type = labels.get(label::CAPACITY_TYPE).unwrap_or("on-demand");
        let alike = indices
            .iter()
            .map(|index| &class.offerings[*index])
            .filter(|one| one.label(label::CAPACITY_TYPE) == capacity_type);
        Some((class, alike.min_by_key(|one| one.labels.get(label::ZONE) != labels.get(label::ZONE))?))
    }

    /// What a node of this offering is expected to have for pods.
    pub fn allocatable(&self, class: &Class, offering: &Offering) -> Resources {
        let learnt = class.learnt.get(offering.label(label::INSTANCE_TYPE)).into_iter().flatten();
        let all = self.attach_limits.iter().chain(&offering.allocatable.0).chain(learnt);
        all.map(|(name, amount)| (name.clone(), *amount)).collect()
    }

    fn shapes_of(&mut self, inventory: &Inventory, index: usize, most: usize) -> Result<Vec<Shape>, Finding> {
        let (pool, invalid) = (&inventory.pools[index], |cause: String| Finding::no("Invalid", cause));
        if index >= MOST_POOLS {
            return Err(Finding::no(
                "TooManyNodePools",
                format!("only a cluster's first {MOST_POOLS} NodePools are used"),
            ));
        }
        pool.check().map_err(invalid)?;
        let (settings, mut labels) = (&pool.spec.template.spec, pool.spec.template.metadata.labels.clone());
        let (reference, class) = (&settings.node_class_ref, inventory.class(&settings.node_class_ref)?);
        labels.insert(pool_label(pool).to_owned(), pool.name_any());
        labels.insert(class_label(reference), reference.name.clone());
        let choices = requirements::narrow(&class.offerings, &labels, &settings.requirements, &self.asked)?;
        let (_, sample) = choices.last().ok_or_else(|| {
            Finding::no("NoMatchingShape", "no shape of its node class meets all of its labels and requirements")
        })?;
        // Its claims get the shape's labels too, and must pass the same check.
        check_node(&sample.to_map(), &BTreeMap::new(), settings).map_err(invalid)?;
        if choices.len() > most {
            return Err(Finding::no(
                "TooManyShapes",
                format!("a cluster's NodePools may have {MOST_SHAPES} shapes together"),
            ));
        }
        let min_values = min_values(pool, &choices)?;

        let outer = inventory.limits.iter().enumerate().filter(|(_, limit)| limit.covers(&class.provider));
        let mut shape = Shape {
            taints: settings.taints.iter().map(selectors::taint).collect(),
            weight: pool.spec.weight.unwrap_or(0),
            limits: outer.map(|(outer, _)| inventory.pools.len() + outer).chain([index]).collect(),
            min_values,
            ..Shape::default()
        };
        let doubtful = doubtful_markets(class);
        let (in_service, mut shapes, mut sized) = (Arc::new(in_service("(a new node)")), Vec::new(), None);
        let (shared_limits, first_count) = (shape.limits.clone(), inventory.first_count_limit(reference));
        for (place, labels) in choices {
            let offering = &class.offerings[place];
            let key = || {
                [label::INSTANCE_TYPE, label::ZONE, label::CAPACITY_TYPE]
                    .map(|key| offering.label(key).to_owned())
                    .into()
            };
            if !class.sold_out.is_empty() && class.sold_out.contains(&key()) {
                self.sold_out += 1;
                continue;
            }
            // The offerings of one type come together, and share their size.
            let size = Some((Arc::as_ptr(&offering.allocatable), offering.label(label::INSTANCE_TYPE)));
            if std::mem::replace(&mut sized, size) != size {
                (shape.allocatable, shape.charge) =
                    (Arc::new(self.allocatable(class, offering)), Arc::new(charge(&offering.capacity.0)));
            }
            if let Some(first) = first_count {
                shape.limits = shared_limits.iter().copied().chain([first + place]).collect();
            }
            let is_doubtful = doubtful.contains(&(offering.label(label::ZONE), offering.label(label::CAPACITY_TYPE)));
            let (price, weight) = (offering.price_per_hour, shape.weight - if is_doubtful { LAST_RESORT } else { 0 });
            shapes.push(Shape { labels: labels.with(in_service.clone()), price, weight, ..shape.clone() });
        }
        Ok(shapes)
    }
}

/// Each zone and capacity type in which so much is sold out that the rest probably is too. To find that out one type
/// at a time would take hundreds of launches.
fn doubtful_markets(class: &Class) -> BTreeSet<(&str, &str)> {
    let mut counts = BTreeMap::<(&str, &str), usize>::new();
    class.sold_out.iter().for_each(|(_, zone, capacity_type)| *counts.entry((zone, capacity_type)).or_default() += 1);
    counts.into_iter().filter(|(_, count)| *count >= SOLD_OUT_FOR_DOUBT).map(|(market, _)| market).collect()
}

/// The label that names a node's class.
pub fn class_label(class: &NodeClassRef) -> String {
    format!("{}/{}", class.group, class.kind.to_lowercase())
}

/// The labels that a node gets as it starts.
pub fn in_service(name: &str) -> Labels {
    let labels = [(label::HOSTNAME, name), (label::REGISTERED, "true"), (label::INITIALIZED, "true")];
    labels.map(|(key, value)| (key.to_owned(), value.to_owned())).into()
}

/// What a machine of this capacity counts for against limits.
pub fn charge(capacity: &Resources) -> Resources {
    capacity.clone().into_iter().chain([(NODES.to_owned(), 1)]).collect()
}

fn min_values(pool: &NodePool, choices: &[(usize, NodeLabels)]) -> Result<Arc<[(String, usize)]>, Finding> {
    let requirements = pool.spec.template.spec.requirements.iter();
    let wanted = requirements.filter_map(|one| Some((current_label(&one.key), usize::try_from(one.min_values?).ok()?)));
    let checked = wanted.map(|(key, least)| {
        let found = choices.iter().filter_map(|(_, labels)| labels.get(key)).collect::<BTreeSet<_>>().len();
        let fault = || {
            Finding::no(
                "MinValuesNotMet",
                format!("minValues asks for {least} values of {key}, and its shapes have {found}"),
            )
        };
        if found < least { Err(fault()) } else { Ok((key.to_owned(), least)) }
    });
    checked.collect()
}

fn asked(inventory: &Inventory) -> Asked {
    let requirements = inventory.pools.iter().flat_map(|pool| &pool.spec.template.spec.requirements);
    let mut asked: Asked =
        requirements.filter(|one| requirements::is_open(one)).map(|one| (one.key.clone(), BTreeSet::new())).collect();
    if !asked.is_empty() {
        for requirement in inventory.pods.iter().flat_map(|pod| pod.family.demand.node_terms.iter().flatten()) {
            if let (Some(known), Test::In(values)) = (asked.get_mut(&requirement.key), &requirement.test) {
                known.extend(values.iter().cloned());
            }
        }
    }
    asked
}
