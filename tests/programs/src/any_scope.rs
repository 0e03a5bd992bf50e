//! Random programs that are written once, against `Submit`, and so run in every kind of scope.
//!
//! A write depends on the order of all that came before. A commuting or reducing access only adds, so
//! every order that the model allows gives one result.

use std::ops::Range;
use std::task::Poll;

use fastrand::Rng;
use neardag::{AnyData, AnyScope, Error, Handle, Operator, Recording, Submit};

use crate::racing::{add_slowly, dawdle};

const ARRAYS: usize = 4;
const LEN: usize = 64;

/// Some of an array's values. Halves and pairs are two splits of it, and quarters split a half.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Part {
    Whole,
    Half(usize),
    Quarter(usize),
    Pair(usize),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mode {
    Read,
    Write,
    Commute,
    Reduce,
    ReduceInLanes,
    Declared,
}

#[derive(Clone, Copy, Debug)]
struct Access {
    array: usize,
    part: Part,
    mode: Mode,
}

/// Who runs a body, and what ends its task.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Style {
    Plain,
    OnWorker,
    Future,
    Polled,
    Blocking,
    OnSubmitter,
}

#[derive(Clone, Debug)]
struct Task {
    accesses: Vec<Access>,
    salt: u64,
    style: Style,
    rank: Option<usize>,
}

/// What a recording can hold.
#[derive(Clone, Debug)]
enum Work {
    Task(Task),
    /// Adds some values to themselves, by way of a temporary that must start as zeros.
    Double(usize, Part),
}

#[derive(Clone, Debug)]
enum Step {
    Work(Work),
    Section(Vec<Work>),
    /// A section in which a writer of the first array fails, so that a writer of the second is skipped.
    Failure(usize, usize, usize),
    Record(Vec<Work>),
    Replay(u64),
    Inspect(usize, Part),
    Fetch(usize),
    Modify(usize, Part),
    Release(usize),
    Move(usize, usize),
    /// Copies an array into a new datum on some rank, and discards the old.
    Replace(usize, usize),
    Rebalance,
    Wait,
}

impl Part {
    fn random(rng: &mut Rng) -> Self {
        match rng.usize(..8) {
            0 => Self::Half(rng.usize(..2)),
            1 => Self::Quarter(rng.usize(..4)),
            2 | 3 => Self::Pair(rng.usize(..LEN / 2)),
            _ => Self::Whole,
        }
    }

    fn range(self) -> Range<usize> {
        let (index, len) = match self {
            Self::Whole => (0, LEN),
            Self::Half(index) => (index, LEN / 2),
            Self::Quarter(index) => (index, LEN / 4),
            Self::Pair(index) => (index, 2),
        };
        index * len..(index + 1) * len
    }

    /// Whether one task may not name both with a write.
    fn conflicts(self, other: Self) -> bool {
        let overlap =
            self.range().start < other.range().end && other.range().start < self.range().end;
        overlap || matches!(self, Self::Pair(_)) != matches!(other, Self::Pair(_))
    }
}

fn random_task(rng: &mut Rng, is_plain: bool) -> Task {
    use Mode::{Commute, Declared, Read, Reduce, ReduceInLanes, Write};
    let styles =
        [Style::OnWorker, Style::Future, Style::Polled, Style::Blocking, Style::OnSubmitter];
    let style = if is_plain || rng.usize(..4) > 0 { Style::Plain } else { styles[rng.usize(..5)] };
    let mut accesses: Vec<Access> = Vec::new();
    for _ in 0..rng.usize(..5) {
        let part = Part::random(rng);
        let mode =
            match [Read, Read, Read, Read, Write, Write, Commute, Reduce, ReduceInLanes, Declared]
                [rng.usize(..10)]
            {
                Reduce | Declared if !matches!(style, Style::Plain | Style::OnWorker) => {
                    ReduceInLanes
                }
                Declared if part != Part::Whole => Reduce,
                mode => mode,
            };
        let new = Access { array: rng.usize(..ARRAYS), part, mode };
        let fits = |old: &Access| {
            old.array != new.array || old.mode == Read && mode == Read || !old.part.conflicts(part)
        };
        if accesses.iter().all(fits) {
            accesses.push(new);
        }
    }
    let rank = (!is_plain && rng.usize(..4) == 0).then(|| rng.usize(..64));
    Task { accesses, salt: rng.u64(..), style, rank }
}

