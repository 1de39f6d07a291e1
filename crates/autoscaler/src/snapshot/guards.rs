//! Which pods their PodDisruptionBudgets let go.

use std::collections::HashMap;

use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::ResourceExt;
use slipway_planner::Requirement;

use crate::inventory::Inventory;
use crate::inventory::pod::{Family, PodRecord};
use crate::inventory::selectors::label_requirements;

type Label<'a> = (&'a str, &'a str);

#[derive(Default)]
pub struct Guards<'a> {
    all: Vec<Guard<'a>>,
    /// By namespace, and by a label that its pods must have if there is one, so that a pod is not tried against all.
    index: HashMap<(&'a str, Option<Label<'a>>), Vec<usize>>,
}

struct Guard<'a> {
    budget: &'a PodDisruptionBudget,
    selector: Vec<Requirement>,
    /// Counted only where some budget has no status.
    pods: u64,
}

impl<'a> Guards<'a> {
    pub fn new(inventory: &'a Inventory) -> Self {
        let mut guards = Self::default();
        for budget in &inventory.budgets {
            let namespace = budget.metadata.namespace.as_deref().unwrap_or("default");
            let selector = budget.spec.as_ref().and_then(|spec| spec.selector.as_ref());
            let labels = selector.into_iter().flat_map(|selector| selector.match_labels.iter().flatten());
            let keys = labels.map(|(key, value)| (namespace, Some((key.as_str(), value.as_str()))));
            let rarest = keys.min_by_key(|key| guards.index.get(key).map_or(0, Vec::len));
            guards.index.entry(rarest.unwrap_or((namespace, None))).or_default().push(guards.all.len());
            guards.all.push(Guard { budget, selector: label_requirements(selector), pods: 0 });
        }
        if inventory.budgets.iter().any(|budget| budget.status.is_none()) {
            for pod in &inventory.pods {
                for guard in guards.selecting(&pod.family) {
                    guards.all[guard].pods += pod.count as u64;
                }
            }
        }
        guards
    }

    /// Why the pod could not be evicted now.
    pub fn objection(&self, pod: &PodRecord) -> Option<String> {
        match self.selecting(&pod.family)[..] {
            [] => None,
            [guard] => {
                let (guard, namespace) = (&self.all[guard], &pod.family.demand.namespace);
                (guard.allowed() <= 0 && (pod.is_ready || !guard.lets_unready_go())).then(|| {
                    let name = guard.budget.name_any();
                    format!("PodDisruptionBudget {namespace}/{name} allows no eviction of pod {}", pod.name)
                })
            }
            _ => Some(format!("pod {} has several PodDisruptionBudgets, and so cannot be evicted", pod.key())),
        }
    }

    fn selecting(&self, family: &Family) -> Vec<usize> {
        let labels = family.labels.iter().map(Some).chain([None]);
        let likely = labels.filter_map(|label| self.index.get(&(family.demand.namespace.as_str(), label))).flatten();
        likely
            .copied()
            .filter(|guard| self.all[*guard].selector.iter().all(|one| one.test.accepts(family.labels.get(&one.key))))
            .collect()
    }
}

impl Guard<'_> {
    fn lets_unready_go(&self) -> bool {
        self.budget.spec.as_ref().and_then(|spec| spec.unhealthy_pod_eviction_policy.as_deref()) == Some("AlwaysAllow")
    }

    /// A budget from a file may have no status. Its pods are then taken to be healthy.
    fn allowed(&self) -> i64 {
        let Some(spec) = self.budget.spec.as_ref().filter(|_| self.budget.status.is_none()) else {
            return self.budget.status.as_ref().map_or(0, |status| status.disruptions_allowed.into());
        };
        let amount = |amount: &IntOrString| match amount {
            IntOrString::Int(count) => i64::from(*count),
            IntOrString::String(share) => share
                .trim_end_matches('%')
                .parse()
                .map_or(0, |percent: u64| self.pods.saturating_mul(percent).div_ceil(100) as i64),
        };
        let spare = || self.pods as i64 - spec.min_available.as_ref().map_or(0, amount);
        spec.max_unavailable.as_ref().map_or_else(spare, amount)
    }
}
