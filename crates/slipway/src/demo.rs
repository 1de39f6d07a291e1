//! `up --demo`: a cluster, a web server in it, and its page through a load balancer. It does only what a user could.

use std::fmt::Display;
use std::net::{SocketAddr, TcpListener};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{Pod, Service};
use kube::api::{ListParams, Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};
use slipway_api::cluster::NODES_AVAILABLE;
use slipway_api::names::label;
use slipway_api::{NodeClaim, condition};
use slipway_operator::Key;
use slipway_programs::BUSYBOX_IMAGE;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::commands::create;
use crate::connection::{Connection, Need};
use crate::installation::Installation;
use crate::output;
use crate::places::Places;

const CLUSTER: &str = "demo";
const APP: &str = "web";
const STEP_LIMIT: Duration = Duration::from_secs(300);
const SERVER: &str = r#"echo "Hello from pod $HOSTNAME on node $NODE" >/tmp/index.html
trap exit TERM; httpd -f -p 8080 -h /tmp & wait"#;

pub async fn run(places: &Places, installation: &Installation, way_to_stop: &str) -> Result<()> {
    let (connection, key) = (Connection::open(places, Need::Api).await?, Key::new("default", CLUSTER));
    let (options, mut steps) = (PatchParams::apply("slipway-demo").force(), Steps(Instant::now()));

    let manifest = json!({"apiVersion": "slipway.dev/v1alpha1", "kind": "Cluster", "metadata": {"name": CLUSTER}});
    connection.clusters(&key.namespace).patch(CLUSTER, &options, &Patch::Apply(manifest)).await?;
    let cluster = create::until_ready(&connection, &key, STEP_LIMIT, |_| {}).await?;
    steps.done(format_args!("cluster {CLUSTER} accepts pods"));
    if let Some(lack) = condition::find(cluster.conditions(), NODES_AVAILABLE).filter(|nodes| nodes.status != "True") {
        bail!("{}", lack.message);
    }

    let client = connection.client_of(&key).await?;
    let services = Api::<Service>::default_namespaced(client.clone());
    Api::<Deployment>::default_namespaced(client.clone()).patch(APP, &options, &Patch::Apply(deployment())).await?;
    if services.get_opt(APP).await?.is_none() {
        services.patch(APP, &options, &Patch::Apply(service(free_port(installation)?))).await?;
    }
    steps.done("applied a web server and a LoadBalancer Service");

    let claims = Api::<NodeClaim>::all(client.clone());
    let first_claim = async || Ok(claims.list(&ListParams::default()).await?.items.into_iter().next());
    let claim = until("a NodeClaim", first_claim).await?;
    steps.done(format_args!(
        "the autoscaler chose a {}",
        claim.labels().get(label::INSTANCE_TYPE).map_or("node", String::as_str)
    ));
    let is_ready = |claim: &NodeClaim| condition::holds(claim.conditions(), condition::READY);
    let ready_node = async || {
        Ok(claims
            .list(&ListParams::default())
            .await?
            .into_iter()
            .find(is_ready)
            .and_then(|claim| claim.status?.node_name))
    };
    steps.done(format_args!("node {} is Ready", until("the node", ready_node).await?));
    steps.done(format_args!("pod {} is running", until("the pod", async || running_pod(&client).await).await?));

    let address = until("the load balancer", async || Ok(address_of(&services.get(APP).await?))).await?;
    let page = until("the page", async || {
        Ok(tokio::time::timeout(Duration::from_secs(3), get(address)).await.ok().and_then(Result::ok))
    })
    .await?;
    steps.done(format_args!("http://{address}/ answers"));
    output::result(format_args!("\n    {}\n\n{}", output::plain(page.trim()), advice(places, address, way_to_stop)))
}

struct Steps(Instant);

impl Steps {
    fn done(&mut self, what: impl Display) {
        output::note(format_args!(
            "{:6.1} s  {what}",
            std::mem::replace(&mut self.0, Instant::now()).elapsed().as_secs_f64()
        ));
    }
}

