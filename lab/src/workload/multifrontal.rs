//! The graph of `examples/examples/multifrontal.rs`: a grid's Laplacian, factored by nested dissection.
//!
//! A test in the example compares the two. Work comes from counts of operations. The example's own
//! kernels are plain loops, and the simulator's rate is that of a BLAS.

use std::collections::HashMap;
use std::ops::Range;

use super::builder::{GraphBuilder, NamedDatum};
use super::graph::DatumAccess;
use crate::limits::check_size;
use crate::{Error, Parameters};

/// A part of the grid with no more points than this is not cut further.
const LEAF_POINTS: u64 = 8;
/// A part with no more points than this many tiles have values is one task.
const SMALL_TILES: u64 = 4;
/// The factor of a larger grid would not fit in a datum.
const LONGEST_SIDE: u32 = 1 << 15;

/// Who submits the tile tasks of a large front.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Fronts {
    Expanded,
    /// The scope's one submitter.
    Flat,
}

/// Builds the graph for a grid of `side` by `side` points.
pub(super) fn multifrontal(
    side: u32,
    tile: u32,
    fronts: Fronts,
    parameters: &Parameters,
) -> Result<GraphBuilder, Error> {
    if side > LONGEST_SIDE {
        return Err(Error::Input(format!("the grid's side may be {LONGEST_SIDE}, not {side}")));
    }
    let grid = Part { extents: [side.into(); 2], first: 0, around: Default::default() };
    let mut tree = Tree {
        tile: tile.min(side).into(),
        fronts,
        flops_per_second: parameters.core_gflops * 1e9,
        totals: HashMap::new(),
        data: 0,
    };
    let tasks = tree.totals(&grid).most_tasks;
    check_size(tasks, 6 * tasks)?;
    let mut builder = GraphBuilder::default();
    tree.submit(&mut builder, &grid);
    Ok(builder)
}

/// A rectangle of the grid. Its points are unknowns from `first` on, in the order of elimination.
struct Part {
    /// The lengths along x and y.
    extents: [u64; 2],
    first: u64,
    /// By axis, the unknowns just before and just after the part. There are none at the grid's edge.
    around: [[Range<u64>; 2]; 2],
}

impl Part {
    fn points(&self) -> u64 {
        self.extents[0] * self.extents[1]
    }

    /// The axis that the separator cuts, unless the part is a leaf.
    fn cut_axis(&self) -> Option<usize> {
        if self.points() <= LEAF_POINTS {
            return None;
        }
        Some(usize::from(self.extents[0] < self.extents[1]))
    }

    fn pivots(&self) -> Range<u64> {
        let count = self.cut_axis().map_or(self.points(), |axis| self.extents[1 - axis]);
        let end = self.first + self.points();
        end - count..end
    }

    fn border_len(&self) -> u64 {
        self.around.as_flattened().iter().map(|side| side.end - side.start).sum()
    }

    /// The unknowns around the part, in order.
    fn border(&self) -> Vec<u64> {
        let mut border: Vec<_> = self.around.as_flattened().iter().cloned().flatten().collect();
        border.sort_unstable();
        border
    }

    fn halves(&self) -> Vec<Self> {
        let Some(axis) = self.cut_axis() else { return Vec::new() };
        let middle = self.extents[axis] / 2;
        let half = |along: Range<u64>, first, separator_side: usize| {
            let mut half = Self { first, around: self.around.clone(), ..*self };
            half.extents[axis] = along.end - along.start;
            half.around[axis][separator_side] = self.pivots();
            for side in half.around[1 - axis].iter_mut().filter(|side| !side.is_empty()) {
                *side = side.start + along.start..side.start + along.end;
            }
            half
        };
        let before = half(0..middle, self.first, 1);
        let after = half(middle + 1..self.extents[axis], self.first + before.points(), 0);
        vec![before, after]
    }
}

/// What a subtree comes to.
#[derive(Clone, Copy)]
struct Totals {
    flops: f64,
    factor_values: u64,
    /// No fewer than its tasks, with the runtime's own.
    most_tasks: u128,
}

/// A column of tiles of a front, from the diagonal down.
struct Column {
    /// The column's first and last unknown.
    unknowns: [u64; 2],
    width: u64,
    /// A write of each tile. They are consecutive data.
    tiles: Vec<DatumAccess>,
}

impl Column {
    fn data(&self) -> Range<u32> {
        self.tiles[0].datum..self.tiles[0].datum + self.tiles.len() as u32
    }
}

fn read(write: DatumAccess) -> DatumAccess {
    DatumAccess { writes: false, ..write }
}

struct Tree {
    tile: u64,
    fronts: Fronts,
    flops_per_second: f64,
    /// By a part's extents, and which of its sides have unknowns.
    totals: HashMap<([u64; 2], [[bool; 2]; 2]), Totals>,
    /// How many data have been made.
    data: u32,
}

impl Tree {
    fn is_small(&self, part: &Part) -> bool {
        part.points() <= LEAF_POINTS.max(SMALL_TILES * self.tile * self.tile)
    }

