//! A sparse Cholesky factorisation in which each large front submits its own tiles.
//!
//! Nested dissection cuts a grid's Laplacian into a tree of dense *fronts*. A front eliminates its
//! *pivots*, and leaves a *contribution* on its *border*, which its parent adds to itself. A small
//! subtree is one task. A large front is an expanding task, so that many workers submit at once. Each
//! column of tiles of its contribution is a datum, and is released when its own tasks end: the parent
//! starts on the first columns while the child is still at work on the last.
#![forbid(unsafe_code)]

use std::ops::Range;

use neardag::{Data, Error, Runtime, Scope};

/// A part of the grid with no more points than this is not cut further.
const LEAF_POINTS: usize = 8;
/// A part with no more points than this many tiles have values is one task.
const SMALL_TILES: usize = 4;

/// The lower triangle of a front is kept as columns of tiles, each from the diagonal down. A tile's
/// rows follow each other. The pivots' columns are the front's part of the factor.
struct Front {
    /// The pivots and then the border, by their places in the order of elimination.
    unknowns: Vec<usize>,
    /// Which of the unknowns each row or column of tiles has.
    cuts: Vec<Range<usize>>,
    pivot_tiles: usize,
    /// The room for a tile in the factor, and in the contribution.
    tile_lens: [usize; 2],
    children: Vec<usize>,
    is_small: bool,
    /// Where in the factor the front's own part is, and where that of its subtree starts.
    factor: Range<usize>,
    subtree_start: usize,
}

impl Front {
    fn width(&self, column: usize) -> usize {
        self.cuts[column].len()
    }

    fn tile_len(&self, column: usize) -> usize {
        self.tile_lens[usize::from(column >= self.pivot_tiles)]
    }

    fn column_len(&self, column: usize) -> usize {
        (self.cuts.len() - column) * self.tile_len(column)
    }

    fn border_columns(&self) -> Range<usize> {
        self.pivot_tiles..self.cuts.len()
    }

    /// The row of tiles that has `unknown`, and its row there.
    fn find(&self, unknown: usize) -> (usize, usize) {
        let row = self.unknowns.binary_search(&unknown).expect("the front has the unknown");
        let tile = self.cuts.partition_point(|cut| cut.end <= row);
        (tile, row - self.cuts[tile].start)
    }

    /// Visits the entries of a column of tiles, row by row, with the unknowns of their row and column.
    fn each_entry(&self, column: usize, values: &[f64], mut visit: impl FnMut(usize, usize, f64)) {
        let cols = &self.unknowns[self.cuts[column].clone()];
        for (rows, tile) in self.cuts[column..].iter().zip(values.chunks(self.tile_len(column))) {
            for (&row, values) in self.unknowns[rows.clone()].iter().zip(tile.chunks(cols.len())) {
                let lower = cols.iter().zip(values).take_while(|&(&col, _)| col <= row);
                lower.for_each(|(&col, &value)| visit(row, col, value));
            }
        }
    }
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// Solves `x Lᵀ = row` in place, for as many unknowns as `row` has. `l` has rows of `width`.
fn solve_row(l: &[f64], width: usize, row: &mut [f64]) {
    for (j, l) in l.chunks(width).take(row.len()).enumerate() {
        row[j] = (row[j] - dot(&row[..j], l)) / l[j];
    }
}

fn potrf(tile: &mut [f64], width: usize) {
    for i in 0..width {
        let (above, row) = tile.split_at_mut(i * width);
        solve_row(above, width, &mut row[..i]);
        row[i] = (row[i] - dot(&row[..i], &row[..i])).sqrt();
    }
}

fn trsm(diagonal: &[f64], tile: &mut [f64], [rows, width]: [usize; 2]) {
    tile.chunks_mut(width).take(rows).for_each(|row| solve_row(diagonal, width, row));
}

/// `c -= a bᵀ`, where `a` and `b` have rows of `depth`.
fn update(a: &[f64], b: &[f64], c: &mut [f64], [rows, cols, depth]: [usize; 3]) {
    for (c, a) in c.chunks_mut(cols).zip(a.chunks(depth)).take(rows) {
        c.iter_mut().zip(b.chunks(depth)).for_each(|(c, b)| *c -= dot(a, b));
    }
}

/// A column of tiles of some front's contribution.
#[derive(Clone, Copy)]
struct Source {
    front: usize,
    column: usize,
}

/// Is told of each update before it starts: its front, and its column of tiles.
type Watcher<'a> = &'a (dyn Fn(usize, usize) + Sync);

/// The order of elimination of a square grid, and its fronts, each after its children.
struct Dissection {
    side: usize,
    tile: usize,
    unknown_at: Vec<usize>,
    point_of: Vec<usize>,
    fronts: Vec<Front>,
}

impl Dissection {
    fn new(side: usize, tile: usize) -> Self {
        let table = vec![0; side * side];
        let mut grid =
            Self { side, tile, unknown_at: table.clone(), point_of: table, fronts: Vec::new() };
        grid.dissect(0..side, 0..side, 0);
        grid
    }

