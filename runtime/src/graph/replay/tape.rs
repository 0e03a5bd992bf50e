//! What a scope keeps of its recordings: those that are being made, and those that can be replayed.
//!
//! A datum that is made while a recording is open is that recording's *temporary*. If it is also
//! discarded there, the recording keeps it and *hides* it: its slot moves on a generation, so that the
//! program's handles are stale, and moves back for the length of each replay.
#![forbid(unsafe_code)]

use std::cell::{Cell, RefCell};
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;

use super::plan::{RecordedStep, ReplayPlan};
use super::resolver::{Pass, Resolver};
use crate::graph::{family, relations};
use crate::kernel::access::{Mode, Use};
use crate::kernel::node::TaskRef;
use crate::kernel::slot::SlotPtr;
use crate::kernel::spec::Spec;
use crate::support::error::Error;
use crate::support::held::HeldValues;
use crate::support::sync::lock;

/// How a temporary is made new for each iteration.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Renewal {
    /// The temporary is the program's own memory, which stays as it is.
    Needless,
    Zeros,
    Default,
    /// The temporary is a value that the program gave once.
    Impossible,
}

/// One thing that each iteration does.
pub(super) enum Entry {
    Task(RecordedStep<'static>),
    /// Submits something, given the number of the iteration.
    Call(Box<dyn Fn(u64) + Send>),
    /// A call that the tape's [`Resolver`] can turn into tasks.
    Resolvable(Box<dyn Fn(Pass) + Send>),
    /// A temporary begins.
    Renew(Use),
    /// Scratch data end.
    Release(Use),
}

pub(super) struct Temporary {
    renewal: Renewal,
    pub(super) generation: u32,
    /// Whether each iteration is to find the datum new.
    pub(super) is_renewed: bool,
    pub(super) is_hidden: bool,
    /// Whether a recorded task writes the datum.
    pub(super) is_written: bool,
}

#[derive(Default)]
pub(crate) struct Tape {
    pub(super) entries: Vec<Entry>,
    /// How many of the entries are the program's tasks.
    pub(super) tasks: usize,
    /// Each datum that the entries name, once, with its strongest mode.
    pub(super) data: Vec<Use>,
    /// The hidden data and their parts, each with the generation that the entries know.
    pub(super) hidden: Vec<Use>,
    /// Whether the entries can be planned at all.
    pub(super) is_plannable: Cell<bool>,
    pub(super) plan: RefCell<Option<ReplayPlan<'static>>>,
    /// The renewals and merges that any plan has needed.
    pub(super) own_steps: RefCell<FxHashMap<SlotPtr, RecordedStep<'static>>>,
    /// The serial number of the newest task before the first replay.
    pub(super) replayed_after: Cell<Option<u64>>,
    /// The bodies and names. They are dropped once no task of the tape is unfinished.
    pub(super) held: HeldValues,
    pub(super) resolver: Option<Box<dyn Resolver>>,
    /// Whether resolving the entries is, as far as is known, of any use.
    pub(super) is_resolvable: Cell<bool>,
    /// What the entries were last resolved to. Its tasks use this tape's bodies.
    pub(super) resolved: RefCell<Option<Box<Tape>>>,
}

#[derive(Default)]
pub(super) struct OpenTape {
    pub(super) number: u64,
    pub(super) tape: Tape,
    /// The writes of the tasks so far.
    pub(super) writes: Vec<Use>,
    pub(super) temporaries: FxHashMap<SlotPtr, Temporary>,
}

/// What the program holds of a tape. It is safe to keep after the scope, and to drop on any thread.
pub(crate) struct TapeHandle {
    pub(super) number: u64,
    pub(crate) tasks: usize,
    /// How many iterations have been submitted.
    pub(crate) iterations: AtomicU64,
    /// The scope's list of abandoned tapes, which also tells that scope from any other.
    pub(super) abandoned: Arc<Mutex<Vec<u64>>>,
}

impl Drop for TapeHandle {
    fn drop(&mut self) {
        lock(&self.abandoned).push(self.number);
    }
}

/// Abandoned tapes, and those of their tasks that were unfinished when they were last looked for.
pub(super) struct Draining {
    #[expect(clippy::vec_box, reason = "a tape is large, and moves between lists")]
    pub(super) tapes: Vec<Box<Tape>>,
    pub(super) tasks: Vec<TaskRef>,
}

#[derive(Default)]
pub(crate) struct Recordings {
    /// The length of `open`.
    pub(super) depth: Cell<usize>,
    pub(super) open: RefCell<Vec<OpenTape>>,
    /// By number. A tape is taken out while it is replayed.
    pub(super) finished: RefCell<FxHashMap<u64, Box<Tape>>>,
    pub(super) last_number: Cell<u64>,
    /// The numbers of the tapes whose handles have been dropped. It is `None` until the first recording.
    pub(super) abandoned: RefCell<Option<Arc<Mutex<Vec<u64>>>>>,
    /// Abandoned tapes whose tasks have not been looked for.
    #[expect(clippy::vec_box, reason = "a tape is large, and moves between lists")]
    pub(super) unused: RefCell<Vec<Box<Tape>>>,
    pub(super) draining: RefCell<Vec<Draining>>,
}

/// When a discarded datum goes.
pub(crate) enum Discard {
    Now,
    /// In each iteration of the open recording.
    Recorded,
}

impl Recordings {
    /// How many recordings are open.
    #[inline]
    pub(crate) fn depth(&self) -> usize {
        self.depth.get()
    }

