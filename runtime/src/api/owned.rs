//! Data that a scope owns, and the discarding of data.

use super::scope::Scope;
use crate::graph::access::Read;
use crate::graph::data;
use crate::graph::handle::Data;
use crate::graph::wait::{self, Until};
use crate::kernel::access::Mode;
use crate::kernel::budget::MemoryUse;
use crate::memory::payload::Payload;
use crate::support::plain::Plain;
use crate::support::source_line::SourceLine;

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
        Data::new(data::scratch::<T>(self.graph, len))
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
        // SAFETY: T3; the scope ends within `'s`.
        Data::new(unsafe { data::own(self.graph, value, bytes) })
    }

    /// Says that no further task will use `data` or its parts. If the scope owns it, it is freed
    /// after its last use. Any later use of the handle fails the scope, as does discarding a part.
    ///
    /// A datum that is made and discarded inside [`record`](Self::record) is the recording's temporary,
    /// which each iteration finds new.
    #[track_caller]
    pub fn discard<T: ?Sized>(&'s self, data: Data<'s, T>) {
        data::discard(self.graph, data.used(Mode::Write));
    }

    /// As [`discard`](Self::discard), for what [`lend_const`](Self::lend_const) gave.
    #[track_caller]
    pub fn discard_const<T: ?Sized>(&'s self, data: Read<'s, T>) {
        self.discard(data.0);
    }

    /// Waits until the data that the scope owns take at most `bytes`; or until nothing is left that
    /// could free any. A loop calls this to bound how far it runs ahead. In an expansion it does nothing.
    #[track_caller]
    pub fn throttle(&self, bytes: u64) {
        let submitter = &self.graph.submitter;
        let room = self.memory().budget_bytes.saturating_sub(bytes);
        if submitter.enter(SourceLine::caller()).is_ok() && !submitter.scope().is_expansion() {
            let or_returned = submitter.pool.submitted();
            // Waiting fails only in a forked child, where the scope's result says so.
            _ = wait::until(submitter, Until::Budget { bytes: room, or_returned });
        }
    }

    /// How much of the runtime's buffers and scratch stays in memory, if it has a
    /// [spill folder](crate::Builder::spill_folder). A routine can choose an order of work that suits that.
    pub fn spill_budget(&self) -> Option<u64> {
        Some(self.graph.submitter.services.team.zones.spill.as_ref()?.budget_bytes)
    }

    /// How much of the budget is in use.
    pub fn memory(&self) -> MemoryUse {
        self.graph.submitter.scope().budget.report()
    }
}