async fn until<T>(what: &str, look: impl AsyncFn() -> Result<Option<T>>) -> Result<T> {
    let began = Instant::now();
    loop {
        if let Some(found) = look().await? {
            return Ok(found);
        }
        ensure!(began.elapsed() < STEP_LIMIT, "gave up waiting for {what}; see `slipway describe {CLUSTER}`");
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

fn deployment() -> Value {
    json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": APP},
        "spec": {
            "replicas": 1,
            "selector": {"matchLabels": {"app": APP}},
            "template": {
                "metadata": {"labels": {"app": APP}},
                "spec": {"containers": [{
                    "name": APP,
                    "image": BUSYBOX_IMAGE,
                    "command": ["sh", "-c", SERVER],
                    "env": [{"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}],
                    "resources": {"requests": {"cpu": "500m", "memory": "32Mi"}},
                }]},
            },
        },
    })
}

fn service(port: u16) -> Value {
    let spec = json!({"type": "LoadBalancer", "selector": {"app": APP}, "ports": [{"port": port, "targetPort": 8080}]});
    json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": APP}, "spec": spec})
}

/// A program that listens on all of the host's addresses has its port on the balancers' too.
fn free_port(installation: &Installation) -> Result<u16> {
    let unused_address = installation.balancer_range.network();
    (8080..9000)
        .find(|port| TcpListener::bind((unused_address, *port)).is_ok())
        .context("no port from 8080 to 8999 is free")
}

async fn running_pod(client: &Client) -> Result<Option<String>> {
    let running = ListParams::default().labels(&format!("app={APP}")).fields("status.phase=Running");
    Ok(Api::<Pod>::default_namespaced(client.clone())
        .list_metadata(&running)
        .await?
        .iter()
        .next()
        .map(ResourceExt::name_any))
}

fn address_of(service: &Service) -> Option<SocketAddr> {
    let ip = service.status.as_ref()?.load_balancer.as_ref()?.ingress.as_ref()?.first()?.ip.as_ref()?;
    Some(SocketAddr::new(ip.parse().ok()?, service.spec.as_ref()?.ports.as_ref()?.first()?.port.try_into().ok()?))
}

async fn get(address: SocketAddr) -> Result<String> {
    let (mut stream, mut reply) = (tokio::net::TcpStream::connect(address).await?, String::new());
    stream.write_all(b"GET / HTTP/1.0\r\n\r\n").await?;
    stream.take(64 << 10).read_to_string(&mut reply).await?;
    let (head, body) = reply.split_once("\r\n\r\n").context("the answer is not HTTP")?;
    ensure!(head.split(' ').nth(1) == Some("200"), "the answer is not 200");
    Ok(body.to_owned())
}

fn advice(places: &Places, address: SocketAddr, way_to_stop: &str) -> String {
    let program = std::env::current_exe().unwrap_or_else(|_| "slipway".into());
    let quoted = |path: &std::path::Path| shlex::try_quote(&path.to_string_lossy()).unwrap_or_default().into_owned();
    let flags = places.flags.iter().map(|(flag, dir)| format!("{flag} {}", quoted(dir)));
    let command = [quoted(&program)].into_iter().chain(flags).collect::<Vec<_>>().join(" ");
    format!(
        "Try these in another terminal:

    slipway() {{ command {command} \"$@\"; }}
    curl http://{address}/
    slipway describe {CLUSTER}
    slipway kubectl --cluster {CLUSTER} -- scale deployment {APP} --replicas 4   # another node appears
    slipway kubectl --cluster {CLUSTER} -- get nodes,pods
    slipway kubectl --cluster {CLUSTER} -- scale deployment {APP} --replicas 0   # the nodes go after 30 s
    slipway create another

{way_to_stop} stops everything and keeps the data; `slipway down --purge` deletes it."
    )
}
