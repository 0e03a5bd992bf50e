//! An idle worker drives the courier, so that a message and its task need no other thread.
#![forbid(unsafe_code)]

use std::time::{Duration, Instant};

use super::mailbox::Mailbox;
use crate::core::Core;

/// While nothing happens, it spins for the first of these, and then gives way to other threads until
/// the second. Those are about one round trip over TCP, and a mebibyte's way there.
const SPIN: Duration = Duration::from_micros(30);
const LONGEST: Duration = Duration::from_micros(500);
/// The clock takes as long as a look.
const LOOKS_PER_CLOCK: u32 = 16;

/// One worker's watch, for as long as it searches.
pub(crate) struct Vigil<'a> {
    mailbox: &'a Mailbox,
    quiet_looks: u32,
    quiet_since: Option<Instant>,
    advice: Advice,
}

/// What the worker should do before it looks for tasks again.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Advice {
    Spin,
    Yield,
    /// Whatever it would with no network.
    AsUsual,
}

impl<'a> Vigil<'a> {
    /// `None` unless a shared scope is open.
    #[inline]
    pub(crate) fn begin(core: &'a Core) -> Option<Self> {
        let mailbox = core.mailbox.get().filter(|mailbox| mailbox.is_in_use())?;
        Some(Self { mailbox, quiet_looks: 0, quiet_since: None, advice: Advice::Spin })
    }

    #[inline(never)]
    pub(crate) fn look(&mut self) -> Advice {
        let Some(busy) = self.mailbox.visit() else { return Advice::AsUsual };
        if busy {
            (self.quiet_looks, self.quiet_since, self.advice) = (0, None, Advice::Spin);
        }
        self.quiet_looks += 1;
        if self.advice != Advice::Spin || self.quiet_looks.is_multiple_of(LOOKS_PER_CLOCK) {
            self.advice = match self.quiet_since.get_or_insert_with(Instant::now).elapsed() {
                quiet if quiet < SPIN => Advice::Spin,
                quiet if quiet < LONGEST => Advice::Yield,
                _ => Advice::AsUsual,
            };
        }
        self.advice
    }

    /// The worker is about to sleep.
    pub(crate) fn end(self) {
        self.mailbox.hand_back();
    }
}
