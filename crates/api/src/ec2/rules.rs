//! What the API server enforces on classes and templates.
//!
//! Nothing converts between a class's versions, so both have every field, and differ only in defaults and rules.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSONSchemaProps, ValidationRule,
};
use kube::CustomResourceExt;
use schemars::{Schema, SchemaGenerator, json_schema};
use serde_json::json;

use super::template::{AWSNodeTemplate, ID_KEYS};
use super::{AmiFamily, EC2NodeClass, MetadataOptions};
use crate::schema::{self, ITEMS, add_rule, rule};

pub const MOST_TERMS: usize = 30;
pub const MOST_TERM_TAGS: usize = 20;
pub const MOST_MAPPINGS: usize = 50;
pub const MOST_INTERFACES: usize = 150;
pub const SWITCH: [&str; 2] = ["enabled", "disabled"];
pub const TOKEN_MODES: [&str; 2] = ["required", "optional"];
pub const VOLUME_TYPES: [&str; 7] = ["standard", "io1", "io2", "gp2", "gp3", "sc1", "st1"];
pub const ALIAS_PATTERN: &str = "^((al2|al2023|bottlerocket)@.+|windows(2019|2022|2025)@latest)$";
pub const CLUSTER_TAG_PREFIX: &str = "kubernetes.io/cluster";
pub const RESERVED_TAGS: [&str; 4] =
    ["eks:eks-cluster-name", "karpenter.sh/nodepool", "karpenter.sh/nodeclaim", "karpenter.k8s.aws/ec2nodeclass"];

pub const ROLE_OR_PROFILE: &str = "set exactly one of role and instanceProfile";
pub const ONE_ROOT: &str = "only one mapping may be the rootVolume";
pub const SIZE_OR_SNAPSHOT: &str = "set volumeSize or snapshotID";
pub const SIZE_RANGE: &str = "must be from 1G to 64T";

const EBS: [&str; 4] = ["spec", "blockDeviceMappings", ITEMS, "ebs"];
const IMAGES: [&str; 2] = ["spec", "amiSelectorTerms"];

/// Serves v1, in which classes are stored, and v1beta1.
pub fn node_class_crd() -> CustomResourceDefinition {
    let mut crd = EC2NodeClass::crd();
    for field in ["amiFamily", "instanceStorePolicy"] {
        schema::drop_null_choice(&mut crd, &["spec", field]);
    }
    add_selector_rules(&mut crd);
    add_disk_rules(&mut crd);
    add_network_rules(&mut crd);
    add_rule(&mut crd, &["spec"], "has(self.role) != has(self.instanceProfile)", ROLE_OR_PROFILE);
    let alias = "self.amiSelectorTerms[0].alias";
    let has_alias = format!("has(self.amiSelectorTerms) && size(self.amiSelectorTerms) > 0 && has({alias})");
    let agrees = format!("self.amiFamily == 'Custom' || {alias}.startsWith(self.amiFamily.lowerAscii() + '@')");
    let family_fits = format!("has(self.amiFamily) ? !({has_alias}) || {agrees} : {has_alias}");
    add_rule(&mut crd, &["spec"], &family_fits, "set amiFamily or an alias; with both, it must be Custom or match");
    schema::require(&mut crd, &["spec"], &["subnetSelectorTerms", "securityGroupSelectorTerms"]);

    let mut beta = crd.clone();
    default_metadata_options(&mut beta, MetadataOptions::HOP_LIMIT_BEFORE_V1);
    let custom_has_images = "!has(self.amiFamily) || self.amiFamily != 'Custom' || has(self.amiSelectorTerms)";
    add_rule(&mut beta, &["spec"], custom_has_images, "the Custom family needs amiSelectorTerms");

    default_metadata_options(&mut crd, MetadataOptions::HOP_LIMIT);
    let families = AmiFamily::ALL.into_iter().filter(|family| *family != AmiFamily::Ubuntu);
    schema::set_choices(&mut crd, &["spec", "amiFamily"], families.map(|family| json!(family)).collect());
    schema::require_of_new(&mut crd, &["spec"], "amiSelectorTerms");
    let id_alone = "self.all(x, !has(x.id) || !(has(x.tags) || has(x.name) || has(x.owner)))";
    add_rule(&mut crd, &IMAGES, id_alone, "an id must be the only field of its term");
    schema::serve_also(&mut crd, "v1beta1", beta);
    crd
}

pub fn node_template_crd() -> CustomResourceDefinition {
    let mut crd = AWSNodeTemplate::crd();
    schema::drop_null_choice(&mut crd, &["spec", "amiFamily"]);
    let size = [&EBS[..], &["volumeSize"]].concat();
    schema::edit(&mut crd, &size, |field| {
        let description = Some("A quantity. Absent: the snapshot's size.".to_owned());
        *field = JSONSchemaProps { description, x_kubernetes_int_or_string: Some(true), ..Default::default() };
    });
    add_rule(&mut crd, &EBS, "has(self.volumeSize) || has(self.snapshotID)", SIZE_OR_SNAPSHOT);
    schema::require(&mut crd, &EBS[..3], &["deviceName", "ebs"]);
    schema::require(&mut crd, &["spec"], &["subnetSelector"]);
    let own =
        "securityGroupSelector metadataOptions amiFamily instanceProfile blockDeviceMappings userData amiSelector";
    let has_own = Vec::from_iter(own.split(' ').map(|field| format!("has(self.{field})"))).join(" || ");
    for (expression, message) in [
        ("has(self.securityGroupSelector) || has(self.launchTemplate)", "securityGroupSelector is required"),
        (
            &format!("!has(self.launchTemplate) || !({has_own})"),
            &format!("launchTemplate excludes {}", own.replace(' ', ", ")),
        ),
        (
            "!has(self.amiFamily) || self.amiFamily != 'Custom' || has(self.amiSelector)",
            "the Custom family needs amiSelector",
        ),
    ] {
        add_rule(&mut crd, &["spec"], expression, message);
    }
    crd
}

