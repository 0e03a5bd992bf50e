//! The words in which a worker writes down what it does, and how they are read back.
//!
//! A record's first word has its tag in the lowest byte. A task, a sleep and a join last until the
//! next `END` that no record after them takes.
//!
//! L1. The seventh word of a `TASK` is the exposed address of a `&'static Location`.

use std::panic::Location;
use std::sync::atomic::Ordering::Relaxed;

use neardag_schedulers::placement::Place;
use neardag_topology::Level;

use super::{Activity, Usage};
use crate::data::slot::{Mode, Use};
use crate::protocol::page::Room;
use crate::task::block::flag;
use crate::task::token::Token;

const TASK: u64 = 0;
const END: u64 = 1;
const SLEEP: u64 = 2;
const JOIN: u64 = 3;
/// Plus the level's index.
const STEAL: u64 = 4;

const TASK_WORDS: usize = 9;
const ACCESS_WORDS: usize = 3;

/// A record that is only a tag and a time.
#[derive(Clone, Copy)]
pub(crate) enum Brief {
    End,
    Sleep,
    Join,
    Steal(Level),
}

#[inline(always)]
pub(super) fn put_brief(room: Room<'_>, brief: Brief, tick: u64) -> usize {
    let tag = match brief {
        Brief::End => END,
        Brief::Sleep => SLEEP,
        Brief::Join => JOIN,
        Brief::Steal(level) => STEAL + level as u64,
    };
    room.put(0, [tag, tick]);
    2
}

/// Puts one access of a task at `offset`, and moves that on.
#[inline(always)]
pub(crate) fn put_access(room: Room<'_>, offset: &mut usize, used: Use) {
    let Use { slot, generation, mode } = used;
    let version = u64::from(generation) | u64::from(slot.place().0) << 32;
    // Slots are aligned, which leaves room for the mode.
    room.put(*offset, [slot.address() as u64 | mode as u64, slot.bytes(), version]);
    *offset += ACCESS_WORDS;
}

/// Where a task's first access goes.
pub(crate) const FIRST_ACCESS: usize = TASK_WORDS;

/// `careful` is whether the task may be off the common path.
#[inline(always)]
pub(super) fn put_task(
    room: Room<'_>,
    token: &Token,
    careful: bool,
    now: impl FnOnce() -> u64,
) -> usize {
    let task = token.task();
    let chore = task.flags() & (flag::INTERNAL | flag::RECURRING) == flag::INTERNAL;
    let mut words = FIRST_ACCESS;
    if careful && (task.has(flag::CAREFUL) || chore) {
        task.rare().uses.borrow().iter().for_each(|&used| put_access(room, &mut words, used));
    } else {
        words = token.put_accesses(room);
    }
    let (name, accesses_end) = (task.name().as_bytes(), words);
    for piece in name.chunks(8) {
        room.put(words, [piece.iter().fold(0, |word, &byte| word << 8 | u64::from(byte))]);
        words += 1;
    }
    let head: [_; TASK_WORDS] = [
        TASK | u64::from(task.flags()) << 8,
        now(),
        task.scope.number.load(Relaxed),
        task.serial.get(),
        crate::replay::recurrence::iteration(token),
        task.priority() as u64,
        std::ptr::from_ref(task.location()).expose_provenance() as u64,
        accesses_end as u64,
        name.len() as u64,
    ];
    room.put(0, head);
    words
}

/// A record, as it is read.
pub(super) enum Record {
    Task(Run),
    /// The start of a sleep or a join, or the moment of a steal.
    Other(Activity, u64),
    End(u64),
}

pub(super) struct Run {
    pub(super) start: u64,
    /// Its scope's [number](super::tracer::Tracer::number_scope).
    pub(super) scope: u64,
    pub(super) serial: u64,
    pub(super) iteration: u64,
    pub(super) priority: i64,
    pub(super) location: &'static Location<'static>,
    pub(super) internal: bool,
    pub(super) name: String,
    pub(super) accesses: Vec<Access>,
}

pub(super) struct Access {
    /// Its slot's address and generation.
    pub(super) datum: (u64, u32),
    pub(super) bytes: u64,
    pub(super) place: Place,
    pub(super) usage: Usage,
}

fn take<const N: usize>(words: &mut impl Iterator<Item = u64>) -> [u64; N] {
    std::array::from_fn(|_| words.next().expect("records are appended whole"))
}

/// Reads the next record from the words of whole pages.
pub(super) fn read(words: &mut impl Iterator<Item = u64>) -> Option<Record> {
    let (first, tick) = (words.next()?, words.next()?);
    Some(match first & 0xff {
        TASK => Record::Task(read_task(words, (first >> 8) as u32, tick)),
        END => Record::End(tick),
        SLEEP => Record::Other(Activity::Sleep, tick),
        JOIN => Record::Other(Activity::Join, tick),
        steal => Record::Other(Activity::Steal(Level::ALL[(steal - STEAL) as usize]), tick),
    })
}

fn read_task(words: &mut impl Iterator<Item = u64>, flags: u32, start: u64) -> Run {
    let [scope, serial, iteration, priority, location, accesses_end, name_bytes] = take(words);
    let accesses = (FIRST_ACCESS..accesses_end as usize).step_by(ACCESS_WORDS).map(|_| {
        let [slot, bytes, version] = take(words);
        let is = |mode: Mode| slot & 7 == mode as u64;
        let shared =
            if is(Mode::Share) || is(Mode::Commute) { Usage::Commute } else { Usage::Write };
        let usage = if is(Mode::Read) { Usage::Read } else { shared };
        Access {
            datum: (slot & !7, version as u32),
            bytes,
            place: Place((version >> 32) as u16),
            usage,
        }
    });
    let (accesses, mut name) = (accesses.collect(), Vec::new());
    for left in (1..=name_bytes as usize).rev().step_by(8) {
        let [word] = take(words);
        name.extend_from_slice(&word.to_be_bytes()[8 - left.min(8)..]);
    }
    Run {
        start,
        scope,
        serial,
        iteration,
        priority: priority as i64,
        // SAFETY: L1.
        location: unsafe { &*std::ptr::with_exposed_provenance(location as usize) },
        internal: flags & flag::INTERNAL != 0,
        name: String::from_utf8(name).expect("a name was written whole"),
        accesses,
    }
}
