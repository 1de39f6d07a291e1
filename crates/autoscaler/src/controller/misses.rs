//! Slows down the buying for a pod that its new nodes keep turning away, for a cause that the plan cannot see, such as
//! a taint that something adds after the start.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

/// A pod can lose its place by chance, or to a size that is then learnt.
const FORGIVEN: u32 = 2;
/// It doubles with each further miss, up to about twenty minutes.
const FIRST_REST: Duration = Duration::from_secs(10);
const MOST_DOUBLINGS: u32 = 7;

/// By pod UID: how many nodes have not taken it, and when the last did not.
#[derive(Default)]
pub struct Misses(HashMap<String, (u32, Instant)>);

impl Misses {
    pub fn note(&mut self, pod: &str, now: Instant) {
        let (count, when) = self.0.entry(pod.to_owned()).or_insert((0, now));
        (*count, *when) = (*count + 1, now);
    }

    /// The pods for which nothing is to be bought at present.
    pub fn resting(&self, now: Instant) -> HashSet<String> {
        let rests = |(count, when): &(u32, Instant)| {
            count
                .checked_sub(FORGIVEN + 1)
                .is_some_and(|more| now < *when + FIRST_REST * (1 << more.min(MOST_DOUBLINGS)))
        };
        self.0.iter().filter(|(_, misses)| rests(misses)).map(|(pod, _)| pod.clone()).collect()
    }

    pub fn keep_only<'a>(&mut self, pending: impl Iterator<Item = &'a String>) {
        if !self.0.is_empty() {
            self.0 = pending.filter_map(|pod| self.0.remove_entry(pod)).collect();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rest_starts_with_the_third_miss_and_doubles_up_to_a_limit() {
        let (mut misses, now) = (Misses::default(), Instant::now());
        let rests = [(); 12].map(|()| {
            misses.note("pod", now);
            (0..).find(|seconds| misses.resting(now + Duration::from_secs(*seconds)).is_empty()).unwrap()
        });
        assert_eq!(rests, [0, 0, 10, 20, 40, 80, 160, 320, 640, 1280, 1280, 1280]);
        misses.keep_only([].into_iter());
        assert!(misses.resting(now).is_empty());
    }
}
