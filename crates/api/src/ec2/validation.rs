//! v1's rules as plain functions, for the fields that an older generation can bring along.

use std::collections::BTreeMap;

use super::kubelet::{GC_ORDER, RESERVABLE, SIGNALS, SOFT_PAIRS};
use super::rules::{self, CLUSTER_TAG_PREFIX, MOST_MAPPINGS, MOST_TERM_TAGS, MOST_TERMS, RESERVED_TAGS};
use super::{EC2NodeClassSpec, Ebs, Kubelet, MetadataOptions};
use crate::check::{at, at_most, require, under};
use crate::quantity::{self, MEMORY};

type Tags = BTreeMap<String, String>;

impl EC2NodeClassSpec {
    /// Names the first field that v1 refuses and [`super::NodeClass::read`] lets pass, as `spec.path: cause`.
    pub fn check(&self) -> Result<(), String> {
        under("spec", self.check_fields())
    }

    fn check_fields(&self) -> Result<(), String> {
        check_terms("subnetSelectorTerms", "subnet-", self.subnet_selector_terms.iter().map(|x| (&x.id, &x.tags)))?;
        let groups = self.security_group_selector_terms.iter();
        check_terms("securityGroupSelectorTerms", "sg-", groups.map(|x| (&x.id, &x.tags)))?;
        check_terms("amiSelectorTerms", "ami-", self.ami_selector_terms.iter().map(|x| (&x.id, &x.tags)))?;
        let identities = Vec::from_iter(self.role.iter().chain(&self.instance_profile));
        require(matches!(identities[..], [name] if !name.is_empty()), "role", rules::ROLE_OR_PROFILE)?;
        for key in self.tags.keys() {
            let is_reserved = key.starts_with(CLUSTER_TAG_PREFIX) || RESERVED_TAGS.contains(&key.as_str());
            require(!key.is_empty() && !is_reserved, "tags", &format!("the key {key:?} is not allowed"))?;
        }
        let mappings = &self.block_device_mappings;
        at("blockDeviceMappings", at_most(MOST_MAPPINGS, mappings.len()))?;
        let roots = mappings.iter().filter(|mapping| mapping.root_volume);
        require(roots.count() <= 1, "blockDeviceMappings", rules::ONE_ROOT)?;
        for (index, mapping) in mappings.iter().enumerate() {
            under(&format!("blockDeviceMappings[{index}].ebs"), mapping.ebs.as_ref().map_or(Ok(()), check_ebs))?;
        }
        under("metadataOptions", self.metadata_options.as_ref().map_or(Ok(()), check_metadata_options))?;
        self.kubelet.as_ref().map_or(Ok(()), Kubelet::check)
    }
}

impl Kubelet {
    /// Names the first field that v1 refuses, as `kubelet.path: cause`.
    pub fn check(&self) -> Result<(), String> {
        under("kubelet", self.check_fields())
    }

    fn check_fields(&self) -> Result<(), String> {
        let is_quantity = |text: &str| quantity::parse(MEMORY, text).is_ok();
        for (field, amounts) in [("systemReserved", &self.system_reserved), ("kubeReserved", &self.kube_reserved)] {
            for (resource, amount) in amounts {
                at(field, one_of(&RESERVABLE, Some(resource)))?;
                require(is_quantity(amount), &format!("{field}.{resource}"), "must be a quantity, such as 500Mi")?;
            }
        }
        for (field, thresholds) in [("evictionHard", &self.eviction_hard), ("evictionSoft", &self.eviction_soft)] {
            for (signal, threshold) in thresholds {
                at(field, one_of(&SIGNALS, Some(signal)))?;
                let is_valid = threshold.strip_suffix('%').map_or_else(|| is_quantity(threshold), is_percentage);
                require(is_valid, &format!("{field}.{signal}"), "must be a quantity, or a share such as 7.25%")?;
            }
        }
        require(self.eviction_soft.keys().eq(self.eviction_soft_grace_period.keys()), "evictionSoft", SOFT_PAIRS)?;
        let (high, low) = (self.image_gc_high_threshold_percent, self.image_gc_low_threshold_percent);
        for (field, number, most) in [
            ("maxPods", self.max_pods, i32::MAX),
            ("podsPerCore", self.pods_per_core, i32::MAX),
            ("imageGCHighThresholdPercent", high, 100),
            ("imageGCLowThresholdPercent", low, 100),
        ] {
            require(number.is_none_or(|number| number >= 0), field, "must not be negative")?;
            require(number.is_none_or(|number| number <= most), field, &format!("may be {most} at most"))?;
        }
        require(high.zip(low).is_none_or(|(high, low)| high > low), "imageGCHighThresholdPercent", GC_ORDER)
    }
}

