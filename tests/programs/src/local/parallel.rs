//! Runs a program on a runtime.

use std::collections::HashMap;

use neardag::{
    Block, Commute, Data, Lend, Read, Recording, Reduce, Reduction, Runtime, Scope, Write,
};

use neardag_tests::fuse::Fuse;

use super::program::{
    ARRAYS, Access, LEN, Mode, Outcome, Part, Program, Step, Style, Task, digest, inspected, mix,
};
use crate::racing::{add_slowly, dawdle};

type Setting<'a> = (&'a Runtime, &'a Fuse, &'a neardag::Canceller);

type Slice<'s> = Data<'s, [u64]>;

type Accesses<'s> = (
    Vec<Read<'s, [u64]>>,
    Vec<Read<'s, Block<u64>>>,
    Vec<Write<'s, [u64]>>,
    Vec<Write<'s, Block<u64>>>,
    Vec<Commute<'s, [u64]>>,
    Vec<Reduce<'s, [u64]>>,
);

/// An array's handles. Each split or reduction is made when it is first needed.
struct Array<'s> {
    whole: Slice<'s>,
    splits: HashMap<Part, Vec<Slice<'s>>>,
    blocks: Option<neardag::Blocks<'s, u64>>,
    reductions: HashMap<Access, Reduction<'s, [u64]>>,
}

impl<'s> Array<'s> {
    fn new(whole: Slice<'s>) -> Self {
        Self { whole, splits: HashMap::new(), blocks: None, reductions: HashMap::new() }
    }