    fn neighbours(&self, point: usize) -> impl Iterator<Item = usize> + use<> {
        let side = self.side;
        let y = point / side;
        let x = point % side;
        let around = [(x.wrapping_sub(1), y), (x + 1, y), (x, y.wrapping_sub(1)), (x, y + 1)];
        around.into_iter().filter(move |&(x, y)| x.max(y) < side).map(move |(x, y)| y * side + x)
    }

    fn factor_len(&self) -> usize {
        self.fronts.last().map_or(0, |last| last.factor.end)
    }

    /// Numbers the points of a part of the grid from `first`, and returns its top front.
    fn dissect(&mut self, xs: Range<usize>, ys: Range<usize>, first: usize) -> usize {
        let side = self.side;
        let points = |xs: Range<usize>, ys: Range<usize>| {
            ys.flat_map(move |y| xs.clone().map(move |x| y * side + x))
        };
        let count = xs.len() * ys.len();
        let x = xs.start.midpoint(xs.end);
        let y = ys.start.midpoint(ys.end);
        let (separator, halves) = if count <= LEAF_POINTS {
            (points(xs.clone(), ys.clone()), vec![])
        } else if xs.len() >= ys.len() {
            let halves = vec![(xs.start..x, ys.clone()), (x + 1..xs.end, ys.clone())];
            (points(x..x + 1, ys.clone()), halves)
        } else {
            let halves = vec![(xs.clone(), ys.start..y), (xs.clone(), y + 1..ys.end)];
            (points(xs.clone(), y..y + 1), halves)
        };
        let pivots = separator.clone().count();
        let mut unknowns = Vec::from_iter(first + count - pivots..first + count);
        for (point, &unknown) in separator.zip(&unknowns) {
            self.unknown_at[point] = unknown;
            self.point_of[unknown] = point;
        }
        // The points around the part are in separators that have their numbers already.
        let around = points(xs.clone(), ys.clone()).flat_map(|point| self.neighbours(point));
        let border = around.filter(|at| !(xs.contains(&(at % side)) && ys.contains(&(at / side))));
        unknowns.extend(border.map(|point| self.unknown_at[point]));
        unknowns.sort_unstable();

        let subtree_start = self.factor_len();
        let mut next = first;
        let mut children = Vec::new();
        for (xs, ys) in halves {
            let count = xs.len() * ys.len();
            children.push(self.dissect(xs, ys, next));
            next += count;
        }
        let is_small = count <= LEAF_POINTS.max(SMALL_TILES * self.tile * self.tile);
        let border = unknowns.len() - pivots;
        let tile = if is_small { pivots.max(border) } else { self.tile };
        let cut =
            |all: Range<usize>| all.clone().step_by(tile).map(move |at| at..all.end.min(at + tile));
        let mut front = Front {
            cuts: cut(0..pivots).chain(cut(pivots..unknowns.len())).collect(),
            pivot_tiles: pivots.div_ceil(tile),
            tile_lens: [pivots, border].map(|width| tile * tile.min(width)),
            factor: self.factor_len()..self.factor_len(),
            unknowns,
            children,
            is_small,
            subtree_start,
        };
        front.factor.end += (0..front.pivot_tiles).map(|j| front.column_len(j)).sum::<usize>();
        self.fronts.push(front);
        self.fronts.len() - 1
    }

