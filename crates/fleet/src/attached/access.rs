//! The part of a kubeconfig that is safe to take from a user. The rest could make Slipway run a program, read its own
//! files, or send credentials elsewhere.
//!
//! No error quotes the kubeconfig, which holds keys.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::Uri;
use kube::client::ClientBuilder;
use kube::config::AuthInfo;
use kube::{Client, Config};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde_json::{Value, json};
use slipway_api::names::MANAGER;
use tower::timeout::TimeoutLayer;

/// How long the server may take to start its answer.
const ANSWER_LIMIT: Duration = Duration::from_secs(15);
const AUTHORITY: &str = "certificate-authority-data";
const CERTIFICATE: &str = "client-certificate-data";
const KEY: &str = "client-key-data";
const TOKEN: &str = "token";
const SERVER: &str = "server";
const SERVER_NAME: &str = "tls-server-name";
/// They change nothing about who is reached, or as whom.
const HARMLESS: [&str; 2] = ["extensions", "disable-compression"];

/// One server, and inline credentials for it.
#[derive(Clone, PartialEq)]
pub struct Access {
    cluster: Value,
    user: Value,
}

impl Access {
    /// Reads the named context, or else the current one.
    pub fn parse(kubeconfig: &[u8], context: Option<&str>) -> Result<Self> {
        let config: Value = serde_saphyr::from_slice(kubeconfig).ok().context("it is not one YAML document")?;
        let entry = |kind: &str, name: Option<&str>| {
            let mut all = config[format!("{kind}s")].as_array().into_iter().flatten();
            all.find(|entry| name.is_some() && entry["name"].as_str() == name).map(|entry| &entry[kind])
        };
        let chosen = entry("context", context.or(config["current-context"].as_str()))
            .context(if context.is_some() { "it has no context of that name" } else { "it has no current context" })?;
        let part = |kind: &str, allowed: &[&str]| {
            inline_fields(
                entry(kind, chosen[kind].as_str()).with_context(|| format!("its context has no {kind}"))?,
                allowed,
            )
        };
        let access = Self {
            cluster: part("cluster", &[SERVER, SERVER_NAME, AUTHORITY])?,
            user: part("user", &[CERTIFICATE, KEY, TOKEN])?,
        };
        access.config().map(|_| access)
    }

    pub fn server(&self) -> &str {
        self.cluster[SERVER].as_str().unwrap_or_default()
    }

    pub fn server_name(&self) -> Option<&str> {
        self.cluster[SERVER_NAME].as_str()
    }

    /// A kubeconfig with nothing else, whose cluster, user and context are called `name`.
    pub fn kubeconfig(&self, name: &str) -> Value {
        json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": name, "cluster": self.cluster}],
            "users": [{"name": name, "user": self.user}],
            "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
            "current-context": name,
        })
    }

    pub fn client(&self) -> Result<Client> {
        let builder = ClientBuilder::try_from(self.config()?).ok().context("its certificates or key cannot be used")?;
        Ok(builder.with_layer(&TimeoutLayer::new(ANSWER_LIMIT)).build())
    }

    fn config(&self) -> Result<Config> {
        let is_plain = |url: &Uri| {
            url.scheme_str() == Some("https") && url.query().is_none() && !self.server().contains(['@', '#'])
        };
        let url = self.server().parse().ok().filter(is_plain);
        let mut config = Config::new(url.context("its server must be an https:// URL with no user or query")?);
        let text = |part: &Value, field: &str| part[field].as_str().map(str::to_owned);
        if let Some(encoded) = text(&self.cluster, AUTHORITY) {
            let pem = STANDARD.decode(encoded.replace(char::is_whitespace, "")).unwrap_or_default();
            let roots = Vec::from_iter(CertificateDer::pem_slice_iter(&pem).flatten().map(|der| der.to_vec()));
            ensure!(!roots.is_empty(), "its {AUTHORITY} is not PEM in base 64");
            config.root_cert = Some(roots);
        }
        let [certificate, key, token] = [CERTIFICATE, KEY, TOKEN].map(|field| text(&self.user, field));
        ensure!(
            certificate.is_some() == key.is_some() && (key.is_some() || token.is_some()),
            "its user needs a {TOKEN}, or both {CERTIFICATE} and {KEY}"
        );
        ensure!(
            token.iter().flat_map(|token| token.chars()).all(|character| character.is_ascii_graphic()),
            "its {TOKEN} has spaces or line breaks"
        );
        config.auth_info = AuthInfo {
            client_certificate_data: certificate,
            client_key_data: key.map(Into::into),
            token: token.map(Into::into),
            ..AuthInfo::default()
        };
        config.tls_server_name = text(&self.cluster, SERVER_NAME);
        config.headers.push((http::header::USER_AGENT, http::HeaderValue::from_static(MANAGER)));
        // Controllers retry by themselves, after another look.
        config.default_retry = false;
        Ok(config)
    }
}

