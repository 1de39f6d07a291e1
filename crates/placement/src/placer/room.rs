//! Whether a cluster fits in a quota or a capacity.

use slipway_api::quantity::{self, Resources};

/// What is allowed, and what all other clusters have of it.
#[derive(Clone, Debug, Default)]
pub struct Room {
    pub most: Resources,
    pub used: Resources,
}

#[derive(Debug, PartialEq)]
pub struct Lack<'a> {
    pub resource: &'a str,
    most: i64,
    is_unlimited: bool,
}

impl Room {
    /// `had` is what the cluster has so far. It may keep that, even if there is no longer room for it.
    pub fn lacks<'a>(&'a self, load: &Resources, had: Option<&Resources>) -> impl Iterator<Item = Lack<'a>> {
        self.most.0.iter().filter_map(move |(resource, most)| {
            let asked = load.0.get(resource);
            let fits = asked.is_some_and(|asked| {
                let is_no_more = had.is_some_and(|had| had.0.get(resource).is_none_or(|had| asked <= had));
                is_no_more || *asked <= most.saturating_sub(self.used.get(resource))
            });
            (!fits).then_some(Lack { resource, most: *most, is_unlimited: asked.is_none() })
        })
    }

    /// The share of its scarcest resource that would be taken, in millionths.
    pub fn fullness(&self, load: &Resources) -> i128 {
        let share = |(resource, most): (&String, &i64)| {
            (i128::from(self.used.get(resource)) + i128::from(load.get(resource))) * 1_000_000
                / i128::from(*most).max(1)
        };
        self.most.0.iter().map(share).max().unwrap_or(0)
    }
}

impl Lack<'_> {
    /// `bound` is such as "quota". It has no figure that changes with other clusters, so that it is written once.
    pub fn explain(&self, bound: &str) -> String {
        let (resource, most) = (self.resource, quantity::format(self.resource, self.most));
        match self.is_unlimited {
            true => format!("has a {bound} of {most} {resource}, so the Cluster needs spec.limits.{resource}"),
            false => format!("has no room for it in its {bound} of {most} {resource}"),
        }
    }
}
