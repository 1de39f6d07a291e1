//! The operations.

use std::fmt;
use std::time::Duration;

use reqwest::Method;
use ring::digest::{SHA256, digest};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};
use uuid::{Builder, Uuid};

use crate::entities::{items, text};
use crate::error::Complaint;
use crate::send::{Call, Reply};
use crate::{Category, Cause, Cluster, Host, Image, NewVm, Prism, Result, Subnet, Vm};

const VMM: &str = "vmm";
const CLUSTERS: &str = "clustermgmt";
const NETWORKING: &str = "networking";
const PRISM: &str = "prism";
pub const NAMESPACES: [&str; 4] = [VMM, CLUSTERS, NETWORKING, PRISM];
const VMS: [&str; 3] = ["ahv", "config", "vms"];
const CATEGORIES: [&str; 2] = ["config", "categories"];

const PAGE: usize = 100;
const MOST_PAGES: usize = 1000;
const LONGEST_TASK: Duration = Duration::from_secs(30 * 60);
const LONGEST_POLL: Duration = Duration::from_secs(5);
/// How often a change is tried on a VM that others keep changing.
const MOST_RACES: u32 = 5;

/// Prism answers a repeated id with the first task, and does nothing again.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RequestId(Uuid);

impl RequestId {
    /// The same for the same text, also after a restart.
    pub fn of(intent: &str) -> Self {
        let hash = digest(&SHA256, intent.as_bytes());
        Self(Builder::from_random_bytes(std::array::from_fn(|place| hash.as_ref()[place])).into_uuid())
    }

    fn random() -> Self {
        Self(Builder::from_random_bytes(fastrand::u128(..).to_le_bytes()).into_uuid())
    }
}

impl fmt::Display for RequestId {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(out)
    }
}

impl Prism {
    /// Pages go by offset, so a VM may be missed while others come and go.
    pub async fn vms(&self) -> Result<Vec<Vm>> {
        self.list(VMM, "list VMs", &VMS, None, Vm::read).await
    }

    pub async fn vms_named(&self, name: &str) -> Result<Vec<Vm>> {
        self.list(VMM, "list VMs", &VMS, Some(equals("name", name)), Vm::read).await
    }

    /// With Prism Central itself.
    pub async fn clusters(&self) -> Result<Vec<Cluster>> {
        self.list(CLUSTERS, "list clusters", &["config", "clusters"], None, Cluster::read).await
    }

    pub async fn hosts(&self) -> Result<Vec<Host>> {
        self.list(CLUSTERS, "list hosts", &["config", "hosts"], None, Host::read).await
    }

    pub async fn subnets(&self) -> Result<Vec<Subnet>> {
        self.list(NETWORKING, "list subnets", &["config", "subnets"], None, Subnet::read).await
    }

    pub async fn images(&self) -> Result<Vec<Image>> {
        self.list(VMM, "list images", &["content", "images"], None, Image::read).await
    }

    /// Those of one key, or all.
    pub async fn categories(&self, key: Option<&str>) -> Result<Vec<Category>> {
        self.list(PRISM, "list categories", &CATEGORIES, key.map(|key| equals("key", key)), Category::read).await
    }

    pub async fn category(&self, key: &str, value: &str) -> Result<Option<Category>> {
        let filter = format!("{} and {}", equals("key", key), equals("value", value));
        Ok(self.list(PRISM, "list categories", &CATEGORIES, Some(filter), Category::read).await?.pop())
    }

    /// Returns the one that is there, if any.
    pub async fn ensure_category(&self, key: &str, value: &str, description: &str) -> Result<Category> {
        if let Some(found) = self.category(key, value).await? {
            return Ok(found);
        }
        let (body, operation) = (json!({"key": key, "value": value, "description": description}), "create a category");
        let call = Call { body: Some(&body), ..change(Method::POST, operation, &CATEGORIES, RequestId::random()) };
        match self.call(PRISM, call).await {
            Ok(reply) => Category::read(&reply.body["data"]).ok_or_else(|| lacking("extId").of(operation)),
            // An attempt whose reply was lost may have made it.
            Err(error) => self.category(key, value).await?.ok_or(error),
        }
    }

    pub async fn delete_category(&self, id: &str) -> Result<()> {
        let call = change(Method::DELETE, "delete a category", &[&CATEGORIES[..], &[id]].concat(), RequestId::random());
        match self.call(PRISM, call).await {
            Err(error) if !matches!(error.cause, Cause::Refused { status: 404, .. }) => Err(error),
            _ => Ok(()),
        }
    }

    pub async fn vm(&self, id: &str) -> Result<Vm> {
        Ok(self.vm_with_etag(id).await?.0)
    }

    /// Returns the id of the new VM, which is off, and may not be visible at once.
    pub async fn create_vm(&self, vm: &NewVm, id: RequestId) -> Result<String> {
        let (body, operation) = (vm.body(self.version(VMM).await?), "create a VM");
        let accepted = self.call(VMM, Call { body: Some(&body), ..change(Method::POST, operation, &VMS, id) }).await?;
        let task = self.finish(operation, &accepted).await?;
        let made = items(&task["entitiesAffected"]).find(|entity| entity["rel"] == "vmm:ahv:config:vm");
        let made = made.and_then(|entity| entity["extId"].as_str());
        made.map(str::to_lowercase).ok_or_else(|| lacking("VM among the task's entities").of(operation))
    }

