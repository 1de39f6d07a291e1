//! One reconcile of a living control plane: it is taken as far as it goes, and its status says how far that is.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde_json::{Value, json};
use slipway_api::TenantControlPlane;
use slipway_api::condition::{self, Finding, READY};
use slipway_api::kamaji::{
    ADDONS_READY, AUTHORITY_SETTLED, HONOURED, ROLLED_OUT, STORED, State, TenantControlPlaneSpec,
    TenantControlPlaneStatus,
};
use slipway_api::sleep::ASLEEP;
use slipway_operator::{Keeper, Key, Next, describe};

use super::{Connected, ControlPlanes, Held, takeover};
use crate::description::{self, Component, Description, Role};
use crate::hosting::{Disturbed, Obstacle, Progress, obstacle};
use crate::quota::Standing;
use crate::site::Overlay;
use crate::{Session, addons, approver, bootstrap, session};

/// How soon a hung API server, or a certificate near its end, is noticed.
const RECHECK: Duration = Duration::from_secs(60);
pub(super) const UNSETTLED: Duration = Duration::from_secs(2);
const SOON: Duration = Duration::from_millis(250);
/// The requests that have woken a cluster get the cores to themselves for this long, before its controllers start.
const HEAD_START: Duration = Duration::from_millis(300);

pub(super) struct Turn<'a> {
    pub planes: &'a ControlPlanes,
    /// With the status that has been written.
    pub plane: TenantControlPlane,
    /// As far as it is honoured.
    pub spec: TenantControlPlaneSpec,
    pub status: TenantControlPlaneStatus,
    pub standing: Standing,
    pub held: &'a mut Held,
}

impl<'a> Turn<'a> {
    pub fn new(planes: &'a ControlPlanes, plane: TenantControlPlane, held: &'a mut Held) -> Self {
        let (status, standing) = (plane.status.clone().unwrap_or_default(), planes.stores.standing_of(&plane));
        Self { planes, spec: plane.spec.clone(), status, standing, plane, held }
    }

    pub async fn take(mut self) -> Result<Next> {
        let (ready, outcome) = match self.advance().await.map_err(anyhow::Error::downcast) {
            Ok(()) => (Finding::yes(READY), Ok(self.next())),
            Err(Ok(Obstacle { finding, next })) => (finding, Ok(next)),
            // The object has changed, and the next turn starts from that.
            Err(Err(error)) if slipway_operator::status_code(&error) == Some(409) && self.is_outdated() => {
                return Err(error);
            }
            Err(Err(error)) => (Finding::no("Failed", describe(&error)), Err(error)),
        };
        let is_ready = ready.holds;
        self.status.kubernetes_resources.version.status = self.state(is_ready);
        if is_ready || self.spec.control_plane.deployment.replicas == 0 {
            self.status.observed_generation = self.plane.metadata.generation;
        }
        self.note(READY, ready);
        self.record().await?;
        if let Some(connected) = self.held.connected.as_ref().filter(|_| is_ready) {
            takeover::finish(&self.planes.objects, &self.plane, &connected.session).await?;
        }
        outcome
    }

    /// Writes the status, before anything is done that it must tell of after a crash.
    pub async fn record(&mut self) -> Result<()> {
        self.plane = self.planes.objects.set_status(&self.plane, self.status.clone()).await?;
        Ok(())
    }

    pub fn note(&mut self, kind: &str, finding: Finding) {
        condition::set(&mut self.status.conditions, kind, finding, self.plane.metadata.generation, Timestamp::now());
    }

    pub fn holds(&self, kind: &str) -> bool {
        condition::holds(&self.status.conditions, kind)
    }

    pub fn has_run(&self) -> bool {
        self.status.kubernetes_resources.version.version.is_some()
    }

    /// The connection that an earlier turn has made.
    pub fn session(&self) -> Option<Arc<Session>> {
        self.held.connected.as_ref().map(|connected| connected.session.clone())
    }

    fn is_outdated(&self) -> bool {
        let latest = self.planes.objects.get(&Key::of(&self.plane));
        latest.is_none_or(|latest| latest.metadata.resource_version != self.plane.metadata.resource_version)
    }