fn random_work(rng: &mut Rng, is_plain: bool) -> Vec<Work> {
    let array = rng.usize(..ARRAYS);
    match rng.usize(..16) {
        0 => vec![Work::Double(array, Part::random(rng))],
        // Many tasks in a row on a whole of many parts take a shorter way.
        1 => {
            let task = |part, mode, rng: &mut Rng| {
                let other =
                    Access { array: (array + 1) % ARRAYS, part: Part::Whole, mode: Mode::Commute };
                let accesses = vec![Access { array, part, mode }, other];
                Work::Task(Task { accesses, salt: rng.u64(..), style: Style::Plain, rank: None })
            };
            let mode = if rng.bool() { Mode::Read } else { Mode::Write };
            let mut work = vec![task(Part::Pair(3), Mode::Write, rng)];
            work.extend((0..rng.usize(3..60)).map(|_| task(Part::Whole, mode, rng)));
            work
        }
        _ => vec![Work::Task(random_task(rng, is_plain))],
    }
}

fn random_program(seed: u64) -> Vec<Step> {
    let rng = &mut Rng::with_seed(seed);
    // A program with no unusual task keeps its caller's slot, and has its recordings planned.
    let is_plain = seed.is_multiple_of(2);
    let some_work = |rng: &mut Rng, most| {
        (0..rng.usize(..most)).flat_map(|_| random_work(rng, is_plain)).collect()
    };
    let mut steps = Vec::new();
    for _ in 0..rng.usize(..80) {
        let array = rng.usize(..ARRAYS);
        let step = match rng.usize(..40) {
            0 => Step::Section(some_work(rng, 4)),
            1 if seed.is_multiple_of(3) => {
                Step::Failure(array, (array + rng.usize(1..ARRAYS)) % ARRAYS, rng.usize(..64))
            }
            2 | 3 => Step::Record(some_work(rng, 10)),
            4..=7 => Step::Replay(rng.u64(..5)),
            8 => Step::Inspect(array, Part::random(rng)),
            9 => Step::Fetch(array),
            10 => Step::Modify(array, Part::random(rng)),
            11 => Step::Release(array),
            12 | 13 => Step::Move(array, rng.usize(..64)),
            14 => Step::Replace(array, rng.usize(..64)),
            15 => Step::Rebalance,
            16 => Step::Wait,
            _ => {
                steps.extend(random_work(rng, is_plain).into_iter().map(Step::Work));
                continue;
            }
        };
        steps.push(step);
    }
    steps
}

fn mix(a: u64, b: u64) -> u64 {
    (a.rotate_left(17) ^ b).wrapping_mul(0x9e37_79b9_7f4a_7c15).wrapping_add(1)
}

fn input_of<'a>(salt: u64, reads: impl Iterator<Item = &'a [u64]>) -> u64 {
    reads.map(|values| values.iter().copied().fold(salt, mix)).fold(salt, u64::wrapping_add)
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

fn add(into: &mut [u64], from: &[u64]) {
    into.iter_mut().zip(from).for_each(|(into, from)| WrappingSum::merge(into, from));
}

/// What the submitter saw on the way, and the arrays at the end.
type Outcome = Vec<Vec<u64>>;

fn run_in_order(program: &[Step]) -> Outcome {
    type Arrays = [[u64; LEN]; ARRAYS];
    fn run(arrays: &mut Arrays, work: &Work) {
        let task = match work {
            Work::Task(task) => task,
            Work::Double(array, part) => {
                return arrays[*array][part.range()]
                    .iter_mut()
                    .for_each(|x| *x = x.wrapping_mul(2));
            }
        };
        let reads = task.accesses.iter().filter(|access| access.mode == Mode::Read);
        let input = input_of(task.salt, reads.map(|read| &arrays[read.array][read.part.range()]));
        for access in task.accesses.iter().filter(|access| access.mode != Mode::Read) {
            for value in &mut arrays[access.array][access.part.range()] {
                *value = if access.mode == Mode::Write {
                    mix(*value, input)
                } else {
                    value.wrapping_add(input)
                };
            }
        }
    }
    let mut arrays: Arrays = [[0; LEN]; ARRAYS];
    let mut inspected = Vec::new();
    let mut fetched = Vec::new();
    let mut recorded: &[Work] = &[];
    for step in program {
        match *step {
            Step::Work(ref work) => run(&mut arrays, work),
            Step::Section(ref work) => work.iter().for_each(|work| run(&mut arrays, work)),
            Step::Record(ref work) => recorded = work,
            Step::Replay(times) => {
                (0..times).flat_map(|_| recorded).for_each(|work| run(&mut arrays, work))
            }
            Step::Inspect(array, part) => inspected.push(arrays[array][part.range()].to_vec()),
            Step::Fetch(array) => fetched.push(arrays[array].to_vec()),
            Step::Modify(array, part) => arrays[array][part.range()].reverse(),
            Step::Replace(..) => recorded = &[],
            Step::Failure(..)
            | Step::Release(_)
            | Step::Move(..)
            | Step::Rebalance
            | Step::Wait => {}
        }
    }
    [inspected, fetched, arrays.map(Vec::from).into()].concat()
}

type Slice<'s> = AnyData<'s, [u64]>;

/// Each use splits anew, as a library's routines would.
fn slice<'s>(s: AnyScope<'_, 's>, whole: Slice<'s>, part: Part) -> Slice<'s> {
    match part {
        Part::Whole => whole,
        Part::Half(half) => <[_; 2]>::from(s.split_at(whole, LEN / 2))[half],
        Part::Quarter(quarter) => {
            s.split(slice(s, whole, Part::Half(quarter / 2)), LEN / 4)[quarter % 2]
        }
        Part::Pair(pair) => s.split(whole, 2)[pair],
    }
}

