//! A scope that is a value. U1 and U2 are in `any::scope`.

use std::borrow::Cow;
use std::cell::Cell;
use std::fmt;
use std::marker::PhantomData;
use std::ops::DerefMut;
use std::sync::Arc;

use neardag_comm::protocol::Datum;

use super::any::scope::{AnyScope, Route};
use super::any::submit::Submit;
use super::any::task::{AnyTask, FnOnceBody, View};
use super::instance::Instance;
use super::ranks::access::SharedAccess;
use super::ranks::group::Group;
use super::ranks::handle::Shared;
use super::runtime::Runtime;
use super::scope::Scope;
use crate::engines::ranks::codec::Shareable;
use crate::engines::ranks::shared_graph::{MakeMaster, SharedGraph, no_such_owner};
use crate::engines::ranks::shared_use::SharedDatum;
use crate::engines::ranks::{calls, group};
use crate::graph::data;
use crate::graph::handle::Data;
use crate::graph::owner::Owner;
use crate::kernel::scope_state::ScopeState;
use crate::memory::payload::Payload;
use crate::support::arena::Stable;
use crate::support::boxed::Boxed;
use crate::support::error::{Error, ErrorKind};
use crate::support::plain::Plain;
use crate::support::platform;
use crate::workers::worker::Worker;

/// A scope that a struct can hold, with its data, recordings, replicas and device copies, from one call
/// to the next. Most of its methods are those of [`Submit`].
///
/// It owns its data, and its bodies are `'static`. Workers run its tasks while the host does something else,
/// and the host's BLAS has its threads whenever no task is pending. It can move between threads, and keeps
/// its runtime's threads alive.
///
/// ```
/// use neardag::{Data, OwnedScope, Recording, Runtime, Submit};
///
/// struct Doubler {
///     scope: OwnedScope,
///     x: Data<'static, [f64]>,
///     step: Recording<'static>,
/// }
///
/// impl Doubler {
///     fn new(rt: &Runtime, x: Vec<f64>) -> Result<Self, neardag::Error> {
///         let scope = rt.owned_scope()?;
///         let x = scope.adopt(x);
///         let parts = scope.split(x, 2);
///         let step = scope.record(|r| {
///             for part in parts {
///                 r.submit(part.write(), |part| part.iter_mut().for_each(|x| *x *= 2.0));
///             }
///         });
///         Ok(Self { scope, x, step })
///     }
///
///     fn step(&mut self) -> Result<f64, neardag::Error> {
///         self.scope.replay(&self.step, 1);
///         self.scope.inspect(self.x, |x| x.iter().sum())
///     }
/// }
///
/// let mut doubler = Doubler::new(&Runtime::new()?, vec![1.0; 5])?;
/// assert_eq!((doubler.step()?, doubler.step()?), (10.0, 20.0));
/// # Ok::<(), neardag::Error>(())
/// ```
///
/// A failure outside any [section](Submit::section) is for good: later tasks are dropped, and each wait
/// gives the error. So is a handle or a recording of another owned scope, and a wait from inside a task.
///
/// Dropping the scope waits for its tasks, as [`end`](Self::end) does; a failure that `wait` has
/// not given then becomes one of the runtime's warnings. Leaking it is sound.
pub struct OwnedScope {
    /// `None` only while the scope ends.
    open: Option<Open>,
}

struct Open {
    /// The local scope, which points to the owner's graph (U2).
    local: Scope<'static, 'static>,
    /// A local scope has a group of one.
    shared: Boxed<SharedGraph>,
    owner: Owner,
    /// Whether `wait` has returned the scope's failure.
    is_failure_known: Cell<bool>,
    instance: Arc<Instance>,
}

// SAFETY: the graph and its shared side are the scope's alone, and all that they hold of the program's is
// `Send`. Nothing that borrows them is left while the scope moves (U2).
unsafe impl Send for Open {}

impl Runtime {
    /// Opens a scope that lasts until it is dropped.
    ///
    /// # Errors
    /// In a forked child.
    pub fn owned_scope(&self) -> Result<OwnedScope, Error> {
        OwnedScope::open(self, |_| Ok(SharedGraph::alone()))
    }
}

impl Group<'_> {
    /// Opens an owned scope on every rank of the group, each of which must call this. It counts among the
    /// group's [scopes](Self::scope), and others may open and end while it lasts.
    ///
    /// A wait for such a scope, and its end, need every rank. So ranks that hold several must wait for them and end
    /// them in the same order, or else from different threads.
    ///
    /// # Errors
    /// In a forked child.
    pub fn owned_scope(&self) -> Result<OwnedScope, Error> {
        OwnedScope::open(self.runtime(), |state| self.membership.open_scope(state))
    }
}

