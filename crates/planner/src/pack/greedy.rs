//! Buys the machine that gives most for the money, and repeats.

use std::collections::BinaryHeap;

use super::fill::{Filled, Stock};
use super::{Contents, Load, Market};
use crate::model::{UNBOUNDED, fits};

/// A filling is repeated for only one in so many of the machines that it could be, so that small pods last.
const CAUTION: usize = 4;
/// How much dearer than its share of the pods a machine may be.
const LARGEST_IN_PROPORTION: f64 = 1.5;
/// The part of a kind's poor record that is forgotten with each machine, so that it is tried again some time.
const FORGIVENESS: f64 = 0.01;
/// How many kinds are filled, at most, before one is bought.
const MOST_TRIED: usize = 24;

#[derive(Clone, Copy, PartialEq)]
pub enum Aim {
    /// The least money.
    Cheap,
    /// The least of the limits, for when they would not let every pod be placed cheaply.
    Frugal,
}

/// What a kind is expected to give for the money.
struct Prospect {
    cost: f64,
    /// If it could be filled perfectly.
    at_best: f64,
    /// As of its last filling. Trying every kind for every machine would take too long.
    expected: f64,
}

impl Market<'_> {
    /// Packs what it can of `wanted`, and takes that from the limits in `left`.
    pub fn greedy(&mut self, wanted: &[(usize, usize)], values: &[f64], left: &mut Vec<f64>, aim: Aim) -> Vec<Load> {
        let stocked = |(piece, count): &(usize, usize)| Stock {
            piece: *piece,
            left: *count,
            value: values[*piece],
            urgency: 0.0,
        };
        let mut stock: Vec<Stock> = wanted.iter().map(stocked).collect();
        let mut prospects = self.prospects(left, aim);
        let (mut loads, mut cost) = (Vec::new(), 0.0);
        // The greedy choice can leave an expensive tail, so remember the best point at which one machine ends it all.
        let mut ending: Option<Ending> = None;
        while !stock.is_empty() {
            let best_total = ending.as_ref().map_or(f64::INFINITY, |ending| ending.total);
            if let Some(last) = self.one_for_all(&stock, left, best_total - cost) {
                let total = cost + self.kinds[last.kind].price;
                ending = Some(Ending { after: loads.len(), last, total, left: left.clone() });
            }
            let worth: f64 = stock.iter().map(|one| one.value * one.left as f64).sum();
            let dearest = self.set_urgency(&mut stock, worth, aim);
            let choice = self.choose(&stock, worth, &mut prospects, left, dearest);
            let Some((kind, filled)) =
                choice.or_else(|| self.choose(&stock, worth, &mut prospects, left, f64::INFINITY))
            else {
                break;
            };
            let contents: Contents =
                filled.contents.iter().map(|(index, count)| (stock[*index].piece, *count)).collect();
            let kind = self
                .cheapest_for(&contents, left, self.kinds[kind].price)
                .filter(|_| aim == Aim::Cheap)
                .unwrap_or(kind);
            let possible = filled.contents.iter().map(|(index, count)| stock[*index].left / count).min().unwrap_or(1);
            let copies = (possible / CAUTION).max(1).min(self.kinds[kind].affordable(left));
            filled.contents.iter().for_each(|(index, count)| stock[*index].left -= count * copies);
            stock.retain(|one| one.left > 0);
            self.kinds[kind].charge(left, copies as f64);
            cost += self.kinds[kind].price * copies as f64;
            loads.push(Load { kind, contents, copies });
        }
        // On a tie the fewer machines win.
        if let Some(ending) = ending.filter(|ending| !stock.is_empty() || ending.total <= cost * (1.0 + 1e-9)) {
            *left = ending.left;
            self.kinds[ending.last.kind].charge(left, 1.0);
            loads.truncate(ending.after);
            loads.push(ending.last);
        }
        loads
    }

    fn prospects(&self, left: &[f64], aim: Aim) -> Vec<Prospect> {
        let prospect = |(kind, prices): (&super::Kind, &Vec<f64>)| {
            let strain = kind.charges.iter().map(|(gauge, cost)| cost / left[*gauge].max(1.0)).fold(0.0, f64::max);
            let cost = if aim == Aim::Frugal { strain + kind.price * 1e-6 } else { kind.price };
            let at_best = super::dot(prices, &kind.room) / cost;
            Prospect { cost, at_best, expected: at_best }
        };
        self.kinds.iter().zip(&self.prices.of_units).map(prospect).collect()
    }

    fn one_for_all(&mut self, stock: &[Stock], left: &[f64], below: f64) -> Option<Load> {
        let dearest = self.kinds.last()?.price;
        if stock.iter().map(|one| self.prices.values[one.piece] * one.left as f64).sum::<f64>() > dearest * 1.001 {
            return None;
        }
        let contents: Contents = stock.iter().map(|one| (one.piece, one.left)).collect();
        Some(Load { kind: self.cheapest_for(&contents, left, below)?, contents, copies: 1 })
    }

    /// Pods that keep apart force a number of machines. Those should then share the other pods, rather than be left
    /// nearly empty at the end, so this returns the price of the largest machine that is in proportion.
    fn set_urgency(&mut self, stock: &mut [Stock], worth: f64, aim: Aim) -> f64 {
        let pieces = self.pieces;
        if aim == Aim::Frugal {
            stock.iter_mut().for_each(|one| one.urgency = f64::from(u8::from(pieces[one.piece].is_addon)) * 1e3);
            return f64::INFINITY;
        }
        let own_limits =
            |one: &Stock| pieces[one.piece].marks.iter().filter(|mark| mark.adds > 0 && mark.cap != UNBOUNDED);
        for one in stock.iter() {
            own_limits(one).for_each(|mark| {
                self.forced[mark.counter] += one.left as f64 * f64::from(mark.adds) / f64::from(mark.cap)
            });
        }
        for one in stock.iter_mut() {
            one.urgency = own_limits(one).map(|mark| self.forced[mark.counter]).fold(0.0, f64::max);
        }
        stock.iter().flat_map(own_limits).for_each(|mark| self.forced[mark.counter] = 0.0);
        self.work += stock.len();

        let Some(hardest) =
            stock.iter().max_by(|a, b| a.urgency.total_cmp(&b.urgency).then(a.value.total_cmp(&b.value)))
        else {
            return f64::INFINITY;
        };
        let (machines, piece) = (hardest.urgency.max(1.0), &pieces[hardest.piece]);
        let smallest = self.kinds.iter().find(|kind| kind.masks.contains(piece.mask) && fits(&piece.size, &kind.room));
        let largest = self.kinds.last().map_or(0.0, |kind| kind.price);
        let tightness = if machines > 1.0 { (machines * largest / worth).min(1.0) } else { 0.0 };
        stock.iter_mut().for_each(|one| one.urgency *= tightness * tightness / machines);
        match smallest {
            Some(smallest) if machines > 1.0 => (worth / machines).max(smallest.price) * LARGEST_IN_PROPORTION,
            _ => f64::INFINITY,
        }
    }

    /// Fills the most promising kinds, until none of the rest promises more than the best so far.
    fn choose(
        &mut self,
        stock: &[Stock],
        worth: f64,
        prospects: &mut [Prospect],
        left: &[f64],
        dearest: f64,
    ) -> Option<(usize, Filled)> {
        let mut hopes = Vec::with_capacity(self.kinds.len());
        for (index, (kind, prospect)) in self.kinds.iter().zip(prospects.iter_mut()).enumerate() {
            if kind.price > dearest {
                break;
            }
            prospect.expected += (prospect.at_best - prospect.expected) * FORGIVENESS;
            if prospect.at_best > 0.0 && kind.is_affordable(left) {
                // The bits of a number that is not negative are in its order, and compare faster.
                hopes.push((prospect.expected.min(worth / prospect.cost).max(0.0).to_bits(), index));
            }
        }
        self.work += hopes.len();

        // Only the first few are looked at, so they are not all sorted.
        let (mut hopes, mut best, mut tried) = (BinaryHeap::from(hopes), None::<(f64, usize, Filled)>, 0);
        while let Some((hope, kind)) = hopes.pop() {
            if best.as_ref().is_some_and(|(ratio, ..)| f64::from_bits(hope) <= *ratio || tried >= MOST_TRIED) {
                break;
            }
            let (filled, prospect) = (self.fill(kind, stock), &mut prospects[kind]);
            prospect.expected = filled.value / prospect.cost;
            if filled.contents.is_empty() {
                prospect.at_best = 0.0;
                continue;
            }
            tried += 1;
            if best.as_ref().is_none_or(|(best, ..)| prospect.expected > *best) {
                best = Some((prospect.expected, kind, filled));
            }
        }
        best.map(|(_, kind, filled)| (kind, filled))
    }
}

struct Ending {
    after: usize,
    last: Load,
    total: f64,
    left: Vec<f64>,
}
