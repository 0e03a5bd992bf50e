//! Turns the order of accesses to one datum into edges.
//!
//! A history is a sequence of groups: one writer, or readers, or commuters. An access joins the open
//! group or closes it. All that precedes the open group is summed up in one task, the *writer*, which
//! each member waits for. That is the last real writer; or the only member of a closed group; or a
//! gate that follows all its members.
//!
//! The first few dozen members are remembered by name. That takes no atomic operation, and in many
//! graphs they are the very tasks that the next writer waits for anyway, so the edges merge. The rest
//! share one gate, so that a million readers cost no list.
//!
//! Most groups of commuters have one member. So the first commuter is linked as a writer, and the
//! tasks that it waited for are kept. Only a second commuter turns those into a gate.
#![forbid(unsafe_code)]

use std::cell::Cell;

use super::node::{Node, NodePtr, OpenGate, TaskRef};
use super::protocol::edges::SpareChunks;
use crate::support::arena::{Arena, Stable};

/// As many as the slot's and a page's cache lines hold.
const INLINE_MEMBERS: usize = 3;
const PAGE_MEMBERS: usize = 6;
/// This bounds a datum's list at about 1 KiB.
const NAMED_MEMBERS: usize = INLINE_MEMBERS + 10 * PAGE_MEMBERS;
/// A gate is chained to a new one at this many edges, long before its count could wrap.
const MOST_GATE_EDGES: u32 = 1 << 30;

/// What a history needs from its submitter.
pub(crate) trait Linker {
    fn chunks(&self) -> &SpareChunks<Node>;

    fn pages(&self) -> &MemberPages;

    fn open_gate(&self) -> OpenGate;

    /// Stops a gate collecting. Returns it as a task to wait for, unless it is finished already.
    fn close_gate(&self, gate: OpenGate) -> Option<TaskRef>;
}

/// The open group's kind and its number of named members, in one word. An inline place is free for a
/// reader exactly if the word is below `INLINE_MEMBERS`, so the common case takes one comparison.
#[derive(Clone, Copy, Default, PartialEq)]
struct OpenGroup(usize);

impl OpenGroup {
    const EMPTY: Self = Self(0);
    const COMMUTERS: usize = 1 << 8;
    /// The writer is a commuter, and the members are the tasks that it waited for.
    const FIRST_COMMUTER: usize = 1 << 9;

    fn named(self) -> usize {
        self.0 % Self::COMMUTERS
    }

    fn is(self, kind: usize) -> bool {
        self.0 & kind != 0
    }
}

/// The fields are in this order so that reading a much-read datum touches only the slot's first cache line.
#[derive(Default)]
#[repr(C)]
pub(crate) struct History {
    /// The writer's block, unless that is known to have been reused.
    writer: Cell<Option<NodePtr>>,
    writer_serial: Cell<u64>,
    group: Cell<OpenGroup>,
    newest_page: Cell<Option<Stable<MemberPage>>>,
    members: [Cell<Option<TaskRef>>; INLINE_MEMBERS],
}

/// Further members of a group.
#[derive(Default)]
pub(crate) struct MemberPage {
    members: [Cell<Option<TaskRef>>; PAGE_MEMBERS],
    older: Cell<Option<Stable<MemberPage>>>,
    /// On the last page that a datum can have, the members that have no name.
    unnamed: Cell<Option<OpenGate>>,
}

/// A submitter's supply of pages.
#[derive(Default)]
pub(crate) struct MemberPages {
    all: Arena<MemberPage>,
    free: Cell<Option<Stable<MemberPage>>>,
}

impl MemberPages {
    fn take(&self) -> Stable<MemberPage> {
        let page = self.free.get().unwrap_or_else(|| self.all.add(MemberPage::default()));
        self.free.set(page.older.get());
        page
    }

    fn put_back(&self, page: Stable<MemberPage>) {
        page.older.set(self.free.replace(Some(page)));
    }

    pub(crate) fn len(&self) -> usize {
        self.all.len()
    }
}

impl History {
    /// Records a reader, and returns how many edges now lead to it.
    #[inline(always)]
    pub(crate) fn read(&self, task: TaskRef, node: NodePtr, linker: &impl Linker) -> u32 {
        let OpenGroup(count) = self.group.get();
        let Some(place) = self.members.get(count) else {
            return self.read_out_of_line(node, linker);
        };
        place.set(Some(task));
        self.group.set(OpenGroup(count + 1));
        self.follow_writer(node, linker)
    }

