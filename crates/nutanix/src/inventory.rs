//! All of a Prism Central's VMs, from one list, and the only judge of whether one is gone.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{Prism, Result, Vm};

/// A VM is gone when Prism has said so this often in a row, and no list between has had it.
const DENIALS: u32 = 3;
const BETWEEN_LOOKS: Duration = Duration::from_secs(5);
/// Prism allows about two a second.
const MOST_LOOKS_AT_ONCE: usize = 10;

#[derive(Clone, Debug, PartialEq)]
pub enum Sighting {
    Found(Arc<Vm>),
    Unknown,
    Gone,
}

#[derive(Default)]
pub struct Inventory(Mutex<State>);

#[derive(Default)]
struct State {
    vms: HashMap<String, Arc<Vm>>,
    /// By the other ids that guests know them by. Where clones share one, it has several.
    aliases: HashMap<String, Vec<Arc<Vm>>>,
    /// When the list was begun, and how long it took.
    listed: Option<(Instant, Duration)>,
    missing: HashMap<String, Missing>,
    /// By id, when each VM was last changed by us. A list that was begun earlier shows it as it was before.
    changed: HashMap<String, Instant>,
}

struct Missing {
    denials: u32,
    looked: Instant,
    /// When the first denial came.
    since: Instant,
}

impl Inventory {
    /// Lists the VMs unless the list is younger than `age`, and asks after those of `wanted` that it lacks. Says whether
    /// anything was read. A large Prism is listed a third of the time at most.
    pub async fn update(&self, prism: &Prism, wanted: &[String], age: Duration) -> Result<bool> {
        let (began, is_due) = (Instant::now(), self.0.lock().is_due(wanted, age));
        if is_due {
            let vms = prism.vms().await?;
            self.0.lock().replace(vms, began);
        }
        let (doubtful, mut has_found) = (self.0.lock().doubtful(wanted), false);
        for id in doubtful {
            let answer = prism.vm(&id).await;
            has_found |= answer.is_ok();
            self.0.lock().note(&id, answer)?;
        }
        Ok(is_due || has_found)
    }

    /// `id` is in lower case: Prism's own, the guest's UUID, or that of a `providerid` attribute.
    pub fn find(&self, id: &str) -> Sighting {
        self.0.lock().find(id)
    }

    pub fn all(&self) -> Vec<Arc<Vm>> {
        self.0.lock().vms.values().cloned().collect()
    }

    pub fn insert(&self, vm: Vm) {
        let mut state = self.0.lock();
        state.changed.insert(vm.id.clone(), Instant::now());
        state.insert(vm);
    }

    pub fn remove(&self, id: &str) {
        let mut state = self.0.lock();
        state.changed.insert(id.to_owned(), Instant::now());
        state.vms.remove(id);
        state.aliases.values_mut().for_each(|vms| vms.retain(|vm| vm.id != id));
    }
}

impl State {
    fn is_due(&self, wanted: &[String], age: Duration) -> bool {
        let Some((began, took)) = self.listed else { return true };
        let awaits_list = |id: &String| self.missing.get(id).is_some_and(|one| one.denials > 0 && began < one.since);
        began.elapsed() >= age.max(took * 3) || (began.elapsed() >= took * 3 && wanted.iter().any(awaits_list))
    }

    fn find(&self, id: &str) -> Sighting {
        // Only a list shows a VM that has come back under another id, so one must have followed the first denial.
        let is_gone =
            |one: &Missing| one.denials >= DENIALS && self.listed.is_some_and(|(began, _)| began >= one.since);
        match (self.vms.get(id), self.aliases.get(id).map(Vec::as_slice).unwrap_or_default()) {
            (Some(vm), _) | (None, [vm]) => Sighting::Found(vm.clone()),
            (None, []) if self.missing.get(id).is_some_and(is_gone) => Sighting::Gone,
            _ => Sighting::Unknown,
        }
    }

    fn replace(&mut self, mut vms: Vec<Vm>, began: Instant) {
        self.changed.retain(|_, when| *when > began);
        vms.retain(|vm| !self.changed.contains_key(&vm.id));
        vms.extend(self.changed.keys().filter_map(|id| self.vms.get(id)).map(|vm| Vm::clone(vm)));
        (self.vms, self.aliases, self.listed) = (HashMap::new(), HashMap::new(), Some((began, began.elapsed())));
        vms.into_iter().for_each(|vm| self.insert(vm));
    }