fn add_selector_rules(crd: &mut CustomResourceDefinition) {
    let any_of = |fields: &[&str]| Vec::from_iter(fields.iter().map(|field| format!("has(x.{field})"))).join(" || ");
    // Like Karpenter, it refuses an id among other fields only if every term is so, and otherwise ignores the others.
    for (list, enough, beside_id) in [
        ("subnetSelectorTerms", &["id", "tags"][..], &["tags"][..]),
        ("securityGroupSelectorTerms", &["id", "name", "tags"], &["name", "tags"]),
        ("amiSelectorTerms", &["alias", "id", "name", "ssmParameter", "tags"], &["name", "owner", "tags"]),
        (
            "capacityReservationSelectorTerms",
            &["id", "instanceMatchCriteria", "tags"],
            &["instanceMatchCriteria", "ownerID", "tags"],
        ),
    ] {
        let needs = format!("each term needs one of {}", enough.join(", "));
        add_rule(crd, &["spec", list], &format!("self.all(x, {})", any_of(enough)), &needs);
        let id_alone = format!("size(self) == 0 || self.exists(x, !has(x.id) || !({}))", any_of(beside_id));
        add_rule(crd, &["spec", list], &id_alone, "an id cannot be combined with other fields");
    }
    let name_alone = "size(self) == 0 || self.exists(x, !has(x.name) || !has(x.tags))";
    add_rule(crd, &["spec", "securityGroupSelectorTerms"], name_alone, "a name cannot be combined with other fields");
    let others = any_of(&["id", "name", "owner", "ssmParameter", "tags"]);
    let alias_alone = format!("self.all(x, !has(x.alias) || (size(self) == 1 && !({others})))");
    add_rule(crd, &IMAGES, &alias_alone, "an alias must be the only field of the only term");
    add_rule(crd, &["spec", "placementGroupSelector"], "has(self.id) != has(self.name)", "set one of id and name");
}

fn add_disk_rules(crd: &mut CustomResourceDefinition) {
    add_rule(crd, &EBS[..2], "size(self.filter(x, has(x.rootVolume) && x.rootVolume)) <= 1", ONE_ROOT);
    add_rule(crd, &EBS, "has(self.volumeSize) || has(self.snapshotID)", SIZE_OR_SNAPSHOT);
    let rate_has_snapshot = "!has(self.volumeInitializationRate) || (has(self.snapshotID) && self.snapshotID != '')";
    add_rule(crd, &EBS, rate_has_snapshot, "volumeInitializationRate needs a snapshotID");
    let fits = "isQuantity(self) && !quantity(self).isGreaterThan(quantity('64T'))";
    add_rule(crd, &[&EBS[..], &["volumeSize"]].concat(), fits, SIZE_RANGE);
}

fn add_network_rules(crd: &mut CustomResourceDefinition) {
    let path = ["spec", "networkInterfaces"];
    let is_primary = "x.networkCardIndex == 0 && x.deviceIndex == 0 && x.interfaceType == 'interface'";
    let has_primary = format!("size(self) == 0 || self.exists(x, {is_primary})");
    add_rule(crd, &path, &has_primary, "device 0 of card 0 must be there, with the type interface");
    let clashes = "x.deviceIndex == y.deviceIndex || (x.interfaceType == 'efa-only' && y.interfaceType == 'efa-only')";
    let distinct = format!("self.all(x, self.exists_one(y, x.networkCardIndex == y.networkCardIndex && ({clashes})))");
    add_rule(crd, &path, &distinct, "a card may have each device once, and one of the type efa-only");
    schema::edit(crd, &["spec", "connectionTracking"], |field| field.min_properties = Some(1));
}

fn default_metadata_options(crd: &mut CustomResourceDefinition, hop_limit: i64) {
    let defaults = json!(MetadataOptions::default().or_defaults(hop_limit));
    for (field, value) in defaults.as_object().into_iter().flatten() {
        schema::set_default(crd, &["spec", "metadataOptions", field], value.clone());
    }
    schema::set_default(crd, &["spec", "metadataOptions"], defaults);
}

pub fn for_tags() -> Vec<ValidationRule> {
    let is_free = format!("key != '' && !key.startsWith('{CLUSTER_TAG_PREFIX}') && !(key in {})", json!(RESERVED_TAGS));
    let message = format!("a key cannot be empty, {CLUSTER_TAG_PREFIX}*, {}", RESERVED_TAGS.join(", "));
    rule(&format!("self.all(key, {is_free})"), &message)
}

pub fn selector_tags(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "description": "Tags that must all be there. The value * matches any.",
        "type": "object",
        "maxProperties": MOST_TERM_TAGS,
        "additionalProperties": {"type": "string", "minLength": 1},
        "x-kubernetes-validations": rule("!('' in self)", "a key cannot be empty"),
    })
}

pub fn selector_map(_: &mut SchemaGenerator) -> Schema {
    let [one, other] = ID_KEYS;
    let expression = format!("!('' in self) && (size(self) == 1 || !('{one}' in self || '{other}' in self))");
    json_schema!({
        "type": "object",
        "additionalProperties": {"type": "string", "minLength": 1},
        "x-kubernetes-validations": rule(&expression, "a key cannot be empty, and a list of ids must be the only key"),
    })
}
