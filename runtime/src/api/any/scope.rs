//! A scope of any kind, and what it does with data of either kind.
//!
//! U1. An owned scope's handles are `'static`, so any other owned scope may be given one, even after their
//!     own has ended. Each is [checked](Route::check) before anything but its slot's table is looked at.
//! U2. For an owned scope `'s` is `'static`, though the scope lasts only for `'a`. Nothing that has only
//!     `'s`, and that points to the scope, is given to the program.

use std::any::Any;
use std::fmt;

use neardag_comm::Rank;

use super::data::Target;
use crate::api::scope::Scope;
use crate::engines::ranks::calls;
use crate::engines::ranks::codec::Shareable;
use crate::engines::ranks::lifetime::{self, DiscardReach, Stay};
use crate::engines::ranks::operand::{Intent, ListedAccesses, Operand};
use crate::engines::ranks::recording;
use crate::engines::ranks::shared_graph::{MakeMaster, SharedGraph};
use crate::engines::ranks::shared_use::SharedDatum;
use crate::graph::owner::{Call, Owner};
use crate::graph::relations::Cut;
use crate::graph::replay::recording::OpenRecording;
use crate::graph::state::Graph;
use crate::graph::{data, section, split};
use crate::kernel::access::{AccessList, Mode, Use, Visitor};
use crate::kernel::spec::Spec;
use crate::support::arena::Stable;
use crate::support::error::Error;

/// A scope or a recorder of any kind, as a small `Copy` value. It has all that [`Submit`](crate::Submit) has.
///
/// It suits a library that stores its scope, or that is to be compiled once. `'a` is how long the value
/// may be used, and `'s` the life of the scope's handles and of what its bodies borrow.
#[derive(Clone, Copy)]
pub struct AnyScope<'a, 's> {
    pub(in crate::api) local: &'s Scope<'s, 's>,
    pub(in crate::api) route: Route<'a>,
}

/// What a task or a call goes through, beside the local graph.
#[derive(Clone, Copy, Default)]
pub(crate) struct Route<'a> {
    pub(crate) shared: Option<Stable<SharedGraph>>,
    pub(crate) owner: Option<&'a Owner>,
    /// The depth of the recording that takes tasks, unless the innermost does.
    pub(crate) recording: Option<usize>,
}

const FOREIGN: &str = "was given a handle of another scope";
const NOT_SHARED: &str = "uses shared data, but was given to a scope's `local()` side";

impl Route<'_> {
    /// The recording that takes this route's tasks, if one is open.
    #[inline(always)]
    pub(crate) fn recording(self, graph: &Graph) -> Option<OpenRecording<'_>> {
        match self.recording {
            Some(depth) => Some(OpenRecording::at(graph, depth)),
            None => OpenRecording::innermost(graph),
        }
    }

    /// Whether every handle in `access` is this scope's (U1). If not, the scope fails.
    #[inline(always)]
    pub(crate) fn check(self, graph: &Graph, access: &impl AccessList, spec: &Spec<'_>) -> bool {
        struct Check<'g>(&'g Graph, Route<'g>, Option<&'static str>);
        impl Visitor for Check<'_> {
            #[inline(always)]
            fn visit(&mut self, used: Use) {
                if self.1.owner.is_some() && !self.0.has_slot(used.slot) {
                    self.2 = Some(FOREIGN);
                }
            }

            #[inline(always)]
            fn visit_unresolved(&mut self, access: &dyn Any) {
                match self.1.shared {
                    None => self.2 = Some(NOT_SHARED),
                    Some(shared)
                        if self.1.owner.is_some()
                            && shared.id != Operand::downcast(access).target.scope =>
                    {
                        self.2 = Some(FOREIGN);
                    }
                    Some(_) => {}
                }
            }
        }
        let mut check = Check(graph, self, None);
        access.each_access(&mut check);
        if let Some(fault) = check.2 {
            graph.submitter.fail(spec.misuse(&fault));
        }
        check.2.is_none()
    }

    /// # Panics
    /// If the scope has no such rank.
    #[inline]
    #[track_caller]
    pub(crate) fn checked_rank(self, rank: usize) -> Rank {
        match self.shared {
            Some(shared) => shared.checked_rank(rank),
            None => {
                assert!(rank == 0, "there is no rank {rank} in a local scope");
                0
            }
        }
    }
}

impl AccessList for Target {
    #[inline]
    fn each_access(&self, visitor: &mut impl Visitor) {
        match *self {
            Self::Local(used) => visitor.visit(used),
            Self::Shared(target) => {
                visitor.visit_unresolved(&Operand { target, intent: Intent::Write })
            }
        }
    }
}

