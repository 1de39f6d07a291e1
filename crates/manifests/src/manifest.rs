//! One object with its source, and errors that name both.

use std::fmt::Display;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde_json::Value;

#[derive(Clone, Debug, PartialEq)]
pub struct Manifest {
    /// A file's name, or wherever else it is from.
    pub source: Arc<str>,
    /// Has an `apiVersion` and a `kind`.
    pub object: Value,
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{place}: {cause}")]
pub struct BadManifest {
    place: String,
    cause: String,
}

impl BadManifest {
    /// Either part may quote the input, at any length.
    const LONGEST_PART: usize = 1000;

    pub(crate) fn new(place: impl Display, cause: impl Display) -> Self {
        let short = |text: String| text.chars().take(Self::LONGEST_PART).collect();
        Self { place: short(place.to_string()), cause: short(cause.to_string()) }
    }
}

impl Manifest {
    pub fn new(source: Arc<str>, object: Value) -> Result<Self, String> {
        match ["kind", "apiVersion"].into_iter().find(|key| object[key].as_str().is_none_or(str::is_empty)) {
            Some(key) => Err(format!("it has no {key}, so it is not a Kubernetes object")),
            None => Ok(Self { source, object }),
        }
    }

    pub fn api_version(&self) -> &str {
        self.object["apiVersion"].as_str().unwrap_or_default()
    }

    /// Empty for the core group.
    pub fn group(&self) -> &str {
        self.api_version().split_once('/').map_or("", |(group, _)| group)
    }

    pub fn kind(&self) -> &str {
        self.object["kind"].as_str().unwrap_or_default()
    }

    pub fn name(&self) -> Option<&str> {
        self.metadata("name")
    }

    pub fn namespace(&self) -> Option<&str> {
        self.metadata("namespace")
    }

    pub fn metadata(&self, key: &str) -> Option<&str> {
        self.object["metadata"][key].as_str().filter(|text| !text.is_empty())
    }

    /// Reads it as `T`. `unknown` is given the path of each field that `T` does not have.
    pub fn parse<T: DeserializeOwned>(&self, unknown: &mut dyn FnMut(String)) -> Result<T, BadManifest> {
        let mut note = |path: serde_ignored::Path| unknown(field_name(&path));
        serde_path_to_error::deserialize(serde_ignored::Deserializer::new(&self.object, &mut note)).map_err(|error| {
            let cause = error.inner().to_string();
            let is_unquoted = cause.ends_with("expected a string") && cause.contains('`');
            self.fault(format_args!("{}: {cause}{}", error.path(), if is_unquoted { "; put it in quotes" } else { "" }))
        })
    }

    /// An error in this object. `cause` should start with the field.
    pub fn fault(&self, cause: impl Display) -> BadManifest {
        let namespace = self.namespace().map(|namespace| format!("{namespace}/")).unwrap_or_default();
        let name = self.name().or(self.metadata("generateName")).unwrap_or("(no name)");
        BadManifest::new(format_args!("{}: {} {namespace}{name}", self.source, self.kind()), cause)
    }
}

fn field_name(path: &serde_ignored::Path) -> String {
    use serde_ignored::Path;
    match path {
        Path::Root => String::new(),
        Path::Seq { parent, index } => format!("{}[{index}]", field_name(parent)),
        Path::Map { parent: Path::Root, key } => key.clone(),
        Path::Map { parent, key } => format!("{}.{key}", field_name(parent)),
        Path::Some { parent } | Path::NewtypeStruct { parent } | Path::NewtypeVariant { parent } => field_name(parent),
    }
}
