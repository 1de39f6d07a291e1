//! A template or class of any generation as an EC2NodeClass v1.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::{Value, json};
use slipway_api::ec2::{self, AmiFamily, ClassKind, EC2NodeClassSpec, Kubelet, MetadataOptions, NodeClass};
use slipway_manifests::BadManifest;

use super::Options;
use super::links::Target;
use super::source::{Source, v1_object};

const ROLE_PLACEHOLDER: &str = "$KARPENTER_NODE_ROLE";
/// Sizes that the pattern in Karpenter's CRD misses.
const MISSED_SIZES: [&str; 8] = ["18Ti", "19Ti", "28Ti", "29Ti", "38Ti", "39Ti", "48Ti", "49Ti"];

pub struct Class {
    pub source: Source,
    /// What the input's pools know it as.
    pub target: Target,
    object: Value,
    /// The names under which it is printed, each with a pool's kubelet settings or with the class's own.
    pub copies: Vec<(String, Option<Kubelet>)>,
}

impl Class {
    pub fn read(source: Source, kind: ClassKind, options: &Options) -> Result<Self, BadManifest> {
        let given = &source.manifest.object["spec"];
        // A cluster shows as v1 what was written to it as v1beta1.
        let is_current = source.is_v1() && !given["amiSelectorTerms"].is_null() && given["amiFamily"] != "Ubuntu";
        let object = if is_current {
            source.manifest.object.clone()
        } else {
            let spec = v1_spec(&source, kind, given, options).map_err(|fault| source.manifest.fault(fault))?;
            v1_object(ec2::GROUP, ClassKind::Ec2NodeClass.name(), &source.metadata()?, json!(spec))
        };
        Ok(Self { target: Target::Object(kind, source.name().to_owned()), source, object, copies: Vec::new() })
    }

    /// The `provider` of the Provisioner that `source` is.
    pub fn inline(source: Source, provider: &Value, options: &Options) -> Result<Self, BadManifest> {
        let spec = v1_spec(&source, ClassKind::AwsNodeTemplate, provider, options)
            .map_err(|fault| source.manifest.fault(fault.replacen("spec", "spec.provider", 1)))?;
        let metadata = ObjectMeta { labels: source.metadata()?.labels, ..ObjectMeta::default() };
        let object = v1_object(ec2::GROUP, ClassKind::Ec2NodeClass.name(), &metadata, json!(spec));
        Ok(Self { target: Target::Inline(source.name().to_owned()), source, object, copies: Vec::new() })
    }

    pub fn has_kubelet(&self) -> bool {
        !self.object["spec"]["kubelet"].is_null()
    }

    pub fn results(&self) -> impl Iterator<Item = (&Source, Value)> {
        self.copies.iter().map(|(name, kubelet)| {
            let mut object = self.object.clone();
            if object["metadata"]["name"] != *name {
                // A class that was v1 already may have a live object's identity and status.
                let kept = ["labels", "annotations"];
                object["metadata"]
                    .as_object_mut()
                    .into_iter()
                    .for_each(|all| all.retain(|key, _| kept.contains(&&**key)));
                object.as_object_mut().and_then(|fields| fields.remove("status"));
                object["metadata"]["name"] = json!(name);
            }
            if let Some(kubelet) = kubelet {
                object["spec"]["kubelet"] = json!(kubelet);
            }
            (&self.source, object)
        })
    }
}

fn v1_spec(source: &Source, kind: ClassKind, given: &Value, options: &Options) -> Result<EC2NodeClassSpec, String> {
    let class = NodeClass::read(kind, given)?;
    if class.launch_template.is_some() {
        let advice = "move its settings into fields such as amiSelector, userData and blockDeviceMappings";
        return Err(format!("spec.launchTemplate: v1 cannot launch from a template of yours; {advice}"));
    }
    if class.family() == AmiFamily::Ubuntu {
        let advice = "choose another, or AL2 with a selector for Ubuntu's EKS images and a mapping for /dev/sda1";
        return Err(format!("spec.amiFamily: v1 has no Ubuntu family; {advice}"));
    }
    warn_of_images(source, &class, given);

    let mut spec = class.spec;
    if let Some(metadata) = &mut spec.metadata_options
        && given["metadataOptions"]["httpPutResponseHopLimit"].is_null()
    {
        metadata.http_put_response_hop_limit = Some(MetadataOptions::HOP_LIMIT_BEFORE_V1);
    }
    if spec.role.is_none() && spec.instance_profile.is_none() {
        (spec.role, spec.instance_profile) = (options.role.clone(), options.instance_profile.clone());
    }
    if spec.role.is_none() && spec.instance_profile.is_none() {
        let advice = "replace it, or give --role or --instance-profile";
        source.warn(format_args!("it names no instance profile, so its role is {ROLE_PLACEHOLDER}; {advice}"));
        spec.role = Some(ROLE_PLACEHOLDER.to_owned());
    }
    drop_false_ids(source, "subnet-", &mut spec.subnet_selector_terms, |term| &term.id);
    drop_false_ids(source, "sg-", &mut spec.security_group_selector_terms, |term| &term.id);
    drop_false_ids(source, "ami-", &mut spec.ami_selector_terms, |term| &term.id);
    for ebs in spec.block_device_mappings.iter_mut().filter_map(|mapping| mapping.ebs.as_mut()) {
        if ebs.volume_size.as_deref().is_some_and(|size| MISSED_SIZES.contains(&size)) {
            ebs.volume_size = ebs.volume_gib().map(|gib| format!("{gib}Gi"));
        }
    }
    spec.check()?;
    Ok(spec)
}

fn warn_of_images(source: &Source, class: &NodeClass, given: &Value) {
    let terms = &class.spec.ami_selector_terms;
    if let Some(family) = class.alias().and_then(|(family, _)| family.alias_name().filter(|_| !family.is_windows())) {
        source.warn(format_args!("with {family}@latest, each new image replaces the nodes; consider a fixed version"));
    }
    if class.kind == ClassKind::AwsNodeTemplate && class.alias().is_none() {
        source.warn("v1 does not take an image's tags for requirements; if yours relied on that, split the class");
    }
    let had_wildcard = given["amiSelector"]["aws::name"].as_str().is_some_and(|names| names.contains('*'));
    if class.kind == ClassKind::AwsNodeTemplate && !had_wildcard {
        for owner in terms.iter().filter(|term| term.name.as_deref() == Some("*")).flat_map(|term| &term.owner) {
            source.warn(format_args!("owner {owner} alone selects any of its images, now as name \"*\"; narrow it"));
        }
    }
}

/// They matched nothing, and v1 refuses them. If no other term is left, they stay to be refused.
fn drop_false_ids<T>(source: &Source, prefix: &str, terms: &mut Vec<T>, id_of: fn(&T) -> &Option<String>) {
    let is_sound = |term: &T| id_of(term).as_ref().is_none_or(|id| ec2::is_id(prefix, id));
    if terms.iter().any(is_sound) {
        for id in terms.iter().filter(|term| !is_sound(term)).flat_map(id_of) {
            source.warn(format_args!("{id:?} is not an id such as {prefix}0abc, and is left out"));
        }
        terms.retain(is_sound);
    }
}
