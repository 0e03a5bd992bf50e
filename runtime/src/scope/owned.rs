//! Data that a scope owns, and the discarding of data.

use std::sync::atomic::Ordering::Relaxed;

use smallvec::SmallVec;

use super::Scope;
use super::careful::misuse;
use super::graph::Graph;
use super::shared::Refund;
use crate::data::contents::{self, Boxed, Scratch, payload_bytes};
use crate::data::family::{self, Slots};
use crate::data::slot::{AnyPointer, Mode, SlotPtr, Use};
use crate::sync::lock;
use crate::task::block::{Spec, flag};
use crate::{Data, MemoryUse, Payload, Plain, Read};

impl<'s> Scope<'s, '_> {
    /// A zeroed slice that the scope owns. It is allocated when its first writer starts, and freed
    /// after its last use once it is [discarded](Self::discard), or else when the scope ends.
    ///
    /// It counts against the budget from the submission of its first task, which waits for room.
    ///
    /// ```
    /// let rt = neardag::Runtime::builder().memory_budget(4 << 20).build()?;
    /// let mut total = 0.0;
    /// let peak = rt.scope(|s| {
    ///     let total = s.lend(&mut total);
    ///     for _ in 0..32 {
    ///         let batch = s.scratch::<f64>(1 << 17); // 1 MiB
    ///         s.submit(batch.write(), |batch| batch.fill(1.0));
    ///         s.submit((batch.read(), total.write()), |(batch, total)| {
    ///             *total += batch.iter().sum::<f64>();
    ///         });
    ///         s.discard(batch);
    ///     }
    ///     s.memory().peak_bytes
    /// })?;
    /// assert_eq!(total, 4_194_304.0);
    /// assert!(peak <= 4 << 20);
    /// # Ok::<(), neardag::Error>(())
    /// ```
    pub fn scratch<T: Plain>(&'s self, len: usize) -> Data<'s, [T]> {
        let slot = self.graph.new_slot((len as u64).saturating_mul(size_of::<T>() as u64));
        slot.ledger.update(|unusual| (unusual.unwritten, unusual.owned) = (true, true));
        // SAFETY: D2, as no task names the slot. D3 holds because the first task to name it
        // prepares it, and fails the scope if it cannot.
        unsafe {
            slot.point_to(AnyPointer::UNSET);
            *slot.contents() = Some(Box::new(Scratch::<T> { len, buffer: None }));
        }
        Data::new(slot)
    }

    /// Gives a value to the scope, which drops it as it would [`scratch`](Self::scratch) data.
    ///
    /// Its size counts against the budget, so this waits for room. It is measured again after
    /// each write; growth cannot be refused, but holds back the data that come later.
    ///
    /// ```
    /// let rt = neardag::Runtime::new()?;
    /// rt.scope(|s| {
    ///     let found = s.own(Vec::<u64>::new());
    ///     s.submit(found.write(), |found| found.extend(0..1000));
    ///     assert_eq!(s.inspect(found, Vec::len).unwrap(), 1000);
    ///     assert!(s.memory().reserved_bytes >= 8000);
    /// })?;
    /// # Ok::<(), neardag::Error>(())
    /// ```
    #[track_caller]
    pub fn own<T: Payload + 's>(&'s self, value: T) -> Data<'s, T> {
        self.own_expecting(value, 0)
    }

    /// As [`own`](Self::own), but reserves at least `bytes` until the first write has shown the
    /// real size. This lets the budget hold back producers that start from an empty value.
    #[track_caller]
    pub fn own_expecting<T: Payload + 's>(&'s self, value: T, bytes: u64) -> Data<'s, T> {
        let (graph, spec) = (self.graph, Spec::of_call("own"));
        let size = payload_bytes(&value);
        let charge = size.max(bytes);
        let reserved =
            graph.enter(spec.location).and_then(|()| graph.wait_for_budget(|| charge, &spec));
        let slot = graph.new_slot(size);
        if graph.succeeded(reserved) {
            graph.shared.budget.charge(charge);
            slot.charged_bytes.store(charge, Relaxed);
        }
        slot.ledger.update(|unusual| unusual.measured = true);
        let value = Boxed::new(value);
        // SAFETY: D2, as no task names the slot; D3, as the slot keeps the value; and the scope
        // drops its contents within `'s`.
        unsafe {
            slot.point_to(AnyPointer::new(value.as_raw()));
            *slot.contents() = Some(contents::erase(value));
        }
        Data::new(slot)
    }

    /// Says that no further task will use `data` or its parts. If the scope owns it, it is freed
    /// after its last use. Any later use of the handle fails the scope, as does discarding a part.
    #[track_caller]
    pub fn discard<T: ?Sized>(&'s self, data: Data<'s, T>) {
        let (graph, spec) = (self.graph, Spec::of_call("discard"));
        // Unlike a task this goes on in a failed scope, so that a loop there stays in flat memory.
        let checked = graph.enter(spec.location).and_then(|()| {
            graph.check(&[data.used(Mode::Write)], &spec)?;
            if family::parent(data.slot()).is_some() {
                return misuse(&spec, "was given a part; discard the whole datum, or `unsplit` it");
            }
            graph.make_room(1)
        });
        if graph.succeeded(checked) {
            graph.merge_into(data.slot());
            let mut slots = Slots::from_vec(family::descendants(data.slot()));
            slots.push(data.slot());
            graph.retire(slots, &family::leaves(data.slot()));
        }
    }

    /// As [`discard`](Self::discard), for what [`lend_const`](Self::lend_const) gave.
    #[track_caller]
    pub fn discard_const<T: ?Sized>(&'s self, data: Read<'s, T>) {
        self.discard(data.0);
    }

    /// Waits until the data that the scope owns take at most `bytes`; or until nothing is left that
    /// could free any. A loop calls this to bound how far it runs ahead.
    #[track_caller]
    pub fn throttle(&self, bytes: u64) {
        let (graph, room) = (self.graph, self.memory().budget_bytes.saturating_sub(bytes));
        if graph.enter(std::panic::Location::caller()).is_ok() {
            _ = graph
                .wait(super::wait::Until::Budget { bytes: room, or_returned: graph.submitted() });
        }
    }

    /// How much of the budget is in use.
    pub fn memory(&self) -> MemoryUse {
        self.graph.shared.budget.report()
    }
}

impl Graph {
    /// Makes the handles of `slots` stale now, and frees them once `after` are no longer in use.
    pub(crate) fn retire(&self, slots: Slots, after: &[SlotPtr]) {
        let shared = self.shared;
        let lasts = |slot: &SlotPtr| !slot.ledger.is_last_generation();
        let reusable: Slots = slots.iter().copied().filter(lasts).collect();
        let retired = slots.clone();
        after.iter().for_each(|&leaf| self.recall_for_good(leaf));
        let writes = after.iter().map(|&leaf| Use::of(leaf, Mode::Write));
        self.chore("discard", flag::ALWAYS, writes, move || {
            // Dropped last, so that the budget never has room for memory that is still in use.
            let mut refund = Refund(shared, 0);
            let take = |slot: &SlotPtr| {
                refund.1 += slot.charged_bytes.swap(0, Relaxed);
                slot.set_spoiled_by(None);
                // SAFETY: D2; this task follows all that use the slot.
                unsafe { slot.contents() }.take()
            };
            let contents: SmallVec<[_; 2]> = retired.iter().filter_map(take).collect();
            lock(&shared.freed).extend(reusable);
            drop(contents);
        });
        for slot in slots {
            slot.ledger.history.clear(self);
            slot.ledger.retire();
        }
    }
}
