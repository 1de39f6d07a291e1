//! Column generation, for many replicas of a few large pods. There the greedy uses up one size of pod in its best
//! fillings and strands the others, while a linear programme over whole fillings weighs them all at once.

use super::kinds::Kind;
use super::prices::dot;
use super::{Contents, Load, Market, Piece};
use crate::model::{copies, fits};

/// The simplex method's work grows with the cube of this.
const MOST_PIECES: usize = 64;
const MOST_ROUNDS: usize = 40;
/// How many partial fillings of one kind are looked at in a round.
const MOST_VISITS: usize = 400;
const TOLERANCE: f64 = 1e-7;

impl Market<'_> {
    /// The whole machines of the programme's solution, which leave some pods over. `known` must hold all pods.
    pub fn whole_patterns(&mut self, wanted: &[(usize, usize)], known: &[Load]) -> Option<Vec<Load>> {
        let (kinds, all) = (self.kinds, self.pieces);
        let pieces: Vec<&Piece> = wanted.iter().map(|(piece, _)| &all[*piece]).collect();
        if pieces.len() > MOST_PIECES || pieces.iter().any(|piece| !piece.marks.is_empty()) {
            return None;
        }
        // In here, pieces go by their place among the wanted.
        let row = |piece: usize| wanted.partition_point(|(other, _)| *other < piece);
        let by_row = |load: &Load| Load {
            contents: load.contents.iter().map(|(piece, count)| (row(*piece), *count)).collect(),
            ..*load
        };
        let mut patterns: Vec<Load> = known.iter().map(by_row).collect();
        let mut programme = Programme::new(wanted, kinds.last()?.price * 2.0);
        for _ in 0..MOST_ROUNDS {
            self.work += programme.solve(&patterns, kinds);
            let (values, before) = (programme.duals(), patterns.len());
            for (index, kind) in kinds.iter().enumerate() {
                let mut knapsack = Knapsack::new(kind, &self.prices.of_units[index], &pieces, &values);
                knapsack.search(0, &mut kind.room.clone(), 0.0);
                self.work += knapsack.visits + pieces.len();
                patterns.extend(knapsack.best.map(|contents| Load { kind: index, contents, copies: 1 }));
            }
            if patterns.len() == before {
                break;
            }
        }

        let (mut left, mut loads): (Vec<usize>, _) = (wanted.iter().map(|(_, count)| *count).collect(), Vec::new());
        for (pattern, amount) in programme.basis.iter().zip(&programme.amounts) {
            let Some(Load { kind, contents, .. }) = pattern.map(|pattern| &patterns[pattern]) else { continue };
            let copies =
                contents.iter().map(|(row, count)| left[*row] / count).fold((amount + 1e-6) as usize, usize::min);
            contents.iter().for_each(|(row, count)| left[*row] -= count * copies);
            let contents = contents.iter().map(|(row, count)| (wanted[*row].0, *count)).collect();
            loads.extend((copies > 0).then_some(Load { kind: *kind, contents, copies }));
        }
        Some(loads)
    }
}

/// The cheapest amounts of patterns that hold at least the wanted pods, by the revised simplex method.
struct Programme {
    /// For each row: a pattern, or `None` for a pod that is left out at a prohibitive price, or one too many.
    basis: Vec<Option<usize>>,
    costs: Vec<f64>,
    amounts: Vec<f64>,
    inverse: Vec<Vec<f64>>,
}

impl Programme {
    fn new(wanted: &[(usize, usize)], prohibitive: f64) -> Self {
        let rows = wanted.len();
        Self {
            basis: vec![None; rows],
            costs: vec![prohibitive; rows],
            amounts: wanted.iter().map(|(_, count)| *count as f64).collect(),
            inverse: (0..rows)
                .map(|row| (0..rows).map(|column| f64::from(u8::from(row == column))).collect())
                .collect(),
        }
    }

    /// What one more of each piece would cost.
    fn duals(&self) -> Vec<f64> {
        let of_piece = |piece: usize| self.inverse.iter().zip(&self.costs).map(|(row, cost)| row[piece] * cost).sum();
        (0..self.costs.len()).map(of_piece).collect()
    }