    fn totals(&mut self, part: &Part) -> Totals {
        let sides = part.around.each_ref().map(|sides| sides.each_ref().map(Range::is_empty));
        if let Some(&known) = self.totals.get(&(part.extents, sides)) {
            return known;
        }
        let pivots = part.pivots().end - part.pivots().start;
        let border = part.border_len();
        let [p, b] = [pivots, border].map(|count| count as f64);
        let pivot_tiles = u128::from(pivots.div_ceil(self.tile));
        let border_tiles = u128::from(border.div_ceil(self.tile));
        let chains = |tiles: u128| tiles * (tiles + 1) * (tiles + 2) / 6;
        let tile_tasks = chains(pivot_tiles + border_tiles) - chains(border_tiles);
        let mut totals = Totals {
            // The last term is for adding the contribution to its parent.
            flops: p.powi(3) / 3.0 + p * p * b + p * b * b + b * b / 2.0,
            factor_values: pivots * (pivots + 1) / 2 + pivots * border,
            most_tasks: tile_tasks + 13 * (pivot_tiles + border_tiles) + 6,
        };
        for half in part.halves() {
            let below = self.totals(&half);
            totals.flops += below.flops;
            totals.factor_values += below.factor_values;
            totals.most_tasks += below.most_tasks;
        }
        if self.is_small(part) {
            totals.most_tasks = 1;
        }
        self.totals.insert((part.extents, sides), totals);
        totals
    }

    /// A write of a new datum.
    fn new_datum(&mut self, values: u64) -> DatumAccess {
        self.data += 1;
        DatumAccess { datum: self.data - 1, writes: true, bytes: 8 * values }
    }

    /// The columns of a front whose rows and columns of tiles have these unknowns.
    fn new_columns(&mut self, cuts: &[&[u64]]) -> Vec<Column> {
        let column = |(j, cols): (usize, &&[u64])| {
            let width = cols.len() as u64;
            let tiles = cuts[j..].iter().map(|rows| self.new_datum(rows.len() as u64 * width));
            Column { unknowns: [cols[0], cols[cols.len() - 1]], width, tiles: tiles.collect() }
        };
        cuts.iter().enumerate().map(column).collect()
    }

    /// Submits a part's subtree, and returns the columns of its contribution.
    fn submit(&mut self, builder: &mut GraphBuilder, part: &Part) -> Vec<Column> {
        if self.is_small(part) {
            return self.submit_small(builder, part);
        }
        let inputs: Vec<_> =
            part.halves().iter().flat_map(|half| self.submit(builder, half)).collect();
        let pivots: Vec<_> = part.pivots().collect();
        let border = part.border();
        let tile = self.tile as usize;
        let pivot_tiles = pivots.len().div_ceil(tile);
        let mut columns =
            self.new_columns(&pivots.chunks(tile).chain(border.chunks(tile)).collect::<Vec<_>>());
        columns[pivot_tiles..].iter().for_each(|column| builder.scratch(column.data()));
        let tiles = |builder: &mut _| self.submit_tiles(builder, &inputs, &columns, pivot_tiles);
        if self.fronts == Fronts::Flat {
            tiles(builder);
        } else {
            let named = |column: &Column, writes| NamedDatum { parts: column.data(), writes };
            let factor = columns[0].data().start..columns[pivot_tiles - 1].data().end;
            let named: Vec<_> = (inputs.iter().map(|input| named(input, false)))
                .chain([NamedDatum { parts: factor, writes: true }])
                .chain(columns[pivot_tiles..].iter().map(|output| named(output, true)))
                .collect();
            let front = builder.name("front");
            builder.expand(front, 0, &named, tiles);
        }
        columns.split_off(pivot_tiles)
    }

    fn submit_small(&mut self, builder: &mut GraphBuilder, part: &Part) -> Vec<Column> {
        let totals = self.totals(part);
        let mut accesses = vec![self.new_datum(totals.factor_values)];
        let border = part.border();
        let contribution =
            if border.is_empty() { Vec::new() } else { self.new_columns(&[&border]) };
        accesses.extend(contribution.iter().flat_map(|column| &column.tiles));
        let subtree = builder.name("subtree");
        builder.submit(subtree, totals.flops / self.flops_per_second, 0, &accesses);
        contribution
    }

    fn submit_tiles(
        &self,
        builder: &mut GraphBuilder,
        inputs: &[Column],
        columns: &[Column],
        pivot_tiles: usize,
    ) {
        let [assemble, potrf, trsm, update] =
            ["assemble", "potrf", "trsm", "update"].map(|name| builder.name(name));
        let mut submit = |name, flops: f64, accesses: &[DatumAccess]| {
            builder.submit(name, flops / self.flops_per_second, 0, accesses);
        };
        let tile = |i: usize, j: usize| columns[j].tiles[i - j];
        let width = |j: usize| columns[j].width as f64;
        for (j, column) in columns.iter().enumerate() {
            let [first, last] = column.unknowns;
            let feeds = |input: &&Column| input.unknowns[0] <= last && first <= input.unknowns[1];
            let reads = inputs.iter().filter(feeds).flat_map(|input| &input.tiles);
            let accesses: Vec<_> =
                reads.map(|&tile| read(tile)).chain(column.tiles.clone()).collect();
            // Each value of the column gets up to one addition from each of two children.
            let values: u64 = column.tiles.iter().map(|tile| tile.bytes / 8).sum();
            submit(assemble, 2.0 * values as f64, &accesses);
            for i in j..columns.len() {
                let area = width(i) * width(j);
                for k in 0..j.min(pivot_tiles) {
                    let [left, right] = [i, j].map(|row| read(tile(row, k)));
                    if i == j {
                        submit(update, area * width(k), &[left, tile(i, j)]);
                    } else {
                        submit(update, 2.0 * area * width(k), &[left, right, tile(i, j)]);
                    }
                }
                if j >= pivot_tiles {
                    continue;
                }
                if i == j {
                    submit(potrf, area * width(j) / 3.0, &[tile(j, j)]);
                } else {
                    submit(trsm, area * width(j), &[read(tile(j, j)), tile(i, j)]);
                }
            }
        }
    }
}