    pub async fn power_on(&self, id: &str) -> Result<()> {
        self.change_vm(id, Method::POST, "power on a VM", &["$actions", "power-on"], |vm| !vm.is_on()).await
    }

    /// One that does not exist counts as deleted.
    pub async fn delete_vm(&self, id: &str) -> Result<()> {
        let outcome = self.change_vm(id, Method::DELETE, "delete a VM", &[], |_| true).await;
        outcome.or_else(|error| if error.is_vm_not_found() { Ok(()) } else { Err(error) })
    }

    async fn change_vm(
        &self,
        id: &str,
        method: Method,
        operation: &'static str,
        action: &[&str],
        is_needed: fn(&Vm) -> bool,
    ) -> Result<()> {
        let (path, mut races) = ([&VMS[..], &[id], action].concat(), 0);
        loop {
            let (vm, etag) = self.vm_with_etag(id).await?;
            if !is_needed(&vm) {
                return Ok(());
            }
            let call = Call { etag: etag.as_deref(), ..change(method.clone(), operation, &path, RequestId::random()) };
            match async { self.finish(operation, &self.call(VMM, call).await?).await }.await {
                Err(error) if error.is_stale() && races < MOST_RACES => races += 1,
                outcome => return outcome.map(drop),
            }
        }
    }

    async fn vm_with_etag(&self, id: &str) -> Result<(Vm, Option<String>)> {
        let operation = "get a VM";
        let Reply { mut body, etag } = self.call(VMM, Call::new(operation, &[&VMS[..], &[id]].concat())).await?;
        let vm = body.get_mut("data").and_then(Value::as_object_mut).ok_or_else(|| lacking("data").of(operation))?;
        vm.insert("extId".to_owned(), id.into());
        Vm::read(&body["data"]).map(|vm| (vm, etag)).ok_or_else(|| lacking("VM").of(operation))
    }

    /// Waits for the task that a change has started, and returns it if it succeeded.
    async fn finish(&self, operation: &'static str, accepted: &Reply) -> Result<Value> {
        let id = accepted.body["data"]["extId"].as_str().ok_or_else(|| lacking("task").of(operation))?;
        let began = Instant::now();
        while began.elapsed() < LONGEST_TASK {
            sleep((began.elapsed() / 4).clamp(Duration::from_millis(250), LONGEST_POLL)).await;
            // Trouble in following it says nothing about the task, and must not pass for its failure.
            let reply = self.call(PRISM, Call::new("get a task", &["config", "tasks", id])).await;
            let task = &reply.map_err(|error| Cause::BadReply(error.to_string()).of(operation))?.body["data"];
            match text(&task["status"]) {
                "SUCCEEDED" => return Ok(task.clone()),
                status @ ("FAILED" | "CANCELED") => {
                    let legacy = || Complaint::saying(task["legacyErrorMessage"].as_str().unwrap_or(status));
                    let complaint = Complaint::read(&task["errorMessages"]).unwrap_or_else(legacy);
                    return Err(Cause::TaskFailed(complaint).of(operation));
                }
                _ => {}
            }
        }
        Err(Cause::BadReply(format!("task {id} has not ended after {LONGEST_TASK:?}")).of(operation))
    }

    async fn list<T>(
        &self,
        namespace: &'static str,
        operation: &'static str,
        path: &[&str],
        filter: Option<String>,
        read: fn(&Value) -> Option<T>,
    ) -> Result<Vec<T>> {
        let mut all = Vec::new();
        for page in 0..MOST_PAGES {
            let mut query = vec![("$page", page.to_string()), ("$limit", PAGE.to_string())];
            query.extend(filter.clone().map(|filter| ("$filter", filter)));
            let body = self.call(namespace, Call { query, ..Call::new(operation, path) }).await?.body;
            all.extend(items(&body["data"]).filter_map(read));
            let (count, total) = (items(&body["data"]).count(), body["metadata"]["totalAvailableResults"].as_u64());
            if count == 0 || total.map_or(count < PAGE, |total| ((page + 1) * PAGE) as u64 >= total) {
                return Ok(all);
            }
        }
        Err(Cause::BadReply(format!("there are more than {}", MOST_PAGES * PAGE)).of(operation))
    }
}

fn change<'a>(method: Method, operation: &'static str, path: &[&str], id: RequestId) -> Call<'a> {
    Call { method, request_id: Some(id), ..Call::new(operation, path) }
}

fn equals(field: &str, value: &str) -> String {
    format!("{field} eq '{}'", value.replace('\'', "''"))
}

fn lacking(what: &str) -> Cause {
    Cause::BadReply(format!("the reply has no {what}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stays_text_in_a_filter() {
        assert_eq!(equals("name", "a' or name ne '"), "name eq 'a'' or name ne '''");
    }

    /// Another derivation would give a launch that spans an upgrade a second VM.
    #[test]
    fn a_request_id_follows_from_its_intent() {
        assert_eq!(RequestId::of("abc").to_string(), "ba7816bf-8f01-4fea-8141-40de5dae2223");
    }
}
