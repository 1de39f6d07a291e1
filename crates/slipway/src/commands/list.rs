use anyhow::Result;
use clap::Args;
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use serde_json::json;
use slipway_api::Cluster;

use crate::connection::{Connection, Need};
use crate::output::{self, Output};
use crate::places::Places;
use crate::retained::Retained;
use crate::within::Within;

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    within: Within,
    #[command(flatten)]
    output: Output,
}

pub async fn run(places: &Places, options: Options) -> Result<()> {
    let connection = Connection::open(places, Need::Api).await?;
    let namespace = options.within.narrowed(&connection).await?;
    let namespace = namespace.as_deref();
    let api = namespace.map_or_else(|| Api::all(connection.client.clone()), |namespace| connection.clusters(namespace));
    let mut clusters = api.list(&ListParams::default()).await?.items;
    clusters.iter_mut().for_each(|cluster| cluster.metadata.managed_fields = None);
    let row = |cluster: &Cluster| {
        let status = cluster.status.clone().unwrap_or_default();
        let (phase, version) = (format!("{:?}", status.phase), cluster.version().to_owned());
        [
            cluster.name_any(),
            cluster.namespace().unwrap_or_default(),
            phase,
            version,
            status.site.unwrap_or_default(),
            status.endpoint.unwrap_or_default(),
            output::age(cluster),
        ]
    };
    let mut text =
        output::table(["NAME", "NAMESPACE", "PHASE", "VERSION", "SITE", "ENDPOINT", "AGE"], clusters.iter().map(row));
    let retained = Retained::all(&connection, namespace).await?;
    if !retained.is_empty() {
        let rows = retained.iter().map(|one| [&one.id, &one.name, &one.namespace, &one.deleted_at].map(String::clone));
        text = format!("{text}\n\n{}", output::table(["RETAINED ID", "WAS", "NAMESPACE", "DELETED"], rows));
    }
    options.output.print(text, json!({"items": clusters, "retained": retained}))
}