    async fn advance(&mut self) -> Result<()> {
        let (key, hosting) = (Key::of(&self.plane), &self.planes.hosting);
        self.honour();
        self.note_standing();
        self.continue_kamaji_s();
        self.register().await?;
        let (version, hindrance) = self.choose_version().await?;
        // Should it be woken at once, its clients are then held until it is ready again.
        if self.plane.is_asleep() && self.status.kubernetes_resources.version.status != State::Sleeping {
            self.status.kubernetes_resources.version.status = State::Sleeping;
            self.record().await?;
        }
        let is_waking = self.plane.is_dormant() && !self.plane.is_asleep();
        if !is_waking {
            self.planes.wakes.leave(&key);
        } else if !self.planes.wakes.admits(&key) {
            return Err(obstacle("Queued", "waiting for other control planes to wake", UNSETTLED));
        }
        let place = hosting.place(&self.plane, &self.planes.objects, &mut self.status).await?;
        self.status.site_endpoint = Some(place.for_nodes.to_string());
        let description = self.describe(version, place).await?;

        let (queue, poked) = (self.planes.queue.clone(), key.clone());
        let disturbed: Disturbed = Arc::new(move || queue.poke(poked.clone()));
        hosting.run(&self.plane, &description, &[Component::ApiServer], disturbed.clone()).await?;
        let progress = hosting.progress(&key, &description, &mut self.status);
        self.note(ROLLED_OUT, hindrance.unwrap_or_else(|| rollout(&progress)));
        if description.replicas() == 0 {
            return Err(self.rest(&description));
        }
        // Add-ons follow once no replica has the earlier version.
        let running = self.status.kubernetes_resources.version.version.as_ref().filter(|_| !progress.is_rolled_out);
        let version =
            running.and_then(|running| hosting.resolve(running).ok()).unwrap_or_else(|| description.version.clone());
        self.connect(&description, &version, disturbed.clone())?;
        self.wait_for_api_server(&description, &progress).await?;
        if is_waking && self.has_run() {
            hosting.admit_clients(&description);
            tokio::time::sleep(HEAD_START).await;
        }
        hosting.run(&self.plane, &description, &Component::ALL[1..], disturbed).await?;
        self.publish(&description);
        self.furnish().await?;
        hosting.admit_clients(&description);

        let progress = hosting.progress(&key, &description, &mut self.status);
        if !progress.is_serving {
            return Err(starting(progress, "waiting for a pod to become ready", SOON * 2));
        }
        let recorded = &mut self.status.kubernetes_resources.version;
        recorded.target.take_if(|target| *target == version);
        recorded.version = Some(version);
        if progress.is_rolled_out {
            self.erase_leftovers().await;
        }
        Ok(())
    }

    fn honour(&mut self) {
        self.planes.hosting.honour(&mut self.spec);
        let mut idle = Vec::new();
        differences("", &json!(self.plane.spec), &json!(self.spec), &mut idle);
        idle.extend(description::overrule(&mut self.spec));
        let finding = Finding::no("WithoutEffect", format!("without effect here: {}", idle.join(", ")));
        self.note(HONOURED, if idle.is_empty() { Finding::yes(HONOURED) } else { finding });
    }

    fn rest(&mut self, description: &Description) -> anyhow::Error {
        self.held.connected = None;
        if self.planes.sessions.lock().remove(&Key::of(&self.plane)).is_some() {
            (self.planes.on_session)(&self.plane);
        }
        let pause = if self.status.storage.moving.is_some() { SOON } else { RECHECK };
        match description.is_stopped {
            _ if self.plane.is_asleep() && self.status.storage.moving.is_none() => {
                Obstacle { finding: Finding::no(ASLEEP, "its Cluster is asleep"), next: Next::OnChange }.into()
            }
            true => obstacle("Moving", "it is stopped while its objects are copied", pause),
            false => obstacle("Sleeping", "spec.controlPlane.deployment.replicas is 0", pause),
        }
    }

    fn connect(&mut self, description: &Description, version: &str, disturbed: Disturbed) -> Result<()> {
        let (place, network) = (&description.place, &description.spec.network_profile);
        let addresses = (&place.for_nodes, &place.advertised, &place.for_agents, place.listen);
        let admin = description.pki.file("admin.conf").ok().filter(|_| description.role == Role::OfCluster);
        let inputs = format!("{} {admin:?} {version} {addresses:?} {network:?}", description.pki.digest());
        let digest = slipway_programs::sha256(inputs.as_bytes());
        if self.held.connected.as_ref().is_none_or(|connected| connected.digest != digest) {
            let session = Arc::new(Session::new(description, version, self.planes.hosted())?);
            let keeper = Keeper::new(session.tenant.clone(), move || disturbed());
            let overlay = Overlay::default();
            self.held.connected =
                Some(Connected { digest, session, keeper, is_published: false, approver: None, overlay });
        }
        Ok(())
    }

    async fn wait_for_api_server(&mut self, description: &Description, progress: &Progress) -> Result<()> {
        let client = self.session().context("there is no session")?.tenant.client.clone();
        // A new API server takes objects a second or two before it is ready, and is mostly idle meanwhile.
        let is_new = progress.is_started && !self.has_run();
        let takes_objects = is_new && session::wait_for(&client, session::TAKES_OBJECTS).await.is_ok();
        if takes_objects {
            self.publish(description);
            if let Err(error) = self.furnish().await {
                tracing::debug!("{} cannot take everything yet: {}", description.id, describe(&error));
            }
        }
        let (cause, pause) = match progress.is_started {
            false => (String::new(), UNSETTLED),
            // Waiting for readiness now would let that idle time pass unused.
            true if is_new && !takes_objects => (String::new(), Duration::ZERO),
            true => match session::wait_for(&client, session::IS_READY).await {
                Ok(()) => return Ok(()),
                Err(error) if self.has_run() => (format!(": {}", describe(&error)), Duration::ZERO),
                Err(_) => (String::new(), Duration::ZERO),
            },
        };
        let progress = self.planes.hosting.progress(&Key::of(&self.plane), description, &mut self.status);
        Err(starting(progress, &format!("waiting for the API server to become ready{cause}"), pause))
    }