/// Whether `text` passes for an id such as `ami-0abc`, where `prefix` is `ami-`.
pub fn is_id(prefix: &str, text: &str) -> bool {
    let goes_on =
        |(at, _)| text[at + prefix.len()..].starts_with(|c: char| c.is_ascii_digit() || c.is_ascii_lowercase());
    text.match_indices(prefix).any(goes_on)
}

fn check_terms<'a>(
    field: &str,
    prefix: &str,
    terms: impl ExactSizeIterator<Item = (&'a Option<String>, &'a Tags)>,
) -> Result<(), String> {
    require(terms.len() > 0, field, "is missing")?;
    at(field, at_most(MOST_TERMS, terms.len()))?;
    for (index, (id, tags)) in terms.enumerate() {
        let is_valid = id.as_ref().is_none_or(|id| is_id(prefix, id));
        require(is_valid, &format!("{field}[{index}].id"), &format!("must be an id such as {prefix}0abc"))?;
        let field = format!("{field}[{index}].tags");
        at(&field, at_most(MOST_TERM_TAGS, tags.len()))?;
        let are_filled = tags.iter().all(|(key, value)| !key.is_empty() && !value.is_empty());
        require(are_filled, &field, "a key or value cannot be empty; the value * matches any")?;
    }
    Ok(())
}

fn check_ebs(ebs: &Ebs) -> Result<(), String> {
    require(ebs.volume_size.is_some() || ebs.snapshot_id.is_some(), "volumeSize", rules::SIZE_OR_SNAPSHOT)?;
    if let Some(size) = &ebs.volume_size {
        let fits = |(unit, most): (&str, u32)| {
            size.strip_suffix(unit)
                .and_then(|count| count.parse().ok())
                .is_some_and(|count| (1..=most).contains(&count))
        };
        let largest = [("Gi", 59_000), ("G", 64_000), ("Ti", 58), ("T", 64)];
        require(largest.into_iter().any(fits), "volumeSize", "must be from 1G to 59000Gi, 58Ti or 64T")?;
    }
    at("volumeType", one_of(&rules::VOLUME_TYPES, ebs.volume_type.as_ref()))
}

fn check_metadata_options(options: &MetadataOptions) -> Result<(), String> {
    at("httpEndpoint", one_of(&rules::SWITCH, options.http_endpoint.as_ref()))?;
    at("httpProtocolIPv6", one_of(&rules::SWITCH, options.http_protocol_ipv6.as_ref()))?;
    at("httpTokens", one_of(&rules::TOKEN_MODES, options.http_tokens.as_ref()))?;
    let is_in_range = options.http_put_response_hop_limit.is_none_or(|limit| (1..=64).contains(&limit));
    require(is_in_range, "httpPutResponseHopLimit", "must be from 1 to 64")
}

fn is_percentage(number: &str) -> bool {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, "0"));
    let is_short = |digits: &str| (1..=2).contains(&digits.len()) && digits.bytes().all(|byte| byte.is_ascii_digit());
    is_short(fraction) && (is_short(whole) || (whole == "100" && fraction.bytes().all(|byte| byte == b'0')))
}

fn one_of(choices: &[&str], given: Option<&String>) -> Result<(), String> {
    match given {
        Some(given) if !choices.contains(&given.as_str()) => {
            Err(format!("{given:?} is none of {}", choices.join(", ")))
        }
        _ => Ok(()),
    }
}
