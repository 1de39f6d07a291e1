//! What the forms do. Each answers with a `message`, a `location` to go to, or a `file` with its `content`.

use std::collections::HashMap;

use anyhow::{Result, bail};
use http::StatusCode;
use kube::api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions};
use kube::core::Request;
use kube::{Api, Resource};
use serde_json::{Value, json};
use slipway_api::Cluster;
use slipway_api::duration::Span;
use slipway_api::names::check_label;
use slipway_api::quantity::{self, CPU, MEMORY};
use slipway_api::sleep::{self, SleepState};
use slipway_api::workspace::Path;
use slipway_operator::Key;

use crate::pages::link_to;
use crate::{Console, Refusal};

#[derive(Default)]
pub struct Form(HashMap<String, String>);

impl Form {
    pub fn parse(encoded: &[u8]) -> Self {
        Self(form_urlencoded::parse(encoded).into_owned().collect())
    }

    /// An empty field counts as absent.
    pub fn get(&self, field: &str) -> Option<&str> {
        self.0.get(field).map(|value| value.trim()).filter(|value| !value.is_empty())
    }

    fn label(&self, field: &str) -> Result<&str, Refusal> {
        let value = self.get(field).unwrap_or_default();
        check_label(value).map(|()| value).map_err(|cause| invalid(field, cause))
    }
}

fn invalid(field: &str, cause: impl std::fmt::Display) -> Refusal {
    Refusal(StatusCode::UNPROCESSABLE_ENTITY, format!("{field}: {cause}"))
}

pub async fn take(console: &Console, action: &str, form: &Form) -> Result<Value> {
    if action == "create" {
        return create(console, form).await;
    }
    // The page may show a cluster whose name another has taken since.
    let (key, uid) = (Key::new(form.label("namespace")?, form.label("name")?), form.label("uid")?);
    let api = Api::<Cluster>::namespaced(console.fleet.client.clone(), &key.namespace);
    let (mut wish, outcome) = match action {
        "sleep" => (sleep::sleeping(form.get("force").is_some()), "is falling asleep"),
        "wake" => (sleep::waking(), "is waking"),
        "delete" => {
            let this_one = Preconditions { uid: Some(uid.to_owned()), resource_version: None };
            api.delete(&key.name, &DeleteParams::default().preconditions(this_one)).await?;
            return Ok(json!({"location": "/"}));
        }
        "kubeconfig" => {
            let content = console.commands.kubeconfig(&key).await?;
            return Ok(json!({"file": format!("{}.kubeconfig", key.name), "content": content}));
        }
        _ => bail!(Refusal(StatusCode::NOT_FOUND, "there is no such action".into())),
    };
    wish["metadata"]["uid"] = json!(uid);
    api.patch(&key.name, &PatchParams::default(), &Patch::Merge(wish)).await?;
    Ok(json!({"message": format!("{} {outcome}", key.name)}))
}

async fn create(console: &Console, form: &Form) -> Result<Value> {
    let fleet = &console.fleet;
    let namespace = match (&fleet.namespace, form.get("workspace")) {
        (Some(own), _) => own.clone(),
        (None, path) => path.unwrap_or("root").parse::<Path>().map_err(|cause| invalid("workspace", cause))?.home(),
    };
    let (key, body) = (Key::new(&namespace, form.label("name")?), manifest(form)?.to_string());
    let request = Request::new(Cluster::url_path(&(), Some(&namespace))).create(&PostParams::default(), body.into())?;
    match fleet.client.request::<Cluster>(request).await {
        Err(kube::Error::Api(status)) if status.code == 404 => {
            bail!(invalid("workspace", "there is none of that path"))
        }
        created => fleet.clusters.expect(&created?),
    }
    // Its page would otherwise say that there is no such cluster.
    fleet.clusters.fresh().await?;
    Ok(json!({"location": link_to(&key)}))
}

/// It has only what the user chose, and leaves the defaults to the server.
fn manifest(form: &Form) -> Result<Value, Refusal> {
    let mut spec = json!({});
    let span =
        |field| form.get(field).map(|text| Span::try_from(text.to_owned()).map_err(|cause| invalid(field, cause)));
    for resource in [CPU, MEMORY] {
        if let Some(amount) = form.get(resource) {
            quantity::parse(resource, amount).map_err(|cause| invalid("limits", cause))?;
            spec["limits"][resource] = json!(amount);
        }
    }
    if let Some(ttl) = span("ttl").transpose()? {
        spec["ttl"] = json!(ttl);
    }
    if let Some(after) = span("sleep-after").transpose()? {
        spec["sleep"]["after"] = json!(after);
    }
    if form.get("asleep").is_some() {
        spec["sleep"]["state"] = json!(SleepState::Asleep);
    }
    let metadata = json!({"name": form.label("name")?});
    Ok(json!({"apiVersion": Cluster::api_version(&()), "kind": "Cluster", "metadata": metadata, "spec": spec}))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_form_becomes_only_what_was_filled_in_or_names_its_bad_field() {
        let spec = |form: &str| manifest(&Form::parse(form.as_bytes())).map(|mut all| all["spec"].take());
        assert_eq!(spec("name=+a+&cpu=&ttl=&sleep-after="), Ok(json!({})));
        let sleep = json!({"after": "15m", "state": "Asleep"});
        assert_eq!(spec("name=a&cpu=8&sleep-after=15m&asleep=on"), Ok(json!({"limits": {"cpu": "8"}, "sleep": sleep})));
        for (form, field) in
            [("name=%3Cb%3E", "name: "), ("name=a&ttl=soon", "ttl: "), ("name=a&memory=-1", "limits: memory")]
        {
            assert!(spec(form).unwrap_err().1.starts_with(field), "{form}");
        }
    }
}