fn inline_fields(part: &Value, allowed: &[&str]) -> Result<Value> {
    let mut kept = json!({});
    let is_set = |value: &Value| !value.is_null() && *value != false && *value != "";
    for (field, value) in part.as_object().into_iter().flatten().filter(|(_, value)| is_set(value)) {
        match field.as_str() {
            name if allowed.contains(&name) => {
                ensure!(value.is_string(), "its {name} is not a string");
                kept[name] = value.clone();
            }
            name if HARMLESS.contains(&name) => {}
            "exec" | "auth-provider" => {
                bail!("it uses {field}, and Slipway runs no credential plugin; give the token of a ServiceAccount")
            }
            "certificate-authority" | "client-certificate" | "client-key" | "tokenFile" => {
                bail!(
                    "its {field} is a file path; credentials must be inline, as from `kubectl config view --minify --flatten`"
                )
            }
            "proxy-url"
            | "insecure-skip-tls-verify"
            | "username"
            | "password"
            | "as"
            | "as-uid"
            | "as-groups"
            | "as-user-extra" => bail!("it uses {field}, which is not allowed"),
            _ => bail!("it has an unknown field beside {}", allowed.join(", ")),
        }
    }
    Ok(kept)
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECRET: &str = "hunter2";

    fn parse(cluster: Value, user: Value) -> Result<Access> {
        let mut config = Access { cluster, user }.kubeconfig("own");
        config["users"].as_array_mut().unwrap().push(json!({"name": "unused", "user": {"exec": {"command": "x"}}}));
        Access::parse(config.to_string().as_bytes(), None)
    }

    #[test]
    fn only_the_inline_part_of_one_context_is_kept() {
        let (cluster, user) = (json!({SERVER: "https://example.invalid:6443/prefix"}), json!({TOKEN: SECRET}));
        let mut given = cluster.clone();
        (given["extensions"], given["insecure-skip-tls-verify"]) = (json!([{}]), json!(false));
        assert!(parse(given, user.clone()).unwrap() == Access { cluster, user });
    }

    #[test]
    fn the_rest_is_refused_by_name_and_never_quoted() {
        let with = |field: &str, value: &str, mut part: Value| {
            part[field] = json!(value);
            part
        };
        let (cluster, user) = (json!({SERVER: "https://example.invalid"}), json!({TOKEN: SECRET}));
        let of_user = ["exec", "auth-provider", "tokenFile", "client-key", "client-certificate", "password", "as", KEY]
            .map(|field| (field, parse(cluster.clone(), with(field, SECRET, user.clone()))));
        let of_cluster = ["certificate-authority", "proxy-url", "insecure-skip-tls-verify", AUTHORITY, SERVER]
            .map(|field| (field, parse(with(field, SECRET, cluster.clone()), user.clone())));
        let others = [
            ("https://", parse(json!({SERVER: "http://example.invalid"}), user.clone())),
            ("no user", parse(json!({SERVER: format!("https://me:{SECRET}@example.invalid")}), user.clone())),
            ("unknown field", parse(cluster.clone(), with(SECRET, "x", user.clone()))),
            ("YAML", Access::parse(format!("token: [{SECRET}").as_bytes(), None)),
            ("no current context", Access::parse(SECRET.as_bytes(), None)),
        ];
        for (cause, outcome) in of_user.into_iter().chain(of_cluster).chain(others) {
            let error = format!("{:#}", outcome.err().unwrap());
            assert!(error.contains(cause) && !error.contains(SECRET), "{cause}: {error}");
        }
    }
}