    /// Lets the cluster's other controllers start.
    fn publish(&mut self, description: &Description) {
        let Some(connected) = self.held.connected.as_mut().filter(|connected| !connected.is_published) else { return };
        let approver =
            || approver::start(&description.id, connected.session.tenant.clone(), self.planes.machines.clone());
        (connected.approver, connected.is_published) = ((description.role == Role::OfCluster).then(approver), true);
        self.planes.sessions.lock().insert(Key::of(&self.plane), connected.session.clone());
        (self.planes.on_session)(&self.plane);
    }

    /// Keeps the bootstrap objects and add-ons. Once the cluster has been ready, a failure here leaves it ready:
    /// the cause may be a tenant's webhook, whose pods need the cluster to go on working.
    async fn furnish(&mut self) -> Result<()> {
        let has_run = self.has_run();
        let Connected { session, keeper, overlay, .. } = self.held.connected.as_mut().context("there is no session")?;
        let bootstrapped = bootstrap::keep(session, &self.spec, keeper).await;
        let joined = overlay.keep(&self.plane, session, &self.planes.machines).await.context("add-on flannel");
        let installed = addons::reconcile(&self.spec, self.standing, &mut self.status.addons, session, keeper).await;
        let finding = match installed.and(joined).and(bootstrapped) {
            Err(error) if !has_run => return Err(error),
            Err(error) => Finding::no("Failed", describe(&error)),
            Ok(()) => Finding::yes("Installed"),
        };
        if !self.holds_as_written(ADDONS_READY) && !has_run {
            bootstrap::admit_pods(&*self.session().context("there is no session")?).await?;
        }
        self.note(ADDONS_READY, finding);
        Ok(())
    }

    fn holds_as_written(&self, kind: &str) -> bool {
        condition::holds(self.plane.conditions(), kind)
    }

    /// In Kamaji's terms. Cluster API takes only Ready and Upgrading for ready.
    fn state(&self, is_ready: bool) -> State {
        let (version, is_rolled_out) = (&self.status.kubernetes_resources.version, self.holds(ROLLED_OUT));
        let was = self.plane.status.as_ref().map(|status| status.kubernetes_resources.version.status);
        match () {
            () if self.status.storage.moving.is_some() => State::Migrating,
            () if self.spec.control_plane.deployment.replicas == 0 => State::Sleeping,
            () if self.plane.is_dormant() && !is_ready => State::Sleeping,
            () if !is_ready && self.has_run() => State::NotReady,
            () if !is_ready => State::Provisioning,
            () if !self.spec.blocked_operations().is_empty() || self.standing != Standing::Within => {
                State::WriteLimited
            }
            () if version.target.is_some() => State::Upgrading,
            () if !is_rolled_out && was.is_none_or(|was| was == State::Provisioning) => State::Provisioning,
            () if !is_rolled_out && !self.holds(AUTHORITY_SETTLED) => State::CertificateAuthorityRotating,
            () => State::Ready,
        }
    }

    fn next(&self) -> Next {
        Next::After(match [ADDONS_READY, ROLLED_OUT, STORED].iter().all(|kind| self.holds(kind)) {
            _ if self.status.storage.moving.is_some() => SOON,
            true => RECHECK,
            false => UNSETTLED,
        })
    }
}

fn rollout(progress: &Progress) -> Finding {
    match &progress.failure {
        _ if progress.is_rolled_out => Finding::yes(ROLLED_OUT),
        Some(failure) => Finding::no("Stuck", failure),
        None => Finding::no("RollingOut", "some replicas are not yet as the spec says"),
    }
}

fn starting(progress: Progress, otherwise: &str, pause: Duration) -> anyhow::Error {
    match progress.failure {
        Some(failure) => obstacle("Restarting", failure, pause.max(SOON * 2)),
        None => obstacle("Starting", otherwise, pause),
    }
}

/// Adds the paths at which `given` has something else than `kept`.
fn differences(path: &str, given: &Value, kept: &Value, found: &mut Vec<String>) {
    match given.as_object().filter(|_| kept.is_object()) {
        Some(fields) => {
            fields.iter().for_each(|(key, value)| differences(&format!("{path}.{key}"), value, &kept[key], found))
        }
        None => found.extend((given != kept).then(|| path.trim_start_matches('.').to_owned())),
    }
}
