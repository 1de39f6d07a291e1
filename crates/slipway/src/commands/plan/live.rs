//! Reads a running cluster, with nothing but list calls.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use kube::api::{ApiResource, DynamicObject, ListMeta, ListParams};
use kube::config::Kubeconfig;
use kube::core::Request;
use kube::{Client, Resource};
use serde::Deserialize;
use serde_json::{Map, Value};
use slipway_manifests::Manifest;

use super::inputs::Inputs;
use super::kinds;
use crate::places::Places;
use crate::{BadInput, connection};

const PAGE_SIZE: u32 = 250;
const PAGE_LIMIT: Duration = Duration::from_secs(60);

#[derive(Deserialize)]
struct Page {
    metadata: ListMeta,
    items: Option<Vec<Map<String, Value>>>,
}

/// A context of `--kubeconfig`, or else of the user's own.
pub async fn client_for_context(places: &Places, context: &str) -> Result<Client> {
    let mut kubeconfig = user_kubeconfig(places).map_err(|error| BadInput(slipway_operator::describe(&error)))?;
    if !kubeconfig.contexts.iter().any(|known| known.name == context) {
        let known: Vec<&str> = kubeconfig.contexts.iter().map(|known| known.name.as_str()).collect();
        return Err(BadInput(format!("the kubeconfig has no context {context:?}; it has {known:?}")).into());
    }
    kubeconfig.current_context = Some(context.to_owned());
    connection::client_for(kubeconfig).await
}

fn user_kubeconfig(places: &Places) -> Result<Kubeconfig> {
    let listed = std::env::var_os("KUBECONFIG").filter(|paths| !paths.is_empty());
    let paths = match (&places.kubeconfig, listed) {
        (Some(given), _) => vec![given.clone()],
        (None, Some(listed)) => std::env::split_paths(&listed).filter(|path| path.exists()).collect(),
        (None, None) => Vec::from_iter(std::env::home_dir().map(|home| home.join(".kube/config"))),
    };
    paths.iter().try_fold(Kubeconfig::default(), |merged, path| Ok(merged.merge(connection::read_kubeconfig(path)?)?))
}

pub async fn read(client: &Client, source: &str, inputs: &mut Inputs) -> Result<()> {
    let (source, mut has_read_any) = (Arc::from(source), false);
    for kind in kinds::all() {
        let mut outcome = read_kind(client, &kind, &source, inputs).await;
        let is_absent = outcome.as_ref().is_err_and(|error| slipway_operator::status_code(error) == Some(404));
        if let Some(beta) = kinds::beta_of(&kind).filter(|_| is_absent) {
            outcome = read_kind(client, &beta, &source, inputs).await;
        }
        let Err(error) = outcome else {
            has_read_any = true;
            continue;
        };
        match error.downcast_ref() {
            Some(kube::Error::Api(status)) if status.code == 403 => {
                inputs.remarks.unread(&kind.kind, "listing it is forbidden")
            }
            Some(kube::Error::Api(status)) if status.code == 404 && kinds::is_superseded(&kind.kind) => {}
            Some(kube::Error::Api(status)) if status.code == 404 => {
                inputs.remarks.unread(&kind.kind, "the cluster does not serve it in the version that is read");
            }
            _ => return Err(error.context(format!("cannot list the {} of {source}", kind.plural))),
        }
    }
    anyhow::ensure!(has_read_any, "nothing can be listed in {source}; a plan needs the verb list in all namespaces");
    Ok(())
}

async fn read_kind(client: &Client, kind: &ApiResource, source: &Arc<str>, inputs: &mut Inputs) -> Result<()> {
    let request = Request::new(DynamicObject::url_path(kind, None));
    let mut params = ListParams::default().limit(PAGE_SIZE);
    loop {
        let answer = tokio::time::timeout(PAGE_LIMIT, client.request::<Page>(request.list(&params)?)).await;
        let page = answer.ok().with_context(|| format!("there is no answer within {PAGE_LIMIT:?}"))??;
        for mut object in page.items.unwrap_or_default() {
            object.insert("apiVersion".to_owned(), kind.api_version.as_str().into());
            object.insert("kind".to_owned(), kind.kind.as_str().into());
            inputs.add_live(Manifest { source: source.clone(), object: object.into() })?;
        }
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(());
        }
    }
}
