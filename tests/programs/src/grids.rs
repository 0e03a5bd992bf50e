//! Random programs of launches, expanding tasks and ordinary tasks, for every kind of scope.
//!
//! An array is split into cells, and two grids are laid over them: one in order, and one in reverse.

use std::ops::Range;
use std::sync::Arc;

use fastrand::Rng;
use neardag::{AnyData, AnyScope, Error, Grid, Handle, Operator, Submit, whole};

const ARRAYS: usize = 4;
const CELL_LEN: usize = 2;

type Point = [usize; 3];

#[derive(Clone, Copy, Debug)]
enum Edge {
    Absent,
    Clamped,
    Wrapped,
}

#[derive(Clone, Copy, Debug)]
struct Layout {
    array: usize,
    is_reversed: bool,
}

#[derive(Clone, Debug)]
struct Launch {
    domain: [Range<usize>; 3],
    reads: Vec<(Layout, [isize; 3], Edge)>,
    /// A read of just the last value of a neighbour.
    halo: Option<(Layout, [isize; 3])>,
    write: Option<Layout>,
    /// An array that every point reads.
    whole: Option<usize>,
    /// Whether the points add to the total, and if so whether in lanes.
    sum: Option<bool>,
    salt: u64,
}

#[derive(Clone, Debug)]
enum Work {
    Launch(Launch),
    /// Reads a cell of one array, or all of it, and writes a cell of another, or all of it.
    Task([(usize, Option<usize>); 2], u64),
    /// Adds to a cell by a reduction.
    Add(usize, usize, u64),
    /// Mixes the total into a cell, and clears it.
    Drain(usize, usize),
    Expand(Arc<[Work]>),
}

#[derive(Debug)]
enum Step {
    Work(Work),
    Section(Vec<Work>),
    Replay(Vec<Work>, u64),
    /// One list of work, submitted so many times.
    Loop(Vec<Work>, u64),
    Inspect(usize, usize),
}

#[derive(Debug)]
struct Program {
    shape: Point,
    steps: Vec<Step>,
}

fn random_launch(rng: &mut Rng, shape: Point) -> Launch {
    let written = rng.usize(..ARRAYS);
    let layout = |rng: &mut Rng, array| Layout { array, is_reversed: rng.usize(..12) == 0 };
    let other = |rng: &mut Rng| (written + rng.usize(1..ARRAYS)) % ARRAYS;
    let offset = |rng: &mut Rng| {
        let reach = if rng.usize(..8) == 0 { 9 } else { 1 };
        [(); 3].map(|()| if rng.bool() { 0 } else { rng.isize(-reach..=reach) })
    };
    let read = |rng: &mut Rng| {
        let array = other(rng);
        (
            layout(rng, array),
            offset(rng),
            [Edge::Absent, Edge::Clamped, Edge::Wrapped][rng.usize(..3)],
        )
    };
    let mut reads: Vec<_> = (0..rng.usize(..4)).map(|_| read(rng)).collect();
    let write = (rng.usize(..8) > 0).then(|| layout(rng, written));
    // The points of a sweep depend on each other.
    reads.extend(write.filter(|_| rng.usize(..16) == 0).map(|own| (own, [-1, 0, 0], Edge::Absent)));
    let is_partial = rng.usize(..6) == 0;
    Launch {
        domain: shape.map(|size| {
            if is_partial { rng.usize(..2)..rng.usize(size - 1..=size) } else { 0..size }
        }),
        reads,
        halo: (rng.usize(..4) == 0).then(|| read(rng)).map(|(layout, offset, _)| (layout, offset)),
        write,
        whole: (rng.usize(..6) == 0).then(|| other(rng)),
        sum: (rng.usize(..4) == 0).then(|| rng.usize(..4) == 0),
        salt: rng.u64(..),
    }
}

