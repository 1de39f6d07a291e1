//! Looks for a packing that is cheaper than the first, for a fixed amount of work and so with the same result each time.

use super::greedy::Aim;
use super::{Contents, Load, Market};

/// The greedy is quadratic in the number of pieces, so it gets no more than this at once.
const LARGEST_SHARD: usize = 300;
/// A packing this close to the lower bound is left as it is.
const GOOD_ENOUGH: f64 = 1.003;
/// How much of its machines' markup goes into a pod's value each time.
const CORRECTION: f64 = 0.7;
/// The noise on values, without which the same packings would come again: between rounds, and in a repacking.
const TREMBLE: f64 = 0.005;
const STRONGEST_SHAKE: f64 = 0.08;
/// With a budget for fewer rounds than this, repacking gains more than to go on after one that failed.
const FEW_ROUNDS: usize = 12;
const MOST_EMPTIED: usize = 6;
/// Column generation is tried only this far from the bound, and with at least this budget.
const WORTH_PATTERNS: f64 = 1.01;
const LEAST_FOR_PATTERNS: usize = 1_000_000;

pub struct Packing {
    pub loads: Vec<Load>,
    /// Of the limits.
    pub left: Vec<f64>,
}

impl Market<'_> {
    pub fn search(&mut self, left: &[f64], budget: usize) -> Packing {
        let wanted: Contents = (0..self.pieces.len())
            .filter(|piece| self.pieces[*piece].count > 0 && self.is_placeable(*piece, left))
            .map(|piece| (piece, self.pieces[piece].count))
            .collect();
        let (shards, bound) = (self.shard(&wanted), self.worth(&wanted));
        let pods: usize = wanted.iter().map(|(_, count)| count).sum();
        let mut values = self.prices.values.clone();
        let mut best = self.pack_all(&shards, &values, left, Aim::Cheap);
        if self.merit(&best).2 < pods {
            let frugal = self.pack_all(&shards, &values, left, Aim::Frugal);
            if self.merit(&frugal) > self.merit(&best) {
                best = frugal;
            }
        } else {
            let (first, mut latest) = (self.work, best.loads.clone());
            while self.work + first < budget / 2 && self.cost(&best.loads) > bound * GOOD_ENOUGH {
                self.correct(&mut values, &latest);
                let next = self.pack_all(&shards, &values, left, Aim::Cheap);
                latest.clone_from(&next.loads);
                if self.merit(&next).2 == pods && self.cost(&next.loads) < self.cost(&best.loads) * (1.0 - 1e-9) {
                    best = next;
                } else if first * FEW_ROUNDS > budget {
                    break;
                }
            }
            if budget >= LEAST_FOR_PATTERNS && self.cost(&best.loads) > bound * WORTH_PATTERNS {
                let by_patterns = self.pack_by_patterns(&wanted, &best, left);
                let is_better =
                    |next: &Packing| self.merit(next).2 == pods && self.cost(&next.loads) < self.cost(&best.loads);
                best = by_patterns.filter(is_better).unwrap_or(best);
            }
        }
        let budget = budget.max(self.work + self.work / 4);
        while self.work < budget && pods > 1 && !best.loads.is_empty() && self.cost(&best.loads) > bound * GOOD_ENOUGH {
            self.repack_some(&mut best);
        }
        best
    }

    fn pack_all(&mut self, shards: &[Contents], values: &[f64], left: &[f64], aim: Aim) -> Packing {
        let mut left = left.to_vec();
        let loads = shards.iter().flat_map(|shard| self.greedy(shard, values, &mut left, aim)).collect();
        Packing { loads, left }
    }

    fn pack_by_patterns(&mut self, wanted: &[(usize, usize)], known: &Packing, left: &[f64]) -> Option<Packing> {
        let (mut loads, mut left) = (self.whole_patterns(wanted, &known.loads)?, left.to_vec());
        let mut rest = wanted.to_vec();
        for load in &loads {
            self.kinds[load.kind].charge(&mut left, load.copies as f64);
            for (piece, count) in &load.contents {
                rest[wanted.partition_point(|(other, _)| other < piece)].1 -= count * load.copies;
            }
        }
        rest.retain(|(_, count)| *count > 0);
        loads.extend(self.greedy(&rest, &self.prices.values.clone(), &mut left, Aim::Cheap));
        left.iter().zip(&known.left).all(|(own, other)| *own >= other.min(0.0)).then_some(Packing { loads, left })
    }

    /// Deals the pieces out so that each shard has a like mix. Add-ons go in the first.
    fn shard(&self, wanted: &[(usize, usize)]) -> Vec<Contents> {
        let mut shards = vec![Contents::new(); wanted.len().div_ceil(LARGEST_SHARD)];
        let count = shards.len();
        let portion = self.worth(wanted) / (count * 16) as f64;
        let mut turn = 0;
        for (piece, pods) in wanted {
            let is_addon = self.pieces[*piece].is_addon;
            let parts = if is_addon {
                1
            } else {
                ((self.worth(&[(*piece, *pods)]) / portion) as usize).clamp(1, count.min(*pods))
            };
            for part in 0..parts {
                shards[if is_addon { 0 } else { turn % count }].push((*piece, (pods + part) / parts));
                turn += 1;
            }
        }
        shards
    }

    /// Pods that ended up on wasteful machines become worth more, so that they are packed earlier next time.
    fn correct(&mut self, values: &mut [f64], loads: &[Load]) {
        let mut paid = vec![0.0; values.len()];
        let worth =
            |load: &Load| load.contents.iter().map(|(piece, count)| values[*piece] * *count as f64).sum::<f64>();
        let overall = self.cost(loads) / loads.iter().map(|load| worth(load) * load.copies as f64).sum::<f64>();
        for load in loads {
            let markup = self.kinds[load.kind].price / worth(load) / overall;
            load.contents.iter().for_each(|(piece, count)| paid[*piece] += markup * (count * load.copies) as f64);
        }
        for ((value, paid), piece) in values.iter_mut().zip(paid).zip(self.pieces) {
            if paid.is_normal() {
                *value *= 1.0 + CORRECTION * ((paid / piece.count as f64).min(2.0) - 1.0) + self.noise() * TREMBLE;
            }
        }
    }

    /// Empties a wasteful machine and a few others, packs their pods anew, and keeps the result unless it is dearer.
    fn repack_some(&mut self, packing: &mut Packing) {
        let loads = &mut packing.loads;
        let mut taken = Vec::new();
        for turn in 0..self.random.usize(2..=MOST_EMPTIED).min(loads.len()) {
            let contestants = if turn == 0 || self.random.bool() { 8 } else { 1 };
            let drawn: Vec<usize> = (0..contestants).map(|_| self.random.usize(..loads.len())).collect();
            let waste = |index: &usize| self.kinds[loads[*index].kind].price - self.worth(&loads[*index].contents);
            let worst = drawn.into_iter().max_by(|a, b| waste(a).total_cmp(&waste(b))).unwrap_or(0);
            taken.push(loads.swap_remove(worst));
        }
        // Machines that are alike are all changed alike, sometimes two of them at a time.
        let shares: Vec<usize> = taken.iter().map(|load| self.random.usize(1..=load.copies.min(2))).collect();
        let times = taken.iter().zip(&shares).map(|(load, share)| load.copies / share).min().unwrap_or(1);
        let (mut wanted, mut left, mut before) = (Contents::new(), packing.left.clone(), 0.0);
        for (load, share) in taken.iter().zip(&shares) {
            wanted.extend(load.contents.iter().map(|(piece, count)| (*piece, count * share)));
            self.kinds[load.kind].charge(&mut left, -(*share as f64));
            before += self.kinds[load.kind].price * *share as f64;
        }
        let wanted = super::sum_by_key(wanted);
        let mut values = std::mem::take(&mut self.shaken_values);
        let strength = self.random.f64() * STRONGEST_SHAKE;
        wanted
            .iter()
            .for_each(|(piece, _)| values[*piece] = self.prices.values[*piece] * (1.0 + strength * self.noise()));
        let mut packed = self.greedy(&wanted, &values, &mut left, Aim::Cheap);
        self.shaken_values = values;
        self.work += 100 + loads.len() / 4;

        let left: Vec<f64> = packing.left.iter().zip(left).map(|(old, new)| old + (new - old) * times as f64).collect();
        let (machines, after) = (packed.iter().map(|load| load.copies).sum::<usize>(), self.cost(&packed));
        let is_better =
            after < before * (1.0 - 1e-9) || (after < before * (1.0 + 1e-9) && machines <= shares.iter().sum());
        if is_better
            && pods_in(&packed) == wanted.iter().map(|(_, count)| count).sum()
            && left.iter().zip(&packing.left).all(|(new, old)| *new >= old.min(0.0))
        {
            taken.iter_mut().zip(shares).for_each(|(load, share)| load.copies -= share * times);
            packed.iter_mut().for_each(|load| load.copies *= times);
            loads.extend(packed);
            packing.left = left;
        }
        loads.extend(taken.into_iter().filter(|load| load.copies > 0));
    }

    /// From -1 to 1.
    fn noise(&mut self) -> f64 {
        self.random.f64() * 2.0 - 1.0
    }

    fn cost(&self, loads: &[Load]) -> f64 {
        loads.iter().map(|load| self.kinds[load.kind].price * load.copies as f64).sum()
    }

    fn worth(&self, contents: &[(usize, usize)]) -> f64 {
        contents.iter().map(|(piece, count)| self.prices.values[*piece] * *count as f64).sum()
    }

    /// What a packing achieves: its add-ons, the worth of its pods, and their number.
    fn merit(&self, packing: &Packing) -> (usize, f32, usize) {
        let all = packing
            .loads
            .iter()
            .flat_map(|load| load.contents.iter().map(|(piece, count)| (*piece, count * load.copies)));
        let all: Contents = all.collect();
        let addons = all.iter().filter(|(piece, _)| self.pieces[*piece].is_addon).map(|(_, count)| count).sum();
        (addons, self.worth(&all) as f32, pods_in(&packing.loads))
    }
}

fn pods_in(loads: &[Load]) -> usize {
    loads.iter().map(|load| load.copies * load.contents.iter().map(|(_, count)| count).sum::<usize>()).sum()
}
