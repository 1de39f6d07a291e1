//! AWSNodeTemplate v1alpha1, and how its selector maps become terms.

use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::rules::{self, MOST_MAPPINGS};
use super::{
    AmiFamily, AmiTerm, BlockDeviceMapping, EC2NodeClassSpec, EC2NodeClassStatus, MetadataOptions, SecurityGroupTerm,
    SubnetTerm,
};

pub const ID_KEYS: [&str; 2] = ["aws-ids", "aws::ids"];
/// Three short lists would otherwise multiply into millions.
pub const MOST_READ_TERMS: usize = 1000;

/// How a Provisioner's EC2 instances are set up.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, CustomResource, JsonSchema)]
#[kube(group = "karpenter.k8s.aws", version = "v1alpha1", kind = "AWSNodeTemplate", status = "EC2NodeClassStatus")]
#[kube(category = "karpenter", doc = "How a Provisioner's EC2 instances are set up. EC2NodeClass is its successor.")]
#[kube(
    printcolumn = r#"{"name": "Ready", "type": "string", "jsonPath": ".status.conditions[?(@.type==\"Ready\")].status"}"#
)]
#[kube(printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#)]
#[serde(default, rename_all = "camelCase")]
pub struct AWSNodeTemplateSpec {
    /// Tags that a subnet must have, or aws-ids with a list of ids.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "rules::selector_map")]
    pub subnet_selector: BTreeMap<String, String>,
    /// Tags that a group must have, or aws-ids with a list of ids.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "rules::selector_map")]
    pub security_group_selector: BTreeMap<String, String>,
    /// Tags that an image must have, and lists under aws::name and aws::owners; or aws-ids with a list of ids.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "rules::selector_map")]
    pub ami_selector: BTreeMap<String, String>,
    /// Decides the default images and disks, and the format of the user data. Absent: AL2.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ami_family: Option<AmiFamily>,
    /// The name of an existing instance profile. Absent: the Provider's defaultInstanceProfile.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instance_profile: Option<String>,
    /// The name of a launch template to use as it is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub launch_template: Option<String>,
    /// Merged with what makes the node join, except in the Custom family.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user_data: Option<String>,
    /// For instances, their volumes and their launch templates.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("x-kubernetes-validations" = rules::for_tags()))]
    pub tags: BTreeMap<String, String>,
    /// Disks, in place of the family's default ones.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MOST_MAPPINGS))]
    pub block_device_mappings: Vec<BlockDeviceMapping>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metadata_options: Option<MetadataOptions>,
    /// Whether CloudWatch gets metrics every minute.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detailed_monitoring: Option<bool>,
    /// Passed to CreateFleet as its Context.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub context: Option<String>,
    /// Ignored.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub api_version: Option<String>,
    /// Ignored.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<String>,
}

impl AWSNodeTemplateSpec {
    /// All of it but `launchTemplate`, which a class cannot express.
    pub fn into_class(self) -> Result<EC2NodeClassSpec, String> {
        if self.subnet_selector.is_empty() {
            return Err("spec.subnetSelector: is missing".to_owned());
        }
        if self.security_group_selector.is_empty() && self.launch_template.is_none() {
            return Err("spec.securityGroupSelector: is missing".to_owned());
        }
        if self.ami_selector.is_empty() && self.ami_family == Some(AmiFamily::Custom) {
            return Err("spec.amiSelector: is missing, and the Custom family has no images of its own".to_owned());
        }
        let subnets = terms("subnetSelector", self.subnet_selector, false)?.into_iter();
        let groups = terms("securityGroupSelector", self.security_group_selector, false)?.into_iter();
        Ok(EC2NodeClassSpec {
            subnet_selector_terms: subnets.map(|AmiTerm { id, tags, .. }| SubnetTerm { id, tags }).collect(),
            security_group_selector_terms: groups
                .map(|AmiTerm { id, tags, .. }| SecurityGroupTerm { id, tags, name: None })
                .collect(),
            ami_selector_terms: terms("amiSelector", self.ami_selector, true)?,
            ami_family: self.ami_family.or(Some(AmiFamily::Al2)),
            instance_profile: self.instance_profile.filter(|name| !name.is_empty()),
            user_data: self.user_data,
            tags: self.tags,
            block_device_mappings: self.block_device_mappings,
            metadata_options: self.metadata_options,
            detailed_monitoring: self.detailed_monitoring,
            context: self.context,
            ..EC2NodeClassSpec::default()
        })
    }
}

/// One term for each owner, id and name together, with all the tags. Only images have owners and names.
fn terms(field: &str, mut tags: BTreeMap<String, String>, is_for_images: bool) -> Result<Vec<AmiTerm>, String> {
    if tags.is_empty() {
        return Ok(Vec::new());
    }
    let ids = match ID_KEYS.map(|key| tags.remove(key)) {
        [Some(_), Some(_)] => return Err(format!("spec.{field}: has both aws-ids and aws::ids; keep one")),
        [one, other] => pieces(one.or(other)),
    };
    let [owners, names] =
        ["aws::owners", "aws::name"].map(|key| pieces(is_for_images.then(|| tags.remove(key)).flatten()));
    let count = owners.len().saturating_mul(ids.len()).saturating_mul(names.len());
    if count > MOST_READ_TERMS {
        return Err(format!("spec.{field}: makes {count} terms, and may make {MOST_READ_TERMS}"));
    }
    let mut terms = Vec::new();
    for owner in &owners {
        for id in &ids {
            terms.extend(names.iter().map(|name| AmiTerm {
                owner: owner.clone(),
                id: id.clone(),
                name: name.clone(),
                tags: tags.clone(),
                ..AmiTerm::default()
            }));
        }
    }
    // A stray comma must not select everything.
    terms.retain(|term| *term != AmiTerm::default());
    if terms.is_empty() { Err(format!("spec.{field}: has only empty lists")) } else { Ok(terms) }
}

/// A missing list counts as one empty piece.
fn pieces(list: Option<String>) -> Vec<Option<String>> {
    let piece = |text: &str| Some(text.trim_matches(' ').to_owned()).filter(|piece| !piece.is_empty());
    list.unwrap_or_default().split(',').map(piece).collect()
}
