//! A map from footprints that finds those which overlap a given one, without looking at most others.
//!
//! The tiles of one column of a matrix all have nearly the same span, and so do all its rows. So footprints are
//! put in buckets by where they start, and then told apart by their remainder within the leading dimension.
#![forbid(unsafe_code)]

use std::collections::BTreeMap;
use std::ops::Range;

use super::footprint::Footprint;
use super::layout::Runs;

/// Footprints of about one size that start near each other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Bucket {
    /// The footprints' spans are at most two to this power.
    span_class: u32,
    /// The footprints' starts, divided by two to the power of `span_class`.
    band: usize,
    period: usize,
    /// The footprints' runs have at most two to this power bytes.
    run_class: u32,
}

/// A bucket, the remainder of a start within the bucket's period, and the footprint.
type Key = (Bucket, usize, Footprint);

const LEAST: Footprint =
    Footprint { start: 0, runs: Runs { run_bytes: 0, counts: [0; 3], strides: [0; 3] } };

fn class_of(bytes: usize) -> u32 {
    bytes.next_power_of_two().trailing_zeros()
}

fn key_of(footprint: Footprint) -> Key {
    let span_class = class_of(footprint.span().len());
    let period = footprint.period();
    let run_class = class_of(footprint.runs.run_bytes);
    let bucket = Bucket { span_class, band: footprint.start >> span_class, period, run_class };
    (bucket, footprint.start.checked_rem(period).unwrap_or(0), footprint)
}

impl Bucket {
    /// The remainders at which a member may overlap `other`.
    fn remainders_near(&self, other: &Footprint) -> [Range<usize>; 2] {
        let longest_run = 1 << self.run_class;
        let width = longest_run + other.runs.run_bytes;
        if width >= self.period || !other.period().is_multiple_of(self.period) {
            return [0..usize::MAX, 0..0];
        }
        let first = (other.start % self.period + self.period - longest_run) % self.period;
        [first..first + width, 0..(first + width).saturating_sub(self.period)]
    }
}

const FEW: usize = 6;

/// A value for each of some footprints.
#[derive(Debug)]
pub struct FootprintMap<T> {
    /// The first few entries, which are quicker to compare with one by one.
    few: Vec<(Footprint, T)>,
    entries: BTreeMap<Key, T>,
    /// A bit for each span class that an entry has had.
    span_classes: u64,
}

impl<T> Default for FootprintMap<T> {
    fn default() -> Self {
        Self { few: Vec::new(), entries: BTreeMap::new(), span_classes: 0 }
    }
}

impl<T> FootprintMap<T> {
    /// The value of a footprint, which `make` gives if there is none yet.
    pub fn get_or_insert(&mut self, footprint: Footprint, make: impl FnOnce() -> T) -> &mut T {
        if let Some(index) = self.place_among_few(footprint) {
            return &mut self.few[index].1;
        }
        if self.few.len() < FEW && self.entries.is_empty() {
            self.few.push((footprint, make()));
            return &mut self.few.last_mut().expect("it has just been pushed").1;
        }
        let key = key_of(footprint);
        self.span_classes |= 1 << key.0.span_class;
        self.entries.entry(key).or_insert_with(make)
    }

    /// The value of just this footprint.
    pub fn get_mut(&mut self, footprint: Footprint) -> Option<&mut T> {
        match self.place_among_few(footprint) {
            Some(index) => Some(&mut self.few[index].1),
            None => self.entries.get_mut(&key_of(footprint)),
        }
    }

    /// Drops the value of just this footprint.
    pub fn remove(&mut self, footprint: Footprint) {
        match self.place_among_few(footprint) {
            Some(index) => drop(self.few.swap_remove(index)),
            None => drop(self.entries.remove(&key_of(footprint))),
        }
    }

    fn place_among_few(&self, footprint: Footprint) -> Option<usize> {
        self.few.iter().position(|(own, _)| own.start == footprint.start && *own == footprint)
    }

    /// The first result that `look` gives for an entry that overlaps `other`.
    pub fn find_overlapping<R>(
        &self,
        other: &Footprint,
        mut look: impl FnMut(&T) -> Option<R>,
    ) -> Option<R> {
        self.find_near(
            other,
            |footprint, value| if footprint.overlaps(other) { look(value) } else { None },
        )
    }

