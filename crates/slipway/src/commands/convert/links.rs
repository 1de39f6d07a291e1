//! Names the results so that none collides with another, and moves each pool's kubelet settings into a class.

use std::collections::{BTreeMap, BTreeSet};

use slipway_api::ec2::{ClassKind, Kubelet};
use slipway_api::karpenter::KUBELET_ANNOTATION;

use super::class::Class;
use super::pool::Pool;
use super::source::Source;

/// The names of pools and classes end up as label values.
const LONGEST_NAME: usize = 63;

/// What a pool refers to. In this order, each has first call on its name.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Target {
    Object(ClassKind, String),
    /// The provider inside the Provisioner of this name.
    Inline(String),
}

impl Target {
    fn name(&self) -> &str {
        let (Self::Object(_, name) | Self::Inline(name)) = self;
        name
    }
}

/// A class may be given several times, or not at all.
#[derive(Default)]
struct Group<'a> {
    classes: Vec<&'a mut Class>,
    pools: Vec<&'a mut Pool>,
}

pub fn resolve(pools: &mut [Pool], classes: &mut [Class]) {
    warn_of_repeats(pools.iter().map(|pool| &pool.source));
    warn_of_repeats(
        classes.iter().filter(|class| !matches!(class.target, Target::Inline(_))).map(|class| &class.source),
    );
    rename_provisioners(pools);

    let mut groups = BTreeMap::<Target, Group>::new();
    for class in classes {
        groups.entry(class.target.clone()).or_default().classes.push(class);
    }
    for pool in pools.iter_mut() {
        if let Some(target) = pool.target.clone() {
            groups.entry(target).or_default().pools.push(pool);
        }
    }
    let mut names = Names(groups.keys().map(|target| target.name().to_owned()).collect());
    let mut claimed = BTreeSet::new();
    for (target, group) in groups {
        let mut name = target.name().to_owned();
        if !claimed.insert(name.clone()) && !group.classes.is_empty() {
            name = names.fresh(&name, if matches!(target, Target::Inline(_)) { "provider" } else { "template" });
            group.classes[0].source.warn(format_args!("another class has that name, so this one becomes {name}"));
        }
        group.link(&target, &name, &mut names);
    }
    for pool in pools.iter().filter(|pool| pool.kubelet.is_some()) {
        pool.source.warn(format_args!(
            "its kubelet settings belong in its class, which is not among the inputs; they wait in the annotation \
             {KUBELET_ANNOTATION}, which Karpenter ignores after 1.0"
        ));
    }
}

impl Group<'_> {
    fn link(mut self, target: &Target, name: &str, names: &mut Names) {
        let Some(class) = self.classes.last() else {
            for pool in self.pools {
                if matches!(target, Target::Object(ClassKind::AwsNodeTemplate, _)) {
                    pool.source.warn(format_args!("AWSNodeTemplate {name} is not among the inputs; convert it too"));
                }
                pool.use_class(name);
            }
            return;
        };
        let first = self.pools.first().and_then(|pool| pool.kubelet.clone());
        let are_agreed = !class.has_kubelet() && self.pools.iter().all(|pool| pool.kubelet == first);
        let common = first.filter(|_| are_agreed);
        if common.is_some() && !matches!(target, Target::Inline(_)) {
            class
                .source
                .warn("it takes over its pools' kubelet settings; a pool that is not among the inputs gets them too");
        }
        let mut copies: Vec<(String, Option<Kubelet>)> = vec![(name.to_owned(), common)];
        for pool in &mut self.pools {
            let kubelet = pool.kubelet.take();
            let index = copies.iter().position(|(_, own)| *own == kubelet).unwrap_or_else(|| {
                copies.push((names.fresh(name, pool.source.name()), kubelet));
                copies.len() - 1
            });
            let (copy, _) = &copies[index];
            if index > 0 {
                pool.source.warn(format_args!("for its kubelet settings it gets class {copy}, a copy of {name}"));
            }
            pool.use_class(copy);
        }
        self.classes.iter_mut().for_each(|class| class.copies.clone_from(&copies));
    }
}

fn warn_of_repeats<'a>(sources: impl Iterator<Item = &'a Source>) {
    let mut seen = BTreeSet::new();
    for source in sources.filter(|source| !seen.insert((source.manifest.kind(), source.name()))) {
        source.warn("it is given more than once; applied in this order, the last one counts");
    }
}

fn rename_provisioners(pools: &mut [Pool]) {
    let name_of = |pool: &Pool| pool.source.name().to_owned();
    let of_node_pools: BTreeSet<_> = pools.iter().filter(|pool| !pool.is_provisioner()).map(name_of).collect();
    let (mut names, mut renamed) = (Names(pools.iter().map(name_of).collect()), BTreeMap::new());
    for pool in pools.iter_mut().filter(|pool| pool.is_provisioner() && of_node_pools.contains(pool.source.name())) {
        let name = renamed.entry(name_of(pool)).or_insert_with_key(|old| names.fresh(old, "provisioner"));
        pool.source.warn(format_args!("a NodePool has that name, so this one becomes {name}"));
        pool.converted.iter_mut().for_each(|converted| converted.metadata.name = Some(name.clone()));
    }
}

struct Names(BTreeSet<String>);

impl Names {
    fn fresh(&mut self, base: &str, suffix: &str) -> String {
        let whole = format!("{base}-{suffix}");
        let candidates = (1..).map(|number| {
            let end = if number == 1 { String::new() } else { format!("-{number}") };
            format!(
                "{}{end}",
                whole[..whole.floor_char_boundary(LONGEST_NAME - end.len())].trim_end_matches(['-', '.'])
            )
        });
        candidates.into_iter().find(|name| self.0.insert(name.clone())).unwrap_or_default()
    }
}
