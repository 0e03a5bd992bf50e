//! A task on tiles, in one shape for all routines, so that submission is compiled once for each scalar type.
#![forbid(unsafe_code)]

use neardag::{AnyData, AnyTask, Data, Handle, Submit};

use crate::kernels::{DeviceProduct, OnDevice};
use crate::payload::RowPayload;
use crate::{Error, Offload, Scalar, Site};

/// What a task uses, and where it runs.
#[derive(Default)]
pub(crate) struct TaskSpec<'s, T: Scalar> {
    pub(crate) name: &'static str,
    pub(crate) priority: usize,
    pub(crate) rank: usize,
    pub(crate) reads: Vec<AnyData<'s, [T]>>,
    pub(crate) writes: Vec<AnyData<'s, [T]>>,
    /// The payloads that the task writes.
    pub(crate) payloads: Vec<AnyData<'s, RowPayload<T>>>,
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

type Body<'s, T> = Box<dyn for<'t> Fn(TileViews<'t, T>) -> Result<(), Error> + Send + Sync + 's>;

impl<'s, T: Scalar> TaskSpec<'s, T> {
    #[track_caller]
    pub(crate) fn task(&self, site: Site<'s>) -> AnyTask<'s, 's> {
        site.task(self.name).priority(self.priority as i64).on_rank(self.rank)
    }
}

impl<'s> Site<'s> {
    pub(crate) fn submit_on_tiles<T: Scalar>(
        self,
        spec: TaskSpec<'s, T>,
        body: impl Fn(TileViews<'_, T>) + Send + Sync + 's,
    ) {
        self.try_submit_on_tiles(spec, move |views| {
            body(views);
            Ok(())
        });
    }

    pub(crate) fn try_submit_on_tiles<T: Scalar>(
        self,
        spec: TaskSpec<'s, T>,
        body: impl Fn(TileViews<'_, T>) -> Result<(), Error> + Send + Sync + 's,
    ) {
        self.submit_boxed(spec, Box::new(body));
    }

    fn submit_boxed<T: Scalar>(self, spec: TaskSpec<'s, T>, body: Body<'s, T>) {
        let access = (
            spec.reads.iter().map(|tile| tile.read()).collect::<Vec<_>>(),
            spec.writes.iter().map(|tile| tile.write()).collect::<Vec<_>>(),
            spec.payloads.iter().map(|payload| payload.write()).collect::<Vec<_>>(),
            spec.pivots.iter().map(|pivots| pivots.read()).collect::<Vec<_>>(),
        );
        spec.task(self).try_submit(access, move |(reads, writes, payloads, pivots)| {
            body(TileViews {
                reads: reads.collect(),
                writes: writes.collect(),
                payloads: payloads.collect(),
                pivots: pivots.collect(),
            })
        });
    }

    /// Submits a task that reads two tiles and writes one. It runs as `product` on the device, or
    /// as `on_cpu` on a worker.
    pub(crate) fn submit_product<T: Scalar>(
        self,
        spec: TaskSpec<'s, T>,
        device: OnDevice,
        product: DeviceProduct<T>,
        on_cpu: impl Fn(&[T], &[T], &mut [T]) + Clone + Send + 's,
    ) {
        let task = spec.task(self).device().scratch(device.scratch_bytes(&product));
        let task = if device.offload == Offload::All { task.whenever_it_fits() } else { task };
        task.submit_either(
            (spec.reads[0].read(), spec.reads[1].read(), spec.writes[0].write()),
            move |(a, b, c)| {
                on_cpu(a, b, c);
                Ok(())
            },
            move |queue, (a, b, c)| device.multiply(queue, &product, [a, b, c]),
        );
    }
}
