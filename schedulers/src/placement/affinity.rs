//! Learns which data are used together, and divides them among the zones.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, HashMap, HashSet};

/// A task with more data than this ties only these, lest it cost the square of their number.
const MOST_TIED: usize = 32;
/// How far a zone may pass its share in order to keep new data with old, in percent.
const OVERSHOOT_PERCENT: u128 = 105;
/// A division is worth making if it cuts at most this much of what a random one would. Otherwise it
/// gains little, and puts data that are busy at the same time on one zone: simulated, that made a
/// Cholesky factorisation up to 40% slower.
const MOST_CUT: f64 = 0.6;

/// A graph of data, in which a tie weighs the bytes that would cross zones if it were cut.
///
/// Data are known by any number that the caller likes, and zones by their place in a list whose
/// neighbours are close.
///
/// ```
/// let mut affinities = neardag_schedulers::placement::Affinities::default();
/// // A chain, 10 - 30 - 20 - 40.
/// for pair in [[10, 30], [20, 40], [30, 20]] {
///     affinities.observe(&pair.map(|datum| (datum, 4096, None)));
/// }
/// let zones: std::collections::HashMap<_, _> = affinities.divide(&mut [0, 0], 0).into_iter().collect();
/// assert!(zones[&10] == zones[&30] && zones[&20] == zones[&40] && zones[&10] != zones[&40]);
/// ```
#[derive(Clone, Debug, Default)]
pub struct Affinities {
    index: HashMap<usize, usize>,
    data: Vec<Datum>,
    /// Tasks since one last brought a new tie.
    quiet: usize,
}

#[derive(Clone, Debug)]
struct Datum {
    id: usize,
    bytes: u64,
    ties: BTreeMap<usize, u64>,
    /// Its ties to data that are placed already, by their zone.
    anchors: BTreeMap<usize, u64>,
}

impl Affinities {
    /// Notes a task's data, as `(id, bytes, zone if it is placed for good)`, the written ones
    /// first. The task will run with the first, so that is tied to each of the others.
    pub fn observe(&mut self, task: &[(usize, u64, Option<usize>)]) {
        let Some((&first, others)) = task.split_first() else { return };
        self.quiet += 1;
        for &other in others.iter().take(MOST_TIED).filter(|other| other.0 != first.0) {
            for (own, to) in
                [(first, other), (other, first)].into_iter().filter(|(own, _)| own.2.is_none())
            {
                let (own, key) = (self.place(own), to.2.unwrap_or_else(|| self.place(to)));
                let Datum { ties, anchors, .. } = &mut self.data[own];
                let weight =
                    if to.2.is_some() { anchors } else { ties }.entry(key).or_insert_with(|| {
                        self.quiet = 0;
                        0
                    });
                *weight = weight.saturating_add(other.1);
            }
        }
    }

    fn place(&mut self, (id, bytes, _): (usize, u64, Option<usize>)) -> usize {
        *self.index.entry(id).or_insert_with(|| {
            self.data.push(Datum { id, bytes, ties: BTreeMap::new(), anchors: BTreeMap::new() });
            self.data.len() - 1
        })
    }

    /// Whether there is nothing to divide.
    pub fn is_empty(&self) -> bool {
        self.data.is_empty()
    }

    /// Whether the pattern seems to be repeating, so that waiting would teach nothing more.
    pub fn has_settled(&self) -> bool {
        !self.is_empty() && self.quiet >= (self.data.len() / 2).max(16)
    }

