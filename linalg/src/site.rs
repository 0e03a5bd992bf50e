//! One way to submit a task, whether the scope is local or shared.
#![forbid(unsafe_code)]

use std::ops::ControlFlow;

use neardag::ranks::{Collection, Shared, SharedScope};
use neardag::{Data, Scope};

use crate::kernels::{DeviceProduct, OnDevice};
use crate::payload::RowPayload;
use crate::{Error, Offload, Scalar};

/// A scope of either kind. Pass `&Scope` or `SharedScope`.
#[derive(Clone, Copy, Debug)]
pub struct Site<'s> {
    /// This rank's scope, which a shared scope has too.
    pub(crate) local: &'s Scope<'s, 's>,
    pub(crate) shared: Option<SharedScope<'s, 's>>,
}

impl<'s> From<&'s Scope<'s, '_>> for Site<'s> {
    fn from(s: &'s Scope<'s, '_>) -> Self {
        Self { local: s.narrowed(), shared: None }
    }
}

impl<'s> From<SharedScope<'s, '_>> for Site<'s> {
    fn from(s: SharedScope<'s, '_>) -> Self {
        Self { shared: Some(s.narrowed()), ..s.local().into() }
    }
}

/// A datum of this rank's own, or one that all ranks can name.
pub(crate) enum DatumHandle<'s, X: ?Sized> {
    Local(Data<'s, X>),
    Shared(Shared<'s, X>),
}

impl<X: ?Sized> Clone for DatumHandle<'_, X> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<X: ?Sized> Copy for DatumHandle<'_, X> {}

impl<'s, X: ?Sized> DatumHandle<'s, X> {
    pub(crate) fn local(self) -> Option<Data<'s, X>> {
        if let Self::Local(data) = self { Some(data) } else { None }
    }

    pub(crate) fn shared(self) -> Option<Shared<'s, X>> {
        if let Self::Shared(data) = self { Some(data) } else { None }
    }
}

/// What a task uses, and where it runs.
#[derive(Default)]
pub(crate) struct TaskSpec<'s, T: Scalar> {
    pub(crate) name: &'static str,
    pub(crate) priority: usize,
    pub(crate) rank: usize,
    pub(crate) reads: Vec<DatumHandle<'s, [T]>>,
    pub(crate) writes: Vec<DatumHandle<'s, [T]>>,
    /// The payloads that the task writes.
    pub(crate) payloads: Vec<DatumHandle<'s, RowPayload<T>>>,
    /// The pivots that the task reads, of which each rank has its own copy.
    pub(crate) pivots: Vec<Data<'s, [usize]>>,
}

/// What a task's body gets: a view for each handle of its [`TaskSpec`], in order.
pub(crate) struct TileViews<'t, T> {
    pub(crate) reads: Vec<&'t [T]>,
    pub(crate) writes: Vec<&'t mut [T]>,
    pub(crate) payloads: Vec<&'t mut RowPayload<T>>,
    pub(crate) pivots: Vec<&'t [usize]>,
}

