//! What the running Slipway has found out about its Providers, DataStores, Sites and Clusters.

use anyhow::Result;
use kube::api::ListParams;
use kube::{Api, Client, Resource, ResourceExt};
use slipway_api::condition::{self, Condition, READY};
use slipway_api::{Cluster, DataStore, Provider, Site};
use slipway_operator::{Kind, describe};

use super::Check;
use crate::connection::{self, Connection, Need, NoSlipway};
use crate::installation::RECORD;
use crate::places::Places;

const MOST_NAMED: usize = 5;

pub struct Findings {
    /// Otherwise this machine is only a client, and need not be fit for anything.
    pub is_on_this_host: bool,
    pub checks: Vec<Check>,
}

pub async fn checks(places: &Places) -> Findings {
    let is_given = places.kubeconfig.is_some();
    let is_embedded = connection::management_kubeconfig(places).ok().map(|(_, is_embedded)| is_embedded);
    let connection = match reach(places).await {
        Ok(connection) => connection,
        Err(error) => {
            let check = match describe(&error) {
                cause if is_given => Check::failed("Slipway", cause, "check that kubeconfig, and Slipway's own log"),
                cause if places.state_dir.join(RECORD).exists() => {
                    Check::failed("Slipway", cause, "run `slipway up`, which says why if it cannot start")
                }
                // That cluster may or may not be a Slipway's.
                cause if is_embedded == Some(false) && !error.is::<NoSlipway>() => Check::warning(
                    "Slipway",
                    format_args!("none has been started here, and with your usual kubeconfig: {cause}"),
                    "run `slipway up`, or check that kubeconfig",
                ),
                _ => Check::skipped("Slipway", "it has not been started, so its Providers cannot be checked"),
            };
            return Findings { is_on_this_host: !is_given, checks: vec![check] };
        }
    };
    let (client, mut checks) = (&connection.client, vec![Check::ok("Slipway", "the management API answers")]);
    checks.extend(each(client, |all| all.iter().map(provider).collect()).await);
    checks.extend(each(client, |all| all.iter().map(data_store).collect()).await);
    checks.extend(each(client, |all| all.iter().map(site).collect()).await);
    checks.extend(each(client, clusters).await);
    Findings { is_on_this_host: is_embedded == Some(true), checks }
}

/// A refusal to list Clusters is what a member gets, but also a guest of any other cluster.
async fn reach(places: &Places) -> Result<Connection> {
    let connection = Connection::open(places, Need::Controllers).await?;
    match connection.client.list_api_group_resources(&Cluster::api_version(&())).await {
        Err(kube::Error::Api(status)) if status.code == 404 => Err(NoSlipway.into()),
        served => Ok(served.map(|_| connection)?),
    }
}

async fn each<K: Kind<DynamicType = ()>>(client: &Client, check: impl Fn(&[K]) -> Vec<Check>) -> Vec<Check> {
    let subject = format!("{}s", K::kind(&()));
    match Api::<K>::all(client.clone()).list(&ListParams::default()).await {
        Ok(all) => check(&all.items),
        Err(kube::Error::Api(status)) if status.is_forbidden() => {
            vec![Check::skipped(&subject, "you may not list them")]
        }
        Err(error) => vec![Check::failed(&subject, describe(&error.into()), "see Slipway's own log")],
    }
}

fn unmet(conditions: &[Condition]) -> Option<&Condition> {
    conditions.iter().find(|condition| condition::is_fault(condition))
}

fn provider(provider: &Provider) -> Check {
    let (name, conditions) = (provider.name_any(), provider.conditions());
    let subject = format!("Provider {name}");
    if !provider.is_set_up() {
        return Check::skipped(&subject, format_args!("it has no spec.{name}; see docs/{name}.md"));
    }
    let Some(fault) = unmet(conditions) else {
        return match condition::holds(conditions, READY) {
            true => Check::ok(&subject, "it can launch machines"),
            false => Check::warning(&subject, "it has not been looked at yet", "wait a few seconds"),
        };
    };
    let edit = format!("`slipway kubectl -- edit provider {name}`");
    let remedy = match (name.as_str(), fault.reason.as_str()) {
        (_, "NotPrivileged") => "run `slipway down`, and then `sudo slipway up`".to_owned(),
        (_, "ProgramMissing") => "install it; Slipway notices within seconds".to_owned(),
        (_, "UnknownProvider") => format!("`slipway kubectl -- delete provider {name}`"),
        ("ec2" | "nutanix", reason) if reason.contains("Credentials") => {
            format!(
                "put credentials that work into the Secret in slipway-system that spec.{name}.credentialsSecret names"
            )
        }
        (_, "Invalid") | ("local" | "simulated", _) => format!("correct it with {edit}"),
        _ => format!("compare spec.{name} with docs/{name}.md, and correct it with {edit}"),
    };
    // Control planes work without root, and that may be all that is wanted.
    let check = if fault.reason == "NotPrivileged" { Check::warning } else { Check::failed };
    check(&subject, &fault.message, remedy)
}

fn data_store(store: &DataStore) -> Check {
    let (subject, status) = (format!("DataStore {}", store.name_any()), store.status.clone().unwrap_or_default());
    match unmet(&status.conditions) {
        Some(fault) => {
            Check::failed(&subject, &fault.message, "check its server, its endpoints, and the Secrets that it names")
        }
        None if status.ready => Check::ok(&subject, format_args!("it holds {} control plane(s)", status.used_by.len())),
        None => Check::warning(&subject, "it has not been looked at yet", "wait a few seconds"),
    }
}

fn site(site: &Site) -> Check {
    let name = site.name_any();
    let subject = format!("Site {name}");
    match (site.obstacle(), condition::find(site.conditions(), READY)) {
        (None, _) => Check::ok(&subject, "it takes clusters"),
        (Some(_), Some(fault)) if !site.is_ready() => {
            Check::failed(&subject, &fault.message, "run `slipway doctor` there, and check the way to its gateway")
        }
        (Some(obstacle), _) => {
            let remedy = match site.spec.drain || site.spec.unschedulable {
                _ if site.metadata.deletion_timestamp.is_some() => "wait until its clusters have left".to_owned(),
                true => format!("`slipway site uncordon {name}`"),
                false => "run `slipway doctor` there".to_owned(),
            };
            Check::warning(&subject, format_args!("it {obstacle}"), remedy)
        }
    }
}

fn clusters(all: &[Cluster]) -> Vec<Check> {
    let fault_of = |cluster: &Cluster| {
        let fault = unmet(cluster.conditions())?;
        let (name, namespace) = (cluster.name_any(), cluster.namespace().unwrap_or_default());
        Some(Check::warning(
            &format!("Cluster {name}"),
            &fault.message,
            format_args!("`slipway describe {name} -n {namespace}`"),
        ))
    };
    let mut faults = Vec::from_iter(all.iter().filter_map(fault_of));
    let summary = format!("{} of {} have a fault", faults.len(), all.len());
    let summary = match faults.len() {
        0 => Some(Check::ok("Clusters", summary)),
        1..=MOST_NAMED => None,
        _ => Some(Check::warning("Clusters", summary, "`slipway console` lists those that need attention")),
    };
    faults.truncate(MOST_NAMED);
    faults.into_iter().chain(summary).collect()
}
