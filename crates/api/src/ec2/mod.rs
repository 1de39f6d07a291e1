//! Karpenter's `karpenter.k8s.aws` kinds, which live in each cluster, and the one model that all of them are read into.

mod class;
mod instance;
mod kubelet;
mod model;
mod patch;
mod rules;
mod status;
mod template;
mod terms;
#[cfg(test)]
mod tests;
mod validation;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

pub use class::*;
pub use instance::*;
pub use kubelet::Kubelet;
pub use model::NodeClass;
pub use patch::{hash_patch, status_patch};
pub use rules::{node_class_crd, node_template_crd};
pub use status::*;
pub use terms::*;
pub use validation::is_id;

pub const GROUP: &str = "karpenter.k8s.aws";

/// A template and a class of one name are different objects.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum ClassKind {
    #[serde(rename = "EC2NodeClass")]
    Ec2NodeClass,
    #[serde(rename = "AWSNodeTemplate")]
    AwsNodeTemplate,
}

impl ClassKind {
    pub const fn name(self) -> &'static str {
        match self {
            Self::Ec2NodeClass => "EC2NodeClass",
            Self::AwsNodeTemplate => "AWSNodeTemplate",
        }
    }

    pub fn from_name(name: &str) -> Option<Self> {
        [Self::Ec2NodeClass, Self::AwsNodeTemplate].into_iter().find(|kind| kind.name() == name)
    }

    /// The annotation that holds [`NodeClass::hash`].
    pub const fn hash_annotation(self) -> &'static str {
        match self {
            Self::Ec2NodeClass => "karpenter.k8s.aws/ec2nodeclass-hash",
            Self::AwsNodeTemplate => "karpenter.k8s.aws/nodetemplate-hash",
        }
    }

    /// The annotation that says how that hash was made.
    pub const fn hash_version_annotation(self) -> &'static str {
        match self {
            Self::Ec2NodeClass => "karpenter.k8s.aws/ec2nodeclass-hash-version",
            Self::AwsNodeTemplate => "karpenter.k8s.aws/nodetemplate-hash-version",
        }
    }
}

/// Reads the object at `path`. An unknown field is refused, since a node without it is not the one that was asked for.
fn parse<T: DeserializeOwned>(path: &str, object: &Value) -> Result<T, String> {
    if !object.is_object() {
        return Err(format!("{path}: is missing, or is not an object"));
    }
    let mut unknown = Vec::new();
    let mut note = |field: serde_ignored::Path| unknown.push(field.to_string().replace(".?", ""));
    let parsed = serde_path_to_error::deserialize(serde_ignored::Deserializer::new(without_nulls(object), &mut note));
    let parsed = parsed.map_err(|error| format!("{path}.{}: {}", error.path(), error.inner()))?;
    unknown.first().map_or(Ok(parsed), |field| Err(format!("{path}.{field}: is not a supported field")))
}

/// To an API server, a field that is null is absent.
pub fn without_nulls(value: &Value) -> Value {
    match value {
        Value::Object(fields) => {
            let present = fields.iter().filter(|(_, value)| !value.is_null());
            present.map(|(key, value)| (key.clone(), without_nulls(value))).collect()
        }
        Value::Array(items) => items.iter().map(without_nulls).collect(),
        scalar => scalar.clone(),
    }
}

/// A quantity, which the older kinds let be a bare number.
struct Amount(String);

impl<'de> Deserialize<'de> for Amount {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Value::deserialize(deserializer)? {
            Value::String(text) => Ok(Self(text)),
            Value::Number(number) => Ok(Self(number.to_string())),
            _ => Err(serde::de::Error::custom("must be a quantity, such as 2, 500m or 4Gi")),
        }
    }
}