impl OwnedScope {
    fn open(
        rt: &Runtime,
        share: impl FnOnce(Stable<ScopeState>) -> Result<SharedGraph, Error>,
    ) -> Result<Self, Error> {
        let instance = Arc::clone(&rt.instance);
        let owner = Owner::open(instance.services(), &instance.spare_graphs)?;
        let shared = share(owner.graph().submitter.scope()).expect("an owned scope is not nested");
        // SAFETY: U2; the graph stays where it is until the owner ends, and what is `'static` outlives that.
        let local = unsafe { Scope::new(&*std::ptr::from_ref(owner.graph()), None) };
        let open = Open {
            local,
            shared: Boxed::new(shared),
            owner,
            is_failure_known: Cell::new(false),
            instance,
        };
        Ok(Self { open: Some(open) })
    }

    #[inline(always)]
    fn parts(&self) -> &Open {
        self.open.as_ref().expect("the scope is open until it is dropped")
    }

    /// Starts to describe a task with a name, whose body runs once.
    #[inline(always)]
    #[track_caller]
    pub fn task(&self, name: impl Into<Cow<'static, str>>) -> AnyTask<'_, 'static, FnOnceBody> {
        Submit::task(self, name).once()
    }

    /// As [`Submit::submit`], with a body that runs once.
    #[inline]
    #[track_caller]
    pub fn submit<A: SharedAccess<'static>, F>(&self, access: A, body: F)
    where
        F: for<'t> FnOnce(View<'static, 't, A>) + Send + 'static,
    {
        self.task("").submit(access, body);
    }

    /// As [`Submit::try_submit`], with a body that runs once.
    #[inline]
    #[track_caller]
    pub fn try_submit<A: SharedAccess<'static>, F, E>(&self, access: A, body: F)
    where
        F: for<'t> FnOnce(View<'static, 't, A>) -> Result<(), E> + Send + 'static,
        E: Into<Box<dyn std::error::Error + Send + Sync>>,
    {
        self.task("").try_submit(access, body);
    }

    /// Gives the scope a `Vec`, a [`Buffer`](crate::Buffer) or a `Box`, whose contents become a datum where
    /// they are. It counts against the budget, and is dropped as [scratch](Submit::scratch) data would be.
    #[track_caller]
    pub fn adopt<P: DerefMut<Target: Send> + Send + 'static>(
        &self,
        holder: P,
    ) -> Data<'static, P::Target> {
        let owner = &self.parts().owner;
        let _call = owner.call();
        // SAFETY: T3; the holder borrows nothing.
        Data::new(unsafe { data::adopt(owner.graph(), holder, P::deref_mut) })
    }

    /// As [`SharedScope::slices`](crate::ranks::SharedScope::slices).
    pub fn slices<T: Plain>(
        &self,
        name: &str,
        owner: impl Fn(u64) -> usize + Send + Sync + 'static,
        len: impl Fn(u64) -> usize + Send + Sync + 'static,
    ) -> OwnedCollection<[T]> {
        self.collection(name, Arc::new(move |key| (owner(key), len(key))), data::scratch::<T>)
    }

    /// As [`SharedScope::values`](crate::ranks::SharedScope::values).
    pub fn values<T: Payload + Default + Sync + 'static>(
        &self,
        name: &str,
        owner: impl Fn(u64) -> usize + Send + Sync + 'static,
    ) -> OwnedCollection<T> {
        self.collection(name, Arc::new(move |key| (owner(key), 0)), |graph, _| {
            data::own_default::<T>(graph)
        })
    }

    /// `make_master` must give a slot that holds a `T`.
    fn collection<T: ?Sized + Shareable>(
        &self,
        name: &str,
        describe: Arc<DescribeKey>,
        make_master: MakeMaster,
    ) -> OwnedCollection<T> {
        let shared = self.parts().shared();
        let number = shared.add_collection(name, T::CODEC, make_master);
        OwnedCollection {
            scope: shared.id,
            ranks: shared.size,
            number,
            name: name.into(),
            describe,
            invariant: PhantomData,
        }
    }

    /// Waits for every task so far. Data stay where they are: on their ranks, and on the device. In a
    /// shared scope every rank must call it.
    ///
    /// # Errors
    /// If the scope has failed on any rank; or with a section's failure that the program has not been given.
    #[track_caller]
    pub fn wait(&self) -> Result<(), Error> {
        let open = self.parts();
        let _call = open.owner.call();
        let result = self.any().wait_for_tasks();
        open.is_failure_known.set(result.is_err() && open.local.has_failed());
        result
    }

    /// Ends the scope early, as [`Scope::cancel`] does.
    pub fn cancel(&self) {
        self.canceller().cancel();
    }

    /// Waits for every task, and drops what the scope owns. In a shared scope every rank must call it, or
    /// drop the scope.
    ///
    /// # Errors
    /// As [`wait`](Self::wait). Inside a task the scope cannot be waited for, and ends on a thread of its own.
    pub fn end(mut self) -> Result<(), Error> {
        let open = self.open.take().expect("the scope is open until it is dropped");
        if is_inside_a_task() {
            open.end_elsewhere();
            return Err(Error::new(
                ErrorKind::Misuse,
                "an owned scope cannot be waited for from inside a task",
            ));
        }
        open.end()
    }
}