    fn slice(&mut self, s: &'s Scope<'s, '_>, part: Part) -> Slice<'s> {
        let (outer, len, index) = match part {
            Part::Half(half) => (Part::Whole, 4, half),
            Part::Quarter(quarter) => (Part::Half(quarter / 2), 2, quarter % 2),
            _ => return self.whole,
        };
        let data = self.slice(s, outer);
        self.splits.entry(outer).or_insert_with(|| s.split(data, len))[index]
    }

    fn add_to(&mut self, s: &'s Scope<'s, '_>, access: Access, list: &mut Accesses<'s>) {
        if let Part::Block(index) = access.part {
            let block = self
                .blocks
                .get_or_insert_with(|| s.split_matrix(self.whole, (4, 2), (2, 2)))[(index, 0)];
            return if access.mode == Mode::Read {
                list.1.push(block.read())
            } else {
                list.3.push(block.write())
            };
        }
        let data = self.slice(s, access.part);
        let len = access.part.indices().len();
        let zeros = move || vec![0; len];
        let add = |into: &mut [u64], from: &[u64]| {
            into.iter_mut().zip(from).for_each(|(a, b)| *a = a.wrapping_add(*b))
        };
        let reduction = self.reductions.entry(access);
        match access.mode {
            Mode::Read => list.0.push(data.read()),
            Mode::Write => list.2.push(data.write()),
            Mode::Commute => list.4.push(data.commute()),
            Mode::Reduce => {
                list.5.push(reduction.or_insert_with(|| s.reduction(data, zeros, add)).reduce())
            }
            Mode::ReduceInOrder => {
                list.5.push(
                    reduction
                        .or_insert_with(|| s.deterministic_reduction(data, 3, zeros, add))
                        .reduce(),
                );
            }
        }
    }
}

fn accesses<'s>(s: &'s Scope<'s, '_>, arrays: &mut [Array<'s>], task: &Task) -> Accesses<'s> {
    let mut list = Accesses::default();
    task.accesses.iter().for_each(|&access| arrays[access.array].add_to(s, access, &mut list));
    list
}

fn body(
    (rt, fuse, scope): Setting<'_>,
    task: &Task,
    iteration: u64,
    views: <Accesses<'_> as Lend<'_>>::View,
) {
    fuse.burn(scope);
    let (reads, read_blocks, writes, written_blocks, commutes, reduces) = views;
    let reads = reads.map(|values| digest(task.salt, values.iter().copied()));
    let read_blocks =
        read_blocks.map(|b| digest(task.salt, (0..2).flat_map(|col| b.col(col)).copied()));
    let input = reads.chain(read_blocks).fold(mix(task.salt, iteration), u64::wrapping_add);
    // A missing edge or commute lock has time to show while this task is off its core.
    let write = move |value: &mut u64| *value = mix(*value, input);
    dawdle(task.salt);
    for values in writes {
        match task.style {
            Style::Loop => values.iter_mut().for_each(write),
            Style::Joins => rt.for_each_chunk(values, 1, |_, chunk| write(&mut chunk[0])),
            Style::NestedScope => {
                rt.scope(|s| {
                    let values = s.lend(values);
                    let later = s.scratch::<u64>(1);
                    s.submit(later.write(), move |later| later[0] = input);
                    for part in s.split(values, 3) {
                        s.submit((later.read(), part.write()), |(input, part)| {
                            part.iter_mut().for_each(|value| *value = mix(*value, input[0]));
                        });
                    }
                })
                .unwrap();
            }
        }
    }
    written_blocks
        .for_each(|block| (0..2).for_each(|col| block.col_mut(col).iter_mut().for_each(write)));
    for values in commutes.chain(reduces) {
        add_slowly(values, input, task.salt);
    }
}

/// Runs a program on a runtime. Each of its tasks burns the `fuse`.
pub fn run(rt: &Runtime, program: &Program, fuse: &Fuse) -> Result<Outcome, neardag::Error> {
    let mut storage: [[u64; LEN]; ARRAYS] =
        std::array::from_fn(|a| std::array::from_fn(|i| (a * LEN + i) as u64));
    rt.scope(|s| {
        let setting = (rt, fuse, s.keep(s.canceller()));
        let mut arrays = storage.each_mut().map(|values| Array::new(s.lend(&mut values[..])));
        let mut seen = Vec::new();
        let mut tickets = Vec::new();
        let mut iterations = [0; 2];
        let mut recordings: [Option<Recording<'_>>; 2] = [None, None];
        for step in &program.steps {
            let mut submit = |task| {
                let list = accesses(s, &mut arrays, task);
                s.task("")
                    .priority(task.priority)
                    .submit(list, move |views| body(setting, task, 0, views));
            };
            match *step {
                Step::Submit(ref task) => submit(task),
                Step::Section(ref tasks) => _ = s.section(1, || tasks.iter().for_each(submit)),
                Step::Replay { recording: index, times } => {
                    let first = iterations[index];
                    let recording = recordings[index].get_or_insert_with(|| {
                        s.record(|r| {
                            for task in &program.recordings[index] {
                                let list = accesses(s, &mut arrays, task);
                                r.submit(list, move |views, i| {
                                    body(setting, task, first + i, views)
                                });
                            }
                        })
                    });
                    s.replay(recording, times);
                    iterations[index] += times;
                }
                Step::Inspect(array, part) => {
                    seen.push(s.inspect(arrays[array].slice(s, inspected(part)), <[u64]>::to_vec)?);
                }
                Step::Fetch(array) => tickets.push(s.fetch(arrays[array].whole)),
                Step::Unsplit(array) => {
                    s.unsplit(arrays[array].whole);
                    arrays[array] = Array::new(arrays[array].whole);
                    recordings = [None, None];
                }
                Step::Move(array) => {
                    let old = arrays[array].whole;
                    let new = s.scratch(LEN);
                    s.submit((old.read(), new.write()), |(old, new)| new.copy_from_slice(old));
                    s.discard(old);
                    arrays[array] = Array::new(new);
                    recordings = [None, None];
                }
            }
        }
        tickets.extend(arrays.iter().map(|array| s.fetch(array.whole)));
        seen.into_iter().map(Ok).chain(tickets.into_iter().map(|ticket| ticket.wait())).collect()
    })?
}
