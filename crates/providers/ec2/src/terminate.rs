//! Terminates instances in batches.

use std::collections::HashMap;

use anyhow::{Result, bail};
use parking_lot::Mutex;
use slipway_operator::describe;

use crate::account::Link;
use crate::gather::Gatherer;
use crate::{Ec2, Poke};

/// Refusals that one instance can cause. The right to terminate may depend on its tags.
const ABOUT_ONE: [&str; 3] = ["InvalidInstanceID", "OperationNotPermitted", "UnauthorizedOperation"];

#[derive(Default)]
pub struct Terminations {
    /// Instance ids, each with the name of any Machine that waits for it.
    waiting: Gatherer<(), (String, Option<String>)>,
    /// By instance id. `None`: it is waiting. Otherwise, why it failed.
    underway: Mutex<HashMap<String, Option<String>>>,
}

impl Terminations {
    /// A failure is told once, and the next request tries again.
    pub fn request(&self, id: &str, machine: Option<String>) -> Result<()> {
        let mut underway = self.underway.lock();
        match underway.insert(id.to_owned(), None) {
            None => self.waiting.add((), (id.to_owned(), machine)),
            Some(None) => {}
            Some(Some(cause)) => {
                underway.remove(id);
                bail!(cause);
            }
        }
        Ok(())
    }
}

/// Runs until it is dropped.
pub async fn run(ec2: &Ec2, poke: Poke<'_>) {
    loop {
        let members = ec2.terminations.waiting.next().await;
        let (link, ids) = (ec2.account.connected().await, Vec::from_iter(members.iter().map(|(id, _)| id.clone())));
        let mut failures = terminate(&link, &ids).await;
        let mut underway = ec2.terminations.underway.lock();
        for (id, machine) in members {
            match failures.remove(&id) {
                Some(cause) => drop(underway.insert(id, Some(cause))),
                None => {
                    ec2.inventory.note_end(&id);
                    underway.remove(&id);
                    machine.inspect(|machine| poke(machine));
                }
            }
        }
    }
}

/// Returns the failures by id. One bad instance fails its whole call, so such a call is halved until it stands alone.
async fn terminate(link: &Link, ids: &[String]) -> HashMap<String, String> {
    let (mut parts, mut failures) = (vec![ids], HashMap::new());
    while let Some(part) = parts.pop() {
        let Err(error) = link.aws.terminate_instances(part).await else { continue };
        let is_about_one = error.code().is_some_and(|code| ABOUT_ONE.iter().any(|start| code.starts_with(start)));
        if is_about_one && part.len() > 1 {
            parts.extend(<[_; 2]>::from(part.split_at(part.len() / 2)));
        } else {
            let cause = describe(&error.into());
            failures.extend(part.iter().map(|id| (id.clone(), cause.clone())));
        }
    }
    failures
}