fn random_work(rng: &mut Rng, shape: Point, depth: usize) -> Work {
    let cells: usize = shape.iter().product();
    let array = rng.usize(..ARRAYS);
    let cell = |rng: &mut Rng| (rng.usize(..4) > 0).then(|| rng.usize(..cells));
    match rng.usize(..24) {
        0 | 1 => Work::Task([((array + 1) % ARRAYS, cell(rng)), (array, cell(rng))], rng.u64(..)),
        2 => Work::Add(array, rng.usize(..cells), rng.u64(..)),
        3 => Work::Drain(array, rng.usize(..cells)),
        4 if depth < 3 => {
            Work::Expand((0..rng.usize(..12)).map(|_| random_work(rng, shape, depth + 1)).collect())
        }
        _ => Work::Launch(random_launch(rng, shape)),
    }
}

fn random_program(seed: u64) -> Program {
    let rng = &mut Rng::with_seed(seed);
    let shape = [[13, 1, 1], [5, 4, 1], [3, 3, 3], [1, 1, 1], [2, 1, 6], [6, 5, 5]][rng.usize(..6)];
    let some_work =
        |rng: &mut Rng| (0..rng.usize(..5)).map(|_| random_work(rng, shape, 0)).collect();
    let step = |rng: &mut Rng| match rng.usize(..30) {
        0 => Step::Section(some_work(rng)),
        1 | 2 => Step::Replay(some_work(rng), if rng.usize(..8) == 0 { 40 } else { rng.u64(..4) }),
        3 => Step::Inspect(rng.usize(..ARRAYS), rng.usize(..shape.iter().product::<usize>())),
        4..=7 => Step::Loop(some_work(rng), rng.u64(2..6)),
        _ => Step::Work(random_work(rng, shape, 0)),
    };
    Program { shape, steps: (0..rng.usize(..40)).map(|_| step(rng)).collect() }
}

fn mix(a: u64, b: u64) -> u64 {
    (a.rotate_left(17) ^ b).wrapping_mul(0x9e37_79b9_7f4a_7c15).wrapping_add(1)
}

/// What a task makes of its reads, in whatever order they come. It may give up its core meanwhile, so that a missing
/// edge has time to show.
fn input_of<'a>(salt: u64, reads: impl IntoIterator<Item = &'a [u64]>) -> u64 {
    if salt.is_multiple_of(61) {
        std::thread::yield_now();
    }
    reads
        .into_iter()
        .map(|values| values.iter().copied().fold(salt, mix))
        .fold(salt, u64::wrapping_add)
}

fn salt_at(salt: u64, point: Point) -> u64 {
    point.iter().fold(salt, |salt, &at| mix(salt, at as u64))
}

fn overwrite(values: &mut [u64], input: u64) {
    values.iter_mut().for_each(|value| *value = mix(*value, input));
}

fn add(values: &mut [u64], input: u64) {
    values.iter_mut().for_each(|value| *value = value.wrapping_add(input));
}

struct WrappingSum;

impl Operator<u64> for WrappingSum {
    fn identity() -> u64 {
        0
    }

    fn merge(into: &mut u64, from: &u64) {
        *into = into.wrapping_add(*from);
    }
}

/// The program's data, for running it in order.
struct Plain {
    shape: Point,
    arrays: Vec<Vec<u64>>,
    total: [u64; 1],
}

impl Plain {
    fn values(&self, cell: Option<usize>) -> Range<usize> {
        cell.map_or(0..self.arrays[0].len(), |cell| cell * CELL_LEN..(cell + 1) * CELL_LEN)
    }

    fn member(
        &self,
        layout: Layout,
        point: Point,
        offset: [isize; 3],
        edge: Edge,
    ) -> Option<Range<usize>> {
        let mut index = 0;
        for axis in [2, 1, 0] {
            let size = self.shape[axis].cast_signed();
            let at = point[axis].cast_signed() + offset[axis];
            let at = match edge {
                Edge::Absent => Some(at).filter(|at| (0..size).contains(at))?,
                Edge::Clamped => at.clamp(0, size - 1),
                Edge::Wrapped => at.rem_euclid(size),
            };
            index = index * self.shape[axis] + at.cast_unsigned();
        }
        let cells = self.arrays[0].len() / CELL_LEN;
        Some(self.values(Some(if layout.is_reversed { cells - 1 - index } else { index })))
    }

