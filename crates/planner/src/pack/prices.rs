//! What each pod is worth: the dual of the linear programme that may split pods and machines.
//!
//! Each kind's price is shared out over its resources, and a pod is worth the least that its requests then cost on any
//! kind that could hold it. However the prices are shared out, no machine can hold pods that are worth more than it
//! costs, so the worth of all pods is a lower bound. Subgradient ascent looks for the shares that make it highest.

use super::Piece;
use super::kinds::Kind;
use crate::model::fits;

/// The ascent looks at no more pieces than this.
const MOST_SAMPLED: usize = 256;
/// In shares of a machine's price.
const LONGEST_STEP: f64 = 0.3;
/// The least that a step may be, at the start and at the end.
const SHORTEST_STEPS: (f64, f64) = (0.05, 0.0005);
/// A small sample gets more rounds, since fewer kinds learn something in each.
const MOST_EXTRA_ROUNDS: usize = 6;

pub struct Prices {
    /// For each kind, what one unit of each resource costs on it.
    pub of_units: Vec<Vec<f64>>,
    /// Of one of each piece. Zero for one that fits no kind.
    pub values: Vec<f64>,
}

impl Prices {
    pub fn find(kinds: &[Kind], pieces: &[Piece], rounds: usize) -> Self {
        let (leaders, leader_of) = leaders(kinds);
        let leaders: Vec<&Kind> = leaders.into_iter().map(|kind| &kinds[kind]).collect();
        let homes = |piece: &Piece| -> Vec<usize> {
            let holds = |kind: &Kind| kind.masks.contains(piece.mask) && fits(&piece.size, &kind.room);
            (0..leaders.len()).filter(|leader| holds(leaders[*leader])).collect()
        };
        let sample: Vec<Sampled> = sample(pieces)
            .into_iter()
            .map(|(piece, count)| Sampled { size: &piece.size, count, homes: homes(piece) })
            .collect();
        let of_leaders =
            ascend(&leaders, &sample, rounds * (MOST_SAMPLED / sample.len().max(1)).clamp(1, MOST_EXTRA_ROUNDS));
        let value = |piece: &Piece| cheapest(&of_leaders, &piece.size, &homes(piece)).map_or(0.0, |(_, cost)| cost);
        Self {
            values: pieces.iter().map(value).collect(),
            of_units: leader_of.into_iter().map(|leader| of_leaders[leader].clone()).collect(),
        }
    }
}

struct Sampled<'a> {
    size: &'a [f64],
    count: f64,
    homes: Vec<usize>,
}

/// Evenly spaced pods, so that a piece with many replicas cannot be missed.
fn sample(pieces: &[Piece]) -> Vec<(&Piece, f64)> {
    if pieces.len() <= MOST_SAMPLED {
        return pieces.iter().map(|piece| (piece, piece.count as f64)).collect();
    }
    let (stride, mut passed) = (pieces.iter().map(|piece| piece.count).sum::<usize>() / MOST_SAMPLED, 0);
    let hits = pieces.iter().map(|piece| {
        passed += piece.count;
        (piece, (passed / stride - (passed - piece.count) / stride) as f64)
    });
    hits.filter(|(_, hits)| *hits > 0.0).collect()
}

/// The kinds that no larger one beats on every resource for the money, and for each kind one of those that covers it.
fn leaders(kinds: &[Kind]) -> (Vec<usize>, Vec<usize>) {
    let (mut leaders, mut leader_of) = (Vec::<usize>::new(), vec![0; kinds.len()]);
    for (index, kind) in kinds.iter().enumerate().rev() {
        let beats = |other: &Kind| {
            let as_cheap = |(own, theirs): (&f64, &f64)| own * other.price <= theirs * kind.price * (1.0 + 1e-12);
            other.covers(kind) && kind.room.iter().zip(&other.room).all(as_cheap)
        };
        // The last is the nearest in price, and so the likeliest to have the same proportions.
        leader_of[index] = leaders.iter().rposition(|leader| beats(&kinds[*leader])).unwrap_or_else(|| {
            leaders.push(index);
            leaders.len() - 1
        });
    }
    (leaders, leader_of)
}

