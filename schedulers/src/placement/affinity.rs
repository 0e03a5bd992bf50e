//! Learns which data are used together, and divides them among the zones.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, HashMap, HashSet};
use std::ops::Range;

/// A task with more data than this ties only so many, lest it cost the square of their number.
const MOST_TIED: usize = 32;
/// How far a zone may pass its share in order to keep new data with old, in percent.
const OVERSHOOT_PERCENT: u128 = 105;
/// A division is worth making if it cuts at most this much of what a random one would. Otherwise it
/// gains little, and puts data that are busy at the same time on one zone: simulated, that made a
/// Cholesky factorisation up to 40% slower.
const MOST_CUT: f64 = 0.6;

/// One datum of an observed task.
#[derive(Clone, Copy, Debug)]
pub(super) struct TaskDatum {
    pub(super) id: usize,
    pub(super) bytes: u64,
    /// The datum's zone, if it is placed for good.
    pub(super) settled_on: Option<usize>,
}

/// Where a division puts one datum.
#[derive(Clone, Copy, Debug)]
pub(super) struct Assignment {
    pub(super) id: usize,
    /// `None` if the datum cannot be divided well, and is best left where it was dealt.
    pub(super) zone: Option<usize>,
}

/// A graph of data, in which a tie weighs the bytes that would cross zones if it were cut.
///
/// Data are known by any number that the caller likes, and zones by their place in a list whose
/// neighbours are close.
#[derive(Clone, Debug, Default)]
pub(super) struct Affinities {
    /// By a datum's id, its index in `data`.
    index: HashMap<usize, usize>,
    data: Vec<Vertex>,
    /// How many tasks have been observed since one last brought a new tie.
    quiet_tasks: usize,
}

/// A datum that is still to be placed.
#[derive(Clone, Debug)]
struct Vertex {
    id: usize,
    bytes: u64,
    /// The weights of the datum's ties to other vertices, by their index.
    ties: BTreeMap<usize, u64>,
    /// The weights of the datum's ties to data that are placed already, by their zone.
    anchors: BTreeMap<usize, u64>,
}

impl Affinities {
    /// Notes a task's data, the written ones first. The task will run with its first datum, so the
    /// first is tied to each of the others.
    pub(super) fn observe(&mut self, task: &[TaskDatum]) {
        let Some((&first, others)) = task.split_first() else { return };
        self.quiet_tasks += 1;
        for &other in others.iter().take(MOST_TIED).filter(|other| other.id != first.id) {
            // `other` is the datum that would cross zones, so its size is the weight in both directions.
            self.tie(first, other, other.bytes);
            self.tie(other, first, other.bytes);
        }
    }

    /// Adds `bytes` to the tie from one datum to another, unless `from` is placed for good.
    fn tie(&mut self, from: TaskDatum, to: TaskDatum, bytes: u64) {
        if from.settled_on.is_some() {
            return;
        }
        let from = self.vertex(from);
        let key = to.settled_on.unwrap_or_else(|| self.vertex(to));
        let Vertex { ties, anchors, .. } = &mut self.data[from];
        let weights = if to.settled_on.is_some() { anchors } else { ties };
        if let Some(weight) = weights.get_mut(&key) {
            *weight = weight.saturating_add(bytes);
        } else {
            weights.insert(key, bytes);
            self.quiet_tasks = 0;
        }
    }

    /// The index of a datum's vertex, which is added if the datum is new.
    fn vertex(&mut self, TaskDatum { id, bytes, .. }: TaskDatum) -> usize {
        *self.index.entry(id).or_insert_with(|| {
            self.data.push(Vertex { id, bytes, ties: BTreeMap::new(), anchors: BTreeMap::new() });
            self.data.len() - 1
        })
    }

    /// Whether there is nothing to divide.
    pub(super) fn is_empty(&self) -> bool {
        self.data.is_empty()
    }

    /// Whether the pattern seems to be repeating, so that waiting would teach nothing more.
    pub(super) fn has_settled(&self) -> bool {
        !self.is_empty() && self.quiet_tasks >= (self.data.len() / 2).max(16)
    }