    /// Returns the work that it took. The cap on pivots also ends any cycle.
    fn solve(&mut self, patterns: &[Load], kinds: &[Kind]) -> usize {
        let (rows, mut work) = (self.costs.len(), 0);
        for _ in 0..rows * 8 {
            work += (rows * rows + patterns.len() * 4) / 4;
            let duals = self.duals();
            let weigh = |contents: &Contents, by: &[f64]| {
                contents.iter().map(|(row, count)| by[*row] * *count as f64).sum::<f64>()
            };
            let gains = patterns.iter().map(|one| weigh(&one.contents, &duals) / kinds[one.kind].price - 1.0);
            let best = gains.enumerate().max_by(|a, b| a.1.total_cmp(&b.1)).filter(|(_, gain)| *gain > TOLERANCE);
            let surplus = (0..rows).find(|row| duals[*row] < -TOLERANCE * kinds[0].price);
            let (entering, cost, column): (_, _, Vec<f64>) = match (surplus, best) {
                (Some(piece), _) => (None, 0.0, self.inverse.iter().map(|row| -row[piece]).collect()),
                (None, Some((index, _))) => {
                    let Load { kind, contents, .. } = &patterns[index];
                    (Some(index), kinds[*kind].price, self.inverse.iter().map(|row| weigh(contents, row)).collect())
                }
                (None, None) => break,
            };
            let ratio = |row: &usize| self.amounts[*row] / column[*row];
            let Some(leaving) =
                (0..rows).filter(|row| column[*row] > TOLERANCE).min_by(|a, b| ratio(a).total_cmp(&ratio(b)))
            else {
                break;
            };
            let (amount, pivot): (_, Vec<f64>) =
                (ratio(&leaving), self.inverse[leaving].iter().map(|entry| entry / column[leaving]).collect());
            for ((row, own), factor) in self.inverse.iter_mut().zip(&mut self.amounts).zip(&column) {
                row.iter_mut().zip(&pivot).for_each(|(entry, pivot)| *entry -= factor * pivot);
                *own = (*own - factor * amount).max(0.0);
            }
            (self.basis[leaving], self.costs[leaving], self.amounts[leaving], self.inverse[leaving]) =
                (entering, cost, amount, pivot);
        }
        work
    }
}

/// Looks, by branch and bound, for a filling of one kind that is worth more than it costs.
struct Knapsack<'a> {
    /// By falling value for the room that they take: the row, the piece, its value, and that density.
    choices: Vec<(usize, &'a Piece, f64, f64)>,
    prices: &'a [f64],
    held: Contents,
    best: Option<Contents>,
    to_beat: f64,
    visits: usize,
}

impl<'a> Knapsack<'a> {
    fn new(kind: &Kind, prices: &'a [f64], pieces: &[&'a Piece], values: &[f64]) -> Self {
        let is_of_use = |row: &usize| {
            values[*row] > 0.0 && kind.masks.contains(pieces[*row].mask) && fits(&pieces[*row].size, &kind.room)
        };
        let choice = |row: usize| {
            (row, pieces[row], values[row], values[row] / dot(prices, &pieces[row].size).max(kind.price * 1e-9))
        };
        let mut choices: Vec<_> = (0..pieces.len()).filter(is_of_use).map(choice).collect();
        choices.sort_by(|a, b| b.3.total_cmp(&a.3));
        Self { choices, prices, held: Vec::new(), best: None, to_beat: kind.price * 1.0005, visits: 0 }
    }

    fn search(&mut self, from: usize, free: &mut [f64], value: f64) {
        if value > self.to_beat {
            (self.to_beat, self.best) = (value, Some(self.held.clone()));
        }
        for place in from..self.choices.len() {
            let (row, piece, worth, density) = self.choices[place];
            if self.visits > MOST_VISITS || value + dot(self.prices, free) * density <= self.to_beat {
                return;
            }
            let most = if fits(&piece.size, free) { copies(&piece.size, free).min(piece.count) } else { 0 };
            for count in (1..=most).rev().take(4) {
                self.visits += 1;
                let shift = |free: &mut [f64], times: f64| {
                    free.iter_mut().zip(&piece.size).for_each(|(free, size)| *free -= size * times)
                };
                shift(free, count as f64);
                self.held.push((row, count));
                self.search(place + 1, free, value + worth * count as f64);
                self.held.pop();
                shift(free, -(count as f64));
            }
        }
    }
}
