use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::labels::{KEY_PATTERN, LONGEST_KEY, LONGEST_VALUE, VALUE_PATTERN};
use super::rules::{self, MOST_MIN_VALUES};

/// A condition on one label of a node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = rules::for_requirement()))]
#[serde(rename_all = "camelCase")]
pub struct Requirement {
    /// The label, such as kubernetes.io/arch or karpenter.sh/capacity-type.
    #[schemars(length(min = 1, max = LONGEST_KEY), pattern(KEY_PATTERN))]
    pub key: String,
    /// How the label is compared with the values. Gt, Lt, Gte and Lte compare it as a whole number.
    pub operator: Operator,
    /// In needs at least one. Gt, Lt, Gte and Lte need exactly one, a whole number that is not negative.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(inner(length(max = LONGEST_VALUE), pattern(VALUE_PATTERN)))]
    pub values: Vec<String>,
    /// How many different values a launch should be able to choose from.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = MOST_MIN_VALUES))]
    pub min_values: Option<i32>,
}

impl Requirement {
    pub fn is(key: &str, value: &str) -> Self {
        Self { key: key.to_owned(), operator: Operator::In, values: vec![value.to_owned()], min_values: None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Gt,
    Lt,
    Gte,
    Lte,
}