    #[inline(never)]
    fn read_out_of_line(&self, node: NodePtr, linker: &impl Linker) -> u32 {
        self.close_commuters(linker);
        // In this order, the link's atomic operation does not wait for a page to be fetched.
        let edges = self.follow_writer(node, linker);
        self.add_member(node, linker);
        edges
    }

    /// Records a writer, and returns how many edges now lead to it.
    #[inline(always)]
    pub(crate) fn write(&self, node: NodePtr, linker: &impl Linker) -> u32 {
        let edges = self.follow_all(node, linker);
        self.set_writer(node);
        edges
    }

    /// Records a commuter, and returns how many edges now lead to it.
    #[inline(never)]
    pub(crate) fn commute(&self, node: NodePtr, linker: &impl Linker) -> u32 {
        if self.group.get().is(OpenGroup::FIRST_COMMUTER) {
            self.open_commuters(linker);
        }
        if self.group.get().is(OpenGroup::COMMUTERS) {
            let edges = self.follow_writer(node, linker);
            self.add_member(node, linker);
            return edges;
        }
        if self.group.get().named() > INLINE_MEMBERS {
            self.close_group(linker);
        }
        if self.group.get() == OpenGroup::EMPTY {
            self.members[0].set(self.writer());
            self.group.set(OpenGroup(1));
        }
        let OpenGroup(count) = self.group.get();
        let edges = self.follow_inline_members(count, node, linker);
        self.group.set(OpenGroup(count | OpenGroup::FIRST_COMMUTER));
        self.set_writer(node);
        edges
    }

    /// Turns the first commuter from the writer into a member, so that others can join it.
    #[cold]
    fn open_commuters(&self, linker: &impl Linker) {
        let first = self.writer.take().filter(|node| node.serial.get() == self.writer_serial.get());
        self.group.update(|group| OpenGroup(group.named()));
        self.close_group(linker);
        self.group.set(OpenGroup(OpenGroup::COMMUTERS));
        if let Some(first) = first {
            self.add_member(first, linker);
        }
    }

    /// Closes the open group if it is of commuters, so that the writer stands for every change so far.
    #[inline]
    pub(crate) fn close_commuters(&self, linker: &impl Linker) {
        if self.group.get().is(OpenGroup::FIRST_COMMUTER) {
            self.group.set(OpenGroup::EMPTY);
        } else if self.group.get().is(OpenGroup::COMMUTERS) {
            self.close_group(linker);
        }
    }

    /// Makes the writer stand for the members too.
    #[cold]
    fn close_group(&self, linker: &impl Linker) {
        debug_assert!(!self.group.get().is(OpenGroup::FIRST_COMMUTER));
        // The serial number is kept even if its task has finished, for `has_changed_since`.
        match self.group.get().named() {
            0 => {}
            1 => {
                let member = self.members[0].get();
                self.writer.set(member.and_then(TaskRef::get));
                self.writer_serial.set(member.map_or(0, TaskRef::serial));
            }
            _ => {
                let mut gate = linker.open_gate();
                gate.edges += self.follow_group(gate.node, linker);
                self.set_writer(gate.node);
                if linker.close_gate(gate).is_none() {
                    self.writer.set(None);
                }
            }
        }
        self.group.set(OpenGroup::EMPTY);
    }

    #[inline]
    pub(crate) fn writer(&self) -> Option<TaskRef> {
        Some(TaskRef::in_block(self.writer.get()?, self.writer_serial.get()))
    }

    /// Whether a writer or a commuter has come after the task numbered `serial`. When that task was the
    /// newest, no group of commuters may have been open.
    pub(crate) fn has_changed_since(&self, serial: u64) -> bool {
        self.group.get().is(OpenGroup::COMMUTERS) || self.writer_serial.get() > serial
    }

    #[inline]
    pub(super) fn forget_serial(&self) {
        debug_assert!(self.writer.get().is_none() && self.group.get() == OpenGroup::EMPTY);
        self.writer_serial.set(0);
    }

    #[inline]
    pub(crate) fn set_writer(&self, node: NodePtr) {
        self.writer.set(Some(node));
        self.writer_serial.set(node.serial.get());
    }

