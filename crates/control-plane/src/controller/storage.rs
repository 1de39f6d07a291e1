//! A control plane's place in its DataStores.

use std::sync::Arc;

use anyhow::{Result, ensure};
use kube::ResourceExt;
use slipway_api::TenantControlPlane;
use slipway_api::condition::Finding;
use slipway_api::kamaji::{STORED, StorageSetup, WITHIN_QUOTA};
use slipway_operator::{Key, describe};

use super::turn::{Turn, UNSETTLED};
use crate::addons;
use crate::datastore::moving::{Situation, Verdict};
use crate::datastore::{Account, Settings};
use crate::description::Storage;
use crate::hosting::obstacle;

/// MySQL takes no longer name for a user.
const LONGEST_USER: usize = 32;

/// Where the control plane has been let in, and with which password.
#[derive(PartialEq)]
pub(super) struct Granted(Vec<Arc<Settings>>, String);

fn unavailable(error: anyhow::Error) -> anyhow::Error {
    obstacle("DataStoreUnavailable", describe(&error), UNSETTLED)
}

impl Turn<'_> {
    /// Records its names and DataStores before anything is made there, and each add-on before any of it is installed.
    pub(super) async fn register(&mut self) -> Result<()> {
        let planes = self.planes;
        let is_named = self.status.storage.setup.user.is_some();
        let _naming = if is_named { None } else { Some(planes.naming.lock().await) };
        if !is_named {
            planes.objects.fresh().await?;
            self.status.storage.setup = self.choose_names()?;
        }
        // Until it has run, there is nothing to move.
        let current = self.status.storage.data_store_name.clone();
        let name = match self.spec.data_store.clone() {
            Some(wanted) if !self.has_run() || current.is_none() => wanted,
            _ => current.unwrap_or_else(|| planes.default_data_store.clone()),
        };
        let settings = planes.stores.settings(&name).map_err(unavailable)?;
        planes.stores.check_fit(&self.spec, &settings).map_err(unavailable)?;
        let storage = &mut self.status.storage;
        (storage.data_store_name, storage.driver) = (Some(name), Some(settings.driver));
        for one in &self.spec.data_store_overrides {
            if !storage.overrides.contains(&one.data_store) {
                storage.overrides.push(one.data_store.clone());
            }
        }
        addons::announce(&self.spec, self.standing, &mut self.status.addons);
        let written = self.plane.status.as_ref();
        if written.is_none_or(|written| written.storage != self.status.storage || written.addons != self.status.addons)
        {
            self.record().await?;
        }
        self.held.id = Account::of(&self.plane)?.schema;
        Ok(())
    }

    pub(super) fn note_standing(&mut self) {
        match self.planes.stores.quota_of(&self.plane).and_then(|quota| self.standing.finding(quota)) {
            Some(finding) => self.note(WITHIN_QUOTA, finding),
            None => self.status.conditions.retain(|condition| condition.type_ != WITHIN_QUOTA),
        }
    }

    fn choose_names(&self) -> Result<StorageSetup> {
        let given = |name: &Option<String>| name.clone().filter(|name| !name.is_empty());
        let schema = given(&self.status.storage.setup.schema).or(self.plane.cluster_id().cloned());
        let schema = schema.or(given(&self.spec.data_store_schema)).or(self.plane.uid()).unwrap_or_default();
        let usual = if schema.len() > LONGEST_USER { schema.replace('-', "") } else { schema.clone() };
        let setup = StorageSetup { user: given(&self.spec.data_store_username).or(Some(usual)), schema: Some(schema) };
        let refusal = |message: String| obstacle("InvalidStorage", message, UNSETTLED * 5);
        Account::named(&setup).map_err(|error| refusal(error.to_string()))?;
        let is_taken_by = |other: &TenantControlPlane| {
            let theirs = other.status.as_ref().map(|status| &status.storage.setup);
            Key::of(other) != Key::of(&self.plane) && theirs.is_some_and(|theirs| theirs.overlaps(&setup))
        };
        match self.planes.objects.select(is_taken_by).is_empty() {
            true => Ok(setup),
            false => Err(refusal("another control plane has the same dataStoreSchema or dataStoreUsername".to_owned())),
        }
    }

    /// Takes a move as far as it goes. The verdict is never [`Verdict::Record`].
    pub(super) async fn settle_storage(&mut self, account: &Account) -> Result<(Storage, Verdict)> {
        let stores = &self.planes.stores;
        loop {
            let name = self.status.storage.data_store_name.as_deref().unwrap_or_default();
            let main = stores.settings(name).map_err(unavailable)?;
            self.status.storage.driver = Some(main.driver);
            if self.status.storage.moving.is_some() && self.held.mover.is_idle() {
                // The write that ended the move may have been made although it seemed to fail.
                let stored = self.planes.objects.fetch(&Key::of(&self.plane)).await?.and_then(|plane| plane.status);
                let is_current = stored.is_some_and(|stored| stored.storage.moving == self.status.storage.moving);
                ensure!(is_current, "the record of its move has changed");
            }
            let now = Situation { plane: &self.plane, stores, current: &main, account };
            let (verdict, finding) = self.held.mover.advance(&now, &mut self.status.storage).await;
            if !finding.holds || self.status.storage.leftovers.is_empty() {
                self.note(STORED, finding);
            }
            if verdict != Verdict::Run {
                // A move locks it out.
                self.held.granted = None;
            }
            if verdict == Verdict::Record {
                self.record().await?;
                continue;
            }
            let overrides = self.spec.data_store_overrides.iter();
            let overrides = overrides.map(|one| Ok((one.resource.clone(), stores.settings(&one.data_store)?)));
            let overrides = overrides.collect::<Result<_>>().map_err(unavailable)?;
            return Ok((Storage { prefix: main.prefix(account), main, overrides }, verdict));
        }
    }

    pub(super) async fn grant(&mut self, account: &Account, storage: &Storage) -> Result<()> {
        let others = storage.overrides.iter().map(|(_, settings)| settings);
        let wanted = Granted([&storage.main].into_iter().chain(others).cloned().collect(), account.password.clone());
        if self.held.granted.as_ref() != Some(&wanted) {
            for settings in &wanted.0 {
                async { settings.connect(account).await?.grant().await }.await.map_err(unavailable)?;
            }
            self.held.granted = Some(wanted);
        }
        Ok(())
    }

    /// For when every replica runs on the DataStore that counts.
    pub(super) async fn erase_leftovers(&mut self) {
        let Some(name) = self.status.storage.leftovers.first().cloned() else { return };
        let stores = &self.planes.stores;
        let erase = async {
            if self.status.storage.overrides.contains(&name) || stores.is_shared(&self.plane, &name) {
                return Ok(());
            }
            stores.settings(&name)?.connect(&Account::of(&self.plane)?).await?.erase().await
        };
        match erase.await {
            Ok(()) => drop(self.status.storage.leftovers.remove(0)),
            // Otherwise the condition says why a move was given up.
            Err(error) if self.spec.data_store == self.status.storage.data_store_name => {
                let message = format!("cannot delete the copy that a move has left in {name}: {}", describe(&error));
                self.note(STORED, Finding::no("Leftover", message));
            }
            Err(error) => tracing::debug!("cannot delete a copy in {name}: {}", describe(&error)),
        }
    }
}
