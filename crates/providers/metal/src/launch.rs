//! From a Machine to a running instance.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::core::v1::Secret;
use kube::api::{ObjectMeta, Patch, PatchParams};
use kube::{Api, Resource, ResourceExt};
use slipway_api::Machine;
use slipway_api::metal::instance::{FINALIZER, IMAGED, Image, InstanceSpec, Phase, SCHEDULED, STALLED, USER_DATA_KEY};
use slipway_api::metal::{BareMetalInstance, Verdict, node_image_name};
use slipway_api::names::{MANAGER, label};
use slipway_operator::{Key, awake};
use slipway_provider::{Instance, Join, SoldOut, Underway};

use crate::rack::Class;
use crate::{MACHINE_LABEL, Metal};

/// How long a Machine shows why its install cannot begin or has failed, before its pods are planned anew.
const TIME_TO_NOTICE: Duration = Duration::from_secs(30);

impl Metal {
    pub(crate) async fn advance(&self, machine: &Machine, join: &Join) -> Result<Instance> {
        let class = Class::read(machine.spec.node_class.as_ref())?;
        let instance = match self.instance_of(&machine.name_any()) {
            Some(instance) if instance.phase() == Some(Phase::Running) && !instance.is_deleted() => {
                return Ok(self.describe(&instance));
            }
            Some(instance) => BareMetalInstance::clone(&instance),
            None => self.take_server(machine, &class, join).await?,
        };
        let conditions = instance.status.as_ref().map(|status| status.conditions.clone()).unwrap_or_default();
        // Someone else was quicker to its server, or has taken it away.
        ensure!(!instance.is_deleted() && !conditions.is(SCHEDULED, Verdict::False), SoldOut::ForOneCluster);
        let has_failed = conditions.is(IMAGED, Verdict::Error);
        if !has_failed {
            self.give_user_data(machine, &class, join, &instance).await?;
        }
        let trouble = conditions.get(IMAGED).filter(|one| has_failed || one.reason == STALLED).ok_or(Underway)?;
        let has_begun = instance.status.as_ref().is_some_and(|status| status.image.is_some());
        let is_old = trouble.last_transition_time.as_ref().is_none_or(|at| awake::since(at.0) > TIME_TO_NOTICE);
        if is_old && has_failed {
            self.server_of(&instance)
                .inspect(|server| _ = self.failures.lock().insert(Key::of(&**server), Instant::now()));
        }
        ensure!(!is_old || (has_begun && !has_failed), SoldOut::ForOneCluster);
        bail!("its server cannot be installed: {}", trouble.message)
    }

    async fn take_server(&self, machine: &Machine, class: &Class, join: &Join) -> Result<BareMetalInstance> {
        ensure!(machine.provider_id().is_none(), "its BareMetalInstance is gone");
        let _turn = self.choosing.lock().await;
        self.instances.fresh().await?;
        let (rack, name) = (self.rack()?, machine.name_any());
        rack.allow_image(class)?;
        let fitting =
            rack.servers(class).into_iter().filter(|(_, offering, is_free)| *is_free && offering.is_for(machine));
        let chosen = fitting.min_by_key(|(server, ..)| server.work().map(|work| work.since.0));
        let (server, ..) = chosen.ok_or(SoldOut::ForOneCluster)?;
        let image = class.0.image.clone().unwrap_or_else(|| node_image_name(&join.version));
        let spec = InstanceSpec {
            hardware_name: Some(server.name_any()),
            image: Some(Image { name: Some(image), ..Image::default() }),
            user_data_secret: Some(name.clone()),
            ssh_keys: class.0.ssh_keys.clone(),
            ..rack.placement(class)
        };
        let mut instance = BareMetalInstance::new(&name, spec);
        let labels = [(MACHINE_LABEL, &name), (label::CLUSTER_ID, &machine.spec.cluster_id)];
        instance.labels_mut().extend(labels.map(|(key, value)| (key.to_owned(), value.clone())));
        (instance.metadata.namespace, instance.metadata.finalizers) =
            (server.namespace(), Some(vec![FINALIZER.into()]));
        self.instances.apply(&instance).await
    }

    /// It is renewed until the install ends, so that its token is fresh however long that takes.
    async fn give_user_data(
        &self,
        machine: &Machine,
        class: &Class,
        join: &Join,
        instance: &BareMetalInstance,
    ) -> Result<()> {
        let text = join.cloud_config(machine, class.node(), class.0.user_data.as_deref()).await?;
        let (name, namespace) = (instance.name_any(), instance.namespace().context("its instance has no namespace")?);
        let secrets = Api::<Secret>::namespaced(self.client.clone(), &namespace);
        let data = Some([(USER_DATA_KEY.to_owned(), k8s_openapi::ByteString(text.into_bytes()))].into());
        if secrets.get_opt(&name).await?.is_none_or(|known| known.data != data) {
            let owner_references = instance.owner_ref(&()).map(|owner| vec![owner]);
            let metadata = ObjectMeta { name: Some(name.clone()), owner_references, ..ObjectMeta::default() };
            let secret = Secret { metadata, data, ..Secret::default() };
            secrets.patch(&name, &PatchParams::apply(MANAGER).force(), &Patch::Apply(secret)).await?;
        }
        Ok(())
    }
}
