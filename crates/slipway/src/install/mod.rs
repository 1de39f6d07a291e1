//! What the management API must have before any controller runs.

mod policies;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::future::try_join_all;
use ipnet::Ipv4Net;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams};
use kube::runtime::wait::{await_condition, conditions};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};
use slipway_api::cluster::Network;
use slipway_api::kamaji::Hosted;
use slipway_api::names::{MANAGER, SYSTEM_NAMESPACE};
use slipway_host::ranges;
use slipway_provider::Management;
use tokio::sync::{Notify, watch};

const ADMISSION: &str = "admissionregistration.k8s.io";
const RECHECK: Duration = Duration::from_secs(5);

/// Returns the ranges that new clusters get.
pub async fn everything(client: &Client, hosted: Hosted) -> Result<Network> {
    let options = &PatchParams::apply(MANAGER).force();
    let objects = objects().filter(|(_, kind, ..)| hosted == Hosted::AsProcesses || *kind != "Namespace");
    let objects = objects.map(async |(group, kind, name, mut manifest)| {
        let kind = ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1", kind));
        (manifest["apiVersion"], manifest["kind"]) = (json!(kind.api_version), json!(kind.kind));
        manifest["metadata"] = json!({"name": name});
        let api = Api::<DynamicObject>::all_with(client.clone(), &kind);
        api.patch(name, options, &Patch::Apply(manifest)).await.with_context(|| format!("cannot install {name}"))
    });
    try_join_all(objects).await?;

    let network = default_network(hosted).await?;
    kinds(client, &network, hosted).await.map(|()| network)
}

/// Keeps the ranges of new clusters clear of networks that the host joins later. While a Provider hands out pod
/// ranges, there is no default for those. Runs until it is dropped.
pub async fn follow_ranges(management: &Management, installed: watch::Sender<Network>, hosted: Hosted) {
    let changed = Arc::new(Notify::new());
    let signal = changed.clone();
    let _subscription = management.provider_objects.observe(move |_| signal.notify_one());
    loop {
        let is_handed_out = !management.pod_ranges(None).is_empty();
        let adapt = |usual: Network| if is_handed_out { Network { pods: Vec::new(), ..usual } } else { usual };
        if let Some(network) =
            default_network(hosted).await.ok().map(adapt).filter(|network| *network != *installed.borrow())
            && kinds(&management.client, &network, hosted).await.is_ok()
        {
            installed.send_replace(network);
        }
        let _ = tokio::time::timeout(RECHECK, changed.notified()).await;
    }
}

async fn kinds(client: &Client, network: &Network, hosted: Hosted) -> Result<()> {
    let options = &PatchParams::apply(MANAGER).force();
    let kinds = slipway_api::management_crds(network, hosted).into_iter().map(async |crd| {
        let (api, name) = (Api::all(client.clone()), crd.name_any());
        api.patch(&name, options, &Patch::Apply(crd)).await.with_context(|| format!("cannot install {name}"))?;
        let established = await_condition(api, &name, conditions::is_crd_established());
        tokio::time::timeout(Duration::from_secs(60), established)
            .await
            .with_context(|| format!("{name} is not served"))??;
        anyhow::Ok(())
    });
    try_join_all(kinds).await.map(drop)
}

/// The usual ranges, unless this host uses them itself and has the clusters' networks.
async fn default_network(hosted: Hosted) -> Result<Network> {
    if hosted == Hosted::AsPods {
        return Ok(Network::default());
    }
    let of_host = ranges::of_host().await?;
    let choose = |candidates: &[Ipv4Net]| Vec::from_iter(ranges::choose(candidates, &[], &of_host));
    Ok(Network { pods: choose(&ranges::FOR_PODS), services: choose(&ranges::FOR_SERVICES) })
}

/// Group, kind, name and content.
fn objects() -> impl Iterator<Item = (&'static str, &'static str, &'static str, Value)> {
    let policies = policies::all().into_iter().flat_map(|(name, spec)| {
        let binding = json!({"policyName": name, "validationActions": ["Deny"]});
        [
            (ADMISSION, "ValidatingAdmissionPolicy", name, json!({"spec": spec})),
            (ADMISSION, "ValidatingAdmissionPolicyBinding", name, json!({"spec": binding})),
        ]
    });
    [("", "Namespace", SYSTEM_NAMESPACE, json!({}))].into_iter().chain(policies)
}
