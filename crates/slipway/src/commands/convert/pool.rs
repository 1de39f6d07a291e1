//! A Provisioner or pool of any generation as a NodePool v1.

use kube::ResourceExt;
use serde_json::{Value, json};
use slipway_api::ec2::{self, ClassKind, Kubelet};
use slipway_api::karpenter::{KUBELET_ANNOTATION, NodeClassRef};
use slipway_api::names::annotation::{DO_NOT_CONSOLIDATE, DO_NOT_DISRUPT};
use slipway_api::{NodePool, Provisioner};
use slipway_manifests::BadManifest;

use super::class::Class;
use super::links::Target;
use super::source::{Source, v1_object};
use super::{CORE_GROUP, Options};

/// Where v1beta1 has what v1 does not.
const OLD_FIELDS: [&str; 4] = [
    "/spec/disruption/expireAfter",
    "/spec/template/spec/kubelet",
    "/spec/template/spec/nodeClassRef/apiVersion",
    "/spec/template/spec/resources",
];

pub struct Pool {
    pub source: Source,
    /// `None` for a class that is not EC2's.
    pub target: Option<Target>,
    /// Settings that have yet to find a class.
    pub kubelet: Option<Kubelet>,
    /// `None` for a pool that is v1 throughout, and is printed as it came.
    pub converted: Option<NodePool>,
}

impl Pool {
    /// With the class that a Provisioner has inline.
    pub fn read(mut source: Source, options: &Options) -> Result<(Self, Option<Class>), BadManifest> {
        if is_current(&source) {
            let class = &source.manifest.object["spec"]["template"]["spec"]["nodeClassRef"];
            let target = serde_json::from_value(class.clone()).ok().as_ref().and_then(target_of);
            return Ok((Self { source, target, kubelet: None, converted: None }, None));
        }
        let mut pool = match source.manifest.kind() {
            "Provisioner" => read_provisioner(&source, options)?,
            _ => read_pool(&mut source)?,
        };
        let kubelet = read_kubelet(&source, &pool)?;
        pool.metadata = source.metadata()?;
        respell(&source, &mut pool);
        let provider = pool.spec.origin.provider.as_ref();
        let inline = provider.map(|provider| Class::inline(source.clone(), provider, options)).transpose()?;
        let of_inline = inline.as_ref().map(|class| class.target.clone());
        let target = of_inline.or_else(|| target_of(&pool.spec.template.spec.node_class_ref));
        Ok((Self { source, target, kubelet, converted: Some(pool) }, inline))
    }

    pub fn is_provisioner(&self) -> bool {
        self.converted.as_ref().is_some_and(|pool| pool.spec.origin.is_provisioner)
    }

    pub fn use_class(&mut self, name: &str) {
        if let Some(pool) = &mut self.converted {
            pool.spec.template.spec.node_class_ref =
                NodeClassRef::new(ec2::GROUP, ClassKind::Ec2NodeClass.name(), name);
        }
    }

    pub fn result(&self) -> (&Source, Value) {
        let given = &self.source.manifest.object;
        let Some(mut pool) = self.converted.clone() else { return (&self.source, given.clone()) };
        if let Some(kubelet) = &self.kubelet {
            pool.annotations_mut().insert(KUBELET_ANNOTATION.to_owned(), json!(kubelet).to_string());
        }
        let mut spec = json!(pool.spec);
        if let Some(limits) = spec.get_mut("limits") {
            // In the user's own units.
            let path = if self.is_provisioner() { "/spec/limits/resources" } else { "/spec/limits" };
            given.pointer(path).into_iter().for_each(|own| *limits = in_schema_s_types(own));
        }
        spec["template"].as_object_mut().into_iter().for_each(|parts| parts.retain(|_, part| *part != json!({})));
        (&self.source, v1_object(CORE_GROUP, "NodePool", &pool.metadata, spec))
    }
}