    /// The columns of the children's contributions.
    fn sources(&self, parent: &Front) -> Vec<Source> {
        let of = |front: usize| {
            self.fronts[front].border_columns().map(move |column| Source { front, column })
        };
        parent.children.iter().copied().flat_map(of).collect()
    }

    /// Whether `source` may have something for column `j` of its `parent`.
    fn feeds(&self, source: Source, parent: &Front, j: usize) -> bool {
        let child = &self.fronts[source.front];
        let cut = &child.cuts[source.column];
        let column_of = |index: usize| parent.find(child.unknowns[index]).0;
        (column_of(cut.start)..=column_of(cut.end - 1)).contains(&j)
    }

    /// Adds the matrix's entries, and those of the `sources`, to the `tiles` of a front's column `j`.
    fn assemble<'a>(
        &self,
        front: &Front,
        j: usize,
        sources: impl IntoIterator<Item = (Source, &'a [f64])>,
        tiles: &mut [&mut [f64]],
    ) {
        let cols = &front.unknowns[front.cuts[j].clone()];
        let mut add = |row, col, value| {
            if let Ok(col) = cols.binary_search(&col) {
                let (i, row) = front.find(row);
                tiles[i - j][row * cols.len() + col] += value;
            }
        };
        if j < front.pivot_tiles {
            for &col in cols {
                add(col, col, 4.0);
                let rows = self.neighbours(self.point_of[col]).map(|at| self.unknown_at[at]);
                rows.filter(|&row| row > col).for_each(|row| add(row, col, -1.0));
            }
        }
        for (source, values) in sources {
            self.fronts[source.front].each_entry(source.column, values, &mut add);
        }
    }

    /// Factors a small subtree on this thread, into the start of `factor`, and moves past that. A small
    /// front has one tile of pivots, and one of border, unless it is the root.
    fn factor_small(
        &self,
        front: &Front,
        factor: &mut &mut [f64],
        contribution: Option<&mut [f64]>,
    ) {
        let mut below = Vec::new();
        for source in self.sources(front) {
            let child = &self.fronts[source.front];
            let mut values = vec![0.0; child.column_len(source.column)];
            self.factor_small(child, factor, Some(&mut values));
            below.push((source, values));
        }
        let sources = || below.iter().map(|(source, values)| (*source, &values[..]));
        let own = factor.split_off_mut(..front.factor.len()).expect("the factor has room");
        let (diagonal, lower) = own.split_at_mut(front.tile_len(0));
        self.assemble(front, 0, sources(), &mut [diagonal, lower]);
        potrf(diagonal, front.width(0));
        if let Some(contribution) = contribution {
            let [pivots, border] = [0, 1].map(|j| front.width(j));
            self.assemble(front, 1, sources(), &mut [contribution]);
            trsm(diagonal, lower, [border, pivots]);
            update(lower, lower, contribution, [border, border, pivots]);
        }
    }

