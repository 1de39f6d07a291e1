//! Which version a control plane runs next. It goes up a minor at a time, and never further than its kubelets can follow.

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Node;
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use slipway_api::condition::Finding;
use slipway_api::kamaji::minor_of;
use slipway_operator::describe;

use super::turn::{Turn, UNSETTLED};
use crate::hosting::{Obstacle, obstacle};

/// How many minors Kubernetes lets a kubelet be behind its API server.
const KUBELET_SKEW: u32 = 3;

impl Turn<'_> {
    /// With why that is not yet the next step, if it is not. What cannot be had leaves a running control plane as it is.
    pub(super) async fn choose_version(&mut self) -> Result<(String, Option<Finding>)> {
        let recorded = self.status.kubernetes_resources.version.clone();
        let error = match self.next_step().await {
            Ok(step) => return Ok((step, None)),
            Err(error) => error,
        };
        // Some replicas may have the target already.
        let Some(current) = recorded.target.or(recorded.version) else { return Err(error) };
        let current = self.planes.hosting.resolve(&current).map_err(unknown)?;
        let finding = match error.downcast() {
            Ok(Obstacle { finding, .. }) => finding,
            Err(error) => Finding::no("CannotUpgrade", describe(&error)),
        };
        self.planes.hosting.provide(&current).await.map(|()| (current, Some(finding)))
    }

    async fn next_step(&mut self) -> Result<String> {
        let (hosting, recorded) = (&self.planes.hosting, self.status.kubernetes_resources.version.clone());
        // Its kubelets cannot be asked for, and no replica would follow.
        if let Some(running) = recorded.version.as_ref().filter(|_| self.plane.is_asleep() && recorded.target.is_none())
        {
            return hosting.resolve(running).map_err(unknown);
        }
        let wanted = hosting.resolve(&self.spec.kubernetes.version).map_err(unknown)?;
        let running = recorded.version.as_deref().and_then(minor_of);
        let step = match running.zip(minor_of(&wanted)) {
            Some((from, to)) if to < from => return Err(unknown(anyhow::anyhow!("it cannot go back to {wanted}"))),
            Some((from, to)) if to > from + 1 => hosting.resolve(&format!("1.{}", from + 1)).map_err(unknown)?,
            _ => wanted,
        };
        hosting.provide(&step).await?;
        let target = Some(step.clone()).filter(|step| recorded.version.as_ref().is_some_and(|running| running != step));
        if target != recorded.target {
            if let Some(minor) = minor_of(&step).filter(|minor| running.is_some_and(|running| running < *minor)) {
                self.check_kubelets(minor).await?;
            }
            self.status.kubernetes_resources.version.target = target;
            self.record().await?;
        }
        Ok(step)
    }

    async fn check_kubelets(&self, minor: u32) -> Result<()> {
        let waiting = |message: String| obstacle("WaitingForNodes", message, UNSETTLED);
        let session = self.session().context("the upgrade starts once the API server answers")?;
        let nodes = Api::<Node>::all(session.tenant.client.clone()).list(&ListParams::default()).await?;
        for node in nodes {
            let version = node.status.as_ref().and_then(|status| Some(&status.node_info.as_ref()?.kubelet_version));
            if let Some(version) =
                version.filter(|version| minor_of(version).is_some_and(|own| own + KUBELET_SKEW < minor))
            {
                return Err(waiting(format!("node {} has {version}, which is too old for 1.{minor}", node.name_any())));
            }
        }
        Ok(())
    }
}

fn unknown(error: anyhow::Error) -> anyhow::Error {
    obstacle("UnknownVersion", error, UNSETTLED * 30)
}
