//! Subnets and security groups. Terms are alternatives, and what one term says must all hold.

use std::collections::BTreeMap;

use slipway_api::condition::Finding;
use slipway_api::ec2::EC2NodeClassSpec;
use slipway_aws::{Filter, SecurityGroup, Subnet, Tags};

use super::checks::not_allowed;
use super::resolve::Fault;
use crate::account::Link;

/// Those that the Provider does not allow are left out, so that one selector can serve every team.
pub async fn subnets(link: &Link, spec: &EC2NodeClassSpec) -> Result<Vec<Subnet>, Fault> {
    let mut found = BTreeMap::new();
    for query in queries("subnet-id", spec.subnet_selector_terms.iter().map(|term| (&term.id, by_tags(&term.tags)))) {
        let listed = link.aws.subnets(&query.filters).await?.into_iter();
        found.extend(listed.filter(|one| query.admits(&one.tags)).map(|one| (one.id.clone(), one)));
    }
    let first = found.keys().next().cloned().ok_or_else(|| matches_nothing("subnet", "SubnetsNotFound"))?;
    found.retain(|id, _| link.settings.allow.subnets.cover(id));
    if found.is_empty() {
        return Err(not_allowed("subnetSelectorTerms", &first, "subnets").into());
    }
    Ok(found.into_values().collect())
}

/// One that the Provider does not allow is a fault, since a node without it is not the one that was asked for.
pub async fn security_groups(link: &Link, spec: &EC2NodeClassSpec) -> Result<Vec<SecurityGroup>, Fault> {
    let terms = spec.security_group_selector_terms.iter().map(|term| {
        let mut query = by_tags(&term.tags);
        query.filters.extend(term.name.iter().map(|name| Filter::new("group-name", [name])));
        (&term.id, query)
    });
    let mut found = BTreeMap::new();
    for query in queries("group-id", terms) {
        let listed = link.aws.security_groups(&query.filters).await?.into_iter();
        found.extend(listed.filter(|one| query.admits(&one.tags)).map(|one| (one.id.clone(), one)));
    }
    let allowed = &link.settings.allow.security_groups;
    match found.values().find(|group| !allowed.cover(&group.id) && !allowed.cover(&group.name)) {
        Some(group) => Err(not_allowed("securityGroupSelectorTerms", &group.id, "securityGroups").into()),
        None if found.is_empty() && !spec.security_group_selector_terms.is_empty() => {
            Err(matches_nothing("securityGroup", "SecurityGroupsNotFound").into())
        }
        None => Ok(found.into_values().collect()),
    }
}

pub fn matches_nothing(what: &str, reason: &str) -> Finding {
    Finding::no(reason, format!("spec.{what}SelectorTerms match nothing"))
}

#[derive(Debug, Default, PartialEq)]
pub struct Query {
    pub filters: Vec<Filter>,
    /// Tags that must be there with any value. Filters of one name are not sure to count together.
    keys: Vec<String>,
}

impl Query {
    pub fn admits(&self, tags: &Tags) -> bool {
        self.keys.iter().all(|key| tags.contains_key(key))
    }
}

pub fn by_tags(tags: &Tags) -> Query {
    let filter = |(key, value): (&String, &String)| match value.as_str() {
        "*" => Filter::new("tag-key", [key]),
        list => Filter::new(format!("tag:{key}"), list.split(',').map(str::trim)),
    };
    let keys =
        tags.iter().filter(|(key, value)| *value == "*" && !key.contains(['*', '?'])).map(|(key, _)| key.clone());
    Query { filters: tags.iter().map(filter).collect(), keys: keys.collect() }
}

/// All the terms with an id share one query. A term that says nothing matches nothing.
fn queries<'a>(id_filter: &str, terms: impl Iterator<Item = (&'a Option<String>, Query)>) -> Vec<Query> {
    let (with_id, others): (Vec<_>, Vec<_>) = terms.partition(|(id, _)| id.is_some());
    let ids = Filter::new(id_filter, with_id.into_iter().filter_map(|(id, _)| id.as_ref()));
    let of_ids = Query { filters: Vec::from_iter((!ids.values.is_empty()).then_some(ids)), keys: Vec::new() };
    others.into_iter().map(|(_, query)| query).chain([of_ids]).filter(|query| !query.filters.is_empty()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn terms_become_filters() {
        let tags = Tags::from([("any".into(), "*".into()), ("tier".into(), "a, b*".into())]);
        let (one, two) = (Some("subnet-1".to_owned()), Some("subnet-2".to_owned()));
        let terms =
            [(&one, by_tags(&tags)), (&None, by_tags(&tags)), (&None, Query::default()), (&two, Query::default())];
        let made = queries("subnet-id", terms.into_iter());
        let expected = [
            vec![Filter::new("tag-key", ["any"]), Filter::new("tag:tier", ["a", "b*"])],
            vec![Filter::new("subnet-id", ["subnet-1", "subnet-2"])],
        ];
        assert_eq!(Vec::from_iter(made.iter().map(|query| query.filters.clone())), expected);
        assert!(made[0].admits(&tags) && !made[0].admits(&Tags::new()));
    }
}
