//! A light client, so that the start of kubectl is not part of any time.

use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use reqwest::blocking::Client;
use reqwest::{Certificate, Identity};
use serde_json::Value;

#[derive(Clone)]
pub struct Api {
    limit: Duration,
    client: Client,
    server: String,
}

impl Api {
    pub fn new(server: &str, authority: &[u8], identity: &[u8]) -> Self {
        slipway_programs::tls_provider();
        let builder = Client::builder().no_proxy().tls_certs_only(Certificate::from_pem_bundle(authority).unwrap());
        Self {
            client: builder.identity(Identity::from_pem(identity).unwrap()).build().unwrap(),
            server: server.to_owned(),
            limit: Duration::from_secs(30),
        }
    }

    pub fn from_kubeconfig(config: &Value) -> Self {
        let decoded = |field: &Value| STANDARD.decode(field.as_str().unwrap()).unwrap();
        let (cluster, user) = (&config["clusters"][0]["cluster"], &config["users"][0]["user"]);
        let identity = [decoded(&user["client-certificate-data"]), decoded(&user["client-key-data"])].concat();
        Self::new(cluster["server"].as_str().unwrap(), &decoded(&cluster["certificate-authority-data"]), &identity)
    }

    /// For [`Self::get`] and the calls that may fail.
    pub fn within(self, limit: Duration) -> Self {
        Self { limit, ..self }
    }

    pub fn get(&self, path: &str) -> Option<String> {
        let reply = self.client.get(format!("{}{path}", self.server)).timeout(self.limit).send();
        reply.ok()?.error_for_status().ok()?.text().ok()
    }

    pub fn list(&self, path: &str) -> Result<Vec<Value>, String> {
        let mut list: Value = serde_json::from_str(&self.get(path).ok_or(format!("{path} cannot be read"))?).unwrap();
        Ok(serde_json::from_value(list["items"].take()).unwrap())
    }

    /// The events from now on. `path` has a query.
    pub fn watch(&self, path: &str) -> impl Iterator<Item = Value> + use<> {
        let list: Value = serde_json::from_str(&self.get(path).unwrap()).unwrap();
        let url = format!(
            "{}{path}&watch=true&resourceVersion={}",
            self.server,
            list["metadata"]["resourceVersion"].as_str().unwrap()
        );
        serde_json::Deserializer::from_reader(self.client.get(url).send().unwrap()).into_iter().map(Result::unwrap)
    }

    /// The status, if there is an answer.
    pub fn attempt(&self, method: &str, path: &str, object: &Value) -> Option<u16> {
        let kind = if method == "PATCH" { "application/apply-patch+yaml" } else { "application/json" };
        let request =
            self.client.request(method.parse().unwrap(), format!("{}{path}", self.server)).timeout(self.limit);
        let reply = request.header("content-type", kind).body(object.to_string()).send().ok()?;
        Some((reply.status().as_u16(), reply.bytes()).0)
    }

    pub fn apply(&self, path: &str, object: &Value) -> Result<(), String> {
        match self.attempt("PATCH", &format!("{path}?fieldManager=test&force=true"), object) {
            Some(200 | 201) => Ok(()),
            status => Err(format!("applying {path}: {status:?}")),
        }
    }

    /// Whether the server acknowledged these steps of RFC 6902.
    pub fn patch(&self, path: &str, steps: &Value) -> bool {
        let request =
            self.client.patch(format!("{}{path}", self.server)).header("content-type", "application/json-patch+json");
        request.body(steps.to_string()).send().and_then(|reply| reply.error_for_status()?.bytes()).is_ok()
    }

    /// Of a request with no body.
    pub fn status(&self, method: &str, path: &str) -> u16 {
        let reply = self.client.request(method.parse().unwrap(), format!("{}{path}", self.server)).send().unwrap();
        let code = reply.status().as_u16();
        // So that the connection is used again. A watch that is allowed would never end.
        (code == 403).then(|| reply.bytes());
        code
    }

    /// Returns what is stored. A patch is a merge patch.
    pub fn write(&self, method: &str, path: &str, object: &Value) -> Value {
        let kind = if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        loop {
            let request = self.client.request(method.parse().unwrap(), format!("{}{path}", self.server));
            let reply = request.header("content-type", kind).body(object.to_string()).send().unwrap();
            if reply.status().is_success() {
                return serde_json::from_slice(&reply.bytes().unwrap()).unwrap();
            }
            let complaint = reply.text().unwrap();
            assert!(complaint.contains(slipway_operator::OUTDATED_CALL), "{path}: {complaint}");
        }
    }

    pub fn post(&self, path: &str, object: &Value) {
        self.write("POST", path, object);
    }
}

pub fn poll(what: &str, mut is_done: impl FnMut() -> bool) {
    let began = Instant::now();
    while !is_done() {
        assert!(began.elapsed() < crate::PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(25));
    }
}
