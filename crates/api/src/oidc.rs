//! An OpenID Connect issuer that a cluster trusts.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::schema::rule;

const WORD: &str = "^[-._:/@a-zA-Z0-9]{1,253}$";

/// An OpenID Connect issuer whose ID tokens it accepts. Their users have no rights until RBAC gives them some.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Oidc {
    /// An HTTPS URL, exactly as in the tokens' claim iss. The API server must be able to reach it.
    #[serde(rename = "issuerURL")]
    #[schemars(length(max = 1024), pattern(r"^https://[-.:\[\]a-zA-Z0-9]+(/[-._~/a-zA-Z0-9]*)?$"))]
    pub issuer_url: String,
    /// The audience that a token must have.
    #[serde(rename = "clientID")]
    #[schemars(pattern(WORD))]
    pub client_id: String,
    /// Absent: sub.
    #[schemars(pattern(WORD))]
    pub username_claim: Option<String>,
    /// Absent: its users have no groups.
    #[schemars(pattern(WORD))]
    pub groups_claim: Option<String>,
    /// Goes before each user and group, so that none can pass for one of Kubernetes' own.
    #[serde(default = "usual_prefix")]
    #[schemars(length(max = 64), pattern("^[-.a-z0-9]+:$"))]
    #[schemars(extend("x-kubernetes-validations" = rule("!(self in ['system:', 'kubeadm:'])", "is Kubernetes' own")))]
    pub prefix: String,
    /// Claims that a token must have, with these values.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "claims")]
    pub required_claims: BTreeMap<String, String>,
    /// The issuer's, as PEM. Absent: the usual ones.
    #[schemars(length(max = 32768), pattern("-----BEGIN CERTIFICATE-----"))]
    pub certificate_authority: Option<String>,
}

fn usual_prefix() -> String {
    "oidc:".to_owned()
}

/// They become flags, in which a pod would expand `$(NAME)`.
fn claims(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
    schemars::json_schema!({
        "type": "object",
        "maxProperties": 16,
        "additionalProperties": {"type": "string", "pattern": WORD},
        "x-kubernetes-validations": rule(&format!("self.all(name, name.matches('{WORD}'))"), "has a bad name"),
    })
}
