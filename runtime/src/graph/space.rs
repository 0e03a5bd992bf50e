//! The space seam: where else a datum may have a valid copy, and how that gets back to the host.
//!
//! An engine that copies a datum elsewhere gives it `Traits::ELSEWHERE`. Accesses on the host are
//! then no longer direct, and each asks the scope's spaces first. A space answers by submitting a task
//! of its own, so that nobody waits.
#![forbid(unsafe_code)]

use std::any::Any;

use super::relations::{self, Traits};
use super::submitter::Submitter;
use crate::kernel::access::Mode;
use crate::kernel::slot::SlotPtr;
use crate::support::registry::Registry;

/// What the host is going to do with an undivided datum.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum HostUse {
    Read,
    Write,
    /// No task will use the datum again.
    Retire,
}

impl HostUse {
    pub(crate) fn of(mode: Mode) -> Self {
        if mode.writes() { Self::Write } else { Self::Read }
    }
}

/// What a space will have of a datum, once the tasks submitted so far have run.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Residue {
    Nothing,
    /// A copy, which may be the same as the host's.
    Copy,
}

/// One scope's record of the copies in one place, such as a device. It is the submitter's alone.
pub(crate) trait Space: Any + Send {
    /// Submits whatever must precede that use of the datum on the host.
    fn write_back(&self, submitter: &Submitter, slot: SlotPtr, host_use: HostUse) -> Residue;

    /// The data that the space may have copies of.
    fn residents(&self) -> Vec<SlotPtr>;
}

#[derive(Default)]
pub(crate) struct Spaces(Registry<Box<dyn Space>>);

impl Spaces {
    /// The scope's space of type `S`, which `make` gives on first use. It serves later scopes too.
    pub(crate) fn get_or_add<S: Space>(&self, make: impl FnOnce() -> S) -> &S {
        fn downcast<S: Space>(space: &dyn Space) -> Option<&S> {
            (space as &dyn Any).downcast_ref()
        }
        let known = self.0.iter().find_map(|space| downcast(&**space));
        known.or_else(|| downcast(&**self.0.add(|_| Box::new(make())))).expect("it has that type")
    }

    /// Readies an undivided datum for a use on the host.
    #[inline]
    pub(crate) fn write_back(&self, submitter: &Submitter, slot: SlotPtr, host_use: HostUse) {
        if relations::has(slot, Traits::ELSEWHERE) {
            self.ask_each(submitter, slot, host_use);
        }
    }

    #[cold]
    fn ask_each(&self, submitter: &Submitter, slot: SlotPtr, host_use: HostUse) {
        let mut has_copy = false;
        for space in self.0.iter() {
            has_copy |= space.write_back(submitter, slot, host_use) == Residue::Copy;
        }
        if !has_copy {
            relations::remove_traits(slot, Traits::ELSEWHERE);
        }
    }

    /// Brings every datum back for good, at the scope's end.
    #[inline]
    pub(crate) fn write_back_all(&self, submitter: &Submitter) {
        for space in self.0.iter() {
            for slot in space.residents() {
                self.write_back(submitter, slot, HostUse::Retire);
            }
        }
    }

    /// Brings back the data that are `wanted`, so that the host may change them.
    pub(crate) fn write_back_some(&self, submitter: &Submitter, wanted: impl Fn(SlotPtr) -> bool) {
        let residents = self.0.iter().flat_map(|space| space.residents());
        for slot in residents.filter(|&slot| wanted(slot)) {
            self.write_back(submitter, slot, HostUse::Write);
        }
    }
}
