use std::fmt::Write;

use anyhow::Result;
use clap::Args;
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use serde_json::json;
use slipway_api::cluster::{AUTOSCALER_READY, CLOUD_CONTROLLER_READY, Mode};
use slipway_api::condition::{self, Condition, READY};
use slipway_api::names::{SYSTEM_NAMESPACE, label};
use slipway_api::sleep::ASLEEP;
use slipway_api::{Cluster, Machine, quantity};

use crate::cli::Named;
use crate::connection::{Connection, Need, waiting_for};
use crate::output::{self, Output};
use crate::places::Places;

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    cluster: Named,
    #[command(flatten)]
    output: Output,
}

pub async fn run(places: &Places, options: Options) -> Result<()> {
    let connection = Connection::open(places, Need::Api).await?;
    let mut cluster = connection.cluster(&options.cluster.key(&connection).await?).await?;
    let of_cluster =
        ListParams::default().labels(&format!("{}={}", label::CLUSTER_ID, cluster.id().unwrap_or_default()));
    let (mut machines, absence) = match Api::<Machine>::namespaced(connection.client.clone(), SYSTEM_NAMESPACE)
        .list(&of_cluster)
        .await
    {
        _ if cluster.remote_site().is_some() => (Vec::new(), "Its Site knows its machines."),
        Err(kube::Error::Api(status)) if status.is_forbidden() => (Vec::new(), "Only administrators see its machines."),
        listed => (listed?.items, "No machines. They appear when pods need them."),
    };
    machines
        .iter_mut()
        .map(|machine| &mut machine.metadata)
        .chain([&mut cluster.metadata])
        .for_each(|meta| meta.managed_fields = None);

    let mut obstacles = obstacles(&cluster, &machines);
    obstacles.extend(slipway_host::full_disk(&places.state_dir).filter(|_| places.kubeconfig.is_none()));
    options.output.print(
        render(&cluster, &machines, absence, &obstacles)?,
        json!({"cluster": cluster, "machines": machines, "waitingFor": obstacles}),
    )
}

/// Each thing that is not as it should be, once.
fn obstacles(cluster: &Cluster, machines: &[Machine]) -> Vec<String> {
    let is_unmet = |condition: &&Condition| condition.status != "True";
    let unmet = cluster.conditions().iter().filter(is_unmet).filter(|condition| condition.reason != ASLEEP);
    let of_cluster = unmet.map(|condition| condition.message.clone());
    let of_machines = machines.iter().filter_map(|machine| {
        let ready = condition::find(machine.conditions(), READY).filter(is_unmet)?;
        Some(format!("machine {}: {}", machine.name_any(), ready.message))
    });
    let mut all = Vec::from_iter(cluster.conditions().is_empty().then(|| waiting_for(cluster)));
    for obstacle in of_cluster.chain(of_machines) {
        if !all.contains(&obstacle) {
            all.push(obstacle);
        }
    }
    all
}

/// `absence` says why there are no machines.
fn render(cluster: &Cluster, machines: &[Machine], absence: &str, obstacles: &[String]) -> Result<String> {
    let (status, mut text) = (cluster.status.clone().unwrap_or_default(), String::new());
    let or = |list: Vec<String>, otherwise: &str| if list.is_empty() { otherwise.to_owned() } else { list.join(", ") };
    let limits =
        cluster.limits().0.into_iter().map(|(name, amount)| format!("{name} {}", quantity::format(&name, amount)));
    let decision = status.decision.unwrap_or_default();
    let choice = decision.location.map(|location| format!(", in Location {location}")).unwrap_or_default()
        + &decision.placement.map(|placement| format!(", by Placement {placement}")).unwrap_or_default();
    let site = status.moving.map_or(status.site.clone(), |moving| {
        Some(format!("{}, moving to {}", status.site.unwrap_or_default(), moving.to))
    });
    let expiry = cluster.expires_at().map(|end| format!(", at {end} by its ttl")).unwrap_or_default();
    let attached =
        cluster.spec.kubeconfig_secret_ref.as_ref().map(|secret| ("Attached", format!("by Secret {}", secret.name)));
    let mode = |mode: Mode, kind: &str| {
        let said = condition::find(cluster.conditions(), kind).filter(|condition| !condition.message.is_empty());
        format!("{mode:?}{}", said.map(|condition| format!(" ({})", condition.message)).unwrap_or_default())
    };
    let modes = (attached.is_some() || cluster.spec.controllers.is_some()).then(|| {
        [
            ("Scaling", mode(cluster.spec.autoscaler_mode(), AUTOSCALER_READY)),
            ("Cloud", mode(cluster.spec.cloud_mode(), CLOUD_CONTROLLER_READY)),
        ]
    });
    let (wish, wakes_at) = (&cluster.spec.sleep, status.wakes_at.as_ref());
    let sleep =
        wish.after.clone().map(|after| ("Sleeps", format!("after {}, when {:?}", String::from(after), wish.when)));
    let sleep = sleep.into_iter().chain(wakes_at.map(|time| ("Wakes", format!("at {}, for a CronJob", time.0))));
    let usual = [
        ("Name", cluster.name_any()),
        ("Namespace", cluster.namespace().unwrap_or_default()),
        ("Workspace", status.workspace.map(String::from).unwrap_or_default()),
        ("Site", site.unwrap_or_else(|| "none yet".to_owned()) + &choice),
        ("ID", status.id.unwrap_or_default()),
        ("Phase", format!("{:?}", status.phase)),
        ("Version", cluster.version().to_owned()),
        ("Endpoint", status.endpoint.unwrap_or_else(|| "none yet".to_owned())),
        ("Add-ons", or(status.addons, "none")),
        ("Limits", or(limits.collect(), "those of its providers")),
        ("Volumes", status.volumes.to_string()),
        ("Deletion", format!("{:?}{expiry}", cluster.spec.deletion_policy)),
        ("Age", output::age(cluster)),
    ];
    for (name, value) in usual.into_iter().chain(sleep).chain(attached).chain(modes.into_iter().flatten()) {
        writeln!(text, "{:11}{}", format!("{name}:"), output::plain(&value))?;
    }

    writeln!(text, "\nWaiting for:{}", if obstacles.is_empty() { " nothing" } else { "" })?;
    obstacles.iter().try_for_each(|obstacle| writeln!(text, "  - {}", output::plain(obstacle)))?;
    let conditions =
        status.conditions.into_iter().map(|condition| [condition.type_, condition.status, condition.reason]);
    writeln!(text, "\n{}\n", output::table(["CONDITION", "STATUS", "REASON"], conditions))?;
    if !decision.rejected_sites.is_empty() {
        let rows = decision.rejected_sites.into_iter().map(|rejection| [rejection.name, rejection.reason]);
        writeln!(text, "{}\n", output::table(["REJECTED SITE", "REASON"], rows))?;
    }

    let row = |machine: &Machine| {
        let status = machine.status.clone().unwrap_or_default();
        let address = status.addresses.first().map(ToString::to_string).unwrap_or_default();
        let price = status.price_per_hour.map(|price| format!("${price:.3}")).unwrap_or_default();
        [
            machine.name_any(),
            machine.spec.instance_type.clone(),
            format!("{:?}", status.phase),
            address,
            price,
            output::age(machine),
        ]
    };
    match machines {
        [] => text.push_str(absence),
        _ => text.push_str(&output::table(
            ["MACHINE", "TYPE", "PHASE", "ADDRESS", "AN HOUR", "AGE"],
            machines.iter().map(row),
        )),
    }
    Ok(text)
}