    /// Submits the tile tasks of a large front, whose tile `(i, j)` is `columns[j][i - j]`. It finishes one
    /// column after another, so that the first of its contribution are ready early.
    fn submit_tiles<'e>(
        &'e self,
        e: &'e Scope<'e, '_>,
        id: usize,
        inputs: &[Data<'e, [f64]>],
        columns: &[Vec<Data<'e, [f64]>>],
        watch: Watcher<'e>,
    ) {
        let front = &self.fronts[id];
        let inputs = Vec::from_iter(self.sources(front).into_iter().zip(inputs));
        let tile = |i: usize, j: usize| columns[j][i - j];
        for (j, column) in columns.iter().enumerate() {
            let feeding = inputs.iter().filter(|&&(source, _)| self.feeds(source, front, j));
            let (sources, reads): (Vec<_>, Vec<_>) =
                feeding.map(|&(source, data)| (source, data.read())).unzip();
            let writes = Vec::from_iter(column.iter().map(|tile| tile.write()));
            e.task("assemble").submit((reads, writes), move |(values, tiles)| {
                let mut tiles = Vec::from_iter(tiles);
                self.assemble(front, j, sources.into_iter().zip(values), &mut tiles);
            });
            for i in j..columns.len() {
                for k in 0..j.min(front.pivot_tiles) {
                    let access = (tile(i, k).read(), tile(j, k).read(), tile(i, j).write());
                    e.task("update").submit(access, move |(a, b, c)| {
                        watch(id, j);
                        update(a, b, c, [i, j, k].map(|at| front.width(at)));
                    });
                }
                if j >= front.pivot_tiles {
                    continue;
                }
                let shape = [i, j].map(|at| front.width(at));
                if i == j {
                    e.task("potrf").submit(tile(j, j).write(), move |c| potrf(c, shape[1]));
                } else {
                    let access = (tile(j, j).read(), tile(i, j).write());
                    e.task("trsm").submit(access, move |(l, c)| trsm(l, c, shape));
                }
            }
        }
    }

    /// Submits the subtree of front `id`, whose factor is the start of `factor`, and moves past that.
    /// Returns the columns of the front's contribution.
    fn submit<'s>(
        &'s self,
        s: &'s Scope<'s, '_>,
        id: usize,
        factor: &mut &'s mut [f64],
        watch: Watcher<'s>,
    ) -> Vec<Data<'s, [f64]>> {
        let front = &self.fronts[id];
        let children = if front.is_small { &[][..] } else { &front.children };
        let inputs: Vec<_> =
            children.iter().flat_map(|&child| self.submit(s, child, factor, watch)).collect();
        let start = if front.is_small { front.subtree_start } else { front.factor.start };
        let own = factor.split_off_mut(..front.factor.end - start).expect("the factor has room");
        let own = s.lend(own).write();
        let outputs =
            Vec::from_iter(front.border_columns().map(|j| s.scratch(front.column_len(j))));
        if front.is_small {
            let access = (own, outputs.first().map(|column| column.write()));
            s.task("subtree").submit(access, move |(mut own, contribution)| {
                self.factor_small(front, &mut own, contribution);
            });
            return outputs;
        }
        let reads = Vec::from_iter(inputs.iter().map(|column| column.read()));
        let writes = Vec::from_iter(outputs.iter().map(|column| column.write()));
        s.task("front").expand((reads, own, writes), move |e, (inputs, own, outputs)| {
            let mut tiles = e.split(own, front.tile_len(0)).into_iter();
            let pivots =
                (0..front.pivot_tiles).map(|j| tiles.by_ref().take(front.cuts.len() - j).collect());
            let border = outputs.into_iter().map(|column| e.split(column, front.tile_lens[1]));
            self.submit_tiles(e, id, &inputs, &Vec::from_iter(pivots.chain(border)), watch);
        });
        inputs.into_iter().for_each(|column| s.discard(column));
        outputs
    }

    fn factor(&self, rt: &Runtime, watch: Watcher<'_>) -> Result<Vec<f64>, Error> {
        let mut factor = vec![0.0; self.factor_len()];
        rt.scope(|s| drop(self.submit(s, self.fronts.len() - 1, &mut &mut factor[..], watch)))?;
        Ok(factor)
    }