    fn run_point(&mut self, launch: &Launch, point: Point) {
        let read = |layout: Layout, offset, edge| {
            Some(&self.arrays[layout.array][self.member(layout, point, offset, edge)?])
        };
        let reads =
            launch.reads.iter().filter_map(|&(layout, offset, edge)| read(layout, offset, edge));
        let halo = launch
            .halo
            .and_then(|(layout, offset)| Some(&read(layout, offset, Edge::Absent)?[1..]));
        let all = launch.whole.map(|array| &self.arrays[array][..]);
        let input = input_of(salt_at(launch.salt, point), reads.chain(halo).chain(all));
        if let Some(layout) = launch.write {
            let own =
                self.member(layout, point, [0; 3], Edge::Absent).expect("the point is inside");
            overwrite(&mut self.arrays[layout.array][own], input);
        }
        if launch.sum.is_some() {
            add(&mut self.total, input);
        }
    }

    fn run(&mut self, work: &Work) {
        match *work {
            Work::Launch(ref launch) => {
                for z in launch.domain[2].clone() {
                    for y in launch.domain[1].clone() {
                        launch.domain[0].clone().for_each(|x| self.run_point(launch, [x, y, z]));
                    }
                }
            }
            Work::Task([(from, read), (to, written)], salt) => {
                let input = input_of(salt, [&self.arrays[from][self.values(read)]]);
                let written = self.values(written);
                overwrite(&mut self.arrays[to][written], input);
            }
            Work::Add(array, cell, input) => {
                let cell = self.values(Some(cell));
                add(&mut self.arrays[array][cell], input);
            }
            Work::Drain(array, cell) => {
                let cell = self.values(Some(cell));
                overwrite(&mut self.arrays[array][cell], std::mem::take(&mut self.total[0]));
            }
            Work::Expand(ref inside) => inside.iter().for_each(|work| self.run(work)),
        }
    }
}

/// What the submitter saw on the way, and the data at the end.
type Outcome = Vec<Vec<u64>>;

fn run_in_order(Program { shape, steps }: &Program) -> Outcome {
    let zeros = vec![0; shape.iter().product::<usize>() * CELL_LEN];
    let mut plain = Plain { shape: *shape, arrays: vec![zeros; ARRAYS], total: [0] };
    let mut seen = Vec::new();
    for step in steps {
        match *step {
            Step::Work(ref work) => plain.run(work),
            Step::Section(ref work) => work.iter().for_each(|work| plain.run(work)),
            Step::Replay(ref work, times) | Step::Loop(ref work, times) => {
                (0..times).flat_map(|_| work).for_each(|work| plain.run(work))
            }
            Step::Inspect(array, cell) => {
                seen.push(plain.arrays[array][plain.values(Some(cell))].to_vec())
            }
        }
    }
    [seen, plain.arrays, vec![plain.total.into()]].concat()
}

type Slice<'s> = AnyData<'s, [u64]>;

/// The program's data in one scope.
struct Handles<'s> {
    shape: Point,
    arrays: Vec<Slice<'s>>,
    cells: Vec<Vec<Slice<'s>>>,
    grids: Vec<[Grid<'s, [u64], 3>; 2]>,
    total: Slice<'s>,
}