    /// As `find_overlapping`, among the entries that may overlap.
    fn find_near<R>(
        &self,
        other: &Footprint,
        mut look: impl FnMut(&Footprint, &T) -> Option<R>,
    ) -> Option<R> {
        if let Some(found) = self.few.iter().find_map(|(footprint, value)| look(footprint, value)) {
            return Some(found);
        }
        let span = other.span();
        let mut classes = self.span_classes;
        while classes != 0 {
            let span_class = classes.trailing_zeros();
            classes &= classes - 1;
            let first_band = (span.start >> span_class).saturating_sub(1);
            let mut from = (Bucket { span_class, band: first_band, ..Bucket::default() }, 0, LEAST);
            while let Some((&(bucket, ..), _)) = self.entries.range(from..).next()
                && (bucket.span_class, bucket.band) <= (span_class, span.end >> span_class)
            {
                for remainders in
                    bucket.remainders_near(other).into_iter().filter(|own| !own.is_empty())
                {
                    let mut near = self
                        .entries
                        .range((bucket, remainders.start, LEAST)..(bucket, remainders.end, LEAST));
                    if let Some(found) =
                        near.find_map(|((.., footprint), value)| look(footprint, value))
                    {
                        return Some(found);
                    }
                }
                from = (bucket, usize::MAX, LEAST);
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::support::layout::{Layout, Shape};

    /// A random section of one of a few arrays that share their memory, with its addresses.
    fn section(random: &mut fastrand::Rng) -> (Footprint, BTreeSet<usize>) {
        let [width, height] = random.choice([[24, 5], [24, 10], [16, 6], [7, 9]]).unwrap();
        let element_bytes = random.usize(1..3);
        let mut start = 0;
        let mut extents = [0; 3];
        let mut strides = [element_bytes, element_bytes * width, element_bytes * width * height];
        for (axis, size) in [width, height, 4].into_iter().enumerate() {
            let first = random.usize(0..size);
            let step = random.usize(1..3);
            extents[axis] = random.usize(1..=(size - first).div_ceil(step).min(4));
            start += first * strides[axis];
            strides[axis] *= step;
        }
        let layout = Layout { shape: Shape { element_bytes, extents }, strides };
        let elements =
            layout.shape.tiles([1; 3]).map(|element| start + layout.offset_of(element.corner));
        (
            Footprint::new(start, &layout),
            elements.flat_map(|first| first..first + element_bytes).collect(),
        )
    }

    #[test]
    fn it_finds_just_the_sections_that_share_an_address() {
        let mut random = fastrand::Rng::with_seed(23);
        let mut overlaps = 0;
        for _ in 0..30 {
            let mut map = FootprintMap::default();
            let mut all = BTreeMap::new();
            for _ in 0..100 {
                let (footprint, addresses) = section(&mut random);
                let mut found = BTreeSet::new();
                map.find_overlapping(&footprint, |&other| found.replace(other));
                let shares =
                    |(_, others): &(&Footprint, &BTreeSet<usize>)| !others.is_disjoint(&addresses);
                assert_eq!(
                    found,
                    all.iter().filter(shares).map(|(&other, _)| other).collect(),
                    "{footprint:?}"
                );
                overlaps += found.len();
                map.get_or_insert(footprint, || footprint);
                all.insert(footprint, addresses);
            }
        }
        assert!(overlaps > 1000);
    }

    #[test]
    fn a_tile_or_a_row_of_a_large_matrix_is_compared_with_few_others() {
        let matrix = Shape { element_bytes: 8, extents: [4000, 4000, 1] }.packed();
        for tile in [[50, 50, 1], [1, 4000, 1], [4000, 1, 1]] {
            let mut map = FootprintMap::default();
            for tile in matrix.shape.tiles(tile) {
                let footprint = Footprint::new(
                    matrix.offset_of(tile.corner),
                    &Layout { shape: tile.shape, ..matrix },
                );
                let mut compared = 0;
                map.find_near(&footprint, |_, ()| {
                    compared += 1;
                    None::<()>
                });
                assert!(compared <= 12 + FEW, "{compared} for {tile:?}");
                map.get_or_insert(footprint, || ());
            }
        }
    }
}
