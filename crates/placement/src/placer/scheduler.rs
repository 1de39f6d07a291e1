//! The choice of a Site, as a function of a snapshot. The order of the Sites makes no difference.

use std::collections::BTreeMap;

use slipway_api::placing::Rejection;
use slipway_api::quantity::{CLUSTERS, Resources};

use super::room::Room;

const MOST_REJECTIONS: usize = 32;

#[derive(Clone, Debug, Default)]
pub struct Candidate {
    pub name: String,
    /// The best of the Placement's Locations that it is in.
    pub location: Option<String>,
    /// Why it takes no new clusters.
    pub obstacle: Option<&'static str>,
    pub providers: Vec<String>,
    pub room: Room,
    /// Its value of the label to spread over.
    pub domain: Option<String>,
    /// How many clusters the same workspace has there.
    pub peers: i64,
}

#[derive(Debug, Default)]
pub struct Request<'a> {
    pub load: Resources,
    /// Those that the Cluster names.
    pub providers: &'a [String],
    /// The one that its Placement has selected.
    pub location: &'a str,
    pub spread_over: Option<&'a str>,
    /// A Site that was chosen for it before.
    pub earlier: Option<&'a str>,
}

/// What tells Sites that fit apart, in order of weight. Less is better.
type Demerits = [i128; 5];

pub fn schedule<'a>(request: &Request, sites: &'a [Candidate]) -> (Option<&'a Candidate>, Vec<Rejection>) {
    let mut peers = BTreeMap::<Option<&str>, i64>::new();
    sites.iter().for_each(|site| *peers.entry(site.domain.as_deref()).or_default() += site.peers);
    let demerits = |site: &Candidate| -> Demerits {
        [
            (request.earlier != Some(&site.name)).into(),
            // To spread is to use all of the Locations.
            (request.spread_over.is_none() && site.location.as_deref() != Some(request.location)).into(),
            request.spread_over.map_or(0, |_| peers[&site.domain.as_deref()].into()),
            site.room.fullness(&request.load),
            site.room.used.get(CLUSTERS).into(),
        ]
    };
    let verdicts = Vec::from_iter(sites.iter().map(|site| (site, objection(request, site, sites))));
    let fitting = verdicts.iter().filter(|(_, objection)| objection.is_none()).map(|(site, _)| *site);
    let best = fitting.min_by_key(|site| (demerits(site), &site.name));

    let rejection = |(site, objection): (&Candidate, Option<String>)| {
        let outdone = || {
            let best = best.filter(|best| best.name != site.name)?;
            let decisive = demerits(site).iter().zip(demerits(best)).position(|(own, other)| *own != other);
            Some(match (decisive, &best.name) {
                (Some(0), best) => format!("{best} had been chosen before"),
                (Some(1), _) => format!("is not in the selected Location, {}", request.location),
                (Some(2), best) => {
                    format!("its {} has more of the workspace's clusters than that of {best}", request.spread_over?)
                }
                (Some(3), best) => format!("has less free capacity than {best}"),
                (Some(_), best) => format!("has more clusters than {best}"),
                (None, best) => format!("is as good as {best}, which comes first"),
            })
        };
        Some((site.location.is_none(), Rejection { name: site.name.clone(), reason: objection.or_else(outdone)? }))
    };
    let mut rejected = Vec::from_iter(verdicts.into_iter().filter_map(rejection));
    rejected.sort_by_cached_key(|(is_outside, rejection)| (*is_outside, rejection.name.clone()));
    (best, rejected.into_iter().map(|(_, rejection)| rejection).take(MOST_REJECTIONS).collect())
}

fn objection(request: &Request, site: &Candidate, all: &[Candidate]) -> Option<String> {
    // A Provider that no Site has is not worth waiting for. The Cluster's own conditions name it.
    let is_elsewhere = |provider: &&String| {
        !site.providers.contains(provider)
            && all.iter().any(|other| other.location.is_some() && other.providers.contains(provider))
    };
    if site.location.is_none() {
        Some("is in none of the Placement's Locations".to_owned())
    } else if let Some(obstacle) = site.obstacle {
        Some(obstacle.to_owned())
    } else if let Some(provider) = request.providers.iter().find(is_elsewhere) {
        Some(format!("lacks Provider {provider}"))
    } else if let Some(label) = request.spread_over.filter(|_| site.domain.is_none()) {
        Some(format!("lacks the label {label}"))
    } else {
        site.room.lacks(&request.load, None).next().map(|lack| lack.explain("capacity"))
    }
}

