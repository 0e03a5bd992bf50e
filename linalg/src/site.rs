//! One way to submit a task, whether the scope is local or shared.
#![forbid(unsafe_code)]

use neardag::ranks::{Collection, Shared, SharedScope};
use neardag::{Data, Scope};

use crate::kernels::device::{OnDevice, Product};
use crate::parcel::Parcel;
use crate::{Error, Offload, Scalar};

/// A scope of either kind. Pass `&Scope` or `SharedScope`.
#[derive(Clone, Copy, Debug)]
pub struct Site<'s> {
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
pub(crate) enum Handle<'s, X: ?Sized> {
    Local(Data<'s, X>),
    Shared(Shared<'s, X>),
}

impl<X: ?Sized> Clone for Handle<'_, X> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<X: ?Sized> Copy for Handle<'_, X> {}

impl<'s, X: ?Sized> Handle<'s, X> {
    pub(crate) fn local(self) -> Option<Data<'s, X>> {
        if let Self::Local(data) = self { Some(data) } else { None }
    }

    pub(crate) fn shared(self) -> Option<Shared<'s, X>> {
        if let Self::Shared(data) = self { Some(data) } else { None }
    }
}

/// What a task uses, and where it runs.
#[derive(Default)]
pub(crate) struct Job<'s, T: Scalar> {
    pub(crate) name: &'static str,
    pub(crate) priority: usize,
    pub(crate) rank: usize,
    pub(crate) reads: Vec<Handle<'s, [T]>>,
    pub(crate) writes: Vec<Handle<'s, [T]>>,
    /// These are written too.
    pub(crate) parcels: Vec<Handle<'s, Parcel<T>>>,
    /// These are read, and each rank has its own.
    pub(crate) pivots: Vec<Data<'s, [usize]>>,
}

/// What its body gets.
pub(crate) struct Views<'t, T> {
    pub(crate) reads: Vec<&'t [T]>,
    pub(crate) writes: Vec<&'t mut [T]>,
    pub(crate) parcels: Vec<&'t mut Parcel<T>>,
    pub(crate) pivots: Vec<&'t [usize]>,
}

type Body<'s, T> = Box<dyn for<'t> FnOnce(Views<'t, T>) -> Result<(), Error> + Send + 's>;

/// Each of a list of handles as a local access or a shared one, in order.
macro_rules! either {
    ($handles:expr, $how:ident) => {
        $handles
            .iter()
            .map(|h| (h.local().map(|d| d.$how()), h.shared().map(|d| d.$how())))
            .collect::<Vec<_>>()
    };
}

macro_rules! local {
    ($handles:expr, $how:ident) => {
        $handles.iter().filter_map(|handle| Some(handle.local()?.$how())).collect::<Vec<_>>()
    };
}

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

    pub(crate) fn is(self, other: Self) -> bool {
        std::ptr::eq(self.local, other.local) && self.shared.is_some() == other.shared.is_some()
    }

    pub(crate) fn submit<T: Scalar>(
        self,
        job: Job<'s, T>,
        body: impl FnOnce(Views<'_, T>) + Send + 's,
    ) {
        self.try_submit(job, move |views| {
            body(views);
            Ok(())
        });
    }

    pub(crate) fn try_submit<T: Scalar>(
        self,
        job: Job<'s, T>,
        body: impl FnOnce(Views<'_, T>) -> Result<(), Error> + Send + 's,
    ) {
        self.launch(job, Box::new(body));
    }

    fn launch<T: Scalar>(self, job: Job<'s, T>, body: Body<'s, T>) {
        let priority = job.priority as i64;
        let pivots = job.pivots.iter().map(|p| p.read()).collect::<Vec<_>>();
        let Some(s) = self.shared else {
            let access = (
                local!(job.reads, read),
                local!(job.writes, write),
                local!(job.parcels, write),
                pivots,
            );
            let task = self.local.task(job.name).priority(priority);
            return task.try_submit(access, move |(reads, writes, parcels, pivots)| {
                let reads = reads.into_iter().collect();
                let writes = writes.into_iter().collect();
                body(Views {
                    reads,
                    writes,
                    parcels: parcels.into_iter().collect(),
                    pivots: pivots.into_iter().collect(),
                })
            });
        };
        let access = (
            either!(job.reads, read),
            either!(job.writes, write),
            either!(job.parcels, write),
            pivots,
        );
        let task = s.task(job.name).priority(priority).on_rank(job.rank);
        task.try_submit(access, move |(reads, writes, parcels, pivots)| {
            let reads = in_order(reads);
            let writes = in_order(writes);
            let parcels = in_order(parcels);
            body(Views { reads, writes, parcels, pivots: pivots.into_iter().collect() })
        });
    }

    /// Submits a job that reads two tiles and writes one, as `product` or else as `on_cpu`.
    pub(crate) fn submit_product<T: Scalar>(
        self,
        job: Job<'s, T>,
        device: OnDevice,
        product: Product<T>,
        on_cpu: impl FnOnce(&[T], &[T], &mut [T]) + Send + 's,
    ) {
        macro_rules! submit {
            ($task:expr, $kind:ident) => {{
                let tiles = [job.reads[0], job.reads[1], job.writes[0]];
                let [a, b, c] =
                    tiles.map(|tile| tile.$kind().expect("a routine has checked its matrices"));
                let task = $task
                    .priority(job.priority as i64)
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
            None => submit!(self.local.task(job.name), local),
            Some(s) => submit!(s.task(job.name).on_rank(job.rank), shared),
        }
    }

    /// Every rank must call this in the same order.
    pub(crate) fn parcels<T: Scalar>(self, name: &str) -> Parcels<'s, T> {
        let ranks = self.ranks() as u64;
        Parcels(self, self.shared.map(|s| s.values(name, move |key| (key % ranks) as usize)))
    }

    /// Lets a routine hold `bytes` of replicas and packed tiles, beyond what the scope holds now.
    pub(crate) fn allowance(self, bytes: usize) -> Allowance<'s> {
        // Below this, waiting would cost more than the memory is worth.
        const LEAST_BYTES: usize = 4 << 20;
        Allowance(self.local, self.local.memory().reserved_bytes + bytes.max(LEAST_BYTES) as u64)
    }
}

pub(crate) struct Allowance<'s>(&'s Scope<'s, 's>, u64);

impl Allowance<'_> {
    /// Waits until no more is held. Returns whether the scope goes on.
    pub(crate) fn wait(&self) -> bool {
        self.0.throttle(self.1);
        !self.0.has_failed()
    }
}

/// A supply of parcels, which start empty.
#[derive(Clone, Copy)]
pub(crate) struct Parcels<'s, T: Scalar>(Site<'s>, Option<Collection<'s, Parcel<T>>>);

impl<'s, T: Scalar> Parcels<'s, T> {
    /// A rank's parcel of this number. In a local scope it is a new one.
    pub(crate) fn get(self, number: usize, rank: usize) -> Handle<'s, Parcel<T>> {
        match self.1 {
            Some(all) => Handle::Shared(all.get((number * self.0.ranks() + rank) as u64)),
            None => Handle::Local(self.0.local.own(Parcel::default())),
        }
    }
}