/// A cluster shows as v1 what was written to it as v1beta1, so the version alone does not tell.
fn is_current(source: &Source) -> bool {
    let object = &source.manifest.object;
    let class = &object["spec"]["template"]["spec"]["nodeClassRef"];
    source.is_v1()
        && OLD_FIELDS.iter().all(|path| object.pointer(path).is_none())
        && object["spec"]["disruption"]["consolidationPolicy"] != "WhenUnderutilized"
        && object["metadata"]["annotations"][KUBELET_ANNOTATION].is_null()
        && class["group"].as_str().is_some_and(|group| !group.contains('/'))
        && class["kind"].as_str().is_some_and(|kind| kind != ClassKind::AwsNodeTemplate.name())
}

fn target_of(class: &NodeClassRef) -> Option<Target> {
    let kind = ClassKind::from_name(&class.kind).filter(|_| class.group == ec2::GROUP)?;
    Some(Target::Object(kind, class.name.clone()))
}

fn read_provisioner(source: &Source, options: &Options) -> Result<NodePool, BadManifest> {
    let provisioner: Provisioner = source.parse()?;
    let pool = provisioner.check().and_then(|()| provisioner.as_pool());
    let mut pool = pool.map_err(|fault| source.manifest.fault(fault))?;
    if options.ignore_defaults {
        pool.spec.template.spec.requirements = provisioner.spec.requirements;
    }
    source.warn("it had no disruption budget, so it gets 100%; lower that, or drift can replace all nodes at once");
    Ok(pool)
}

fn read_pool(source: &mut Source) -> Result<NodePool, BadManifest> {
    // Karpenter's own converter writes null for none.
    if let Some(settings) = source.manifest.object.pointer_mut("/spec/template/spec").filter(|spec| spec.is_object())
        && settings["requirements"].is_null()
    {
        settings["requirements"] = json!([]);
    }
    let pool: NodePool = source.parse()?;
    pool.check().map_err(|fault| source.manifest.fault(fault))?;
    Ok(pool)
}

fn read_kubelet(source: &Source, pool: &NodePool) -> Result<Option<Kubelet>, BadManifest> {
    let Some(mut settings) = pool.own_kubelet() else { return Ok(None) };
    let runtime = settings.as_object_mut().and_then(|fields| fields.remove("containerRuntime"));
    if let Some(runtime) = runtime.filter(|runtime| runtime != "containerd") {
        source.warn(format_args!("containerRuntime {runtime} is left out: v1's nodes run containerd"));
    }
    let path = match &pool.spec.origin {
        origin if origin.is_provisioner => "spec.kubeletConfiguration".to_owned(),
        origin if origin.kubelet.is_some() => "spec.template.spec.kubelet".to_owned(),
        _ => format!("metadata.annotations[{KUBELET_ANNOTATION}]"),
    };
    let kubelet = Kubelet::read(&settings).and_then(|kubelet| kubelet.check().map(|()| kubelet));
    let kubelet = kubelet.map_err(|fault| source.manifest.fault(fault.replacen("kubelet", &path, 1)))?;
    Ok(Some(kubelet).filter(|kubelet| *kubelet != Kubelet::default()))
}

fn respell(source: &Source, pool: &mut NodePool) {
    let template = &mut pool.spec.template;
    if let Some(value) = template.metadata.annotations.remove(DO_NOT_CONSOLIDATE) {
        source.warn(format_args!("{DO_NOT_CONSOLIDATE} becomes {DO_NOT_DISRUPT}, which also holds off drift"));
        template.metadata.annotations.entry(DO_NOT_DISRUPT.to_owned()).or_insert(value);
    }
    // Karpenter's CRD refuses an empty value.
    for taint in template.spec.taints.iter_mut().chain(&mut template.spec.startup_taints) {
        taint.value.take_if(|value| value.is_empty());
    }
    if !source.is_v1() && template.spec.expire_after.length().is_some() {
        let age = String::from(template.spec.expire_after.clone());
        source.warn(format_args!(
            "in v1, a node that expires ({age}) is drained with no budget and no replacement first"
        ));
    }
}

/// A quantity may be a whole number or a string, but not a fraction.
fn in_schema_s_types(limits: &Value) -> Value {
    let amounts = limits.as_object().into_iter().flatten().filter(|(_, amount)| !amount.is_null());
    amounts
        .map(|(name, amount)| (name, if amount.is_f64() { amount.to_string().into() } else { amount.clone() }))
        .collect()
}