#[cfg(test)]
mod tests {
    use slipway_api::quantity::CPU;

    use super::*;

    fn site(name: &str, location: &str, used: i64, most: i64) -> Candidate {
        let room = Room { most: [(CLUSTERS, most)].into(), used: [(CLUSTERS, used)].into() };
        Candidate { name: name.into(), location: Some(location.into()), room, ..Candidate::default() }
    }

    fn request() -> Request<'static> {
        Request { load: [(CLUSTERS, 1)].into(), location: "eu", ..Request::default() }
    }

    fn outcome(request: &Request, sites: &[Candidate]) -> Vec<String> {
        let (best, rejected) = schedule(request, sites);
        let reasons = rejected.into_iter().map(|Rejection { name, reason }| format!("{name} {reason}"));
        best.map(|best| best.name.clone()).into_iter().chain(reasons).collect()
    }

    #[test]
    fn each_site_that_is_not_chosen_has_its_reason() {
        let sites = [
            site("roomy", "eu", 5, 100),
            site("tight", "eu", 1, 4),
            site("full", "eu", 4, 4),
            site("far", "us", 0, 100),
            Candidate { obstacle: Some("is cordoned"), ..site("shut", "eu", 0, 100) },
            Candidate { location: None, ..site("alien", "", 0, 100) },
            Candidate { room: Room { most: [(CPU, 8000)].into(), ..Room::default() }, ..site("metered", "eu", 0, 0) },
        ];
        let expected = [
            "roomy",
            "far is not in the selected Location, eu",
            "full has no room for it in its capacity of 4 clusters",
            "metered has a capacity of 8 cpu, so the Cluster needs spec.limits.cpu",
            "shut is cordoned",
            "tight has less free capacity than roomy",
            "alien is in none of the Placement's Locations",
        ];
        assert_eq!(outcome(&request(), &sites), expected);
        assert_eq!(outcome(&request(), &sites[2..])[0], "far");
        assert_eq!(outcome(&Request { earlier: Some("tight"), ..request() }, &sites)[0], "tight");
        assert_eq!(outcome(&Request { earlier: Some("full"), ..request() }, &sites)[0], "roomy");
    }

    #[test]
    fn a_cluster_waits_for_a_site_with_its_provider_only_if_there_is_one() {
        let sites =
            [site("plain", "eu", 0, 9), Candidate { providers: vec!["metal".into()], ..site("rack", "eu", 1, 1) }];
        let with = |provider: &str| outcome(&Request { providers: &[provider.into()], ..request() }, &sites).remove(0);
        assert_eq!([with("metal"), with("ec2")], ["plain lacks Provider metal", "plain"]);
    }

    #[test]
    fn no_site_is_overbooked_none_is_left_unused_and_spread_is_even_in_any_order() {
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut sites = Vec::from_iter((0..random.usize(1..7)).map(|index| {
                let mut site = site(&format!("s{index}"), ["eu", "us"][random.usize(..2)], 0, random.i64(..6).max(0));
                site.room.most.0.insert(CPU.into(), random.i64(0..20));
                Candidate { domain: Some(random.u8(..3).to_string()), ..site }
            }));
            let spread_over = random.bool().then_some("zone");
            for _ in 0..20 {
                let load = Resources::from([(CLUSTERS, 1), (CPU, random.i64(0..5))]);
                let fits = |site: &Candidate| {
                    load.0.iter().all(|(name, more)| site.room.used.get(name) + more <= site.room.most.get(name))
                };
                let peers = |own: &Candidate| {
                    sites.iter().filter(|site| site.domain == own.domain).map(|site| site.peers).sum::<i64>()
                };
                let request = Request { load: load.clone(), spread_over, ..request() };
                let mut shuffled = sites.clone();
                random.shuffle(&mut shuffled);
                assert_eq!(outcome(&request, &shuffled), outcome(&request, &sites), "seed {seed}");
                let (best, rejected) = schedule(&request, &sites);
                assert_eq!(rejected.len() + usize::from(best.is_some()), sites.len(), "seed {seed}");
                assert_eq!(best.is_some_and(fits), sites.iter().any(fits), "seed {seed}");
                let Some(best) = best else { continue };
                let is_better = |other: &Candidate| match spread_over {
                    Some(_) => peers(other) < peers(best),
                    None => other.location < best.location,
                };
                assert!(!sites.iter().any(|other| fits(other) && is_better(other)), "seed {seed}");
                let place = sites.iter().position(|site| site.name == best.name).unwrap();
                sites[place].room.used.add(&load);
                sites[place].peers += 1;
            }
        }
    }
}