    fn insert(&mut self, vm: Vm) {
        let vm = Arc::new(vm);
        self.missing.remove(&vm.id);
        let attribute = vm.attribute("providerid").map(str::to_lowercase);
        for alias in [vm.bios_uuid.clone()].into_iter().chain(attribute).filter(|id| !id.is_empty() && *id != vm.id) {
            self.missing.remove(&alias);
            let sharing = self.aliases.entry(alias).or_default();
            sharing.retain(|other| other.id != vm.id);
            sharing.push(vm.clone());
        }
        self.vms.insert(vm.id.clone(), vm);
    }

    /// Those that have waited longest come first.
    fn doubtful(&mut self, wanted: &[String]) -> Vec<String> {
        self.missing.retain(|id, _| wanted.contains(id));
        let looked = |id: &String| self.missing.get(id).map(|one| one.looked);
        let is_due = |id: &&String| looked(id).is_none_or(|when| when.elapsed() >= BETWEEN_LOOKS);
        let unknown = wanted.iter().filter(|id| self.find(id) == Sighting::Unknown);
        let mut due = Vec::from_iter(unknown.filter(is_due).cloned());
        due.sort_by_key(|id| (looked(id), id.clone()));
        due.dedup();
        due.truncate(MOST_LOOKS_AT_ONCE);
        due
    }

    fn note(&mut self, id: &str, answer: Result<Vm>) -> Result<()> {
        let error = match answer {
            Ok(vm) => {
                self.insert(vm);
                return Ok(());
            }
            Err(error) => error,
        };
        let now = Instant::now();
        let missing = self.missing.entry(id.to_owned()).or_insert(Missing { denials: 0, looked: now, since: now });
        let denials = if error.is_vm_not_found() { missing.denials + 1 } else { 0 };
        *missing = Missing { denials, looked: now, since: if denials > 1 { missing.since } else { now } };
        // An id that Prism finds malformed must not keep it from being asked about the others.
        if error.is_final() { Ok(()) } else { Err(error) }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::Cause;

    fn deny(state: &mut State, times: u32) {
        let body = json!({"data": {"error": [{"errorGroup": "VM_NOT_FOUND"}]}});
        (0..times).for_each(|_| state.note("a", Err(Cause::from_reply(404, &body).of("get a VM"))).unwrap());
    }

    fn list(state: &mut State, vms: &[(&str, &str)]) -> Sighting {
        let vm = |&(id, uuid): &(&str, &str)| Vm { id: id.into(), bios_uuid: uuid.into(), ..Vm::default() };
        state.replace(vms.iter().map(vm).collect(), Instant::now());
        state.find("a")
    }

    #[test]
    fn a_vm_is_gone_after_three_denials_in_a_row_and_a_list() {
        let state = &mut State::default();
        deny(state, 2);
        assert!(state.note("a", Err(Cause::Status(404).of("get a VM"))).is_err());
        deny(state, 2);
        assert_eq!(list(state, &[]), Sighting::Unknown);
        deny(state, 1);
        assert_eq!(state.find("a"), Sighting::Gone);

        assert!(matches!(list(state, &[("a", "a")]), Sighting::Found(_)));
        assert_eq!(list(state, &[]), Sighting::Unknown);
        std::thread::sleep(Duration::from_millis(1));
        deny(state, 3);
        assert_eq!(state.find("a"), Sighting::Unknown);
        assert!(state.is_due(&["a".into()], Duration::MAX));
        assert_eq!(list(state, &[]), Sighting::Gone);
    }

    #[test]
    fn a_list_does_not_undo_what_we_did_while_it_was_read() {
        let (inventory, began) = (Inventory::default(), Instant::now() - Duration::from_secs(1));
        let vm = |id: &str, name: &str| Vm { id: id.into(), name: name.into(), ..Vm::default() };
        let names = || Vec::from_iter(inventory.all().iter().map(|vm| vm.name.clone()));
        inventory.insert(vm("a", "after"));
        inventory.remove("b");
        inventory.0.lock().replace(vec![vm("a", "before"), vm("b", "deleted")], began);
        assert_eq!(names(), ["after"]);
        inventory.0.lock().replace(vec![vm("a", "later")], Instant::now());
        assert_eq!(names(), ["later"]);
    }

    #[test]
    fn a_vm_that_has_failed_over_is_known_by_its_guest_s_uuid() {
        let state = &mut State::default();
        deny(state, 3);
        assert!(matches!(list(state, &[("b", "a")]), Sighting::Found(vm) if vm.id == "b"));
        deny(state, 3);
        assert_eq!(list(state, &[("b", "a"), ("c", "a")]), Sighting::Unknown);
    }
}
