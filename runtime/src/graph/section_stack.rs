//! The sections that are open, and the tasks that each has so far.
//!
//! Sections are numbered upwards from one as they open, so those inside a section have the numbers after
//! its own. A *common* section, which other scopes have too, gets the next multiple of `COMMON`; so its
//! number does not depend on the sections that are this scope's alone.
//!
//! A task carries its innermost section's number, which is looked at only after a failure.
#![forbid(unsafe_code)]

use std::cell::{Cell, RefCell};
use std::ops::RangeInclusive;

use crate::kernel::node::TaskRef;
use crate::kernel::task::{Flags, TaskPtr};

const COMMON: u64 = 1 << 32;

/// Who else has a section.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Reach {
    Own,
    Common,
}

impl Reach {
    pub(crate) fn of(section: u64) -> Self {
        if section.is_multiple_of(COMMON) { Self::Common } else { Self::Own }
    }
}

#[derive(Default)]
pub(crate) struct SectionStack {
    open: RefCell<Vec<OpenSection>>,
    last_number: Cell<u64>,
}

struct OpenSection {
    number: u64,
    /// With the offsets of the sections around it.
    priority_offset: i64,
    /// All of the section's tasks that are unfinished, and some that are not.
    tasks: Vec<TaskRef>,
}

/// What a section gives its tasks.
#[derive(Clone, Copy)]
pub(super) struct SectionTag {
    pub(super) number: u64,
    priority_offset: i64,
}

/// A section whose tasks have all been submitted.
#[derive(Debug)]
pub(crate) struct ClosedSection {
    /// The section's own number, and those of the sections inside it.
    pub(crate) numbers: RangeInclusive<u64>,
    pub(super) tasks: Vec<TaskRef>,
}

impl OpenSection {
    #[inline(always)]
    fn add(&mut self, task: TaskRef) {
        if self.tasks.len() == self.tasks.capacity() {
            self.make_room();
        }
        self.tasks.push(task);
    }

    /// Forgets the finished tasks. With room for three times the rest, each is looked at 4/3 times.
    #[cold]
    fn make_room(&mut self) {
        self.tasks.retain(|task| !task.is_finished());
        self.tasks.reserve((3 * self.tasks.len()).max(8));
    }
}

impl SectionStack {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.open.borrow().is_empty()
    }

    /// The number of the innermost open section, or zero.
    pub(super) fn innermost(&self) -> u64 {
        self.open.borrow().last().map_or(0, |section| section.number)
    }

    /// Whether the innermost open section is this scope's alone. No common one opens inside such a one.
    #[inline]
    pub(crate) fn is_in_own(&self) -> bool {
        self.open.borrow().last().is_some_and(|section| Reach::of(section.number) == Reach::Own)
    }

    /// Whether the scope has had a common section.
    pub(crate) fn has_had_common(&self) -> bool {
        self.last_number.get() >= COMMON
    }

    /// Whether the scope has had any section, and so may have spoiled data.
    pub(crate) fn has_had_any(&self) -> bool {
        self.last_number.get() > 0
    }

    /// Readies the stack for another scope. A section may still be open: one that an expansion has inherited, or
    /// that a binding has not ended.
    #[inline]
    pub(super) fn reset(&self) {
        self.open.borrow_mut().clear();
        self.last_number.set(0);
    }

    pub(super) fn push(&self, priority: i64, reach: Reach) {
        let mut open = self.open.borrow_mut();
        let outer_offset = open.last().map_or(0, |outer| outer.priority_offset);
        self.last_number.update(|last| match reach {
            Reach::Common => (last + 1).next_multiple_of(COMMON),
            Reach::Own if Reach::of(last + 1) == Reach::Common => last + 2,
            Reach::Own => last + 1,
        });
        open.push(OpenSection {
            number: self.last_number.get(),
            priority_offset: priority.saturating_add(outer_offset),
            tasks: Vec::new(),
        });
    }

    /// What a task would get from the innermost open section.
    pub(super) fn membership(&self) -> Option<SectionTag> {
        let open = self.open.borrow();
        let &OpenSection { number, priority_offset, .. } = open.last()?;
        Some(SectionTag { number, priority_offset })
    }

    /// Opens, in an expansion, the section that its expanding task is in.
    pub(super) fn inherit(&self, SectionTag { number, priority_offset }: SectionTag) {
        self.open.borrow_mut().push(OpenSection { number, priority_offset, tasks: Vec::new() });
    }

    pub(super) fn pop(&self) -> ClosedSection {
        let mut open = self.open.borrow_mut();
        let OpenSection { number, tasks, .. } = open.pop().expect("a section is open");
        if let Some(outer) = open.last_mut() {
            for &task in &tasks {
                outer.add(task);
            }
        }
        ClosedSection { numbers: number..=self.last_number.get(), tasks }
    }

    /// Puts a filled task in the innermost section, if one is open.
    #[inline]
    pub(super) fn enrol(&self, task: TaskPtr) {
        if let Some(section) = self.open.borrow_mut().last_mut() {
            section.add(TaskRef::new(task.as_node()));
            task.set_priority(task.priority().saturating_add(section.priority_offset));
            task.rare().section.set(section.number);
            task.add_flags(Flags::IN_SECTION);
        }
    }
}