    /// Gives a zone to each datum that was tied to another, and forgets all data.
    ///
    /// `loads` has the bytes that each zone has been given before, and is brought up to date.
    /// Among equally loaded zones, `first` and those after it are preferred.
    pub(super) fn divide(&mut self, loads: &mut [u64], first: usize) -> Vec<Assignment> {
        let Self { data, .. } = std::mem::take(self);
        let total: u128 =
            data.iter().map(|datum| datum.bytes).chain(loads.iter().copied()).map(u128::from).sum();
        let share = total.div_ceil(loads.len() as u128);
        let mut zones = vec![0; data.len()];

        // A datum that is used with settled data joins them, while their zone has room.
        let mut unanchored = Vec::new();
        for (index, datum) in data.iter().enumerate() {
            if let Some((&zone, _)) = datum.anchors.iter().max_by_key(|&(_, weight)| weight)
                && u128::from(loads[zone] + datum.bytes / 2) * 100 <= share * OVERSHOOT_PERCENT
            {
                zones[index] = zone;
                loads[zone] += datum.bytes;
            } else {
                unanchored.push(index);
            }
        }

        // A handful of data that are used only with each other gain nothing from being divided.
        let mut to_cut = Vec::new();
        for component in components(&data, &unanchored) {
            if component.len() >= 2 * loads.len() {
                to_cut.extend(component);
                continue;
            }
            let all = (0..loads.len()).map(|step| (first + step) % loads.len());
            let zone = all.min_by_key(|&zone| loads[zone]).unwrap_or(0);
            for index in component {
                zones[index] = zone;
                loads[zone] += data[index].bytes;
            }
        }

        let room: Vec<_> = loads.iter().map(|&load| share.saturating_sub(load.into())).collect();
        bisect(&data, &to_cut, 0..loads.len(), &room, &mut zones);
        let count = to_cut.len() as f64;
        let per_zone = count / loads.len() as f64;
        // A random division into equal shares cuts `(count - per_zone) / (count - 1)` of the ties.
        let pays =
            cut_share(&data, &to_cut, &zones) <= MOST_CUT * (count - per_zone) / (count - 1.0);
        let assign = |(datum, &zone): (&Vertex, _)| Assignment { id: datum.id, zone: Some(zone) };
        let mut assignments: Vec<_> = data.iter().zip(&zones).map(assign).collect();
        for index in to_cut {
            if pays {
                loads[zones[index]] += data[index].bytes;
            } else {
                assignments[index].zone = None;
            }
        }
        assignments
    }
}

/// The share of the weight of `members`' ties that joins different zones.
fn cut_share(data: &[Vertex], members: &[usize], zones: &[usize]) -> f64 {
    let mut cut = 0.0;
    let mut all = 0.0;
    for &member in members {
        for (&other, &weight) in &data[member].ties {
            all += weight as f64;
            if zones[member] != zones[other] {
                cut += weight as f64;
            }
        }
    }
    if all > 0.0 { cut / all } else { 0.0 }
}

/// The groups of `members` that ties connect, each in breadth-first order.
fn components(data: &[Vertex], members: &[usize]) -> Vec<Vec<usize>> {
    let mut unseen: HashSet<_> = members.iter().copied().collect();
    let mut components = Vec::new();
    for &member in members {
        if !unseen.remove(&member) {
            continue;
        }
        let mut component = vec![member];
        let mut visited = 0;
        while let Some(&next) = component.get(visited) {
            for &other in data[next].ties.keys() {
                if unseen.remove(&other) {
                    component.push(other);
                }
            }
            visited += 1;
        }
        components.push(component);
    }
    components
}

/// Gives `members` to the zones of `range` in proportion to each zone's room, by halves.
fn bisect(
    data: &[Vertex],
    members: &[usize],
    range: Range<usize>,
    room: &[u128],
    zones: &mut [usize],
) {
    if range.len() == 1 || members.is_empty() {
        for &member in members {
            zones[member] = range.start;
        }
        return;
    }
    // A region that grows from the rim has a shorter border than one that grows from the middle. The
    // first growth only finds a member on the rim.
    let order = grow(data, members, members[0]);
    let order = grow(data, members, order[order.len() - 1]);
    let middle = range.start + range.len() / 2;
    let left_room: u128 = room[range.start..middle].iter().sum();
    let all_room: u128 = room[range.clone()].iter().sum();
    let bytes = |member: &usize| u128::from(data[*member].bytes);
    let wanted = order.iter().map(bytes).sum::<u128>() * left_room / all_room.max(1);
    // A member goes to the side on which its middle byte falls.
    let mut left_count = 0;
    let mut left_bytes = 0;
    for member in &order {
        left_bytes += bytes(member);
        if left_bytes - bytes(member) / 2 > wanted {
            break;
        }
        left_count += 1;
    }
    let (left, right) = order.split_at(left_count);
    bisect(data, left, range.start..middle, room, zones);
    bisect(data, right, middle..range.end, room, zones);
}