/// Whether the calling code is a task's. That may be one of an owned scope's own, or have the only worker.
#[inline]
pub fn is_inside_a_task() -> bool {
    platform::is_runtime_thread() || Worker::with_any(|worker| worker.is_some())
}

impl Open {
    #[inline(always)]
    fn shared(&self) -> Stable<SharedGraph> {
        // SAFETY: A1; the tables are dropped only after the graph has ended.
        unsafe { Stable::new(&*self.shared.as_raw()) }
    }

    fn end(self) -> Result<(), Error> {
        let shared = self.shared();
        let Self { owner, instance, shared: tables, .. } = self;
        if let Err(forked) = instance.check_process() {
            // The parent's threads may have held any lock.
            std::mem::forget((owner, tables, instance));
            return Err(forked);
        }
        let call = owner.call();
        calls::end(owner.graph(), &shared);
        drop(call);
        let result = owner.end(&instance.spare_graphs);
        group::close_scope(&shared, result.as_ref().err());
        result
    }

    fn end_and_warn(self) {
        let instance = Arc::clone(&self.instance);
        let is_known = self.is_failure_known.get();
        if let Err(error) = self.end()
            && !is_known
            && !matches!(error.kind(), ErrorKind::Forked | ErrorKind::Cancelled)
        {
            instance
                .services
                .team
                .warnings
                .add(format!("an owned scope was dropped that had failed: {error}"));
        }
    }

    fn end_elsewhere(self) {
        // If the system refuses a thread, the scope must be leaked and not dropped.
        let open = std::mem::ManuallyDrop::new(self);
        let end = move || std::mem::ManuallyDrop::into_inner(open).end_and_warn();
        _ = std::thread::Builder::new().name("neardag-end".into()).spawn(end);
    }
}

impl Drop for OwnedScope {
    fn drop(&mut self) {
        let Some(open) = self.open.take() else { return };
        if std::thread::panicking() && open.instance.check_process().is_ok() {
            open.local.canceller().cancel_because("the thread that had the scope panicked");
        }
        if is_inside_a_task() { open.end_elsewhere() } else { open.end_and_warn() }
    }
}

impl Submit<'static> for &OwnedScope {
    #[inline(always)]
    fn any<'a>(self) -> AnyScope<'a, 'static>
    where
        Self: 'a,
    {
        let open = self.parts();
        // SAFETY: U2; the result is used only for `'a`.
        let local: &'static Scope<'static, 'static> = unsafe { &*std::ptr::from_ref(&open.local) };
        AnyScope::new(
            local,
            Route { shared: Some(open.shared()), owner: Some(&open.owner), recording: None },
        )
    }
}

impl fmt::Debug for OwnedScope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OwnedScope").field("failed", &self.has_failed()).finish_non_exhaustive()
    }
}

/// Gives a key's owner and length.
type DescribeKey = dyn Fn(u64) -> (usize, usize) + Send + Sync;

/// Shared data of one type in an [`OwnedScope`], each with a key and an owner. To fill a datum, use a
/// task or [`Submit::modify`].
pub struct OwnedCollection<T: ?Sized> {
    scope: u64,
    ranks: u32,
    number: u32,
    name: Arc<str>,
    describe: Arc<DescribeKey>,
    invariant: PhantomData<fn(*mut T) -> *mut T>,
}

impl<T: ?Sized> OwnedCollection<T> {
    /// The datum of a key. This costs nothing but the collection's functions.
    ///
    /// # Panics
    /// If its owner is no rank of the group.
    #[inline]
    #[track_caller]
    pub fn get(&self, key: u64) -> Shared<'static, T> {
        let (owner, len) = (self.describe)(key);
        if owner >= self.ranks as usize {
            no_such_owner(owner, self.ranks, &self.name, key);
        }
        let datum = Datum { collection: self.number, key };
        Shared::new(SharedDatum { datum, home: owner as u32, len, part: None, scope: self.scope })
    }
}

impl<T: ?Sized> Clone for OwnedCollection<T> {
    fn clone(&self) -> Self {
        Self { name: Arc::clone(&self.name), describe: Arc::clone(&self.describe), ..*self }
    }
}

impl<T: ?Sized> fmt::Debug for OwnedCollection<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OwnedCollection").finish_non_exhaustive()
    }
}
