//! Kubernetes quantities as integers: millicores for `cpu`, whole units for everything else.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

pub const CPU: &str = "cpu";
pub const MEMORY: &str = "memory";
pub const PODS: &str = "pods";
pub const EPHEMERAL_STORAGE: &str = "ephemeral-storage";
/// In quotas and capacities.
pub const CLUSTERS: &str = "clusters";
/// In limits, the number of machines.
pub const NODES: &str = "nodes";

const BINARY_SUFFIXES: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
const PATTERN: &str = r"^\+?([0-9]{1,19}(\.[0-9]{0,9})?|\.[0-9]{1,9})([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,3})?$";

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{resource}: {text:?} is not a quantity; write a number that is not negative, such as 2, 500m or 4Gi")]
pub struct BadQuantity {
    resource: String,
    text: String,
}

/// Reads a quantity of `resource`, rounding up as Kubernetes does. Anything past `i64::MAX` is capped there.
pub fn parse(resource: &str, text: &str) -> Result<i64, BadQuantity> {
    scaled(text, if resource == CPU { 3 } else { 0 })
        .ok_or_else(|| BadQuantity { resource: resource.to_owned(), text: text.chars().take(64).collect() })
}

fn scaled(text: &str, scale: i32) -> Option<i64> {
    let text = text.strip_prefix('+').unwrap_or(text);
    let (number, suffix) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let (twos, tens) = match suffix {
        "n" => (0, -9),
        "u" => (0, -6),
        "m" => (0, -3),
        "" => (0, 0),
        "k" => (0, 3),
        "M" => (0, 6),
        "G" => (0, 9),
        "T" => (0, 12),
        "P" => (0, 15),
        "E" => (0, 18),
        _ => match BINARY_SUFFIXES.iter().position(|binary| *binary == suffix) {
            Some(index) => (10 * (index + 1), 0),
            None => (0, i32::from(suffix.strip_prefix(['e', 'E'])?.parse::<i16>().ok()?)),
        },
    };
    let tens = tens + scale - i32::try_from(fraction.len()).ok()?;
    let (value, power) = (digits.saturating_mul(1 << twos), 10u128.saturating_pow(tens.unsigned_abs()));
    let value = if tens >= 0 { value.saturating_mul(power) } else { value.div_ceil(power) };
    Some(i64::try_from(value).unwrap_or(i64::MAX))
}

/// The shortest exact spelling of an amount that [`parse`] returned.
pub fn format(resource: &str, amount: i64) -> String {
    if resource == CPU {
        return if amount % 1000 == 0 { (amount / 1000).to_string() } else { format!("{amount}m") };
    }
    let in_bytes = resource == MEMORY || resource == EPHEMERAL_STORAGE || resource.starts_with("hugepages-");
    let steps = (amount.trailing_zeros() / 10) as usize;
    match steps.checked_sub(1).filter(|_| in_bytes && amount != 0) {
        Some(index) => format!("{}{}", amount >> (10 * steps), BINARY_SUFFIXES[index]),
        None => amount.to_string(),
    }
}

/// A number of bytes, such as 512Mi.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size(pub u64);

impl fmt::Display for Size {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&format(MEMORY, i64::try_from(self.0).unwrap_or(i64::MAX)))
    }
}

impl Serialize for Size {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = parse_json("size", &serde_json::Value::deserialize(deserializer)?);
        bytes.map(|bytes| Self(bytes.unsigned_abs())).map_err(de::Error::custom)
    }
}

impl JsonSchema for Size {
    fn schema_name() -> Cow<'static, str> {
        "Size".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"x-kubernetes-int-or-string": true, "pattern": "^[1-9][0-9]{0,12}([KMGT]i|[kMGT])?$", "minimum": 1})
    }
}

fn parse_json(resource: &str, value: &serde_json::Value) -> Result<i64, BadQuantity> {
    parse(resource, &value.as_str().map_or_else(|| value.to_string(), str::to_owned))
}

/// Amounts by resource name.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Resources(pub BTreeMap<String, i64>);

