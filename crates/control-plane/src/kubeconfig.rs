//! The kubeconfigs that Slipway hands out: one cluster, one client certificate.

use anyhow::{Context, Result};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use crate::pki::Pair;

pub struct Kubeconfig {
    pub server: String,
    pub server_name: Option<String>,
    pub authority: String,
    pub user: Pair,
}

impl Kubeconfig {
    /// As YAML, with `name` for its cluster, user and context.
    pub fn render(&self, name: &str) -> Result<String> {
        let mut cluster = json!({"server": self.server, "certificate-authority-data": encode(&self.authority)});
        if let Some(server_name) = &self.server_name {
            cluster["tls-server-name"] = json!(server_name);
        }
        yaml(&json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": name, "cluster": cluster}],
            "users": [{"name": name, "user": {
                "client-certificate-data": encode(&self.user.certificate),
                "client-key-data": encode(&self.user.key),
            }}],
            "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
            "current-context": name,
        }))
    }

    /// Reads what [`Self::render`] or Kamaji wrote.
    pub fn parse(text: &str) -> Result<Self> {
        // The parser's own message would quote the text, which holds a key.
        let config: Value = serde_saphyr::from_str(text).ok().context("a kubeconfig is not YAML")?;
        let field = |path: &str| config.pointer(path).and_then(Value::as_str).with_context(|| format!("no {path}"));
        let decoded = |path: &str| anyhow::Ok(String::from_utf8(STANDARD.decode(field(path)?)?)?);
        Ok(Self {
            server: field("/clusters/0/cluster/server")?.to_owned(),
            server_name: field("/clusters/0/cluster/tls-server-name").ok().map(str::to_owned),
            authority: decoded("/clusters/0/cluster/certificate-authority-data")?,
            user: Pair {
                certificate: decoded("/users/0/user/client-certificate-data")?,
                key: decoded("/users/0/user/client-key-data")?,
            },
        })
    }
}

pub fn encode(pem: &str) -> String {
    STANDARD.encode(pem)
}

/// Each value stays on the line of its key, where scripts look for it.
pub fn yaml(value: &Value) -> Result<String> {
    Ok(serde_saphyr::to_string_with_options(value, serde_saphyr::ser_options! { prefer_block_scalars: false })?)
}