fn ascend(kinds: &[&Kind], sample: &[Sampled], rounds: usize) -> Vec<Vec<f64>> {
    let pooled = pooled_prices(kinds, sample);
    let mut climbers: Vec<Climber> = kinds.iter().map(|kind| Climber::new(kind, &pooled)).collect();
    let mut prices: Vec<Vec<f64>> = climbers.iter().map(|climber| climber.prices().collect()).collect();
    let mut best = (0.0, prices.clone());
    for round in 0..rounds {
        let mut bound = 0.0;
        for one in sample {
            let Some((kind, cost)) = cheapest(&prices, one.size, &one.homes) else { continue };
            bound += cost * one.count;
            climbers[kind].load.iter_mut().zip(one.size).for_each(|(load, size)| *load += size * one.count);
        }
        if bound > best.0 {
            best.0 = bound;
            best.1.clone_from(&prices);
        }
        let (first, last) = SHORTEST_STEPS;
        let shortest = first * (last / first).powf(round as f64 / rounds as f64);
        for (climber, prices) in climbers.iter_mut().zip(&mut prices) {
            if climber.step(shortest) {
                prices.clear();
                prices.extend(climber.prices());
            }
        }
    }
    best.1
}

/// A place to start from: one price for each resource on all kinds, as if any pod could draw on any machine.
fn pooled_prices(kinds: &[&Kind], sample: &[Sampled]) -> Vec<f64> {
    const ROUNDS: i32 = 80;
    let wanted = |resource: usize| sample.iter().map(|one| one.size[resource] * one.count).sum::<f64>().max(1.0);
    let wanted: Vec<f64> = (0..kinds.first().map_or(0, |kind| kind.room.len())).map(wanted).collect();
    let mut prices: Vec<f64> = wanted.iter().map(|wanted| wanted.recip()).collect();
    for round in 0..ROUNDS {
        let bargain = |kind: &&&Kind| (dot(&prices, &kind.room) / kind.price).to_bits();
        let Some(kind) = kinds.iter().max_by_key(bargain) else { break };
        let machines = dot(&prices, &wanted) / dot(&prices, &kind.room).max(f64::MIN_POSITIVE);
        for ((price, room), wanted) in prices.iter_mut().zip(&kind.room).zip(&wanted) {
            *price *= (0.95f64.powi(round) * (1.0 - machines * room / wanted).max(-1.0)).exp();
        }
    }
    prices
}

/// One kind's search for its shares.
struct Climber<'a> {
    kind: &'a Kind,
    shares: Vec<f64>,
    /// The requests of the pods that are cheapest on it in this round.
    load: Vec<f64>,
    heading: Vec<f64>,
    stride: f64,
}

impl<'a> Climber<'a> {
    fn new(kind: &'a Kind, prices: &[f64]) -> Self {
        let whole = dot(prices, &kind.room).max(f64::MIN_POSITIVE);
        let shares = prices.iter().zip(&kind.room).map(|(price, room)| price * room / whole).collect();
        Self { kind, shares, load: vec![0.0; prices.len()], heading: vec![0.0; prices.len()], stride: SHORTEST_STEPS.0 }
    }

    fn prices(&self) -> impl Iterator<Item = f64> {
        self.shares.iter().zip(&self.kind.room).map(|(share, room)| share * self.kind.price / room.max(1.0))
    }

    /// Makes dearer what its load would run out of first, and says whether it had a load.
    fn step(&mut self, shortest: f64) -> bool {
        self.load.iter_mut().zip(&self.kind.room).for_each(|(load, room)| *load /= room.max(1.0));
        let (most, mean) = (self.load.iter().copied().fold(0.0, f64::max), dot(&self.shares, &self.load));
        if most == 0.0 {
            return false;
        }
        // A share that is already nothing cannot shrink.
        for (load, share) in self.load.iter_mut().zip(&self.shares) {
            *load = if *share == 0.0 { (*load - mean).max(0.0) } else { *load - mean } / most;
        }
        let has_turned = dot(&self.load, &self.heading) < 0.0;
        self.stride = (self.stride * if has_turned { 0.5 } else { 1.3 }).clamp(shortest, LONGEST_STEP);
        self.shares
            .iter_mut()
            .zip(&self.load)
            .for_each(|(share, slope)| *share = (*share + self.stride * slope).max(0.0));
        let whole: f64 = self.shares.iter().sum();
        self.shares.iter_mut().for_each(|share| *share /= whole);
        std::mem::swap(&mut self.heading, &mut self.load);
        self.load.fill(0.0);
        true
    }
}

fn cheapest(prices: &[Vec<f64>], size: &[f64], homes: &[usize]) -> Option<(usize, f64)> {
    let costs = homes.iter().map(|kind| (*kind, dot(&prices[*kind], size)));
    costs.reduce(|best, next| if next.1 < best.1 { next } else { best })
}

pub fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}