    /// Gives each datum that was tied to another a zone, as `(id, zone)`, and forgets them all.
    /// Those that cannot be divided well get none, and are best left where they were dealt.
    /// `loads` has the bytes that each zone has been given before, and is brought up to date.
    /// Among equally loaded zones, `first` and those after it are preferred.
    pub fn divide(&mut self, loads: &mut [u64], first: usize) -> Vec<(usize, Option<usize>)> {
        let Self { data, .. } = std::mem::take(self);
        let total: u128 =
            data.iter().map(|datum| datum.bytes).chain(loads.iter().copied()).map(u128::from).sum();
        let share = total.div_ceil(loads.len() as u128);
        let (mut zones, mut free) = (vec![0; data.len()], Vec::new());
        for (index, datum) in data.iter().enumerate() {
            let fits = |&zone: &usize| {
                u128::from(loads[zone] + datum.bytes / 2) * 100 <= share * OVERSHOOT_PERCENT
            };
            let strongest =
                datum.anchors.iter().max_by_key(|anchor| anchor.1).map(|anchor| *anchor.0);
            match strongest.filter(fits) {
                Some(zone) => (zones[index], loads[zone]) = (zone, loads[zone] + datum.bytes),
                None => free.push(index),
            }
        }
        // A handful of data that are used only with each other gain nothing from being divided.
        let (small, large): (Vec<_>, Vec<_>) =
            components(&data, &free).into_iter().partition(|c| c.len() < 2 * loads.len());
        for component in small {
            let all = (0..loads.len()).map(|step| (first + step) % loads.len());
            let zone = all.min_by_key(|&zone| loads[zone]).unwrap_or(0);
            for index in component {
                (zones[index], loads[zone]) = (zone, loads[zone] + data[index].bytes);
            }
        }
        let free = large.concat();
        let room: Vec<_> = loads.iter().map(|&load| share.saturating_sub(load.into())).collect();
        bisect(&data, &free, 0..loads.len(), &room, &mut zones);
        let (count, share) = (free.len() as f64, free.len() as f64 / loads.len() as f64);
        let pays = cut_share(&data, &free, &zones) <= MOST_CUT * (count - share) / (count - 1.0);
        let mut zones: Vec<_> = zones.into_iter().map(Some).collect();
        for index in free {
            zones[index] = zones[index].filter(|_| pays);
            zones[index].inspect(|&zone| loads[zone] += data[index].bytes);
        }
        data.iter().map(|datum| datum.id).zip(zones).collect()
    }
}

/// The share of the weight of `members`' ties that joins different zones.
fn cut_share(data: &[Datum], members: &[usize], zones: &[usize]) -> f64 {
    let (mut cut, mut all) = (0.0, 0.0);
    for &member in members {
        for (&other, &weight) in &data[member].ties {
            all += weight as f64;
            cut += if zones[member] == zones[other] { 0.0 } else { weight as f64 };
        }
    }
    if all > 0.0 { cut / all } else { 0.0 }
}

/// The groups of `members` that ties connect.
fn components(data: &[Datum], members: &[usize]) -> Vec<Vec<usize>> {
    let (mut unseen, mut components): (HashSet<_>, _) =
        (members.iter().copied().collect(), Vec::new());
    for member in members {
        let (mut component, mut done) = (Vec::from_iter(unseen.take(member)), 0);
        while let Some(&next) = component.get(done) {
            component.extend(data[next].ties.keys().filter_map(|other| unseen.take(other)));
            done += 1;
        }
        components.extend((done > 0).then_some(component));
    }
    components
}

/// Gives `members` to `range` in proportion to each zone's room, by halves.
fn bisect(
    data: &[Datum],
    members: &[usize],
    range: std::ops::Range<usize>,
    room: &[u128],
    zones: &mut [usize],
) {
    if range.len() == 1 || members.is_empty() {
        return members.iter().for_each(|&member| zones[member] = range.start);
    }
    // A region that grows from the rim has a shorter border than one that grows from the middle.
    let order = grow(data, members, members[0]);
    let order = grow(data, members, order[order.len() - 1]);
    let middle = range.start + range.len() / 2;
    let [left_room, all_room] =
        [middle, range.end].map(|end| room[range.start..end].iter().sum::<u128>());
    let bytes = |&member: &usize| u128::from(data[member].bytes);
    let (wanted, mut before) =
        (order.iter().map(bytes).sum::<u128>() * left_room / all_room.max(1), 0);
    let is_left = |member: &&usize| {
        before += bytes(member);
        before - bytes(member) / 2 <= wanted
    };
    let (left, right) = order.split_at(order.iter().take_while(is_left).count());
    bisect(data, left, range.start..middle, room, zones);
    bisect(data, right, middle..range.end, room, zones);
}

/// Orders `members` from `seed` on, always taking next the one that is most tied to those before.
fn grow(data: &[Datum], members: &[usize], seed: usize) -> Vec<usize> {
    // For each member that is still outside, the weight of its ties to the region.
    let mut outside: HashMap<usize, u64> = members.iter().map(|&member| (member, 0)).collect();
    let (mut order, mut border, mut arrivals) = (Vec::new(), BinaryHeap::new(), 0..);
    for &start in [seed].iter().chain(members) {
        border.push((0, Reverse(None), start));
        while let Some((.., next)) = border.pop() {
            if outside.remove(&next).is_none() {
                continue;
            }
            order.push(next);
            for (&other, &weight) in &data[next].ties {
                if let Some(tied) = outside.get_mut(&other) {
                    *tied = tied.saturating_add(weight);
                    border.push((*tied, Reverse(arrivals.next()), other));
                }
            }
        }
    }
    order
}