impl<'s> Handles<'s> {
    fn new(s: AnyScope<'_, 's>, shape: Point, arrays: Vec<Slice<'s>>, total: Slice<'s>) -> Self {
        let cells: Vec<_> = arrays.iter().map(|&array| s.split(array, CELL_LEN)).collect();
        let both = |cells: &Vec<Slice<'s>>| {
            [
                Grid::with_shape(shape, cells.clone()),
                Grid::with_shape(shape, cells.iter().rev().copied()),
            ]
        };
        Self { shape, arrays, grids: cells.iter().map(both).collect(), cells, total }
    }

    fn slice(&self, (array, cell): (usize, Option<usize>)) -> Slice<'s> {
        cell.map_or(self.arrays[array], |cell| self.cells[array][cell])
    }

    fn launch(&self, s: AnyScope<'_, 's>, launch: &Launch) {
        let grid = |layout: Layout| &self.grids[layout.array][usize::from(layout.is_reversed)];
        let mut present = Vec::new();
        let mut optional = Vec::new();
        for &(layout, offset, edge) in &launch.reads {
            match edge {
                Edge::Absent => optional.push(grid(layout).shifted(offset)),
                Edge::Clamped => present.push(grid(layout).clamped(offset)),
                Edge::Wrapped => present.push(grid(layout).wrapped(offset)),
            }
        }
        let sum = |in_lanes| {
            if in_lanes {
                self.total.reduce_in_lanes(WrappingSum, 3)
            } else {
                self.total.reduce(WrappingSum)
            }
        };
        let projections = (
            (present, optional),
            launch.halo.map(|(layout, offset)| grid(layout).shifted(offset).range(1..CELL_LEN)),
            launch.write.map(|layout| grid(layout).write()),
            whole((launch.whole.map(|array| self.arrays[array].read()), launch.sum.map(sum))),
        );
        let salt = launch.salt;
        s.task("random").launch(launch.domain.clone(), projections, move |point, views| {
            let ((present, optional), halo, own, (all, sum)) = views;
            let reads = present.chain(optional.flatten()).chain(halo.flatten()).chain(all);
            let input = input_of(salt_at(salt, point), reads);
            own.into_iter().for_each(|own| overwrite(own, input));
            sum.into_iter().for_each(|sum| add(sum, input));
        });
    }

    fn submit(&self, s: AnyScope<'_, 's>, work: &Work) {
        match *work {
            Work::Launch(ref launch) => self.launch(s, launch),
            Work::Task([from, to], salt) => {
                let access = (self.slice(from).read(), self.slice(to).write());
                s.submit(access, move |(from, to)| overwrite(to, input_of(salt, [from])));
            }
            Work::Add(array, cell, input) => {
                s.submit(self.cells[array][cell].reduce(WrappingSum), move |cell| add(cell, input));
            }
            Work::Drain(array, cell) => {
                s.submit((self.cells[array][cell].write(), self.total.write()), |(cell, total)| {
                    overwrite(cell, std::mem::take(&mut total[0]));
                });
            }
            Work::Expand(ref inside) => {
                let access = (
                    Vec::from_iter(self.arrays.iter().map(|array| array.write())),
                    self.total.write(),
                );
                let shape = self.shape;
                let inside = Arc::clone(inside);
                s.task("expands").expand(access, move |e, (arrays, total)| {
                    let arrays = arrays.into_iter().map(AnyData::Local).collect();
                    let handles = Handles::new(e.any(), shape, arrays, AnyData::Local(total));
                    inside.iter().for_each(|work| handles.submit(e.any(), work));
                });
            }
        }
    }
}

fn run_on(s: AnyScope<'_, '_>, Program { shape, steps }: &Program) -> Result<Outcome, Error> {
    let len = shape.iter().product::<usize>() * CELL_LEN;
    let arrays = (0..ARRAYS).map(|array| s.scratch_on(array % s.size(), len)).collect();
    let handles = Handles::new(s, *shape, arrays, s.scratch_on(0, 1));
    let mut seen = Vec::new();
    for step in steps {
        match *step {
            Step::Work(ref work) => handles.submit(s, work),
            Step::Loop(ref work, times) => {
                (0..times).flat_map(|_| work).for_each(|work| handles.submit(s, work));
            }
            Step::Section(ref work) => {
                s.section(1, || work.iter().for_each(|work| handles.submit(s, work))).wait()?
            }
            Step::Replay(ref work, times) => {
                s.replay(
                    &s.record(|r| work.iter().for_each(|work| handles.submit(r, work))),
                    times,
                );
            }
            Step::Inspect(array, cell) => {
                seen.push(s.inspect(handles.cells[array][cell], <[u64]>::to_vec)?)
            }
        }
    }
    for &data in handles.arrays.iter().chain([&handles.total]) {
        seen.push(s.inspect(data, <[u64]>::to_vec)?);
    }
    Ok(seen)
}

/// Runs the program of this `seed` in a scope, and checks its outcome.
pub fn check<'s>(s: impl Submit<'s>, seed: u64) {
    let program = random_program(seed);
    let outcome = run_on(s.any(), &program).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
    assert!(outcome == run_in_order(&program), "seed {seed} gave a wrong result: {program:?}");
}
