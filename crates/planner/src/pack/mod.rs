//! Chooses new machines for pods whose only ties to each other are within a node.

mod fill;
mod greedy;
mod kinds;
mod patterns;
mod prices;
mod search;

use std::rc::Rc;

use fixedbitset::FixedBitSet;
use indexmap::{IndexMap, IndexSet};
use rustc_hash::{FxBuildHasher, FxHashMap};

use self::kinds::Kind;
use self::prices::{Prices, dot};
use crate::model::{Mask, Model, Site, Tally, UNBOUNDED, fits};
use crate::place::Item;
use crate::sum_by_key;

/// How many of each piece, or of each item.
type Contents = Vec<(usize, usize)>;

/// How hard to look for a cheap packing. Work is counted in pods tried on a machine, never in time.
#[derive(Clone, Copy)]
pub struct Effort {
    pub work_for_each_pod: usize,
    pub most_work: usize,
    pub price_rounds: usize,
}

impl Effort {
    pub const FULL: Self = Self { work_for_each_pod: 20_000, most_work: 4_500_000, price_rounds: 200 };
    /// For trying many alternatives.
    pub const QUICK: Self = Self { work_for_each_pod: 300, most_work: 500_000, price_rounds: 40 };
}

/// All the items that are alike to the packer.
struct Piece {
    size: Vec<f64>,
    /// An index in the masks that are being packed.
    mask: usize,
    marks: Vec<Mark>,
    is_addon: bool,
    count: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct Mark {
    counter: usize,
    adds: u32,
    cap: u32,
}

/// Machines of one kind that are all filled alike.
#[derive(Clone)]
struct Load {
    kind: usize,
    contents: Contents,
    copies: usize,
}

/// The pieces and kinds of one weight, with scratch space for packing them.
struct Market<'a> {
    kinds: &'a [Kind],
    /// By mask.
    kinds_in: Vec<FixedBitSet>,
    pieces: &'a [Piece],
    prices: Prices,
    work: usize,
    random: fastrand::Rng,
    tallies: Vec<Tally>,
    /// For each counter, how many machines its caps call for.
    forced: Vec<f64>,
    shaken_values: Vec<f64>,
}

impl Market<'_> {
    fn is_placeable(&self, piece: usize, left: &[f64]) -> bool {
        let Piece { size, mask, .. } = &self.pieces[piece];
        self.kinds
            .iter()
            .rev()
            .any(|kind| kind.masks.contains(*mask) && fits(size, &kind.room) && kind.is_affordable(left))
    }
}

/// What a shortlist depends on: a weight, the masks and the resources.
type Question = (i32, Vec<Mask>, Vec<usize>);

/// Remembers shortlists between packings of one model.
#[derive(Default)]
pub struct Packer {
    shortlists: FxHashMap<Question, Rc<[Kind]>>,
    pub work: usize,
}

impl Packer {
    /// Returns each machine with how many of each item it holds. What the limits in `left` do not allow is left out.
    pub fn pack(
        &mut self,
        model: &Model,
        items: &[Item],
        left: &mut Vec<f64>,
        effort: Effort,
    ) -> Vec<(Site, Contents)> {
        let Some(Sorted { mut pieces, mut members, masks, resources }) = Sorted::new(model, items) else {
            return Vec::new();
        };
        let mut machines = Vec::new();
        for weight in model.weights.iter().copied() {
            if pieces.iter().all(|piece| piece.count == 0) {
                break;
            }
            let kinds = self.shortlists.entry((weight, masks.clone(), resources.clone())).or_insert_with(|| {
                let sites = (0..model.sites.shape_count()).filter(|site| model.sites.shape(*site).weight == weight);
                self.work += model.sites.shape_count() * 10;
                kinds::shortlist(model, sites, &masks, &resources).into()
            });
            let pods: usize = pieces.iter().map(|piece| piece.count).sum();
            let mut market = Market {
                kinds,
                kinds_in: kinds::by_mask(kinds, masks.len()),
                pieces: &pieces,
                prices: Prices::find(kinds, &pieces, effort.price_rounds),
                work: 0,
                random: fastrand::Rng::with_seed(1),
                tallies: vec![Tally::EMPTY; model.counters.count()],
                forced: vec![0.0; model.counters.count()],
                shaken_values: vec![0.0; pieces.len()],
            };
            let packing = market.search(left, (pods * effort.work_for_each_pod).min(effort.most_work));
            self.work += market.work + effort.price_rounds * pieces.len() * 4;
            *left = packing.left;
            for load in packing.loads {
                for _ in 0..load.copies {
                    let contents = load.contents.iter().flat_map(|(piece, count)| draw(&mut members[*piece], *count));
                    machines.push((kinds[load.kind].site, contents.collect()));
                }
                load.contents.iter().for_each(|(piece, count)| pieces[*piece].count -= count * load.copies);
            }
        }
        machines
    }
}

