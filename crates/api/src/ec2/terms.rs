//! Selectors of what exists in EC2. The fields of one term must all match, and any term of a list may.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::rules::{self, ALIAS_PATTERN};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct SubnetTerm {
    /// One subnet, in place of tags. The Provider's allow.subnets must have it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(pattern("subnet-[0-9a-z]+"))]
    pub id: Option<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "rules::selector_tags")]
    pub tags: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct SecurityGroupTerm {
    /// One group, in place of a name or tags. The Provider must allow it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(pattern("sg-[0-9a-z]+"))]
    pub id: Option<String>,
    /// The group's own name, rather than its Name tag.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "rules::selector_tags")]
    pub tags: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct AmiTerm {
    /// The images that AWS publishes for EKS, as FAMILY@VERSION, such as al2023@latest. Windows has only latest.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 30), pattern(ALIAS_PATTERN))]
    pub alias: Option<String>,
    /// One image, whose owner the Provider's allow.imageOwners must have.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(pattern("ami-[0-9a-z]+"))]
    pub id: Option<String>,
    /// The image's own name, in which * and ? are wildcards.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// An account, self, amazon or aws-marketplace. Absent beside a name: self and amazon.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner: Option<String>,
    /// The name or ARN of an SSM parameter that holds an image's id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ssm_parameter: Option<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "rules::selector_tags")]
    pub tags: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct CapacityReservationTerm {
    /// Not supported: a class with such a term is not Ready.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(pattern("^cr-[0-9a-z]+$"))]
    pub id: Option<String>,
    /// The account that holds the reservation.
    #[serde(rename = "ownerID", skip_serializing_if = "Option::is_none")]
    #[schemars(pattern("^[0-9]{12}$"))]
    pub owner_id: Option<String>,
    /// Not supported: a class with such a term is not Ready.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("enum" = ["open", "targeted"]))]
    pub instance_match_criteria: Option<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "rules::selector_tags")]
    pub tags: BTreeMap<String, String>,
}

/// Not supported: the placement group to launch into.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct PlacementGroupSelector {
    /// Not supported: a class that has it is not Ready.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(pattern("^pg-[0-9a-z]+$"))]
    pub id: Option<String>,
    /// Not supported: a class that has it is not Ready.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1))]
    pub name: Option<String>,
}

pub(super) trait Term: Default + PartialEq + Sized {
    /// Without the fields that another one overrides.
    fn essence(self) -> Self;
}

impl Term for SubnetTerm {
    fn essence(self) -> Self {
        if self.id.is_some() { Self { id: self.id, ..Self::default() } } else { self }
    }
}

impl Term for SecurityGroupTerm {
    fn essence(self) -> Self {
        match (self.id, self.name.filter(|name| !name.is_empty())) {
            (Some(id), _) => Self { id: Some(id), ..Self::default() },
            (None, Some(name)) => Self { name: Some(name), ..Self::default() },
            (None, None) => Self { tags: self.tags, ..Self::default() },
        }
    }
}

impl Term for AmiTerm {
    fn essence(mut self) -> Self {
        if self.id.is_some() && self.alias.is_none() {
            return Self { id: self.id, ..Self::default() };
        }
        for field in [&mut self.name, &mut self.owner, &mut self.ssm_parameter] {
            field.take_if(|text| text.is_empty());
        }
        // In v1 an owner cannot stand alone.
        if self.owner.is_some() && self == (Self { owner: self.owner.clone(), ..Self::default() }) {
            self.name = Some("*".to_owned());
        }
        self
    }
}

/// Leaves the essence of each term, once. An empty term is refused: as a query it would match everything.
pub(super) fn simplify<T: Term>(field: &str, terms: &mut Vec<T>) -> Result<(), String> {
    for (index, term) in std::mem::take(terms).into_iter().map(T::essence).enumerate() {
        if term == T::default() {
            return Err(format!("spec.{field}[{index}]: is empty"));
        }
        if !terms.contains(&term) {
            terms.push(term);
        }
    }
    Ok(())
}
