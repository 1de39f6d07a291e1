//! A database that control planes share.

use k8s_openapi::ByteString;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::ValidationRule;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::condition::Condition;
use crate::quantity::Size;
use crate::schema::rule;

/// The one that a control plane gets if it names none.
pub const DEFAULT_DATA_STORE: &str = "default";

/// A database in which each control plane has credentials and data of its own.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, CustomResource, JsonSchema)]
#[kube(group = "kamaji.clastix.io", version = "v1alpha1", kind = "DataStore", status = "DataStoreStatus")]
#[kube(category = "kamaji", doc = "A database in which each control plane has credentials and data of its own.")]
#[kube(printcolumn = r#"{"name": "Driver", "type": "string", "jsonPath": ".spec.driver"}"#)]
#[kube(printcolumn = r#"{"name": "Ready", "type": "boolean", "jsonPath": ".status.ready"}"#)]
#[kube(printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#)]
#[schemars(extend("x-kubernetes-validations" = DataStoreSpec::rules()))]
#[serde(rename_all = "camelCase")]
pub struct DataStoreSpec {
    /// It cannot be changed. NATS is accepted but not supported: such a DataStore is never Ready.
    #[schemars(extend("x-kubernetes-validations" = rule("self == oldSelf", "cannot be changed")))]
    pub driver: Driver,
    /// As host:port. Of an SQL database, only the first is used.
    #[schemars(length(min = 1, max = 32), inner(pattern(r"^[-._:\[\]a-zA-Z0-9]+:[0-9]{1,5}$")))]
    pub endpoints: Vec<String>,
    /// An administrator, who may create users and databases.
    pub basic_auth: Option<BasicAuth>,
    /// The certificates with which it is reached. An etcd needs them, unless it is the embedded one.
    pub tls_config: Option<TlsConfig>,
    /// Marks the etcd that `slipway up` runs, whose keys are in the state directory.
    pub embedded: Option<bool>,
    /// The most that each control plane's objects may take together, such as 1Gi. Absent: no limit.
    pub tenant_quota: Option<Size>,
    /// An etcd's --quota-backend-bytes. With it, Slipway compacts and defragments that etcd.
    pub capacity: Option<Size>,
}

impl DataStoreSpec {
    fn rules() -> Vec<ValidationRule> {
        let has_keys = "has(self.tlsConfig) && has(self.tlsConfig.certificateAuthority.privateKey) \
                        && has(self.tlsConfig.clientCertificate)";
        [
            rule(
                &format!("self.driver != 'etcd' || has(self.embedded) || ({has_keys})"),
                "etcd needs tlsConfig.certificateAuthority.privateKey and tlsConfig.clientCertificate",
            ),
            rule("self.driver == 'etcd' || has(self.tlsConfig) || has(self.basicAuth)", "give basicAuth or tlsConfig"),
            rule("self.driver == 'etcd' || !has(self.capacity)", "only etcd can have a capacity"),
        ]
        .concat()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Driver {
    #[default]
    #[serde(rename = "etcd")]
    Etcd,
    MySQL,
    PostgreSQL,
    #[serde(rename = "NATS")]
    Nats,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct BasicAuth {
    /// The administrator's name, inline or from a Secret.
    pub username: Content,
    /// The administrator's password, inline or from a Secret. Control planes get passwords of their own.
    pub password: Content,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TlsConfig {
    /// With etcd, its key signs each control plane's client certificate.
    pub certificate_authority: CertificateAuthority,
    /// An administrator's.
    pub client_certificate: Option<ClientCertificate>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CertificateAuthority {
    /// As PEM. The server's certificate is checked against it.
    pub certificate: Content,
    /// As PEM. Only etcd needs it.
    pub private_key: Option<Content>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClientCertificate {
    /// As PEM. In etcd its user needs the role root. With SQL, each control plane gets a copy.
    pub certificate: Content,
    /// That certificate's key, as PEM.
    pub private_key: Content,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = rule(
    "has(self.content) || has(self.secretReference)",
    "give content or secretReference",
)))]
#[serde(rename_all = "camelCase")]
pub struct Content {
    /// In base 64. It wins over secretReference.
    #[schemars(with = "Option<String>", extend("format" = "byte"))]
    pub content: Option<ByteString>,
    /// A key of a Secret that has the value. A change of it is followed within 30 s.
    pub secret_reference: Option<SecretKey>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SecretKey {
    /// The Secret's name.
    #[serde(default)]
    pub name: String,
    /// The Secret's namespace, since a DataStore has none.
    #[serde(default)]
    pub namespace: String,
    /// The key within the Secret.
    #[schemars(length(min = 1))]
    pub key_path: String,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct DataStoreStatus {
    /// Its settings can be read, and it answers.
    pub ready: bool,
    /// Control planes, as namespace/name.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub used_by: Vec<String>,
    /// The generation of the spec that was last checked.
    pub observed_generation: Option<i64>,
    /// Ready, which is checked every 30 s, and has the cause while it is false.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}
