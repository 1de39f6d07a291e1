//! Fills one machine: large and valuable pods first, while keeping its free resources even.

use super::kinds::Kind;
use super::prices::dot;
use super::{Contents, Market, Piece};
use crate::model::{Tally, copies, fits, subtract};

/// At most one in so many of the pods that would fit go in at once.
const PORTIONS: usize = 6;
/// The weights in a pod's score. Half or twice these packs about as well.
const FEAR_OF_MISFITS: f64 = 3.0;
const FEAR_OF_IMBALANCE: f64 = 3.0;
/// With less than this part of a machine left, an imbalance no longer grows in importance.
const NEARLY_FULL: f64 = 0.01;

/// Pods that are still to be packed.
pub struct Stock {
    pub piece: usize,
    pub left: usize,
    pub value: f64,
    /// From 0 to 1: how much it matters that every machine takes one, because few may share a machine.
    pub urgency: f64,
}

pub struct Filled {
    /// By index in the stock.
    pub contents: Contents,
    pub value: f64,
}

impl Market<'_> {
    pub fn fill(&mut self, kind: usize, stock: &[Stock]) -> Filled {
        let (prices, kind, pieces) = (&self.prices.of_units[kind], &self.kinds[kind], self.pieces);
        let mut machine = Machine::new(kind, prices, &mut self.tallies);
        let admitted = |index: &usize| stock[*index].left > 0 && kind.masks.contains(pieces[stock[*index].piece].mask);
        let mut candidates: Vec<(usize, usize)> =
            (0..stock.len()).filter(admitted).map(|index| (index, stock[index].left)).collect();
        let mut filled = Filled { contents: Vec::new(), value: 0.0 };
        loop {
            self.work += candidates.len() + 8;
            let (mut best, mut kept) = ((f64::NEG_INFINITY, 0), 0);
            for place in 0..candidates.len() {
                let (index, left) = candidates[place];
                let piece = &pieces[stock[index].piece];
                if left > 0 && machine.takes(piece) {
                    let score = machine.score(piece, &stock[index]);
                    if score > best.0 {
                        best = (score, kept);
                    }
                    candidates[kept] = (index, left);
                    kept += 1;
                }
            }
            candidates.truncate(kept);
            let Some((index, left)) = candidates.get_mut(best.1) else { break };
            let (chosen, piece) = (&stock[*index], &pieces[stock[*index].piece]);
            let count = machine.portion(piece).min(*left);
            machine.take(piece, count);
            *left -= count;
            filled.value += chosen.value * count as f64;
            match filled.contents.iter_mut().find(|(known, _)| known == index) {
                Some((_, held)) => *held += count,
                None => filled.contents.push((*index, count)),
            }
        }
        filled
    }

    /// The cheapest kind that holds all of these pieces, among those that cost less than `below`.
    pub fn cheapest_for(&mut self, contents: &[(usize, usize)], left: &[f64], below: f64) -> Option<usize> {
        let mut size = vec![0.0; self.kinds.first()?.room.len()];
        for (piece, count) in contents {
            size.iter_mut().zip(&self.pieces[*piece].size).for_each(|(sum, one)| *sum += one * *count as f64);
        }
        let mut admitting = self.kinds_in[self.pieces[contents.first()?.0].mask].clone();
        contents.iter().for_each(|(piece, _)| admitting.intersect_with(&self.kinds_in[self.pieces[*piece].mask]));
        let kinds = self.kinds;
        for (index, kind) in
            admitting.ones().map(|index| (index, &kinds[index])).take_while(|(_, kind)| kind.price < below)
        {
            if !fits(&size, &kind.room) || !kind.is_affordable(left) {
                continue;
            }
            let mut machine = Machine::new(kind, &self.prices.of_units[index], &mut self.tallies);
            let may_share = contents.iter().all(|(piece, count)| {
                let is_allowed = machine.allowed(&self.pieces[*piece]) >= *count;
                machine.take(&self.pieces[*piece], *count);
                is_allowed
            });
            // Pods that cannot share a bare machine can share none.
            if may_share || kind.tallies.0.is_empty() {
                return may_share.then_some(index);
            }
        }
        None
    }
}

/// One resource of a machine that is being filled.
struct Axis {
    /// Turns an amount into a fraction of the empty machine.
    scale: f64,
    /// The fraction that is free. A resource that the machine lacks counts as free, since no pod on it needs that.
    free: f64,
    /// This resource's part of the machine's worth.
    share: f64,
}

struct Machine<'a> {
    free: Vec<f64>,
    axes: Vec<Axis>,
    /// Turns a value into a fraction of the machine's worth.
    scale: f64,
    /// Shared by all machines, and left empty again by each.
    tallies: &'a mut [Tally],
    touched: Vec<usize>,
}

impl<'a> Machine<'a> {
    fn new(kind: &Kind, prices: &[f64], tallies: &'a mut [Tally]) -> Self {
        let scale = dot(prices, &kind.room).max(f64::MIN_POSITIVE).recip();
        let axis =
            |(room, price): (&f64, &f64)| Axis { scale: room.max(1.0).recip(), free: 1.0, share: room * price * scale };
        kind.tallies.0.iter().for_each(|(counter, tally)| tallies[*counter] = *tally);
        Self {
            free: kind.room.clone(),
            axes: kind.room.iter().zip(prices).map(axis).collect(),
            scale,
            tallies,
            touched: kind.tallies.0.iter().map(|(counter, _)| *counter).collect(),
        }
    }

    fn takes(&self, piece: &Piece) -> bool {
        fits(&piece.size, &self.free)
            && piece.marks.iter().all(|mark| self.tallies[mark.counter].admits(mark.adds, mark.cap))
    }

    fn allowed(&self, piece: &Piece) -> usize {
        piece.marks.iter().map(|mark| self.tallies[mark.counter].room(mark.adds, mark.cap)).fold(usize::MAX, usize::min)
    }

    /// Several at once while many would fit, but too few to upset the balance.
    fn portion(&self, piece: &Piece) -> usize {
        (copies(&piece.size, &self.free) / PORTIONS).max(1).min(self.allowed(piece))
    }

    /// What the pod brings, less the worth that it takes beyond that, and the worth that it leaves stranded.
    fn score(&self, piece: &Piece, stock: &Stock) -> f64 {
        let (mut taken, mut rest, mut scarcest) = (0.0, 0.0, f64::INFINITY);
        for (axis, size) in self.axes.iter().zip(&piece.size) {
            let part = size * axis.scale;
            taken += axis.share * part;
            rest += axis.share * (axis.free - part);
            scarcest = if axis.free - part < scarcest { axis.free - part } else { scarcest };
        }
        let (brought, stranded) = (stock.value * self.scale, (rest - scarcest).max(0.0));
        stock.urgency + brought
            - FEAR_OF_MISFITS * (taken - brought)
            - FEAR_OF_IMBALANCE * stranded * stranded / (rest + NEARLY_FULL)
    }

    fn take(&mut self, piece: &Piece, count: usize) {
        subtract(&mut self.free, &piece.size, count);
        self.axes.iter_mut().zip(&piece.size).for_each(|(axis, size)| axis.free -= size * count as f64 * axis.scale);
        for mark in &piece.marks {
            self.tallies[mark.counter].take(mark.adds, mark.cap, count);
            self.touched.push(mark.counter);
        }
    }
}

impl Drop for Machine<'_> {
    fn drop(&mut self) {
        self.touched.iter().for_each(|counter| self.tallies[*counter] = Tally::EMPTY);
    }
}