    /// Solves `A x = b` with the factor, for a rough `b`, and returns the largest value of `|b - A x|`.
    fn residual(&self, factor: &[f64]) -> f64 {
        let mut entries = Vec::new();
        for front in &self.fronts {
            let mut values = &factor[front.factor.clone()];
            for j in 0..front.pivot_tiles {
                let column = values.split_off(..front.column_len(j)).expect("it has the column");
                front.each_entry(j, column, |row, col, value| entries.push((row, col, value)));
            }
        }
        let b = Vec::from_iter((0..self.side * self.side).map(|i| (i as f64).sin()));
        let mut x = b.clone();
        for &(row, col, l) in &entries {
            x[row] = if row == col { x[row] / l } else { x[row] - l * x[col] };
        }
        for &(row, col, l) in entries.iter().rev() {
            x[col] = if row == col { x[col] / l } else { x[col] - l * x[row] };
        }
        let error = |(i, &point): (usize, &usize)| {
            let around: f64 = self.neighbours(point).map(|at| x[self.unknown_at[at]]).sum();
            (b[i] - 4.0 * x[i] + around).abs()
        };
        self.point_of.iter().enumerate().map(error).max_by(f64::total_cmp).unwrap_or(0.0)
    }
}

fn main() -> Result<(), Error> {
    let grid = Dissection::new(127, 16);
    let rt = Runtime::new()?;
    let residual = grid.residual(&grid.factor(&rt, &|_, _| {})?);
    assert!(residual < 1e-11, "{residual}");
    let large = grid.fronts.iter().filter(|front| !front.is_small).count();
    println!(
        "{} tasks from {large} large fronts; the residual is {residual:.1e}",
        rt.stats().tasks
    );
    Ok(())
}

#[test]
fn gives_the_right_answer() {
    main().unwrap();
    for (side, tile, workers) in [(1, 1, 1), (5, 8, 2), (9, 1, 2), (30, 4, 1), (61, 7, 3)] {
        let grid = Dissection::new(side, tile);
        let factor = grid.factor(&neardag_tests::runtime(workers), &|_, _| {}).unwrap();
        assert!(grid.residual(&factor) < 1e-11, "{side}/{tile}");
    }
}

/// The child's last column waits for the parent, so the test ends only if the parent need not wait for it.
#[test]
fn a_parent_starts_before_its_child_has_ended() {
    let grid = Dissection::new(31, 8);
    let root = grid.fronts.len() - 1;
    let child = grid.fronts[root].children[0];
    assert!(!grid.fronts[child].is_small);
    let [parent_computes, child_goes_on] = <[neardag_tests::Event; 2]>::default();
    let watch = |front, column| {
        if front == root {
            parent_computes.raise();
        } else if front == child && column == grid.fronts[child].cuts.len() - 1 {
            parent_computes.wait(1);
            child_goes_on.raise();
        }
    };
    let factor = grid.factor(&neardag_tests::runtime(2), &watch).unwrap();
    child_goes_on.wait(1);
    assert!(grid.residual(&factor) < 1e-11);
}

#[test]
fn the_simulators_built_in_graph_has_the_same_tasks() {
    use neardag::trace::Trace;
    use neardag_lab::{Parameters, Simulator, Workload};

    let counts = |trace: &Trace| {
        let names =
            || trace.tasks.iter().filter(|task| !task.internal).map(|task| trace.name(task));
        let count = |wanted| names().filter(|&name| name == wanted).count();
        ["subtree", "front", "assemble", "potrf", "trsm", "update"].map(count)
    };
    let simulated = |graph: String| {
        let workload = Workload::built_in(&graph, &Parameters::default()).unwrap();
        counts(&Simulator::with_cores(2).tracing(true).run(&workload).unwrap().trace.unwrap())
    };
    for (side, tile) in [(5, 8), (31, 8), (50, 6)] {
        let rt = Runtime::builder().workers(2).trace_in_memory().build().unwrap();
        Dissection::new(side, tile).factor(&rt, &|_, _| {}).unwrap();
        let mut real = counts(&rt.finish_trace().unwrap().unwrap());
        assert_eq!(simulated(format!("multifrontal:{side}/{tile}")), real);
        real[1] = 0;
        assert_eq!(simulated(format!("multifrontal:{side}/{tile}/flat")), real);
    }
}
