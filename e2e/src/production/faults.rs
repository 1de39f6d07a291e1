//! What a control plane must live through. Each returns when it is over.

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use slipway_api::names::SYSTEM_NAMESPACE;
use slipway_programs::Release;

use super::{Production, condition};
use crate::until;

impl Production {
    pub fn kill(&self, pod: &Value) {
        kill_process(Pid::from_raw(self.process_of(pod).cast_signed()).unwrap(), Signal::KILL).unwrap();
    }

    pub fn kill_the_leader(&self) {
        let holder = || self.hub.get(&format!("lease slipway -n {SYSTEM_NAMESPACE}"))["spec"]["holderIdentity"].take();
        let before = holder();
        self.kill(&self.holder("slipway"));
        until("another leads", holder, |now| now.is_string() && *now != before);
    }

    /// The one that leads, whose death costs an election.
    pub fn kill_an_etcd_member(&self) {
        let metrics =
            |pod: &String| format!("get --raw /api/v1/namespaces/{SYSTEM_NAMESPACE}/pods/{pod}:2381/proxy/metrics");
        let members = self.hub.names(&format!("pods -n {SYSTEM_NAMESPACE} -l app.kubernetes.io/name=slipway-etcd"));
        let leader =
            members.iter().find(|pod| self.hub.run(&metrics(pod)).contains("\netcd_server_is_leader 1")).unwrap();
        let look = || self.hub.get(&format!("pod {leader} -n {SYSTEM_NAMESPACE}"));
        let (pod, state) = (look(), |pod: &Value| pod["status"]["containerStatuses"][0].clone());
        self.kill(&pod);
        let is_back = |now: &Value| now["ready"] == true && now["restartCount"] != state(&pod)["restartCount"];
        until("the member is back", || state(&look()), is_back);
    }

    pub fn upgrade(&self, plane: &str) {
        let version = Release::newest().version;
        self.hub.patch(&format!("tcp {plane}"), json!({"spec": {"kubernetes": {"version": version}}}));
        self.until_plane(plane, "is upgraded", |status| status["kubernetesResources"]["version"]["version"] == version);
        self.settled(plane);
    }

    pub fn rotate_the_authority(&self, plane: &str) {
        self.hub.run(&format!("annotate --overwrite secret {plane}-ca certs.kamaji.clastix.io/rotate="));
        self.until_plane(plane, "has two authorities", |status| {
            condition(status, "AuthoritySettled")["status"] == "False"
        });
        self.settled(plane);
    }

    pub fn move_to(&self, plane: &str, store: &str) {
        self.hub.patch(&format!("tcp {plane}"), json!({"spec": {"dataStore": store}}));
        assert_eq!(self.settled(plane)["storage"]["dataStoreName"], store);
    }
}
