//! A member's certificate says only who they are. Their rights go when the Workspace stops naming them.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;
use http::uri::Authority;
use k8s_openapi::ByteString;
use k8s_openapi::api::certificates::v1::CertificateSigningRequest;
use kube::api::{Patch, PatchParams, PostParams};
use kube::{Api, ResourceExt};
use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair, PKCS_ECDSA_P256_SHA256};
use serde_json::{Value, json};

use crate::connection::{Connection, management_kubeconfig, poll};
use crate::output::Output;
use crate::places::Places;
use crate::within::{self, Address};
use crate::{BadInput, cli, contexts};

const SIGNING_LIMIT: Duration = Duration::from_secs(30);
/// As Kubernetes has them.
const LIVES: std::ops::RangeInclusive<u64> = 600..=365 * 86_400;

#[derive(Args)]
pub struct Options {
    /// Its path or its name
    #[arg(value_name = "PATH", value_parser = within::address)]
    workspace: Address,
    /// Whom it is for
    #[arg(long, value_name = "NAME", value_parser = identity)]
    user: String,
    /// A group that the certificate puts them in, for as long as it is valid
    #[arg(long, value_name = "NAME", value_parser = identity)]
    group: Option<String>,
    /// From 10m to 8760h
    #[arg(long, value_name = "DURATION", default_value = "720h", value_parser = life)]
    valid_for: u64,
    /// Name this address instead of the management API's own, such as that of the port for all clusters
    #[arg(long, value_name = "HOST:PORT")]
    server: Option<Authority>,
    #[command(flatten)]
    output: Output,
}

fn identity(text: &str) -> Result<String, &'static str> {
    match text {
        "" => Err("it is empty"),
        _ if text.starts_with("system:") || text.starts_with("kubeadm:") => Err("such names are Kubernetes' own"),
        _ => Ok(text.to_owned()),
    }
}

fn life(text: &str) -> Result<u64, String> {
    Some(cli::timeout(text)?.as_secs()).filter(|seconds| LIVES.contains(seconds)).ok_or("give from 10m to 8760h".into())
}

pub async fn run(places: &Places, connection: &Connection, options: Options) -> Result<()> {
    let (path, user) = (options.workspace.resolve(connection).await?, &options.user);
    let members = super::api_of(connection, &path)?.get(path.name()).await?.spec.members;
    let is_member = match &options.group {
        Some(group) => members.groups.contains(group),
        None => members.users.contains(user),
    };
    let who = options.group.as_ref().map_or_else(|| format!("user {user}"), |group| format!("group {group}"));
    ensure!(is_member, BadInput(format!("{who} is not in spec.members of workspace {path}")));

    let mut cluster = current_cluster(places)?;
    options.server.iter().for_each(|server| cluster["server"] = json!(format!("https://{server}")));
    let key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?;
    let certificate = sign(connection, &key, &options).await?;
    let name = format!("slipway-{}-{user}", path.home());
    let credentials =
        json!({"client-certificate-data": certificate, "client-key-data": ByteString(key.serialize_pem().into())});
    let kubeconfig = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": name, "cluster": cluster}],
        "users": [{"name": name, "user": credentials}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name, "namespace": path.home()}}],
        "current-context": name,
    });
    options.output.print(contexts::yaml(&kubeconfig)?.trim_end(), kubeconfig)
}

/// The server of the administrator's own kubeconfig, with no path of a file.
fn current_cluster(places: &Places) -> Result<Value> {
    let (own, _) = management_kubeconfig(places)?;
    let context = own.contexts.iter().find(|context| Some(&context.name) == own.current_context.as_ref());
    let name = context.and_then(|named| named.context.as_ref()).map(|context| &context.cluster);
    let found = own.clusters.iter().find(|cluster| Some(&cluster.name) == name).and_then(|named| named.cluster.clone());
    let mut cluster = found.context("the kubeconfig has no current cluster")?;
    let authority = cluster.certificate_authority.take().map(std::fs::read).transpose()?;
    let mut cluster = json!(cluster);
    authority.into_iter().for_each(|pem| cluster["certificate-authority-data"] = json!(ByteString(pem)));
    Ok(cluster)
}

async fn sign(connection: &Connection, key: &KeyPair, options: &Options) -> Result<ByteString> {
    let (mut subject, mut parameters) = (DistinguishedName::new(), CertificateParams::default());
    options.group.iter().for_each(|group| subject.push(DnType::OrganizationName, group.as_str()));
    subject.push(DnType::CommonName, options.user.as_str());
    parameters.distinguished_name = subject;
    let spec = json!({
        "request": ByteString(parameters.serialize_request(key)?.pem()?.into()),
        "signerName": "kubernetes.io/kube-apiserver-client",
        "usages": ["digital signature", "client auth"],
        "expirationSeconds": options.valid_for,
    });
    let request = serde_json::from_value(json!({"metadata": {"generateName": "slipway-member-"}, "spec": spec}))?;
    let api = Api::<CertificateSigningRequest>::all(connection.client.clone());
    let name = api.create(&PostParams::default(), &request).await?.name_any();
    let approval =
        json!({"status": {"conditions": [{"type": "Approved", "status": "True", "reason": "WorkspaceMember"}]}});
    api.patch_approval(&name, &PatchParams::default(), &Patch::Merge(approval)).await?;
    let failure = "the management API signs no client certificates; name as members the users that it knows already";
    poll(SIGNING_LIMIT, failure, async || {
        Ok(api.get(&name).await?.status.and_then(|status| status.certificate).ok_or_else(String::new))
    })
    .await
}