/// Orders `members` from `seed` on, always taking next the one that is most tied to those before.
fn grow(data: &[Vertex], members: &[usize], seed: usize) -> Vec<usize> {
    // For each member that is still outside, the weight of its ties to the region.
    let mut outside: HashMap<usize, u64> = members.iter().map(|&member| (member, 0)).collect();
    let mut order = Vec::new();
    // The heaviest comes out first, and of equal ones the earliest. A member is pushed anew whenever
    // its weight grows, and its older entries are skipped.
    let mut border = BinaryHeap::new();
    let mut arrivals = 0_u64;
    // The further starts reach the members that no tie connects to the seed.
    for &start in [seed].iter().chain(members) {
        border.push((0, Reverse(0), start));
        while let Some((.., next)) = border.pop() {
            if outside.remove(&next).is_none() {
                continue;
            }
            order.push(next);
            for (&other, &weight) in &data[next].ties {
                if let Some(tied) = outside.get_mut(&other) {
                    *tied = tied.saturating_add(weight);
                    arrivals += 1;
                    border.push((*tied, Reverse(arrivals), other));
                }
            }
        }
    }
    debug_assert_eq!(order.len(), members.len());
    order
}

#[cfg(test)]
mod tests {
    use super::*;

    fn page(id: usize) -> TaskDatum {
        TaskDatum { id, bytes: 4096, settled_on: None }
    }

    fn zones_by_id(assignments: Vec<Assignment>) -> HashMap<usize, Option<usize>> {
        assignments.into_iter().map(|assignment| (assignment.id, assignment.zone)).collect()
    }

    #[test]
    fn a_chain_is_cut_in_the_middle() {
        let mut affinities = Affinities::default();
        // The chain is 10 - 30 - 20 - 40.
        for pair in [[10, 30], [20, 40], [30, 20]] {
            affinities.observe(&pair.map(page));
        }
        let zones = zones_by_id(affinities.divide(&mut [0, 0], 0));
        assert!(zones[&10] == zones[&30] && zones[&20] == zones[&40] && zones[&10] != zones[&40]);
    }

    #[test]
    fn a_grid_is_divided_into_equal_shares_with_short_borders_in_whatever_order_it_is_seen() {
        const SIDE: usize = 32;
        let neighbours = |cell: usize| {
            let x = cell % SIDE;
            let y = cell / SIDE;
            let beside = [(x + 1, y), (x.wrapping_sub(1), y), (x, y + 1), (x, y.wrapping_sub(1))];
            beside.into_iter().filter(|&(x, y)| x < SIDE && y < SIDE).map(|(x, y)| y * SIDE + x)
        };
        for stride in [1, 389] {
            let mut affinities = Affinities::default();
            for cell in (0..2 * SIDE * SIDE).map(|i| i * stride % (SIDE * SIDE)) {
                let task: Vec<_> = [cell].into_iter().chain(neighbours(cell)).map(page).collect();
                affinities.observe(&task);
            }
            assert!(affinities.has_settled());
            let mut loads = [0; 4];
            let zones = zones_by_id(affinities.divide(&mut loads, 0));
            assert_eq!(loads, [256 * 4096; 4]);
            let cut: usize = (0..SIDE * SIDE)
                .map(|a| neighbours(a).filter(|b| zones[&a] != zones[b]).count())
                .sum();
            // Four quadrants would cut 128 of the 3,968 reads, and dealing in turn half.
            assert!(cut < 300, "{cut}");
        }
    }

    #[test]
    fn new_data_join_what_they_are_used_with_until_that_zone_has_its_share() {
        let mut affinities = Affinities::default();
        let settled = TaskDatum { id: 99, bytes: 100, settled_on: Some(1) };
        for id in 0..6 {
            affinities.observe(&[TaskDatum { id, bytes: 100, settled_on: None }, settled]);
        }
        let mut loads = [200, 200];
        let assignments = affinities.divide(&mut loads, 0);
        let zones: Vec<_> = assignments.iter().filter_map(|assignment| assignment.zone).collect();
        assert_eq!(zones, [1, 1, 1, 0, 0, 0]);
        assert_eq!(loads, [500, 500]);
    }
}
