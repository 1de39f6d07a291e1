//! One node class, whichever generation it was written in.

use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::template::{AWSNodeTemplateSpec, MOST_READ_TERMS};
use super::terms::simplify;
use super::{AmiFamily, AmiTerm, ClassKind, EC2NodeClassSpec, Kubelet, MetadataOptions, parse};

/// The meaning of a class or template, in v1's spelling. It also holds what v1 refuses: the Ubuntu family, a launch
/// template, and neither role nor profile.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeClass {
    pub kind: ClassKind,
    /// Every metadata option is set, and a term with an id has nothing else. No mappings means the family's disks.
    pub spec: EC2NodeClassSpec,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub launch_template: Option<String>,
}

impl NodeClass {
    /// Reads a template's spec, a Provisioner's inline `provider`, or a class's spec as v1beta1 or v1 spells it. Errors
    /// are `spec.path: cause`.
    pub fn read(kind: ClassKind, spec: &Value) -> Result<Self, String> {
        let (mut spec, launch_template) = match kind {
            ClassKind::Ec2NodeClass => (parse("spec", spec)?, None),
            ClassKind::AwsNodeTemplate => {
                let template: AWSNodeTemplateSpec = parse("spec", spec)?;
                let launch_template = template.launch_template.clone();
                (template.into_class()?, launch_template)
            }
        };
        // An API server has filled these in by the version that it was given. A file may only hint at its age.
        let is_old = kind == ClassKind::AwsNodeTemplate || spec.ami_selector_terms.is_empty();
        let hop_limit = if is_old { MetadataOptions::HOP_LIMIT_BEFORE_V1 } else { MetadataOptions::HOP_LIMIT };
        spec.metadata_options = Some(spec.metadata_options.unwrap_or_default().or_defaults(hop_limit));
        settle_terms(&mut spec, launch_template.is_some())?;
        settle_family(&mut spec)?;
        settle_sizes(&mut spec)?;
        Ok(Self { kind, spec, launch_template })
    }

    pub fn family(&self) -> AmiFamily {
        self.spec.ami_family.or(self.alias().map(|(family, _)| family)).unwrap_or(AmiFamily::Custom)
    }

    /// The family and version of the images, if an alias selects them. [`Self::family`] may still be Custom.
    pub fn alias(&self) -> Option<(AmiFamily, &str)> {
        self.spec.ami_selector_terms.iter().find_map(|term| AmiFamily::of_alias(term.alias.as_ref()?))
    }

    /// With a pool's own kubelet settings in place of all of the class's.
    pub fn with_kubelet(&self, settings: &Value) -> Result<Self, String> {
        let mut class = self.clone();
        class.spec.kubelet = Some(Kubelet::read(settings)?);
        Ok(class)
    }

    /// Changes with whatever shapes a node, except the selector terms: a node is tested against their matches instead.
    pub fn hash(&self) -> String {
        let mut counted = EC2NodeClassSpec {
            subnet_selector_terms: Vec::new(),
            security_group_selector_terms: Vec::new(),
            ami_selector_terms: Vec::new(),
            capacity_reservation_selector_terms: Vec::new(),
            ami_family: Some(self.family()),
            ..self.spec.clone()
        };
        counted.kubelet.take_if(|kubelet| *kubelet == Kubelet::default());
        counted.block_device_mappings.sort_by(|one, other| one.device_name.cmp(&other.device_name));
        counted.network_interfaces.sort_by_key(|interface| (interface.network_card_index, interface.device_index));
        // Absent fields are left out, so a new optional one changes no hash.
        let mut counted = json!([counted, self.launch_template]);
        counted.sort_all_objects();
        hex::encode(&digest(&SHA256, counted.to_string().as_bytes()).as_ref()[..8])
    }
}

fn settle_terms(spec: &mut EC2NodeClassSpec, has_launch_template: bool) -> Result<(), String> {
    for (field, count, is_needed) in [
        ("subnetSelectorTerms", spec.subnet_selector_terms.len(), true),
        ("securityGroupSelectorTerms", spec.security_group_selector_terms.len(), !has_launch_template),
        ("amiSelectorTerms", spec.ami_selector_terms.len(), false),
    ] {
        if count == 0 && is_needed {
            return Err(format!("spec.{field}: is missing"));
        } else if count > MOST_READ_TERMS {
            return Err(format!("spec.{field}: has {count} terms, and may have {MOST_READ_TERMS}"));
        }
    }
    simplify("subnetSelectorTerms", &mut spec.subnet_selector_terms)?;
    simplify("securityGroupSelectorTerms", &mut spec.security_group_selector_terms)?;
    simplify("amiSelectorTerms", &mut spec.ami_selector_terms)
}

fn settle_family(spec: &mut EC2NodeClassSpec) -> Result<(), String> {
    let only = |alias: String| vec![AmiTerm { alias: Some(alias), ..AmiTerm::default() }];
    if spec.ami_selector_terms.is_empty() {
        if let Some(name) = spec.ami_family.and_then(AmiFamily::alias_name) {
            (spec.ami_family, spec.ami_selector_terms) = (None, only(format!("{name}@latest")));
        } else if spec.ami_family != Some(AmiFamily::Ubuntu) {
            return Err("spec.amiSelectorTerms: is missing".to_owned());
        }
    }
    let Some(alias) = spec.ami_selector_terms.iter().find_map(|term| term.alias.clone()) else {
        return spec.ami_family.map(drop).ok_or_else(|| "spec.amiFamily: is needed without an alias".to_owned());
    };
    let Some((named, _)) = AmiFamily::of_alias(&alias) else {
        let aliases = "al2, al2023 or bottlerocket with @VERSION, or windows2019, -2022 or -2025 with @latest";
        return Err(format!("spec.amiSelectorTerms: the alias {alias:?} is not {aliases}"));
    };
    if spec.ami_family.is_some_and(|family| family != named && family != AmiFamily::Custom) {
        return Err(format!("spec.amiFamily: must be Custom or match {alias:?}"));
    }
    if spec.ami_selector_terms != only(alias) {
        return Err("spec.amiSelectorTerms: an alias must be the only field of the only term".to_owned());
    }
    Ok(())
}

/// The older kinds take any quantity, and v1 only whole numbers of large units.
fn settle_sizes(spec: &mut EC2NodeClassSpec) -> Result<(), String> {
    for (index, mapping) in spec.block_device_mappings.iter_mut().enumerate() {
        let Some(ebs) = &mut mapping.ebs else { continue };
        let Some(size) = &ebs.volume_size else { continue };
        let fault = || format!("spec.blockDeviceMappings[{index}].ebs.volumeSize: is not a size such as 20Gi");
        let gib = ebs.volume_gib().ok_or_else(fault)?;
        let unit = size.trim_start_matches(|c: char| c.is_ascii_digit());
        if size.starts_with('0') || !["Gi", "G", "Ti", "T"].contains(&unit) {
            ebs.volume_size = Some(format!("{gib}Gi"));
        }
    }
    Ok(())
}
