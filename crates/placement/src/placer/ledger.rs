//! What each Cluster has reserved, and the totals of that.

use std::collections::{BTreeMap, HashMap};

use slipway_api::quantity::Resources;
use slipway_api::workspace::Path;
use slipway_operator::Key;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Account {
    /// With all below it.
    Workspace(Path),
    Site(String),
    /// Only the workspace's own clusters at the Site.
    Peers(Path, String),
    /// The clusters that are on the move.
    Moves,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub workspace: Path,
    /// None if it is attached. During a move, the one that it leaves and the one that it goes to.
    pub sites: Vec<String>,
    pub load: Resources,
}

#[derive(Default)]
pub struct Ledger {
    entries: HashMap<Key, Entry>,
    /// Wide, so that no limit that a user gives can make a sum lose the others.
    totals: HashMap<Account, BTreeMap<String, i128>>,
}

impl Entry {
    fn accounts(&self) -> impl Iterator<Item = Account> {
        let sites = self.sites.iter().cloned().map(Account::Site);
        let peers = self.sites.last().map(|site| Account::Peers(self.workspace.clone(), site.clone()));
        let moves = (self.sites.len() > 1).then_some(Account::Moves);
        self.workspace.lineage().map(Account::Workspace).chain(sites).chain(peers).chain(moves)
    }
}

impl Ledger {
    pub fn used(&self, account: &Account) -> Resources {
        let amounts = self.totals.get(account).into_iter().flatten();
        Resources(amounts.map(|(name, total)| (name.clone(), i64::try_from(*total).unwrap_or(i64::MAX))).collect())
    }

    pub fn get(&self, cluster: &Key) -> Option<&Entry> {
        self.entries.get(cluster)
    }

    /// Returns what was there before.
    pub fn set(&mut self, cluster: &Key, entry: Option<Entry>) -> Option<Entry> {
        if self.entries.get(cluster) == entry.as_ref() {
            return entry;
        }
        let old = self.entries.remove(cluster);
        for (entry, sign) in old.iter().zip([-1]).chain(entry.iter().zip([1])) {
            for account in entry.accounts() {
                let mut totals = self.totals.remove(&account).unwrap_or_default();
                for (name, amount) in &entry.load.0 {
                    *totals.entry(name.clone()).or_default() += sign * i128::from(*amount);
                }
                totals.retain(|_, total| *total != 0);
                self.totals.extend((!totals.is_empty()).then_some((account, totals)));
            }
        }
        self.entries.extend(entry.map(|entry| (cluster.clone(), entry)));
        old
    }
}

#[cfg(test)]
mod tests {
    use slipway_api::quantity::{CLUSTERS, CPU};

    use super::*;

    #[test]
    fn a_cluster_counts_for_every_ancestor_and_for_both_sites_of_a_move_and_leaves_nothing_behind() {
        let entry = |path: &str, sites: &[&str], cpu| {
            let sites = sites.iter().map(|site| (*site).to_owned()).collect();
            Some(Entry { workspace: path.parse().unwrap(), sites, load: [(CLUSTERS, 1), (CPU, cpu)].into() })
        };
        let (mut ledger, [one, two, huge]) = (Ledger::default(), ["one", "two", "huge"].map(Key::global));
        ledger.set(&one, entry("root:a:dev", &["east"], 1));
        ledger.set(&two, entry("root:b:dev", &["west"], 2));
        ledger.set(&huge, entry("root:a", &["west"], i64::MAX));
        ledger.set(&one, entry("root:a:dev", &["east", "west"], 4));
        ledger.set(&huge, None);
        let workspace = |path: &str| ledger.used(&Account::Workspace(path.parse().unwrap())).get(CPU);
        assert_eq!(["root", "root:a", "root:a:dev", "root:b:dev"].map(workspace), [6, 4, 4, 2]);
        assert_eq!(["east", "west"].map(|site| ledger.used(&Account::Site(site.into())).get(CPU)), [4, 6]);
        assert_eq!(ledger.used(&Account::Moves).get(CLUSTERS), 1);
        ledger.set(&one, None);
        ledger.set(&two, None);
        assert!(ledger.totals.is_empty() && ledger.entries.is_empty());
    }
}