    /// Goes on with a history whose open group is empty, and whose accesses have been kept elsewhere since.
    /// `last` must follow `writer`, unless it is that task.
    pub(crate) fn resume(&self, writer: TaskRef, last: TaskRef) {
        debug_assert!(self.group.get() == OpenGroup::EMPTY);
        self.writer.set(writer.get());
        self.writer_serial.set(writer.serial());
        if last.serial() != writer.serial() {
            self.members[0].set(Some(last));
            self.group.set(OpenGroup(1));
        }
    }

    #[inline(always)]
    pub(crate) fn follow_writer(&self, node: NodePtr, linker: &impl Linker) -> u32 {
        let Some(writer) = self.writer() else { return 0 };
        let Some(writer) = writer.get() else {
            // The writer's block is likely to be in no cache, so later readers had better not look again.
            self.writer.set(None);
            return 0;
        };
        writer.precede(node, linker.chunks())
    }

    /// Makes `node` wait for every access so far, and forgets the open group.
    #[inline(always)]
    pub(crate) fn follow_all(&self, node: NodePtr, linker: &impl Linker) -> u32 {
        match self.group.get() {
            OpenGroup::EMPTY => self.follow_writer(node, linker),
            OpenGroup(count @ ..=INLINE_MEMBERS) => {
                self.group.set(OpenGroup::EMPTY);
                self.follow_inline_members(count, node, linker)
            }
            _ => self.follow_group(node, linker),
        }
    }

    #[inline(never)]
    fn follow_group(&self, node: NodePtr, linker: &impl Linker) -> u32 {
        let group = self.group.take();
        if group.is(OpenGroup::FIRST_COMMUTER) || group.named() == 0 {
            return self.follow_writer(node, linker);
        }
        let mut edges = self.follow_inline_members(group.named(), node, linker);
        self.drain_pages(linker, |member| edges += member.precede(node, linker.chunks()));
        edges
    }

    #[inline(always)]
    fn follow_inline_members(&self, count: usize, node: NodePtr, linker: &impl Linker) -> u32 {
        let mut edges = 0;
        for member in self.members.iter().take(count) {
            if let Some(member) = member.get() {
                edges += member.precede(node, linker.chunks());
            }
        }
        edges
    }

    #[inline]
    fn drain_pages(&self, linker: &impl Linker, mut visit: impl FnMut(TaskRef)) {
        while let Some(page) = self.newest_page.get() {
            let unnamed = page.unnamed.take().and_then(|gate| linker.close_gate(gate));
            page.members.iter().filter_map(Cell::take).chain(unnamed).for_each(&mut visit);
            self.newest_page.set(page.older.get());
            linker.pages().put_back(page);
        }
    }

    /// Adds `node` to the open group, without making it wait for anything.
    #[inline]
    pub(crate) fn add_member(&self, node: NodePtr, linker: &impl Linker) {
        let group = self.group.get();
        debug_assert!(!group.is(OpenGroup::FIRST_COMMUTER));
        let Some(place) = self.members.get(group.named()) else {
            return self.add_to_page(node, linker);
        };
        place.set(Some(TaskRef::new(node)));
        self.group.set(OpenGroup(group.0 + 1));
    }

    #[inline(never)]
    fn add_to_page(&self, node: NodePtr, linker: &impl Linker) {
        let group = self.group.get();
        let place = (group.named() - INLINE_MEMBERS) % PAGE_MEMBERS;
        let page = match self.newest_page.get() {
            Some(page) if group.named() == NAMED_MEMBERS => return page.add_unnamed(node, linker),
            Some(page) if place > 0 => page,
            older => {
                let page = linker.pages().take();
                page.older.set(older);
                self.newest_page.set(Some(page));
                page
            }
        };
        page.members[place].set(Some(TaskRef::new(node)));
        self.group.set(OpenGroup(group.0 + 1));
    }

    /// Forgets everything. Nothing will wait for the open group.
    #[inline]
    pub(crate) fn clear(&self, linker: &impl Linker) {
        self.drain_pages(linker, |_| {});
        self.group.set(OpenGroup::EMPTY);
        self.writer.set(None);
    }
}

impl MemberPage {
    fn add_unnamed(&self, node: NodePtr, linker: &impl Linker) {
        let mut gate = self.unnamed.get().unwrap_or_else(|| linker.open_gate());
        if gate.edges == MOST_GATE_EDGES {
            let full = std::mem::replace(&mut gate, linker.open_gate());
            if let Some(full) = linker.close_gate(full) {
                gate.edges += full.precede(gate.node, linker.chunks());
            }
        }
        gate.edges += node.precede(gate.node, linker.chunks());
        self.unnamed.set(Some(gate));
    }
}