    pub(crate) fn is_open(&self, number: u64) -> bool {
        self.open.borrow().iter().any(|open| open.number == number)
    }

    /// Whether `test` holds for a write that an open recording has.
    pub(crate) fn any_write(&self, test: impl FnMut(Use) -> bool) -> bool {
        self.open.borrow().iter().flat_map(|open| &open.writes).copied().any(test)
    }

    /// Makes a new datum a temporary of the innermost open recording, if one is open.
    #[inline]
    pub(crate) fn note_made(&self, slot: SlotPtr, renewal: Renewal) {
        if self.depth() > 0 {
            self.add_temporary(slot, renewal);
        }
    }

    #[cold]
    fn add_temporary(&self, slot: SlotPtr, renewal: Renewal) {
        let mut open = self.open.borrow_mut();
        let open = open.last_mut().expect("a recording is open");
        let write = Use::of(slot, Mode::Write);
        let temporary = Temporary {
            renewal,
            generation: write.generation,
            is_renewed: false,
            is_hidden: false,
            is_written: false,
        };
        open.temporaries.insert(slot, temporary);
        if matches!(renewal, Renewal::Zeros | Renewal::Default) {
            open.tape.entries.push(Entry::Renew(write));
        }
    }

    /// Has each iteration find a datum new that was just made, even if it is never discarded.
    #[inline]
    pub(crate) fn renew_always(&self, slot: SlotPtr) {
        if self.depth() > 0
            && let Some(open) = self.open.borrow_mut().last_mut()
            && let Some(temporary) = open.temporaries.get_mut(&slot)
        {
            temporary.is_renewed = true;
        }
    }

    /// Hides a datum that the program discards, if it is a temporary of an open recording.
    pub(crate) fn take_discard(&self, slot: SlotPtr, spec: &Spec<'_>) -> Result<Discard, Error> {
        let write = Use::of(slot, Mode::Write);
        for open in self.open.borrow_mut().iter_mut().rev() {
            let known = open.temporaries.get_mut(&slot);
            let Some(temporary) = known.filter(|known| known.generation == write.generation) else {
                continue;
            };
            if temporary.renewal == Renewal::Impossible && temporary.is_written {
                return Err(spec.misuse(
                    &"was given a value that a recorded task writes, and that cannot be made again for each iteration; make it with `own_default` or `scratch`",
                ));
            }
            temporary.is_renewed = true;
            temporary.is_hidden = true;
            if temporary.renewal == Renewal::Zeros {
                open.tape.entries.push(Entry::Release(write));
            }
            for member in family::descendants(slot).into_iter().chain([slot]) {
                let known = Use::of(member, write.mode);
                open.tape.hidden.push(known);
                relations::detach(member);
                relations::add_traits(member, relations::Traits::HIDDEN);
                member.dependencies.set_generation(known.generation + 1);
            }
            return Ok(Discard::Recorded);
        }
        Ok(Discard::Now)
    }

    /// Takes out every tape, at the scope's end, and gives `drop_value` whatever may hold users' values.
    pub(crate) fn drop_all(&self, drop_value: impl Fn(Box<dyn Send>) + Copy) {
        if self.abandoned.take().is_none() {
            return;
        }
        let draining = self.draining.take().into_iter().flat_map(|draining| draining.tapes);
        for tape in self.finished.take().into_values().chain(self.unused.take()).chain(draining) {
            tape.drop_held(drop_value);
        }
    }
}

impl Tape {
    /// Gives `drop_value` all that the tape holds. None of its tasks may be unfinished.
    pub(super) fn drop_held(&self, drop_value: impl Fn(Box<dyn Send>) + Copy) {
        if let Some(resolved) = self.resolved.take() {
            resolved.held.drop_all(drop_value);
        }
        self.held.drop_all(drop_value);
    }

    /// Makes the entries' handles of the hidden data current, or stale again.
    pub(super) fn set_hidden(&self, is_hidden: bool) {
        for used in &self.hidden {
            // A launch does not look at the generation of a datum that is attached.
            if is_hidden {
                relations::detach(used.slot);
            }
            used.slot.dependencies.set_generation(used.generation + u32::from(is_hidden));
        }
    }
}
