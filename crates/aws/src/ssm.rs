//! Parameters, by which images are published.

use serde::Deserialize;
use serde_json::json;

use crate::error::optional;
use crate::service::Service::Ssm;
use crate::{Aws, Result};

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Reply {
    parameter: Parameter,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Parameter {
    value: String,
}

impl Aws {
    /// An encrypted one is not decrypted.
    pub async fn parameter(&self, name: &str) -> Result<Option<String>> {
        let reply: Option<Reply> = optional(self.json(Ssm, "GetParameter", &json!({"Name": name})).await)?;
        Ok(reply.map(|reply| reply.parameter.value))
    }
}