impl Resources {
    pub fn get(&self, resource: &str) -> i64 {
        self.0.get(resource).copied().unwrap_or(0)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Adds one machine of this capacity, counting it under [`NODES`] too.
    pub fn add_machine(&mut self, capacity: &Resources) {
        for (resource, amount) in capacity.0.iter().map(|(name, amount)| (name.as_str(), *amount)).chain([(NODES, 1)]) {
            self.0.insert(resource.to_owned(), self.get(resource).saturating_add(amount));
        }
    }

    pub fn add(&mut self, more: &Resources) {
        for (resource, amount) in &more.0 {
            self.0.insert(resource.clone(), self.get(resource).saturating_add(*amount));
        }
    }

    /// Read as limits: those that keep to both.
    pub fn within(mut self, others: &Resources) -> Resources {
        for (resource, limit) in &others.0 {
            self.0.entry(resource.clone()).and_modify(|own| *own = (*own).min(*limit)).or_insert(*limit);
        }
        self
    }

    /// Read as limits: what is left of them after `used`.
    pub fn left_after(&self, used: &Resources) -> Resources {
        Self(self.0.iter().map(|(name, limit)| (name.clone(), limit.saturating_sub(used.get(name)).max(0))).collect())
    }

    /// Read as limits: a resource of which `used` has more.
    pub fn exceeded_by(&self, used: &Resources) -> Option<&str> {
        self.0.iter().find(|(name, limit)| used.get(name) > **limit).map(|(name, _)| name.as_str())
    }
}

impl<const N: usize> From<[(&str, i64); N]> for Resources {
    fn from(amounts: [(&str, i64); N]) -> Self {
        Self(amounts.into_iter().map(|(name, amount)| (name.to_owned(), amount)).collect())
    }
}

impl Serialize for Resources {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(name, amount)| (name, format(name, *amount))))
    }
}

impl<'de> Deserialize<'de> for Resources {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut amounts = BTreeMap::new();
        for (name, value) in BTreeMap::<String, serde_json::Value>::deserialize(deserializer)? {
            let amount = parse_json(&name, &value).map_err(de::Error::custom)?;
            amounts.insert(name, amount);
        }
        Ok(Self(amounts))
    }
}

impl JsonSchema for Resources {
    fn schema_name() -> Cow<'static, str> {
        "Resources".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "type": "object",
            "additionalProperties": {"x-kubernetes-int-or-string": true, "pattern": PATTERN, "minimum": 0},
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn quantities_are_exact_and_round_up() {
        for (resource, text, amount) in [
            (CPU, "2", 2000),
            (CPU, "0.1", 100),
            (CPU, ".5", 500),
            (CPU, "+250m", 250),
            (CPU, "1n", 1),
            (MEMORY, "1.5Gi", 1_610_612_736),
            (MEMORY, "129e6", 129_000_000),
            (MEMORY, "1E", 1_000_000_000_000_000_000),
            (MEMORY, "1E3", 1000),
            (MEMORY, "100m", 1),
            (MEMORY, "9007199254740993", 9_007_199_254_740_993),
            (MEMORY, "99Ei", i64::MAX),
            (MEMORY, "0e999", 0),
        ] {
            assert_eq!(parse(resource, text), Ok(amount), "{text}");
        }
    }

    #[test]
    fn malformed_quantities_are_refused() {
        for text in ["", ".", "Gi", "-1", "1GB", "1 Gi", "1gi", "1.2.3", "1e", "1K", "++1"] {
            assert!(parse(MEMORY, text).is_err(), "{text}");
        }
    }

    #[test]
    fn limits_count_machines_and_leave_unlisted_resources_free() {
        let limits: Resources = serde_json::from_str(r#"{"cpu": 4, "nodes": "1"}"#).unwrap();
        let mut used = Resources::default();
        used.add_machine(&[(CPU, 1000), (MEMORY, 1 << 40)].into());
        assert_eq!(limits.exceeded_by(&used), None);
        assert_eq!(limits.left_after(&used), [(CPU, 3000), (NODES, 0)].into());
        used.add_machine(&[(CPU, 1000)].into());
        assert_eq!(limits.exceeded_by(&used), Some(NODES));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn formatting_loses_nothing(base in 0..i64::MAX, shift in 0..63u32, resource in "cpu|memory|pods") {
            let amount = base >> shift << shift;
            prop_assert_eq!(parse(&resource, &format(&resource, amount)), Ok(amount));
        }

        #[test]
        fn whatever_the_schema_admits_is_read(
            text in proptest::string::string_regex(&PATTERN[1..PATTERN.len() - 1]).unwrap()
        ) {
            prop_assert!(parse(CPU, &text).is_ok());
        }
    }
}