/// What one of each item is worth, when any of `sites` could be had as often as wanted.
/// Nothing that holds all the items costs less than their worth together.
pub fn values(model: &Model, items: &[Item], mut sites: Vec<Site>) -> Vec<f64> {
    let mut values = vec![0.0; items.len()];
    if let Some(Sorted { pieces, members, masks, resources }) = Sorted::new(model, items) {
        sites.sort_by(|a, b| model.sites.shape(*a).price.total_cmp(&model.sites.shape(*b).price));
        let kinds = kinds::shortlist(model, sites.into_iter(), &masks, &resources);
        for (value, members) in Prices::find(&kinds, &pieces, Effort::FULL.price_rounds).values.into_iter().zip(members)
        {
            members.into_iter().for_each(|(item, _)| values[item] = value);
        }
    }
    values
}

/// Items, sorted into pieces.
struct Sorted {
    pieces: Vec<Piece>,
    /// The items of each piece.
    members: Vec<Contents>,
    masks: Vec<Mask>,
    /// Those of the model's resources that any item requests.
    resources: Vec<usize>,
}

impl Sorted {
    fn new(model: &Model, items: &[Item]) -> Option<Self> {
        items.first()?;
        let is_requested = |resource: &usize| items.iter().any(|item| item.size[*resource] > 0.0);
        let resources: Vec<usize> = (0..model.resources.len()).filter(is_requested).collect();
        let mut masks: IndexSet<Mask, FxBuildHasher> = items.iter().map(|item| item.mask).collect();
        let first_seen = masks.clone();
        masks.sort_unstable();

        // A counter matters only if the pods together could take it past a cap.
        let mut totals = FxHashMap::<usize, (u64, u32)>::default();
        for (item, touch) in items.iter().flat_map(|item| item.by_node.iter().map(move |touch| (item, touch))) {
            let (adds, cap) = totals.entry(touch.counter).or_insert((0, UNBOUNDED));
            (*adds, *cap) = (*adds + u64::from(touch.adds) * item.count as u64, touch.cap.min(*cap));
        }
        let matters = |counter: usize| totals[&counter].0 > totals[&counter].1.into() || model.is_furnished(counter);

        let mut alike = IndexMap::<_, Contents, FxBuildHasher>::default();
        for (index, item) in items.iter().enumerate() {
            let size: Vec<u64> = resources.iter().map(|resource| item.size[*resource] as u64).collect();
            let marks = item.by_node.iter().filter(|touch| matters(touch.counter));
            let marks: Vec<Mark> =
                marks.map(|touch| Mark { counter: touch.counter, adds: touch.adds, cap: touch.cap }).collect();
            alike.entry((item.mask, size, marks, item.is_addon)).or_default().push((index, item.count));
        }
        alike.sort_by_cached_key(|key, _| (first_seen.get_index_of(&key.0), key.clone()));
        let piece = |((mask, size, marks, is_addon), members): ((Mask, Vec<u64>, Vec<Mark>, bool), Contents)| {
            let (size, count) =
                (size.into_iter().map(|amount| amount as f64).collect(), members.iter().map(|(_, count)| count).sum());
            (Piece { size, mask: masks.get_index_of(&mask).unwrap_or_default(), marks, is_addon, count }, members)
        };
        let (pieces, members) = alike.into_iter().map(piece).unzip();
        Some(Self { pieces, members, masks: masks.into_iter().collect(), resources })
    }
}

/// Takes `count` from the end.
fn draw(members: &mut Contents, mut count: usize) -> Contents {
    let mut drawn = Vec::new();
    while let Some((item, left)) = members.last_mut().filter(|_| count > 0) {
        let some = count.min(*left);
        drawn.push((*item, some));
        (count, *left) = (count - some, *left - some);
        members.pop_if(|(_, left)| *left == 0);
    }
    drawn
}