fn body<'t>(
    salt: u64,
    reads: impl Iterator<Item = &'t [u64]>,
    writes: impl Iterator<Item = &'t mut [u64]>,
    sums: impl Iterator<Item = &'t mut [u64]>,
) {
    let input = input_of(salt, reads);
    // A missing edge or commute lock has time to show while this task is off its core.
    dawdle(salt);
    writes.flatten().for_each(|value| *value = mix(*value, input));
    for values in sums {
        add_slowly(values, input, salt);
    }
}

fn submit_task<'s>(s: AnyScope<'_, 's>, arrays: &[Slice<'s>], task: &Task) {
    let mut lists = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for &Access { array, part, mode } in &task.accesses {
        let data = slice(s, arrays[array], part);
        match mode {
            Mode::Read => lists.0.push(data.read()),
            Mode::Write => lists.1.push(data.write()),
            Mode::Commute => lists.2.push(data.commute()),
            Mode::Reduce => lists.3.push(data.reduce(WrappingSum)),
            Mode::ReduceInLanes => lists.3.push(data.reduce_in_lanes(WrappingSum, 3)),
            Mode::Declared => lists.3.push(s.reduction(data, || vec![0; LEN], add).reduce()),
        }
    }
    let salt = task.salt;
    let mut builder = s.task("random");
    if let Some(rank) = task.rank {
        builder = builder.on_rank(rank % s.size());
    }
    // Some ranks leave out what does not concern them.
    if salt.is_multiple_of(3) && task.style == Style::OnSubmitter && !builder.concerns(&lists) {
        return;
    }
    match task.style {
        Style::Plain => {
            builder.submit(lists, move |(r, w, c, sums)| body(salt, r, w, c.chain(sums)))
        }
        Style::OnWorker => builder.on_worker(0).submit(lists, move |(r, w, c, sums)| {
            assert_eq!(neardag::worker().unwrap().number, 0);
            body(salt, r, w, c.chain(sums));
        }),
        Style::Future => builder.deferred().submit_async(lists, async move |(r, w, c, sums)| {
            let (completer, completion) = neardag::completion();
            std::thread::spawn(move || completer.complete(()));
            completion.await.unwrap();
            body(salt, r, w, c.chain(sums));
        }),
        Style::Polled => {
            let mut polls = salt % 4;
            builder.deferred().submit_polled(lists, move |(r, w, c, sums)| {
                if polls > 0 {
                    polls -= 1;
                    return Poll::Pending;
                }
                body(salt, r, w, c.chain(sums));
                Poll::Ready(())
            });
        }
        Style::Blocking => {
            builder.blocking().submit(lists, move |(r, w, c, sums)| body(salt, r, w, c.chain(sums)))
        }
        Style::OnSubmitter => builder
            .on_submitter()
            .submit(lists, move |(r, w, c, sums)| body(salt, r, w, c.chain(sums))),
    }
}

