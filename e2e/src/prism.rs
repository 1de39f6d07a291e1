//! A fake Prism Central: the server in `e2e/prism`, which judges every request and injects faults.
//!
//! A `call` is a pattern for a method and a path without `/api/<namespace>/<version>`, such as `GET /ahv/config/vms/*`.

use std::fs;
use std::path::PathBuf;

use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair};
use serde_json::{Value, json};

use crate::imitation::{Imitation, python};
use crate::{Slipway, outcome, shared_data};

pub const USERNAME: &str = "not-a-real-user";
pub const PASSWORD: &str = "not-a-real-password";
pub const API_KEY: &str = "not-a-real-api-key";
pub const ELEMENTS: [&str; 2] = ["pe-a", "pe-b"];
pub const IMAGE: &str = "debian";
pub const SUBNET: &str = "lan";
pub const RECORDINGS: &str = "nutanix/recorded";
const ENVIRONMENT: &str = "python-prism";

/// The newest that it serves.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Version {
    /// As in the recordings: no answer to `OPTIONS`, and only the older shape of NIC.
    V4_0,
    V4_2,
}

impl Version {
    pub fn name(self) -> &'static str {
        match self {
            Self::V4_0 => "v4.0",
            Self::V4_2 => "v4.2",
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Vm,
    Cluster,
    Host,
    Subnet,
    Image,
    Category,
    Task,
}

impl Kind {
    fn name(self) -> String {
        format!("{self:?}")
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    Status(u16),
    HtmlNotFound,
    /// Until [`Prism::heal`], which closes the connection. The call has no effect.
    Hang,
    /// The call has its effect, and then its connection is closed.
    LostReply,
    /// The call is accepted, and its task fails.
    EtagMismatch,
    /// The same.
    OutOfMemory,
}

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    pub path: String,
    pub query: Value,
    pub request_id: Option<String>,
    /// `basic`, `key` or `session`; empty if it was not let in.
    pub login: String,
    pub body: Value,
    /// 0 if it got no reply.
    pub status: u16,
}

/// HTTPS on 127.0.0.1. Dropping it fails the test if it got a request that a real one would refuse.
pub struct Prism {
    pub port: u16,
    /// As PEM. Like the factory's, it is self-signed and says that it is an authority.
    pub certificate: String,
    /// Of the certificate's DER, in hex.
    pub sha256: String,
    identity: PathBuf,
    server: Imitation,
}

impl Prism {
    /// It is empty, limits rates, and accepts [`USERNAME`] with [`PASSWORD`], and [`API_KEY`].
    pub fn start(host: &Slipway, version: Version) -> Self {
        let mut params = CertificateParams::new(["127.0.0.1", "localhost"].map(str::to_owned)).unwrap();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let key = KeyPair::generate().unwrap();
        let certificate = params.self_signed(&key).unwrap();
        let sha256 = slipway_programs::sha256(certificate.der());
        let identity = host.path(&format!("prism-{sha256}.pem"));
        fs::write(&identity, certificate.pem() + &key.serialize_pem()).unwrap();

        let mut command = python(ENVIRONMENT, "prism/main.py");
        command.arg(version.name()).arg(&identity);
        let (server, port) = Imitation::start("Prism Central", command);
        let prism = Self { port: port.parse().unwrap(), certificate: certificate.pem(), sha256, identity, server };
        prism.accept(Some((USERNAME, PASSWORD)), Some(API_KEY));
        prism
    }

    /// Adds Prism Central's own cluster, [`IMAGE`] and the [`ELEMENTS`]. Each of those has two hosts of 64 GiB, and a [`SUBNET`] of its
    /// own that hands out addresses of the [LAN](crate::lan).
    pub fn furnish(&self) {
        self.server.order(json!(["furnish"]));
    }

    /// Adds the recorded VMs, clusters and hosts. Without the recordings, it says that its test is skipped.
    pub fn load_recordings(&self) -> bool {
        let Some(dir) = shared_data(RECORDINGS) else { return false };
        for (kind, name) in [
            (Kind::Host, "01-clustermgmt-v4.0-config-hosts"),
            (Kind::Cluster, "02-clustermgmt-v4.0-config-clusters"),
            (Kind::Vm, "03-vmm-v4.0-ahv-config-vms"),
        ] {
            let recording = fs::read(dir.join(format!("refresher-{name}.json"))).unwrap();
            self.put_all(kind, items(serde_json::from_slice::<Value>(&recording).unwrap()["body"]["data"].take()));
        }
        true
    }

    /// Replaces the credentials that it accepts, and ends every session.
    pub fn accept(&self, login: Option<(&str, &str)>, api_key: Option<&str>) {
        self.server.order(json!(["accept", login, api_key]));
    }

    pub fn end_sessions(&self) {
        self.server.order(json!(["end_sessions"]));
    }

    /// Stores it as it is, and returns its `extId`, which is made up if it has none.
    pub fn put(&self, kind: Kind, entity: Value) -> String {
        text(&self.server.order(json!(["put", kind.name(), entity])))
    }

    pub fn put_all(&self, kind: Kind, entities: Vec<Value>) -> Vec<String> {
        items(self.server.order(json!(["put_all", kind.name(), entities]))).iter().map(text).collect()
    }

