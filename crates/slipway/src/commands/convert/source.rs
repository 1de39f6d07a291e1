//! An object of the input, and what of its metadata a result inherits.

use std::fmt::Display;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use slipway_api::ec2::without_nulls;
use slipway_api::names::annotation::LAST_APPLIED;
use slipway_manifests::{BadManifest, Manifest};

use crate::output;

#[derive(Clone)]
pub struct Source {
    /// Among all objects of the input.
    pub position: usize,
    pub manifest: Manifest,
}

impl Source {
    pub fn name(&self) -> &str {
        self.manifest.name().unwrap_or_default()
    }

    pub fn is_v1(&self) -> bool {
        self.manifest.api_version().ends_with("/v1")
    }

    pub fn warn(&self, text: impl Display) {
        warn(&self.manifest, text);
    }

    /// Reads all but the status. An unknown field is refused, since the result would silently lack it.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, BadManifest> {
        let mut manifest = self.manifest.clone();
        manifest.object["status"].take();
        manifest.object = without_nulls(&manifest.object);
        let mut unknown = Vec::new();
        let parsed = manifest.parse(&mut |field| unknown.push(field))?;
        match unknown.iter().find(|field| !["apiVersion", "kind"].contains(&field.as_str())) {
            Some(field) => Err(manifest.fault(format_args!("{field}: is not a known field"))),
            None => Ok(parsed),
        }
    }

    /// Without what an API server, kubectl or Karpenter wrote into it.
    pub fn metadata(&self) -> Result<ObjectMeta, BadManifest> {
        #[derive(Deserialize)]
        struct Object {
            metadata: ObjectMeta,
            #[serde(rename = "spec")]
            _spec: serde_json::Value,
        }
        let ObjectMeta { name, labels, mut annotations, finalizers, .. } = self.parse::<Object>()?.metadata;
        annotations.iter_mut().for_each(|annotations| annotations.retain(|key, _| !is_bookkeeping(key)));
        annotations.take_if(|annotations| annotations.is_empty());
        Ok(ObjectMeta { name, labels, annotations, finalizers, ..ObjectMeta::default() })
    }
}

pub fn warn(manifest: &Manifest, text: impl Display) {
    output::note(format_args!("warning: {}", output::plain(&manifest.fault(text).to_string())));
}

pub fn v1_object(group: &str, kind: &str, metadata: &ObjectMeta, spec: serde_json::Value) -> serde_json::Value {
    json!({"apiVersion": format!("{group}/v1"), "kind": kind, "metadata": metadata, "spec": spec})
}

fn is_bookkeeping(annotation: &str) -> bool {
    let is_hash = annotation.ends_with("-hash") || annotation.ends_with("-hash-version");
    annotation == LAST_APPLIED
        || annotation.starts_with("compatibility.karpenter.sh/")
        || (annotation.starts_with("karpenter.") && is_hash)
}