/// A task's body. It is boxed so that submission is compiled once for each scalar type.
type Body<'s, T> = Box<dyn for<'t> FnOnce(TileViews<'t, T>) -> Result<(), Error> + Send + 's>;

/// Each of a list of handles as a local access or a shared one, in order.
macro_rules! mixed_accesses {
    ($handles:expr, $how:ident) => {
        $handles
            .iter()
            .map(|h| (h.local().map(|d| d.$how()), h.shared().map(|d| d.$how())))
            .collect::<Vec<_>>()
    };
}

/// Each of a list of local handles as an access, in order.
macro_rules! local_accesses {
    ($handles:expr, $how:ident) => {
        $handles.iter().filter_map(|handle| Some(handle.local()?.$how())).collect::<Vec<_>>()
    };
}

/// The views of a list from `mixed_accesses!`, whether each is local or shared.
fn in_order<V>(views: impl IntoIterator<Item = (Option<V>, Option<V>)>) -> Vec<V> {
    views.into_iter().filter_map(|(local, shared)| local.or(shared)).collect()
}

impl<'s> Site<'s> {
    pub(crate) fn rank(self) -> usize {
        self.shared.map_or(0, SharedScope::rank)
    }

    pub(crate) fn ranks(self) -> usize {
        self.shared.map_or(1, SharedScope::size)
    }

    /// Whether both stand for one scope, and in the same way.
    pub(crate) fn is(self, other: Self) -> bool {
        std::ptr::eq(self.local, other.local) && self.shared.is_some() == other.shared.is_some()
    }

    pub(crate) fn submit<T: Scalar>(
        self,
        spec: TaskSpec<'s, T>,
        body: impl FnOnce(TileViews<'_, T>) + Send + 's,
    ) {
        self.try_submit(spec, move |views| {
            body(views);
            Ok(())
        });
    }

    pub(crate) fn try_submit<T: Scalar>(
        self,
        spec: TaskSpec<'s, T>,
        body: impl FnOnce(TileViews<'_, T>) -> Result<(), Error> + Send + 's,
    ) {
        self.submit_boxed(spec, Box::new(body));
    }

    fn submit_boxed<T: Scalar>(self, spec: TaskSpec<'s, T>, body: Body<'s, T>) {
        let priority = spec.priority as i64;
        let pivots = spec.pivots.iter().map(|p| p.read()).collect::<Vec<_>>();
        let Some(s) = self.shared else {
            let access = (
                local_accesses!(spec.reads, read),
                local_accesses!(spec.writes, write),
                local_accesses!(spec.payloads, write),
                pivots,
            );
            let task = self.local.task(spec.name).priority(priority);
            return task.try_submit(access, move |(reads, writes, payloads, pivots)| {
                let reads = reads.into_iter().collect();
                let writes = writes.into_iter().collect();
                body(TileViews {
                    reads,
                    writes,
                    payloads: payloads.into_iter().collect(),
                    pivots: pivots.into_iter().collect(),
                })
            });
        };
        let access = (
            mixed_accesses!(spec.reads, read),
            mixed_accesses!(spec.writes, write),
            mixed_accesses!(spec.payloads, write),
            pivots,
        );
        let task = s.task(spec.name).priority(priority).on_rank(spec.rank);
        task.try_submit(access, move |(reads, writes, payloads, pivots)| {
            let reads = in_order(reads);
            let writes = in_order(writes);
            let payloads = in_order(payloads);
            body(TileViews { reads, writes, payloads, pivots: pivots.into_iter().collect() })
        });
    }

    /// Submits a task that reads two tiles and writes one. It runs as `product` on the device, or
    /// as `on_cpu` on a worker.
    pub(crate) fn submit_product<T: Scalar>(
        self,
        spec: TaskSpec<'s, T>,
        device: OnDevice,
        product: DeviceProduct<T>,
        on_cpu: impl FnOnce(&[T], &[T], &mut [T]) + Send + 's,
    ) {
        macro_rules! submit {
            ($task:expr, $kind:ident) => {{
                let tiles = [spec.reads[0], spec.reads[1], spec.writes[0]];
                let [a, b, c] =
                    tiles.map(|tile| tile.$kind().expect("a routine has checked its matrices"));
                let task = $task
                    .priority(spec.priority as i64)
                    .device()
                    .scratch(device.scratch_bytes(&product));
                if device.offload == Offload::All { task.whenever_it_fits() } else { task }
                    .submit_either(
                        (a.read(), b.read(), c.write()),
                        move |(a, b, c)| {
                            on_cpu(a, b, c);
                            Ok(())
                        },
                        move |queue, (a, b, c)| device.multiply(queue, &product, [a, b, c]),
                    );
            }};
        }
        match self.shared {
            None => submit!(self.local.task(spec.name), local),
            Some(s) => submit!(s.task(spec.name).on_rank(spec.rank), shared),
        }
    }

    /// Declares a set of payloads. Every rank must declare the same sets in the same order.
    pub(crate) fn payloads<T: Scalar>(self, name: &str) -> RowPayloads<'s, T> {
        let ranks = self.ranks() as u64;
        // A key's remainder is its owner; see `RowPayloads::get`.
        let shared = self.shared.map(|s| s.values(name, move |key| (key % ranks) as usize));
        RowPayloads { site: self, shared }
    }

    /// A throttle that lets a routine hold `bytes` of replicas and packed tiles, beyond what the
    /// scope holds now.
    pub(crate) fn throttle(self, bytes: usize) -> MemoryThrottle<'s> {
        // Below this, waiting would cost more than the memory is worth.
        const LEAST_BYTES: usize = 4 << 20;
        let limit_bytes = self.local.memory().reserved_bytes + bytes.max(LEAST_BYTES) as u64;
        MemoryThrottle { scope: self.local, limit_bytes }
    }
}

/// Keeps a routine's submission from running so far ahead that its temporary data pile up.
pub(crate) struct MemoryThrottle<'s> {
    scope: &'s Scope<'s, 's>,
    limit_bytes: u64,
}

impl MemoryThrottle<'_> {
    /// Waits until the scope holds no more than the limit. Breaks if the scope has failed, since
    /// further tasks would only be skipped.
    pub(crate) fn wait(&self) -> ControlFlow<()> {
        self.scope.throttle(self.limit_bytes);
        if self.scope.has_failed() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }
}

/// A supply of payloads, which start empty.
#[derive(Clone, Copy)]
pub(crate) struct RowPayloads<'s, T: Scalar> {
    site: Site<'s>,
    /// In a shared scope, the collection that the payloads belong to.
    shared: Option<Collection<'s, RowPayload<T>>>,
}

impl<'s, T: Scalar> RowPayloads<'s, T> {
    /// A rank's payload of this number. In a local scope each call makes a new payload.
    pub(crate) fn get(self, number: usize, rank: usize) -> DatumHandle<'s, RowPayload<T>> {
        match self.shared {
            Some(all) => DatumHandle::Shared(all.get((number * self.site.ranks() + rank) as u64)),
            None => DatumHandle::Local(self.site.local.own(RowPayload::default())),
        }
    }
}
