//! The real kubectl, with a kubeconfig that Slipway printed.

use std::io::Write;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::Value;
use slipway_operator::OUTDATED_CALL;

use crate::{PATIENCE, eventually, outcome, until};

pub struct Kubectl {
    program: PathBuf,
    kubeconfig: PathBuf,
}

impl Kubectl {
    pub fn new(program: PathBuf, kubeconfig: PathBuf) -> Self {
        Self { program, kubeconfig }
    }

    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// `line` is split at spaces; `last` is passed whole. What the pinned etcd refuses for a neighbour is repeated.
    pub fn attempt(&self, line: &str, last: &[&str], input: &[u8]) -> Result<String, String> {
        loop {
            match self.attempt_once(line, last, input) {
                Err(complaint) if complaint.contains(OUTDATED_CALL) => {}
                outcome => return outcome,
            }
        }
    }

    fn attempt_once(&self, line: &str, last: &[&str], input: &[u8]) -> Result<String, String> {
        let mut command = Command::new("timeout");
        command.arg(PATIENCE.as_secs().to_string()).arg(&self.program);
        command.args(line.split(' ')).args(last).env("KUBECONFIG", &self.kubeconfig);
        command.env("KUBECACHEDIR", self.kubeconfig.with_extension("cache"));
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        // It may refuse without reading.
        let _ = child.stdin.take().unwrap().write_all(input);
        outcome(child.wait_with_output().unwrap()).map_err(|(_, complaint)| complaint)
    }

    pub fn try_run(&self, line: &str) -> Result<String, String> {
        self.attempt(line, &[], b"")
    }

    #[track_caller]
    pub fn run(&self, line: &str) -> String {
        self.try_run(line).unwrap()
    }

    pub fn try_apply(&self, manifest: &Value) -> Result<String, String> {
        self.attempt("apply -f -", &[], manifest.to_string().as_bytes())
    }

    #[track_caller]
    pub fn apply(&self, manifest: &Value) {
        self.try_apply(manifest).unwrap();
    }

    #[track_caller]
    pub fn patch(&self, what: &str, patch: Value) {
        self.attempt(&format!("patch {what} --type=merge -p"), &[&patch.to_string()], b"").unwrap();
    }

    /// One object, or a list with `items`; null if it cannot be had.
    pub fn get(&self, what: &str) -> Value {
        self.try_run(&format!("get {what} -o json")).map_or(Value::Null, |text| serde_json::from_str(&text).unwrap())
    }

    #[track_caller]
    pub fn names(&self, what: &str) -> Vec<String> {
        let listed = self.run(&format!("get {what} -o name"));
        listed.lines().map(|line| line.split_once('/').unwrap().1.to_owned()).collect()
    }

    /// Runs a shell script in a pod.
    pub fn exec(&self, pod: &str, script: &str) -> Result<String, String> {
        self.attempt(&format!("exec {pod} -- sh -c"), &[script], b"")
    }

    /// Waits until a pod is Ready, and returns it.
    #[track_caller]
    pub fn ready_pod(&self, name: &str) -> Value {
        let is_ready = |pod: &Value| pod["status"]["containerStatuses"][0]["ready"] == true;
        until(&format!("pod {name} is ready"), || self.get(&format!("pod {name}")), is_ready)
    }

    /// Waits until a Service has a load balancer, and returns where its first port answers.
    #[track_caller]
    pub fn balancer(&self, name: &str) -> SocketAddr {
        eventually(&format!("Service {name} has an address"), || {
            let service = self.get(&format!("service {name}"));
            let ip = service["status"]["loadBalancer"]["ingress"][0]["ip"].as_str().unwrap_or_default();
            format!("{ip}:{}", service["spec"]["ports"][0]["port"]).parse().map_err(|_| service.clone())
        })
    }

    /// Waits for an event whose message contains `text`.
    #[track_caller]
    pub fn expect_event(&self, object: &str, text: &str) {
        let look = || self.run(&format!("get events --field-selector involvedObject.name={object}"));
        until(&format!("{object} has an event that says {text:?}"), look, |events| events.contains(text));
    }
}
