//! Which label keys and values are well formed, and which keys are not a user's to set.

use crate::names::label;

pub const LONGEST_KEY: usize = 316;
pub const LONGEST_VALUE: usize = 63;
pub const KEY_PATTERN: &str = "^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$";
pub const VALUE_PATTERN: &str = "^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$";
const NAME_RULE: &str = "use up to 63 letters and digits, with '-', '_' or '.' between them";

/// Under these and their subdomains, only the [`well_known`] keys may be used.
pub const RESERVED_DOMAINS: [&str; 2] = ["karpenter.sh", "karpenter.k8s.aws"];
const WELL_KNOWN_ON_EC2: [&str; 29] = [
    "capacity-reservation-id",
    "capacity-reservation-interruptible",
    "capacity-reservation-type",
    "ec2nodeclass",
    "instance-accelerator-count",
    "instance-accelerator-manufacturer",
    "instance-accelerator-name",
    "instance-capability-flex",
    "instance-category",
    "instance-cpu",
    "instance-cpu-manufacturer",
    "instance-cpu-sustained-clock-speed-mhz",
    "instance-ebs-bandwidth",
    "instance-encryption-in-transit-supported",
    "instance-family",
    "instance-generation",
    "instance-gpu-count",
    "instance-gpu-manufacturer",
    "instance-gpu-memory",
    "instance-gpu-name",
    "instance-hypervisor",
    "instance-local-nvme",
    "instance-memory",
    "instance-network-bandwidth",
    "instance-size",
    "instance-tenancy",
    "nitro-sandbox",
    "placement-group-id",
    "placement-group-partition",
];

pub fn well_known() -> impl Iterator<Item = String> {
    let on_ec2 = WELL_KNOWN_ON_EC2.iter().map(|name| format!("karpenter.k8s.aws/{name}"));
    [label::CAPACITY_TYPE, label::NODE_POOL].map(str::to_owned).into_iter().chain(on_ec2)
}

pub fn is_in_reserved_domain(key: &str) -> bool {
    let domain = key.split_once('/').map_or("", |(domain, _)| domain);
    let is_under = |reserved| domain.strip_suffix(reserved).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'));
    RESERVED_DOMAINS.into_iter().any(is_under) && !well_known().any(|known| known == key)
}

/// `kind` says what the pair is, such as a label or a taint.
pub fn check_pair(kind: &str, key: &str, value: &str) -> Result<(), String> {
    let (domain, name) = key.split_once('/').map_or((None, key), |(domain, name)| (Some(domain), name));
    let is_domain =
        |domain: &str| domain.len() <= 253 && domain.split('.').all(|part| crate::names::check_label(part).is_ok());
    if !is_name(name) || !domain.is_none_or(is_domain) {
        Err(format!("{kind} key {key:?} is not valid; after an optional domain and '/', {NAME_RULE}"))
    } else if !value.is_empty() && !is_name(value) {
        Err(format!("{kind} {key}: the value {value:?} is not valid; {NAME_RULE}"))
    } else {
        Ok(())
    }
}

fn is_name(text: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric();
    text.len() <= LONGEST_VALUE
        && text.starts_with(is_plain)
        && text.ends_with(is_plain)
        && text.chars().all(|c| is_plain(c) || "-_.".contains(c))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::string::string_regex;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn matching(pattern: &str, longest: usize) -> impl Strategy<Value = String> {
        let texts = string_regex(&pattern[1..pattern.len() - 1].replace('*', "{0,5}")).unwrap();
        texts.prop_filter("too long", move |text| text.len() <= longest)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn what_the_schema_admits_is_well_formed(
            key in matching(KEY_PATTERN, LONGEST_KEY),
            value in matching(VALUE_PATTERN, LONGEST_VALUE),
        ) {
            prop_assert_eq!(check_pair("label", &key, &value), Ok(()));
        }
    }
}
