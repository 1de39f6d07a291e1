//! Running totals of what Machines count for against limits, so that admitting one does not add up all the others.

use std::collections::HashMap;

use slipway_api::machine::MachineSpec;
use slipway_api::quantity::{NODES, Resources};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Account {
    Cluster(String),
    Provider(String),
}

#[derive(Default)]
pub struct Ledger {
    /// By the Machine's name.
    entries: HashMap<String, ([Account; 2], Resources)>,
    totals: HashMap<Account, Resources>,
}

impl Ledger {
    pub fn used(&self, account: &Account) -> Resources {
        self.totals.get(account).cloned().unwrap_or_default()
    }

    /// Replaces any earlier entry of this name.
    pub fn enter(&mut self, name: &str, machine: &MachineSpec, capacity: &Resources) {
        self.remove(name);
        let accounts = [Account::Cluster(machine.cluster_id.clone()), Account::Provider(machine.provider.clone())];
        for account in &accounts {
            self.totals.entry(account.clone()).or_default().add_machine(capacity);
        }
        self.entries.insert(name.to_owned(), (accounts, capacity.clone()));
    }

    pub fn remove(&mut self, name: &str) {
        let Some((accounts, capacity)) = self.entries.remove(name) else { return };
        let mut charge = Resources::default();
        charge.add_machine(&capacity);
        for account in accounts {
            let left = self.totals.remove(&account).unwrap_or_default().left_after(&charge);
            if left.get(NODES) > 0 {
                self.totals.insert(account, left);
            }
        }
    }

    pub fn retain(&mut self, exists: impl Fn(&str) -> bool) {
        let gone: Vec<String> = self.entries.keys().filter(|name| !exists(name)).cloned().collect();
        gone.iter().for_each(|name| self.remove(name));
    }
}

#[cfg(test)]
mod tests {
    use slipway_api::quantity::CPU;

    use super::*;

    #[test]
    fn a_machine_counts_once_and_leaves_nothing_behind() {
        let of = |cluster: &str| MachineSpec { cluster_id: cluster.into(), provider: "p".into(), ..Default::default() };
        let (mut ledger, provider) = (Ledger::default(), Account::Provider("p".into()));
        for (name, cluster, cpu) in [("one", "a", 1), ("two", "b", 2), ("one", "a", 4)] {
            ledger.enter(name, &of(cluster), &[(CPU, cpu)].into());
        }
        assert_eq!(ledger.used(&provider), [(CPU, 6), (NODES, 2)].into());
        assert_eq!(ledger.used(&Account::Cluster("a".into())), [(CPU, 4), (NODES, 1)].into());
        ledger.retain(|name| name == "two");
        assert_eq!(ledger.used(&provider), [(CPU, 2), (NODES, 1)].into());
        ledger.remove("two");
        assert!(ledger.totals.is_empty());
    }
}