    /// With a merge patch.
    #[track_caller]
    pub fn patch(&self, kind: Kind, id: &str, patch: Value) {
        self.server.order(json!(["patch", kind.name(), id, patch]));
    }

    #[track_caller]
    pub fn remove(&self, kind: Kind, id: &str) {
        self.server.order(json!(["remove", kind.name(), id]));
    }

    /// Null if there is none.
    pub fn get(&self, kind: Kind, id: &str) -> Value {
        self.server.order(json!(["get", kind.name(), id]))
    }

    /// Oldest first, with those that are hidden.
    pub fn all(&self, kind: Kind) -> Vec<Value> {
        items(self.server.order(json!(["all", kind.name()])))
    }

    #[track_caller]
    pub fn id_of(&self, kind: Kind, name: &str) -> String {
        text(&self.server.order(json!(["id_of", kind.name(), name])))
    }

    /// A running VM with a NIC for each address. It is not stored.
    #[track_caller]
    pub fn vm_like(&self, name: &str, element: &str, addresses: &[&str]) -> Value {
        self.server.order(json!(["vm_like", name, element, addresses]))
    }

    #[track_caller]
    pub fn add_vm(&self, name: &str, element: &str, addresses: &[&str]) -> String {
        self.put(Kind::Vm, self.vm_like(name, element, addresses))
    }

    /// As it was sent when the VM was created.
    #[track_caller]
    pub fn user_data(&self, vm: &str) -> String {
        text(&self.server.order(json!(["sent_to_guest", vm, "cloudInitScript/value"])))
    }

    #[track_caller]
    pub fn metadata(&self, vm: &str) -> Value {
        serde_json::from_str(&text(&self.server.order(json!(["sent_to_guest", vm, "metadata"])))).unwrap()
    }

    pub fn requests(&self, call: &str) -> Vec<Request> {
        let request = |mut one: Value| Request {
            method: text(&one["method"]),
            path: text(&one["path"]),
            query: one["query"].take(),
            request_id: one["request_id"].as_str().map(str::to_owned),
            login: text(&one["login"]),
            body: one["body"].take(),
            status: one["status"].as_u64().unwrap() as u16,
        };
        items(self.server.order(json!(["requests", call]))).into_iter().map(request).collect()
    }

    pub fn count(&self, call: &str) -> usize {
        self.server.order(json!(["count", call])).as_u64().unwrap() as usize
    }

    pub fn reset_requests(&self) {
        self.server.order(json!(["reset_requests"]));
    }

    /// How many requests have exceeded a rate limit.
    pub fn throttled(&self) -> usize {
        self.server.order(json!(["throttled"])).as_u64().unwrap() as usize
    }

    /// For the next `times` calls that match, or until [`Self::heal`].
    pub fn inject(&self, call: &str, fault: Fault, times: usize) {
        let fault = if let Fault::Status(status) = fault { json!(status) } else { json!(format!("{fault:?}")) };
        self.server.order(json!(["inject", call, fault, times]));
    }

    pub fn heal(&self) {
        self.server.order(json!(["heal"]));
    }

    /// VMs that are created from now on are in no list and are "not found", until this is switched off.
    pub fn hide_new_vms(&self, hides: bool) {
        self.server.order(json!(["hide_new_vms", hides]));
    }

    /// Held tasks keep running and have no effect. Others are done when first asked about, or after 0.2 s.
    pub fn hold_tasks(&self, holds: bool) {
        self.server.order(json!(["hold_tasks", holds]));
    }

    pub fn forget_request_ids(&self) {
        self.server.order(json!(["forget_request_ids"]));
    }

    /// Of NICs, and of each NIC's secondary and learned addresses.
    pub fn reverse_addresses(&self, reverses: bool) {
        self.server.order(json!(["reverse_addresses", reverses]));
    }

    pub fn limit_rates(&self, limits: bool) {
        self.server.order(json!(["limit_rates", limits]));
    }

    /// Why requests were refused as faulty. Those that are taken do not fail the test.
    pub fn take_violations(&self) -> Vec<String> {
        self.server.take_violations()
    }

    /// Runs a class of `e2e/prism/checks.py` against it.
    #[track_caller]
    pub fn check(&self, class: &str, recordings: Option<PathBuf>) {
        let mut checks = python(ENVIRONMENT, "prism/checks.py");
        checks.arg(self.port.to_string()).arg(&self.identity).args([USERNAME, PASSWORD, API_KEY]);
        checks.arg(recordings.unwrap_or_default()).arg(class);
        if let Err((_, report)) = outcome(checks.output().unwrap()) {
            panic!("{report}");
        }
    }
}

#[track_caller]
fn text(value: &Value) -> String {
    value.as_str().unwrap().to_owned()
}

#[track_caller]
fn items(value: Value) -> Vec<Value> {
    serde_json::from_value(value).unwrap()
}

/// In the format of Nutanix's own controllers. `kind` is `basic_auth` or `api_key`.
pub fn credentials_secret(namespace: &str, name: &str, kind: &str, fields: Value) -> Value {
    let data = json!({"credentials": json!([{"type": kind, "data": {"prismCentral": fields}}]).to_string()});
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name, "namespace": namespace}, "stringData": data})
}
