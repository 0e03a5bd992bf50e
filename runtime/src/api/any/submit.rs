//! The trait for whatever takes tasks.

use std::borrow::{BorrowMut, Cow};

use super::balance::Balance;
use super::data::{AnyData, Handle, Target};
use super::read::AnyTicket;
use super::recording::Recording;
use super::reduction::AnyReduction;
use super::scope::{AnyScope, Route};
use super::section::AnySection;
use super::task::{AnyTask, Ranks, View};
use crate::api::ranks::access::SharedAccess;
use crate::api::scope::{Canceller, Scope};
use crate::api::split::Blocks;
use crate::engines::device::residence::OpenStage;
use crate::engines::ranks::codec::Shareable;
use crate::engines::ranks::lifetime::Stay;
use crate::engines::ranks::operand::{Intent, Operand};
use crate::graph::data;
use crate::graph::handle::Data;
use crate::graph::reduction::Lanes;
use crate::graph::relations::Cut;
use crate::kernel::budget::MemoryUse;
use crate::kernel::spec::Spec;
use crate::memory::payload::Payload;
use crate::support::error::Error;
use crate::support::plain::Plain;

/// Whatever takes tasks: `&Scope`, `SharedScope`, `&OwnedScope`, a recorder, or an [`AnyScope`].
///
/// A routine that takes `impl Submit` and [`impl Handle`](Handle)s is written once, and runs unchanged in
/// each of those, on local or shared data. A task costs what it does through a scope's own methods.
///
/// ```
/// use neardag::{Handle, Runtime, Submit, Sum};
///
/// fn sum_of_squares<'s>(s: impl Submit<'s>, x: &[impl Handle<'s, [f64]>], out: impl Handle<'s, f64>) {
///     for x in x {
///         s.task("squares").submit((x.read(), out.reduce(Sum)), |(x, out)| {
///             *out += x.iter().map(|x| x * x).sum::<f64>();
///         });
///     }
/// }
///
/// let rt = Runtime::new()?;
/// let mut x = [2.0; 8];
/// let mut total = 0.0;
/// rt.scope(|s| sum_of_squares(s, &s.split(s.lend(&mut x[..]), 2), s.lend(&mut total)))?;
/// assert_eq!(total, 32.0);
///
/// let owned = rt.owned_scope()?;
/// let parts = owned.split(owned.adopt(vec![1.0; 8]), 2);
/// let total = owned.own(0.0);
/// let recording = owned.record(|r| sum_of_squares(r, &parts, total));
/// owned.replay(&recording, 3);
/// assert_eq!(owned.inspect(total, |total| *total)?, 24.0);
/// # Ok::<(), neardag::Error>(())
/// ```
///
/// While a recording is open on the scope, that recording takes the tasks.
///
/// Where a method says that *every rank must call it*, that holds for shared data. With a local handle,
/// or in a local scope, the call concerns no other rank.
///
/// A wrapper round a scope can implement this trait by giving [`any`](Self::any) alone. Every other method has a
/// default, and so will every method that a later release adds.
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not take tasks",
    note = "pass the `s` that `rt.scope` or `group.scope` gives, the `r` that `record` gives, or `&owned_scope`"
)]
pub trait Submit<'s>: Copy {
    /// The scope, as a type that can be of any kind.
    fn any<'a>(self) -> AnyScope<'a, 's>
    where
        Self: 'a;

    /// Starts to describe a task with a name.
    #[inline(always)]
    #[track_caller]
    fn task<'a>(self, name: impl Into<Cow<'s, str>>) -> AnyTask<'a, 's>
    where
        Self: 'a,
    {
        let scope = self.any();
        AnyTask::new(scope.local.draft(name), scope.route, Ranks::ByDataOrEach)
    }

    /// Submits a task. Its body is an `Fn`, since a recording would run it many times; see [`AnyTask::once`].
    ///
    /// A task with shared data runs on one rank, as for
    /// [`SharedScope::submit`](crate::ranks::SharedScope::submit). One with none is this rank's own,
    /// unless it is [told a rank](AnyTask::on_rank).
    #[inline]
    #[track_caller]
    fn submit<A: SharedAccess<'s>, F>(self, access: A, body: F)
    where
        F: for<'t> Fn(View<'s, 't, A>) + Send + Sync + 's,
    {
        self.task("").submit(access, body);
    }

    /// Submits a task that can fail, and thereby fail its section or else the scope.
    #[inline]
    #[track_caller]
    fn try_submit<A: SharedAccess<'s>, F, E>(self, access: A, body: F)
    where
        F: for<'t> Fn(View<'s, 't, A>) -> Result<(), E> + Send + Sync + 's,
        E: Into<Box<dyn std::error::Error + Send + Sync>>,
    {
        self.task("").try_submit(access, body);
    }

    /// This rank's number in the scope's group; zero in a local scope.
    fn rank(self) -> usize {
        self.any().own_rank()
    }

    /// The number of ranks in the scope's group; one in a local scope.
    fn size(self) -> usize {
        self.any().rank_count()
    }

    /// The number of this rank's workers.
    fn workers(self) -> usize {
        self.any().local.workers()
    }

    /// As [`Runtime::spare_workers`](crate::Runtime::spare_workers).
    fn spare_workers(self) -> usize {
        self.any().graph().submitter.services.team.machine.spare_workers
    }

    /// As [`Scope::has_failed`].
    fn has_failed(self) -> bool {
        self.any().local.has_failed()
    }

    /// As [`Scope::canceller`].
    fn canceller(self) -> Canceller {
        self.any().local.canceller()
    }

    /// As [`Scope::memory`].
    fn memory(self) -> MemoryUse {
        self.any().local.memory()
    }

    /// As [`Scope::throttle`].
    #[track_caller]
    fn throttle(self, bytes: u64) {
        let scope = self.any();
        let _call = scope.call();
        scope.local.throttle(bytes);
    }

    /// As [`Scope::scratch`]: zeros of this rank's own. Each iteration of a recording finds zeros again.
    #[track_caller]
    fn scratch<T: Plain>(self, len: usize) -> Data<'s, [T]> {
        let target = self.any().temporary(data::scratch::<T>, len);
        AnyData::of(target).local().expect("a temporary is local")
    }

    /// As [`scratch`](Self::scratch), for a datum that `rank` owns if the scope is shared. Every rank must call it.
    ///
    /// # Panics
    /// If there is no such rank.
    #[track_caller]
    fn scratch_on<T: Plain>(self, rank: usize, len: usize) -> AnyData<'s, [T]> {
        AnyData::of(self.any().temporary_on::<[T]>(rank, data::scratch::<T>, len))
    }

    /// The number of values in a slice.
    fn length<T: 's>(self, data: impl Handle<'s, [T]>) -> usize {
        AnyScope::len_of::<T>(data.any().target())
    }

    /// Zeros of the same length and kind as `model`, and with the same owner. Every rank must call it.
    ///
    /// ```
    /// use neardag::{Handle, Submit};
    ///
    /// fn reverse<'s>(s: impl Submit<'s>, x: impl Handle<'s, [u8]>) {
    ///     let copy = s.scratch_like(x);
    ///     s.submit((x.read(), copy.write()), |(x, copy)| copy.copy_from_slice(x));
    ///     s.submit((copy.read(), x.write()), |(copy, x)| {
    ///         x.iter_mut().zip(copy.iter().rev()).for_each(|(x, copy)| *x = *copy);
    ///     });
    ///     s.discard(copy);
    /// }
    ///
    /// let mut x = *b"abc";
    /// neardag::Runtime::new()?.scope(|s| reverse(s, s.lend(&mut x[..])))?;
    /// assert_eq!(&x, b"cba");
    /// # Ok::<(), neardag::Error>(())
    /// ```
    #[track_caller]
    fn scratch_like<T: Plain, H: Handle<'s, [T]>>(self, model: H) -> H {
        let len = self.length(model);
        H::from_any(match model.any() {
            AnyData::Local(_) => AnyData::Local(self.scratch(len)),
            AnyData::Shared(_) => match self.scratch_on(self.owner(model), len) {
                // A local scope has been given a shared handle, and has failed.
                AnyData::Local(_) => model.any(),
                shared => shared,
            },
        })
    }

    /// As [`Scope::own`]. Inside a recording the value is made once, and each iteration finds what the last left.
    #[track_caller]
    fn own<T: Payload + 's>(self, value: T) -> Data<'s, T> {
        let scope = self.any();
        let _call = scope.call();
        scope.local.own(value)
    }

    /// As [`own`](Self::own), for the default value. Each iteration of a recording finds the default again.
    #[track_caller]
    fn own_default<T: Payload + Default + 'static>(self) -> Data<'s, T> {
        let target = self.any().temporary(|graph, _| data::own_default::<T>(graph), 0);
        AnyData::of(target).local().expect("a temporary is local")
    }

    /// As [`own_default`](Self::own_default), for a datum that `rank` owns if the scope is shared. Every
    /// rank must call it.
    ///
    /// # Panics
    /// If there is no such rank.
    #[track_caller]
    fn own_default_on<T: Payload + Default + Sync + 'static>(self, rank: usize) -> AnyData<'s, T> {
        AnyData::of(self.any().temporary_on::<T>(rank, |graph, _| data::own_default::<T>(graph), 0))
    }

    /// As [`Scope::discard`]. Every rank must call it.
    ///
    /// Every copy of a shared datum is freed after its last use. A collection's key then names a new datum,
    /// at its first owner; any other use of the handle fails the scope. Inside a recording, a shared datum
    /// and one that was made there are discarded in each iteration.
    #[track_caller]
    fn discard<T: ?Sized + 's>(self, data: impl Handle<'s, T>) {
        self.any().discard_target(data.any().target());
    }

    /// As [`Scope::split`]. Every rank must call it.
    ///
    /// A shared slice's parts have its owner, and move with it. Another rank is sent just the part that it
    /// reads; but one that writes a part, or contributes to one, is sent the whole and sends that back.
    ///
    /// # Panics
    /// If `len` is zero.
    #[track_caller]
    fn split<T: 's, H: Handle<'s, [T]>>(self, data: H, len: usize) -> Vec<H> {
        assert!(len > 0, "cannot split into parts of no values");
        // SAFETY: D3; the handle shows the datum's type.
        let parts = unsafe { self.any().split_target::<T>(data.any().target(), Cut::Every(len)) };
        parts.into_iter().map(|part| H::from_any(AnyData::of(part))).collect()
    }

    /// As [`Scope::split_at`], and otherwise as [`split`](Self::split).
    ///
    /// # Panics
    /// If `mid` is beyond the end.
    #[track_caller]
    fn split_at<T: 's, H: Handle<'s, [T]>>(self, data: H, mid: usize) -> (H, H) {
        let target = data.any().target();
        let len = AnyScope::len_of::<T>(target);
        assert!(mid <= len, "cannot split {len} values at {mid}");
        // SAFETY: D3; the handle shows the datum's type.
        let parts = unsafe { self.any().split_target::<T>(target, Cut::At(mid)) };
        (H::from_any(AnyData::of(parts[0])), H::from_any(AnyData::of(parts[1])))
    }

    /// As [`Scope::split_matrix`].
    ///
    /// # Panics
    /// If `shape` is not the slice's length, `block` is empty, or the handle is another scope's.
    #[track_caller]
    fn split_matrix<T>(
        self,
        data: Data<'s, [T]>,
        shape: (usize, usize),
        block: (usize, usize),
    ) -> Blocks<'s, T> {
        let scope = self.any();
        let _call = scope.call();
        if let Err(error) =
            scope.accept(AnyData::Local(data).target(), &Spec::of_call("split_matrix"))
        {
            panic!("{error}");
        }
        scope.local.split_matrix(data, shape, block)
    }

    /// As [`Scope::unsplit`].
    #[track_caller]
    fn unsplit<T: ?Sized>(self, data: Data<'s, T>) {
        let scope = self.any();
        let _call = scope.call();
        if scope.accept(AnyData::Local(data).target(), &Spec::of_call("unsplit")).is_ok() {
            scope.local.unsplit(data);
        }
    }

    /// As [`Scope::reduction`], for functions that an [`Operator`](crate::Operator) cannot be. Every rank must call it.
    #[track_caller]
    fn reduction<T: ?Sized + Shareable, P: BorrowMut<T> + Send + 's>(
        self,
        target: impl Handle<'s, T>,
        identity: impl Fn() -> P + Send + Sync + 's,
        merge: impl Fn(&mut T, &T) + Send + Sync + 's,
    ) -> AnyReduction<'s, T> {
        self.any().declare(target.any(), Lanes::PER_WORKER, identity, merge)
    }

    /// As [`Scope::deterministic_reduction`]. Every rank must call it.
    ///
    /// Each rank has the lanes, and the ranks' totals are merged in their order. So the result is the same,
    /// bit for bit, whenever the same tasks run on the same ranks.
    ///
    /// # Panics
    /// Unless `lanes` is from 1 to 65,536.
    #[track_caller]
    fn deterministic_reduction<T: ?Sized + Shareable, P: BorrowMut<T> + Send + 's>(
        self,
        target: impl Handle<'s, T>,
        lanes: usize,
        identity: impl Fn() -> P + Send + Sync + 's,
        merge: impl Fn(&mut T, &T) + Send + Sync + 's,
    ) -> AnyReduction<'s, T> {
        self.any().declare(target.any(), Lanes::of(lanes), identity, merge)
    }

    /// Merges a declared reduction into its target, and frees its functions. Every rank must call it.
    ///
    /// Only a loop needs this that declares again and again, into one target, with functions that capture
    /// something. A reduction also ends with its target.
    #[track_caller]
    fn discard_reduction<T: ?Sized>(self, reduction: impl Into<AnyReduction<'s, T>>) {
        self.any().end_reduction(reduction.into());
    }

    /// As [`Scope::section`]. In a shared scope every rank must call it.
    ///
    /// A failure then spoils data on whichever ranks they go to, and [`AnySection::wait`] tells every rank.
    #[track_caller]
    fn section<'a>(self, priority: i64, submit: impl FnOnce()) -> AnySection<'a, 's>
    where
        Self: 'a,
    {
        self.any().section_with(priority, submit)
    }

    /// As [`Scope::recover`]. Every rank must call it.
    #[track_caller]
    fn recover<T: ?Sized + 's>(self, data: impl Handle<'s, T>) {
        self.any().recover_target(data.any().target());
    }

    /// As [`Scope::stage`].
    fn stage<R>(self, submit: impl FnOnce() -> R) -> R {
        let _stage = OpenStage::begin(self.any().graph());
        submit()
    }

    /// Captures the tasks that `submit` gives the recorder, as [`Scope::record`] does.
    ///
    /// A recording may have shared, device and deferred tasks. With device or deferred ones it is submitted
    /// anew in each iteration, which costs what submitting does. With shared ones, the iterations after the first
    /// few are planned where possible. A rank must record each task that concerns it in any iteration.
    fn record(self, submit: impl FnOnce(AnyScope<'_, 's>)) -> Recording<'s> {
        self.any().record_with(submit)
    }

    /// As [`Scope::replay`].
    #[track_caller]
    fn replay(self, recording: &Recording<'s>, times: u64) {
        self.any().replay_times(recording, times);
    }

    /// As [`Scope::inspect`]. Every rank must call it, and each gets the value.
    ///
    /// # Errors
    /// If the scope has failed on any rank, or a section's failure has spoiled the datum.
    #[track_caller]
    fn inspect<T: ?Sized + 's, R>(
        self,
        data: impl Handle<'s, T>,
        look: impl FnOnce(&T) -> R,
    ) -> Result<R, Error> {
        self.any().inspect_data(data.any(), look)
    }

    /// Waits for every task so far that uses `data`, and lends it in place to `change`. Later tasks see
    /// the change. Every rank must call it, and only the owner calls `change`.
    ///
    /// Other tasks go on. `change` may submit more, but one that uses `data` fails the scope.
    ///
    /// ```
    /// use neardag::Submit;
    ///
    /// let scope = neardag::Runtime::new()?.owned_scope()?;
    /// let x = scope.scratch::<u32>(3);
    /// scope.modify(x, |x| x.copy_from_slice(&[1, 2, 3]))?;
    /// scope.submit(x.write(), |x| x.reverse());
    /// assert_eq!(scope.inspect(x, <[u32]>::to_vec)?, [3, 2, 1]);
    /// # Ok::<(), neardag::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the scope has failed, or a section's failure has spoiled the datum.
    #[track_caller]
    fn modify<T: ?Sized + 's>(
        self,
        data: impl Handle<'s, T>,
        change: impl FnOnce(&mut T),
    ) -> Result<(), Error> {
        self.any().modify_data(data.any(), change).map(drop)
    }

    /// As [`Scope::fetch`]: it does not wait. Every rank must call it.
    #[track_caller]
    fn fetch<'a, T>(self, data: impl Handle<'s, T>) -> AnyTicket<'a, 's, T::Owned>
    where
        Self: 'a,
        T: ?Sized + ToOwned<Owned: Send> + Sync + 's,
    {
        self.any().fetch_data(data.any())
    }

    /// The rank that owns a datum now. A local datum's is this rank.
    #[track_caller]
    fn owner<T: ?Sized + 's>(self, data: impl Handle<'s, T>) -> usize {
        self.any().owner_of(data.any().target())
    }

    /// Sends `rank` a datum or a part ahead of its tasks, as [`SharedScope::copy_to`](crate::ranks::SharedScope::copy_to)
    /// does. It does nothing to a local datum.
    ///
    /// # Panics
    /// If there is no such rank.
    #[track_caller]
    fn copy_to<T: ?Sized + 's>(self, data: impl Handle<'s, T>, rank: usize) {
        if let Target::Shared(target) = data.any().target() {
            self.any().copy_operand_to(Operand { target, intent: Intent::Read(None) }, rank);
        }
    }

    /// Sends every rank a datum or a part, as [`SharedScope::broadcast`](crate::ranks::SharedScope::broadcast) does.
    /// Every rank must call it. It does nothing to a local datum.
    #[track_caller]
    fn broadcast<T: ?Sized + 's>(self, data: impl Handle<'s, T>) {
        if let Target::Shared(target) = data.any().target() {
            self.any().broadcast_operand(Operand { target, intent: Intent::Read(None) });
        }
    }

    /// As [`SharedScope::release`](crate::ranks::SharedScope::release). It does nothing to a local datum.
    #[track_caller]
    fn release<T: ?Sized + 's>(self, data: impl Handle<'s, T>) {
        self.any().release_target(data.any().target());
    }

    /// Makes another rank a datum's owner for the rest of the scope, and frees the old owner's copy once
    /// it has been sent. Every rank must call it. It does nothing to a local datum.
    ///
    /// The datum does not go back when the scope ends. Memory that was lent for it keeps the version that left.
    /// The scope fails if the datum is spoiled, or a recording is open.
    ///
    /// # Panics
    /// If there is no such rank.
    #[track_caller]
    fn move_for_good<T: ?Sized + 's>(self, data: impl Handle<'s, T>, rank: usize) {
        self.any().move_target(data.any().target(), rank, Stay::ForGood);
    }

    /// Has the time of each task that writes one of `data` added up from now on, for
    /// [`rebalance`](Self::rebalance). Every rank must call it.
    #[track_caller]
    fn time_tasks<T: ?Sized + 's>(self, data: &[impl Handle<'s, T>]) {
        let targets: Vec<_> = data.iter().map(|data| data.any().target()).collect();
        self.any().time_targets(&targets);
    }

    /// Waits for the tasks that write `data`, and [moves](Self::move_for_good) those data so that the
    /// ranks would have taken equally long. Every rank must call it, with the same data in the same order.
    ///
    /// Each rank gets one run of the list, so list neighbours together. The times are those since
    /// [`time_tasks`](Self::time_tasks) or the last call, of tasks on the data's owners. Nothing moves
    /// unless the busiest rank gains a tenth.
    ///
    /// # Errors
    /// If the scope has failed on any rank, or shared data are not being timed.
    #[track_caller]
    fn rebalance<T: ?Sized + 's>(self, data: &[impl Handle<'s, T>]) -> Result<Balance, Error> {
        let targets: Vec<_> = data.iter().map(|data| data.any().target()).collect();
        self.any().rebalance_targets(&targets)
    }
}

impl<'s> Submit<'s> for AnyScope<'_, 's> {
    #[inline(always)]
    fn any<'a>(self) -> AnyScope<'a, 's>
    where
        Self: 'a,
    {
        self
    }
}

impl<'s> Submit<'s> for &'s Scope<'s, '_> {
    #[inline(always)]
    fn any<'a>(self) -> AnyScope<'a, 's>
    where
        Self: 'a,
    {
        AnyScope::new(self, Route::default())
    }
}
