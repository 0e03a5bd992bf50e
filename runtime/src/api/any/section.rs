//! Sections of any kind of scope. In a shared scope, every rank has them and learns how they ended.
#![forbid(unsafe_code)]

use std::fmt;
use std::ops::RangeInclusive;

use super::gather;
use super::scope::AnyScope;
use crate::engines::ranks::calls;
use crate::engines::ranks::notice::Notice;
use crate::engines::ranks::shared_graph::SharedGraph;
use crate::graph::section::{self, ClosedSection, Reach};
use crate::kernel::spec::Spec;
use crate::support::arena::Stable;
use crate::support::error::Error;

/// A group of submitted tasks; see [`Submit::section`](crate::Submit::section).
pub struct AnySection<'a, 's> {
    scope: AnyScope<'a, 's>,
    closed: ClosedSection,
}

impl<'a, 's> AnyScope<'a, 's> {
    #[track_caller]
    pub(crate) fn section_with(self, priority: i64, submit: impl FnOnce()) -> AnySection<'a, 's> {
        let reach = self.prepare_section();
        let submit_and_merge = || {
            submit();
            self.merge_shared_reductions();
        };
        let closed = section::run(self.graph(), priority, reach, submit_and_merge);
        AnySection { scope: self, closed }
    }

    /// The first half of [`Submit::section`](crate::Submit::section), for a language with no closures.
    #[doc(hidden)]
    #[track_caller]
    pub fn begin_section(self, priority: i64) {
        section::open(self.graph(), priority, self.prepare_section());
    }

    /// Ends the innermost section, which `begin_section` must have begun.
    #[doc(hidden)]
    #[track_caller]
    pub fn end_section(self) -> AnySection<'a, 's> {
        self.merge_shared_reductions();
        AnySection { scope: self, closed: section::close(self.graph()) }
    }

    #[track_caller]
    fn prepare_section(self) -> Reach {
        if self.route.shared.is_none() {
            return Reach::Own;
        }
        let graph = self.graph();
        if graph.sections.is_in_own() {
            let fault = "opens a section of all ranks inside one that is this rank's own";
            graph.submitter.fail(Spec::of_call("section").misuse(&fault));
        }
        self.merge_shared_reductions();
        Reach::Common
    }

    #[track_caller]
    pub(in crate::api) fn merge_shared_reductions(self) {
        if let Some(shared) = self.route.shared {
            let _call = self.call();
            calls::merge_all(self.graph(), &shared);
        }
    }

    /// The shared side, if a failure on another rank may have spoiled data without failing the scope.
    fn with_remote_sections(self) -> Option<Stable<SharedGraph>> {
        self.route.shared.filter(|shared| shared.size > 1 && self.graph().sections.has_had_common())
    }

    /// Gives every rank the error that `check` gives one, if a section's failure may cause that. Every rank must call it.
    #[track_caller]
    pub(super) fn agree_on_spoiled(
        self,
        check: impl FnOnce() -> Result<(), Error>,
    ) -> Result<(), Error> {
        let Some(shared) = self.with_remote_sections() else { return Ok(()) };
        let own = check();
        let notice =
            |error| Notice { section: 0, was_known: false, error }.encode(shared.world_rank);
        let notices = gather::all(self, own.clone().err().map(notice).into_iter().collect())?;
        own?;
        notices
            .iter()
            .find_map(|bytes| Notice::decode(bytes))
            .map_or(Ok(()), |notice| Err(notice.error))
    }

    /// The result of the finished sections with these numbers. Every rank gets the failures of the
    /// sections that they all have, and must call this if they have had any such section.
    #[track_caller]
    pub(crate) fn agree_on_sections(self, numbers: RangeInclusive<u64>) -> Result<(), Error> {
        let graph = self.graph();
        if graph.sections.has_had_common() {
            self.merge_shared_reductions();
        }
        if let Some(shared) = self.with_remote_sections() {
            let failures = &graph.submitter.scope().failures;
            let outermost = *numbers.start();
            let notice = |(number, error)| {
                // The other ranks do not have this rank's own sections, and so hear of the one around them.
                let section = if Reach::of(number) == Reach::Common { number } else { outermost };
                (section != 0)
                    .then(|| Notice { section, was_known: false, error }.encode(shared.world_rank))
            };
            let own =
                failures.unseen_within(numbers.clone()).into_iter().filter_map(notice).collect();
            for notice in
                gather::all::<Vec<u8>>(self, own)?.iter().filter_map(|bytes| Notice::decode(bytes))
            {
                notice.enter(failures);
            }
        }
        section::handle(graph, numbers)
    }
}

impl AnySection<'_, '_> {
    /// Whether all the section's tasks on this rank have ended.
    pub fn is_finished(&self) -> bool {
        section::is_finished(&self.closed)
    }

    /// Waits for the section's tasks, and for no others than they depend on. In a shared scope every
    /// rank must call this, and either all or none get an error.
    ///
    /// # Errors
    /// A failure among its tasks, or that which spoiled their data; the scope then no longer reports
    /// it. Or the scope's own failure.
    #[track_caller]
    pub fn wait(self) -> Result<(), Error> {
        let _call = self.scope.call();
        section::wait_for_tasks(self.scope.graph(), &self.closed)?;
        self.scope.agree_on_sections(self.closed.numbers)
    }
}

impl fmt::Debug for AnySection<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AnySection").field("finished", &self.is_finished()).finish()
    }
}