fn submit_work<'s>(s: AnyScope<'_, 's>, arrays: &[Slice<'s>], work: &Work) {
    match work {
        Work::Task(task) => submit_task(s, arrays, task),
        Work::Double(array, part) => {
            let x = slice(s, arrays[*array], *part);
            let copy = s.scratch_like(x);
            s.submit((x.read(), copy.write()), |(x, copy)| add(copy, x));
            s.submit((copy.read(), x.write()), |(copy, x)| add(x, copy));
            s.discard(copy);
        }
    }
}

fn run_on<'s>(
    s: AnyScope<'_, 's>,
    program: &[Step],
    wait: &dyn Fn() -> Result<(), Error>,
) -> Result<Outcome, Error> {
    let mut arrays: Vec<Slice<'s>> =
        (0..ARRAYS).map(|array| s.scratch_on(array % s.size(), LEN)).collect();
    s.time_tasks(&arrays[..2]);
    let mut inspected = Vec::new();
    let mut tickets = Vec::new();
    let mut recording: Option<Recording<'s>> = None;
    for step in program {
        match *step {
            Step::Work(ref work) => submit_work(s, &arrays, work),
            Step::Section(ref work) => s
                .section(1, || work.iter().for_each(|work| submit_work(s, &arrays, work)))
                .wait()?,
            Step::Failure(failing, skipped, rank) => {
                let section = s.section(0, || {
                    s.task("fails")
                        .on_rank(rank % s.size())
                        .try_submit(arrays[failing].write(), |_| Err("as planned"));
                    s.submit((arrays[failing].read(), arrays[skipped].write()), |(_, skipped)| {
                        skipped.fill(1)
                    });
                });
                let error = section.wait().unwrap_err();
                assert!(error.to_string().contains("as planned"), "{error}");
                s.recover(arrays[failing]);
                s.recover(arrays[skipped]);
            }
            Step::Record(ref work) => {
                // Which ranks a task concerns may differ from one iteration to the next.
                let submitted_by_all = |work: &Work| match work {
                    Work::Task(task) if task.style == Style::OnSubmitter => {
                        Work::Task(Task { style: Style::Blocking, ..task.clone() })
                    }
                    _ => work.clone(),
                };
                recording = Some(s.record(|r| {
                    work.iter().for_each(|work| submit_work(r, &arrays, &submitted_by_all(work)))
                }));
            }
            Step::Replay(times) => {
                recording.iter().for_each(|recording| s.replay(recording, times))
            }
            Step::Inspect(array, part) => {
                inspected.push(s.inspect(slice(s, arrays[array], part), <[u64]>::to_vec)?)
            }
            Step::Fetch(array) => tickets.push(s.fetch(arrays[array])),
            Step::Modify(array, part) => {
                s.modify(slice(s, arrays[array], part), <[u64]>::reverse)?
            }
            Step::Release(array) => s.release(arrays[array]),
            Step::Move(array, rank) => s.move_for_good(arrays[array], rank % s.size()),
            Step::Replace(array, rank) => {
                let new = s.scratch_on(rank % s.size(), LEN);
                s.submit((arrays[array].read(), new.write()), |(old, new)| {
                    new.copy_from_slice(old)
                });
                s.discard(std::mem::replace(&mut arrays[array], new));
                s.time_tasks(&arrays[..2]);
                recording = None;
            }
            Step::Rebalance => drop(s.rebalance(&arrays[..2])?),
            Step::Wait => wait()?,
        }
    }
    tickets.extend(arrays.iter().map(|&array| s.fetch(array)));
    inspected.into_iter().map(Ok).chain(tickets.into_iter().map(|ticket| ticket.wait())).collect()
}

/// Runs the program of this `seed` in a scope, whose `wait` may do nothing, and checks its outcome.
pub fn check<'s>(s: impl Submit<'s>, seed: u64, wait: &dyn Fn() -> Result<(), Error>) {
    let program = random_program(seed);
    let outcome =
        run_on(s.any(), &program, wait).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
    assert!(outcome == run_in_order(&program), "seed {seed} gave a wrong result: {program:#?}");
}

/// `NEARDAG_TEST_PROGRAMS` raises the number of programs, for a longer search.
pub fn seeds(first: u64, usual_count: u64) -> Range<u64> {
    let count =
        std::env::var("NEARDAG_TEST_PROGRAMS").map_or(usual_count, |count| count.parse().unwrap());
    first * count..(first + 1) * count
}