impl<'a, 's> AnyScope<'a, 's> {
    #[inline(always)]
    pub(crate) fn new(local: &'s Scope<'s, '_>, route: Route<'a>) -> Self {
        Self { local: local.narrowed(), route }
    }

    #[inline(always)]
    pub(in crate::api) fn graph(self) -> &'s Graph {
        self.local.graph
    }

    /// Begins a call that may submit or wait. The result must last until the call ends.
    #[inline]
    pub(crate) fn call(self) -> Option<Call<'a>> {
        self.route.owner.map(Owner::call)
    }

    /// Fails the scope, unless `target` is its own.
    pub(super) fn accept(self, target: Target, spec: &Spec<'_>) -> Result<(), Error> {
        if self.route.check(self.graph(), &target, spec) { Ok(()) } else { Err(self.failure()) }
    }

    /// The error of a scope that has just been failed.
    pub(super) fn failure(self) -> Error {
        self.local.check().expect_err("the scope has failed")
    }

    /// The shared side of a scope that has accepted a shared handle.
    pub(super) fn shared(self) -> Stable<SharedGraph> {
        self.route.shared.expect("only a shared scope accepts a shared handle")
    }

    pub(super) fn own_rank(self) -> usize {
        self.route.shared.map_or(0, |shared| shared.rank as usize)
    }

    pub(super) fn rank_count(self) -> usize {
        self.route.shared.map_or(1, |shared| shared.size as usize)
    }

    /// Takes a step on shared data now or, inside a recording, in each iteration.
    fn now_or_recorded(
        self,
        spec: Spec<'static>,
        step: impl Fn(&Graph, &SharedGraph, &Spec<'_>) + 's,
    ) {
        let graph = self.graph();
        let shared = self.shared();
        match self.route.recording(graph) {
            // SAFETY: TP1; the graph and its shared side outlast its tapes, and the callers' steps hold only handles.
            Some(recording) => unsafe {
                recording.add_call(Box::new(move |_| step(graph, &shared, &spec)))
            },
            None => step(graph, &shared, &spec),
        }
    }

    /// As [`now_or_recorded`](Self::now_or_recorded), for a step that only makes replicas for `read`, and so can be planned.
    fn copy_now_or_recorded(
        self,
        spec: Spec<'static>,
        read: Operand,
        step: impl Fn(&Graph, &SharedGraph, &Spec<'_>) + 's,
    ) {
        let graph = self.graph();
        let shared = self.shared();
        let Some(recording) = self.route.recording(graph) else {
            return step(graph, &shared, &spec);
        };
        recording::note(shared, recording, &ListedAccesses::of_operand(read));
        // SAFETY: TP1; the graph and its shared side outlast its tapes, and the callers' steps hold only handles.
        unsafe { recording.add_resolvable(Box::new(move |_| step(graph, &shared, &spec))) };
    }

    /// A local datum that `make` gives, which each iteration of a recording finds new.
    #[track_caller]
    pub(super) fn temporary(self, make: MakeMaster, len: usize) -> Target {
        let _call = self.call();
        if self.route.recording.is_some_and(|own| own + 1 != self.graph().recordings.depth()) {
            let fault = "makes a temporary for one recording while another is open inside it; make it before that one";
            self.graph().submitter.fail(Spec::of_call("scratch").misuse(&fault));
        }
        let slot = make(self.graph(), len);
        self.graph().recordings.renew_always(slot);
        Target::Local(Use::of(slot, Mode::Write))
    }

    /// As [`temporary`](Self::temporary), for a `T` that `rank` owns if the scope is shared.
    #[track_caller]
    pub(in crate::api) fn temporary_on<T: ?Sized + Shareable>(
        self,
        rank: usize,
        make: MakeMaster,
        len: usize,
    ) -> Target {
        let home = self.route.checked_rank(rank);
        let Some(shared) = self.route.shared else { return self.temporary(make, len) };
        let target = lifetime::scratch::<T>(&shared, make, home, len);
        if self.graph().is_recording() {
            self.now_or_recorded(Spec::of_call("scratch"), move |graph, shared, spec| {
                lifetime::renew(graph, shared, spec, target);
            });
        }
        Target::Shared(target)
    }

    #[track_caller]
    pub(super) fn discard_target(self, target: Target) {
        let _call = self.call();
        let spec = Spec::of_call("discard");
        if self.accept(target, &spec).is_err() {
            return;
        }
        match target {
            Target::Local(used) => data::discard(self.graph(), used),
            Target::Shared(target) if self.graph().is_recording() => {
                lifetime::free_abandoned(self.graph(), &self.shared());
                let discard = lifetime::RecordedDiscard::new(&self.shared(), target);
                self.now_or_recorded(spec, move |graph, shared, spec| {
                    discard.take(graph, shared, spec)
                });
            }
            Target::Shared(target) => {
                lifetime::discard(
                    self.graph(),
                    &self.shared(),
                    &spec,
                    target,
                    DiscardReach::Everything,
                );
            }
        }
    }

    /// The length of a slice of `T`.
    pub(in crate::api) fn len_of<T>(target: Target) -> usize {
        match target {
            Target::Local(used) => split::slice_len::<T>(used.slot),
            Target::Shared(target) => target.len,
        }
    }

    /// # Safety
    /// The target must be a slice of `T`.
    #[track_caller]
    pub(super) unsafe fn split_target<T>(self, target: Target, cut: Cut) -> Vec<Target> {
        let _call = self.call();
        if self.accept(target, &Spec::of_call("split")).is_err() {
            // The scope has failed, so the parts need only be as many as the program expects.
            return split::ranges(cut, Self::len_of::<T>(target)).map(|_| target).collect();
        }
        match target {
            Target::Local(whole) => {
                // SAFETY: the caller's promise.
                let parts = unsafe { split::split_slice::<T>(self.graph(), whole, cut) };
                parts.into_iter().map(|part| Target::Local(Use::of(part, Mode::Write))).collect()
            }
            Target::Shared(whole) => {
                let parts = calls::split(self.graph(), &self.shared(), whole, cut);
                parts.into_iter().map(Target::Shared).collect()
            }
        }
    }

    #[track_caller]
    pub(super) fn recover_target(self, target: Target) {
        let _call = self.call();
        match self.accept(target, &Spec::of_call("recover")).map(|()| target) {
            Ok(Target::Local(used)) => section::recover(self.graph(), used),
            Ok(Target::Shared(target)) => calls::recover(self.graph(), &self.shared(), target),
            Err(_) => {}
        }
    }

    /// The datum, if it is a shared one of this scope's.
    pub(super) fn accept_shared(self, target: Target, spec: &Spec<'_>) -> Option<SharedDatum> {
        match self.accept(target, spec).map(|()| target) {
            Ok(Target::Shared(target)) => Some(target),
            Ok(Target::Local(_)) | Err(_) => None,
        }
    }

    #[track_caller]
    pub(super) fn owner_of(self, target: Target) -> usize {
        let shared = self.accept_shared(target, &Spec::of_call("owner"));
        shared.map_or(self.own_rank(), |target| self.shared().owner(target) as usize)
    }

    #[track_caller]
    pub(crate) fn copy_operand_to(self, read: Operand, rank: usize) {
        let _call = self.call();
        let spec = Spec::of_call("copy_to");
        let reader = self.route.checked_rank(rank);
        if self.accept(Target::Shared(read.target), &spec).is_ok() {
            self.copy_now_or_recorded(spec, read, move |graph, shared, spec| {
                calls::copy_to(graph, shared, spec, read, reader);
            });
        }
    }

    #[track_caller]
    pub(crate) fn broadcast_operand(self, read: Operand) {
        let _call = self.call();
        let spec = Spec::of_call("broadcast");
        if self.accept(Target::Shared(read.target), &spec).is_ok() {
            self.copy_now_or_recorded(spec, read, move |graph, shared, spec| {
                calls::broadcast(graph, shared, spec, read);
            });
        }
    }

    #[track_caller]
    pub(crate) fn release_target(self, target: Target) {
        let _call = self.call();
        let spec = Spec::of_call("release");
        if let Some(target) = self.accept_shared(target, &spec) {
            self.now_or_recorded(spec, move |graph, shared, spec| {
                lifetime::release(graph, shared, spec, target)
            });
        }
    }

    #[track_caller]
    pub(crate) fn move_target(self, target: Target, rank: usize, stay: Stay) {
        let _call = self.call();
        let spec = Spec::of_call(if stay == Stay::ForGood { "move_for_good" } else { "move_to" });
        let owner = self.route.checked_rank(rank);
        if let Some(target) = self.accept_shared(target, &spec) {
            lifetime::move_to(self.graph(), &self.shared(), &spec, target, owner, stay);
        }
    }
}

impl fmt::Debug for AnyScope<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "AnyScope(rank {} of {})", self.own_rank(), self.rank_count())
    }
}

/// Two values are equal if they stand for one scope, and both or neither have its shared side.
impl PartialEq for AnyScope<'_, '_> {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.graph(), other.graph()) && self.route.shared == other.route.shared
    }
}
