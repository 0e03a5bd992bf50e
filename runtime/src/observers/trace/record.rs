//! The words in which a worker writes down what it does, and how they are read back.
//!
//! A record's first word has its tag in the lowest byte. A task, a sleep, a poll and a stolen half last until the
//! next `END` that no record after them takes.
//!
//! L1. The seventh word of a `TASK` came from `SourceLine::into_word`.

use std::sync::atomic::Ordering::Relaxed;

use neardag_schedulers::internal::Place;
use neardag_topology::Level;
use rustc_hash::FxHashSet;

use super::mark::DatumKey;
use super::model::{Activity, Usage};
use crate::kernel::access::{Mode, Use};
use crate::kernel::protocol::page::Room;
use crate::kernel::task::Flags;
use crate::kernel::token::Token;
use crate::support::source_line::SourceLine;

const TASK: u64 = 0;
const END: u64 = 1;
const SLEEP: u64 = 2;
const JOIN: u64 = 3;
const POLL: u64 = 4;
const FORK: u64 = 5;
const THEFT: u64 = 6;
const DEFERRAL: u64 = 7;
/// Plus the level's index.
const STEAL: u64 = 8;

const TASK_WORDS: usize = 9;

/// A record that is only a tag and a time.
#[derive(Clone, Copy)]
pub(super) enum Brief {
    End,
    Sleep,
    Join,
    Poll,
    Steal(Level),
}

#[inline(always)]
pub(super) fn put_brief(room: Room<'_>, brief: Brief, tick: u64) -> usize {
    let tag = match brief {
        Brief::End => END,
        Brief::Sleep => SLEEP,
        Brief::Join => JOIN,
        Brief::Poll => POLL,
        Brief::Steal(level) => STEAL + level as u64,
    };
    room.put(0, [tag, tick]);
    2
}

/// A join that has ended, from its caller's side.
#[derive(Clone, Copy)]
pub(super) struct ForkRecord {
    pub(super) start: u64,
    pub(super) first_end: u64,
    pub(super) end: u64,
    /// The join's id if its second half was stolen, and otherwise zero.
    pub(super) stolen_id: u64,
}

pub(super) fn put_fork(room: Room<'_>, fork: ForkRecord) -> usize {
    room.put(0, [FORK, fork.start, fork.first_end, fork.end, fork.stolen_id]);
    5
}

/// Says of which join the innermost stolen half is.
pub(super) fn put_theft(room: Room<'_>, id: u64) -> usize {
    room.put(0, [THEFT, id]);
    2
}

pub(super) fn put_deferral(room: Room<'_>, token: &Token, tick: u64) -> usize {
    let task = token.task();
    room.put(0, [DEFERRAL, tick, task.scope.label.load(Relaxed), task.node.serial.get()]);
    4
}

/// Puts a task's head, its accesses and its name, and returns how many words they take.
#[inline(always)]
pub(super) fn put_task(room: Room<'_>, token: &Token, now: impl FnOnce() -> u64) -> usize {
    let task = token.task();
    // SAFETY: T1 and T2, which a token stands for.
    let mut words = unsafe { task.put_snapshots(room, TASK_WORDS) };
    let name = task.name().as_bytes();
    let accesses_end = words;
    for piece in name.chunks(8) {
        room.put(words, [piece.iter().fold(0, |word, &byte| word << 8 | u64::from(byte))]);
        words += 1;
    }
    let head: [_; TASK_WORDS] = [
        TASK | u64::from(task.flags().bits()) << 8,
        now(),
        task.scope.label.load(Relaxed),
        task.node.serial.get(),
        token.iteration(),
        task.priority() as u64,
        task.location().into_word(),
        accesses_end as u64,
        name.len() as u64,
    ];
    room.put(0, head);
    words
}

/// A record, as it is read.
pub(super) enum Record {
    Task(RunRecord),
    /// The start of a sleep, a poll or a stolen half, or the moment of a steal.
    Other(Activity, u64),
    Fork(ForkRecord),
    Theft {
        id: u64,
    },
    Deferral {
        start: u64,
        scope: u64,
        serial: u64,
    },
    End(u64),
}

pub(super) struct RunRecord {
    pub(super) start: u64,
    /// The [number](super::tracer::Tracer::number_scope) of the task's scope.
    pub(super) scope: u64,
    pub(super) serial: u64,
    pub(super) iteration: u64,
    pub(super) priority: i64,
    pub(super) location: SourceLine,
    pub(super) internal: bool,
    pub(super) name: String,
    pub(super) accesses: Vec<AccessRecord>,
}

pub(super) struct AccessRecord {
    pub(super) datum: DatumKey,
    pub(super) bytes: u64,
    pub(super) place: Place,
    pub(super) usage: Usage,
}

fn take<const N: usize>(words: &mut impl Iterator<Item = u64>) -> [u64; N] {
    std::array::from_fn(|_| words.next().expect("records are appended whole"))
}

/// Reads the next record from the words of whole pages.
pub(super) fn read(words: &mut impl Iterator<Item = u64>) -> Option<Record> {
    let first = words.next()?;
    let tick = words.next()?;
    Some(match first & 0xff {
        TASK => Record::Task(read_task(words, (first >> 8) as u32, tick)),
        END => Record::End(tick),
        SLEEP => Record::Other(Activity::Sleep, tick),
        JOIN => Record::Other(Activity::Join, tick),
        POLL => Record::Other(Activity::Poll, tick),
        FORK => {
            let [first_end, end, stolen_id] = take(words);
            Record::Fork(ForkRecord { start: tick, first_end, end, stolen_id })
        }
        THEFT => Record::Theft { id: tick },
        DEFERRAL => {
            let [scope, serial] = take(words);
            Record::Deferral { start: tick, scope, serial }
        }
        steal => Record::Other(Activity::Steal(Level::ALL[(steal - STEAL) as usize]), tick),
    })
}

fn read_task(words: &mut impl Iterator<Item = u64>, flags: u32, start: u64) -> RunRecord {
    let [scope, serial, iteration, priority, location, accesses_end, name_bytes] = take(words);
    let accesses = (TASK_WORDS..accesses_end as usize).step_by(Use::SNAPSHOT_WORDS).map(|_| {
        let [slot, bytes, version] = take(words);
        let is = |mode: Mode| slot & 7 == mode as u64;
        let shared =
            if is(Mode::Reduce) || is(Mode::Commute) { Usage::Commute } else { Usage::Write };
        let usage = if is(Mode::Read) { Usage::Read } else { shared };
        AccessRecord {
            datum: (slot & !7, version as u32),
            bytes,
            place: Place((version >> 32) as u16),
            usage,
        }
    });
    let mut accesses: Vec<_> = accesses.collect();
    // A task may read one datum twice.
    let mut seen = FxHashSet::default();
    accesses.retain(|access| seen.insert(access.datum));
    let mut name = Vec::new();
    for left in (1..=name_bytes as usize).rev().step_by(8) {
        let [word] = take(words);
        name.extend_from_slice(&word.to_be_bytes()[8 - left.min(8)..]);
    }
    RunRecord {
        start,
        scope,
        serial,
        iteration,
        priority: priority as i64,
        // SAFETY: L1.
        location: unsafe { SourceLine::from_word(location) },
        internal: Flags::from_bits_retain(flags).contains(Flags::INTERNAL),
        name: String::from_utf8(name).expect("a name was written whole"),
        accesses,
    }
}
