//! The submitter's own uses of a datum of either kind.

use super::data::{AnyData, Target};
use super::scope::AnyScope;
use crate::api::read::Ticket;
use crate::engines::ranks::calls::{self, PendingAgreement, ReadOut};
use crate::graph::handle::Data;
use crate::graph::read::{self, Inspection};
use crate::graph::section;
use crate::graph::wait::{self, Until};
use crate::kernel::access::{Mode, Use};
use crate::kernel::spec::Spec;
use crate::support::error::Error;
use crate::support::source_line::SourceLine;

impl<'a, 's> AnyScope<'a, 's> {
    /// This rank's copy of a datum, and the agreement that must end before the copy can be trusted.
    #[track_caller]
    fn read_out(
        self,
        target: Target,
        call: &'static str,
    ) -> Result<(Use, PendingAgreement), Error> {
        self.accept(target, &Spec::of_call(call))?;
        match target {
            Target::Local(used) => {
                Ok((Use { mode: Mode::Read, ..used }, PendingAgreement::default()))
            }
            Target::Shared(target) => {
                let ReadOut { slot, agreement } =
                    calls::read_out(self.graph(), &self.shared(), target, call)?;
                Ok((Use::of(slot, Mode::Read), agreement))
            }
        }
    }

    /// The call on an owned scope ends with this one, so that the host has its BLAS while it looks.
    #[track_caller]
    pub(crate) fn hold_to_read(self, target: Target) -> Result<(Use, Inspection<'s>), Error> {
        let _call = self.call();
        let (read, agreement) = self.read_out(target, "inspect")?;
        agreement.wait(self.graph())?;
        Ok((read, read::inspect(self.graph(), read)?))
    }

    #[track_caller]
    pub(crate) fn inspect_data<T: ?Sized, R>(
        self,
        data: AnyData<'s, T>,
        look: impl FnOnce(&T) -> R,
    ) -> Result<R, Error> {
        let (read, _inspection) = self.hold_to_read(data.target())?;
        // SAFETY: D3. Every writer has finished, and no new one is accepted until `look` returns.
        // Only a `Sync` value can have readers on other threads.
        Ok(look(unsafe { &*read.slot.pointer() }))
    }

    /// `None` on a rank that does not own the datum.
    #[track_caller]
    pub(crate) fn hold_to_write(
        self,
        target: Target,
    ) -> Result<Option<(Use, Inspection<'s>)>, Error> {
        let _call = self.call();
        let spec = Spec::of_call("modify");
        self.accept(target, &spec)?;
        let write = match target {
            Target::Local(write) => write,
            Target::Shared(target) => {
                let own = calls::settle(self.graph(), &self.shared(), &spec, target)?;
                // No rank waits for this. It shows up a rank that calls alone, and whose change might be lost.
                calls::submit_agreement_on(self.graph(), &self.shared(), &spec, target);
                let look = |slot| read::inspect(self.graph(), Use::of(slot, Mode::Read)).map(drop);
                self.agree_on_spoiled(|| own.map_or(Ok(()), look))?;
                let Some(slot) = own else { return Ok(None) };
                Use::of(slot, Mode::Write)
            }
        };
        Ok(Some((write, read::modify(self.graph(), write)?)))
    }

    #[track_caller]
    pub(crate) fn modify_data<T: ?Sized, R>(
        self,
        data: AnyData<'s, T>,
        change: impl FnOnce(&mut T) -> R,
    ) -> Result<Option<R>, Error> {
        let Some((write, inspection)) = self.hold_to_write(data.target())? else { return Ok(None) };
        // SAFETY: D3. Every task that uses the datum has finished, and no new one is accepted until
        // `change` returns.
        let result = change(unsafe { &mut *write.slot.pointer() });
        self.end_hold_to_write(inspection, write);
        Ok(Some(result))
    }

    #[track_caller]
    pub(crate) fn end_hold_to_write(self, inspection: Inspection<'_>, write: Use) {
        if read::end_modification(inspection, write) {
            let _call = self.call();
            read::measure(self.graph(), write);
        }
    }

    /// Waits for every task so far and, in a shared scope, for every rank to have come this far.
    #[track_caller]
    pub(crate) fn wait_for_tasks(self) -> Result<(), Error> {
        let graph = self.graph();
        let submitter = &graph.submitter;
        let wait_for_all = || wait::until(submitter, Until::Returned(submitter.pool.submitted()));
        submitter.enter(SourceLine::caller())?;
        wait_for_all()?;
        let of_sections = self.agree_on_sections(section::ALL);
        if let Some(shared) = self.route.shared {
            calls::submit_agreement(graph, &shared);
        }
        wait_for_all()?;
        self.local.check().and(of_sections)
    }

    #[track_caller]
    pub(crate) fn fetch_data<T>(self, data: AnyData<'s, T>) -> AnyTicket<'a, 's, T::Owned>
    where
        T: ?Sized + ToOwned<Owned: Send> + Sync + 's,
    {
        let _call = self.call();
        match self.read_out(data.target(), "fetch") {
            Ok((read, agreement)) => AnyTicket {
                scope: self,
                local: Ok(self.local.fetch(Data::<T>::of(read))),
                agreement,
            },
            Err(error) => {
                AnyTicket { scope: self, local: Err(error), agreement: PendingAgreement::default() }
            }
        }
    }
}

/// A copy of a datum that is on its way; see [`Submit::fetch`](crate::Submit::fetch).
#[derive(Debug)]
#[must_use = "the copy is made for nothing unless the ticket is redeemed"]
pub struct AnyTicket<'a, 's, T> {
    scope: AnyScope<'a, 's>,
    /// For the copy of this rank's datum or replica.
    local: Result<Ticket<'s, T>, Error>,
    agreement: PendingAgreement,
}

impl<T> AnyTicket<'_, '_, T> {
    /// Whether [`wait`](Self::wait) would return at once. Ranks may differ in this.
    pub fn is_ready(&self) -> bool {
        self.agreement.has_ended() && self.local.as_ref().map_or(true, Ticket::is_ready)
    }

    /// Waits for the copy and, if the datum is shared, for every rank to have asked for it.
    ///
    /// # Errors
    /// If the scope has failed on any rank, or a section's failure had spoiled the datum.
    #[track_caller]
    pub fn wait(self) -> Result<T, Error> {
        let _call = self.scope.call();
        let local = self.local?;
        let graph = self.scope.graph();
        if self.agreement.is_some() {
            graph.submitter.enter(SourceLine::caller())?;
            self.agreement.wait(graph)?;
            // A failure also ends the agreement, and the copy may then lack another rank's task.
            graph.submitter.scope().failures.check()?;
        }
        local.wait()
    }
}
