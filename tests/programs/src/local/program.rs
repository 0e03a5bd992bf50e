//! Random programs over a few arrays, and the arithmetic of their tasks.
//!
//! A write depends on the order of all that came before. A commuting or reducing access only
//! adds, so every order that the model allows gives one result.

use proptest::collection::vec;
use proptest::prelude::*;

pub(crate) const ARRAYS: usize = 5;
/// An array is also a 4 × 2 matrix.
pub(crate) const LEN: usize = 8;

/// Some of an array's values. Halves and blocks are two splits of it; quarters split a half.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Part {
    Whole,
    Half(usize),
    Quarter(usize),
    /// Two rows of both columns.
    Block(usize),
}

impl Part {
    pub(crate) fn indices(self) -> Vec<usize> {
        match self {
            Self::Whole => (0..LEN).collect(),
            Self::Half(half) => (4 * half..4 * half + 4).collect(),
            Self::Quarter(quarter) => (2 * quarter..2 * quarter + 2).collect(),
            Self::Block(block) => [0, 1, 4, 5].map(|index| 2 * block + index).into(),
        }
    }

    /// Whether one task may not name both with a write.
    fn conflicts(self, other: Self) -> bool {
        let is_block = |part| matches!(part, Self::Block(_));
        is_block(self) != is_block(other)
            || self.indices().iter().any(|i| other.indices().contains(i))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Mode {
    Read,
    Write,
    Commute,
    Reduce,
    ReduceInOrder,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Access {
    pub(crate) array: usize,
    pub(crate) part: Part,
    pub(crate) mode: Mode,
}

/// How a body goes over what it writes.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Style {
    Loop,
    NestedScope,
    Joins,
}

#[derive(Clone, Debug)]
pub(crate) struct Task {
    pub(crate) accesses: Vec<Access>,
    pub(crate) salt: u64,
    pub(crate) priority: i64,
    pub(crate) style: Style,
}

#[derive(Clone, Debug)]
pub(crate) enum Step {
    Submit(Task),
    Section(Vec<Task>),
    Replay {
        recording: usize,
        times: u64,
    },
    Inspect(usize, usize),
    Fetch(usize),
    Unsplit(usize),
    /// Copies an array into a new datum that the scope owns, and discards the old.
    Move(usize),
}

/// The steps of a submitter, and the recordings that they replay.
#[derive(Clone, Debug)]
pub struct Program {
    pub(crate) recordings: [Vec<Task>; 2],
    pub(crate) steps: Vec<Step>,
}

/// What the submitter saw on the way, and the arrays at the end.
pub type Outcome = Vec<Vec<u64>>;

pub(crate) fn mix(a: u64, b: u64) -> u64 {
    (a.rotate_left(17) ^ b).wrapping_mul(0x9e37_79b9_7f4a_7c15).wrapping_add(1)
}

/// What one read adds to a task's input.
pub(crate) fn digest(salt: u64, values: impl Iterator<Item = u64>) -> u64 {
    values.fold(salt, mix)
}

/// With `plain`, only reads and writes of whole arrays, which take the runtime's common path.
fn task(plain: bool) -> impl Strategy<Value = Task> + Clone {
    let part = prop_oneof![
        5 => Just(Part::Whole),
        1 => (0..2_usize).prop_map(Part::Half),
        1 => (0..4_usize).prop_map(Part::Quarter),
        1 => (0..2_usize).prop_map(Part::Block),
    ];
    let mode = prop_oneof![
        6 => Just(Mode::Read),
        2 => Just(Mode::Write),
        2 => Just(Mode::Commute),
        1 => Just(Mode::Reduce),
        1 => Just(Mode::ReduceInOrder),
    ];
    let access = (0..ARRAYS, part, mode).prop_map(move |(array, part, mode)| match (part, mode) {
        (_, Mode::Read | Mode::Commute) if plain => {
            Access { array, part: Part::Whole, mode: Mode::Read }
        }
        _ if plain => Access { array, part: Part::Whole, mode: Mode::Write },
        (Part::Block(_), Mode::Commute | Mode::Reduce | Mode::ReduceInOrder) => {
            Access { array, part, mode: Mode::Write }
        }
        _ => Access { array, part, mode },
    });
    let style =
        prop_oneof![8 => Just(Style::Loop), 1 => Just(Style::NestedScope), 1 => Just(Style::Joins)];
    let priority = prop_oneof![3 => Just(0), 1 => -2..3_i64];
    (vec(access, 0..5), any::<u64>(), priority, style).prop_map(
        |(wanted, salt, priority, style)| {
            let mut accesses: Vec<Access> = Vec::new();
            for new in wanted {
                let both_read = |old: &Access| old.mode == Mode::Read && new.mode == Mode::Read;
                if accesses.iter().all(|old| {
                    old.array != new.array || both_read(old) || !old.part.conflicts(new.part)
                }) {
                    accesses.push(new);
                }
            }
            Task { accesses, salt, priority, style }
        },
    )
}

/// Any program of up to 120 steps.
pub fn program() -> impl Strategy<Value = Program> {
    proptest::bool::weighted(0.3).prop_flat_map(|plain| {
        let step = prop_oneof![
            40 => task(plain).prop_map(Step::Submit),
            2 => vec(task(plain), 0..4).prop_map(Step::Section),
            4 => (0..2_usize, prop_oneof![9 => 0..4_u64, 1 => 4..20_u64])
                .prop_map(|(recording, times)| Step::Replay { recording, times }),
            1 => (0..ARRAYS, 0..if plain { 1 } else { 3_usize }).prop_map(|(array, part)| Step::Inspect(array, part)),
            1 => (0..ARRAYS).prop_map(Step::Fetch),
            1 => (0..ARRAYS).prop_map(Step::Unsplit),
            1 => (0..ARRAYS).prop_map(Step::Move),
        ];
        let recordings = [vec(task(plain), 0..6), vec(task(plain), 0..20)];
        (recordings, vec(step, 0..120)).prop_map(|(recordings, steps)| Program { recordings, steps })
    })
}

/// The part that [`Step::Inspect`] looks at.
pub(crate) fn inspected(choice: usize) -> Part {
    [Part::Whole, Part::Half(1), Part::Quarter(0)][choice]
}
