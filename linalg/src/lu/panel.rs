//! Factors a column of tiles with partial pivoting, in one task on the rank of its first tile.
#![forbid(unsafe_code)]

use neardag::{Handle, Submit};

use super::pivots::LentPivots;
use crate::cuda_task::CudaPart;
use crate::kernels::cuda::panel_scratch_values;
use crate::kernels::{OnDevice, RowSwaps, stacked};
use crate::layout::Layout;
use crate::site::RowPayloads;
use crate::task::TaskSpec;
use crate::update::critical_priority;
use crate::{Error, Kernels, Scalar, Tiles};

/// What partial pivoting does about a column that has no pivot.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ZeroPivot {
    Fails,
    /// The factorisation goes on, as LAPACK's does, and leaves a zero on the diagonal of `U`.
    Stays,
}

/// What a panel's task knows.
#[derive(Clone, Copy)]
struct Panel<T: Scalar> {
    kernels: Kernels<T>,
    zero_pivot: ZeroPivot,
    layout: Layout,
    k: usize,
}

impl<T: Scalar> Panel<T> {
    fn rows(self) -> Vec<usize> {
        (self.k..self.layout.tile_rows).collect()
    }

    fn first_row(self) -> usize {
        self.k * self.layout.tile
    }

    /// The task's outcome, given the first of its columns whose pivot is zero.
    fn outcome(self, zero_col: Option<usize>) -> Result<(), Error> {
        match zero_col.filter(|_| self.zero_pivot == ZeroPivot::Fails) {
            Some(col) => Err(Error::Singular { col: self.first_row() + col }),
            None => Ok(()),
        }
    }

    /// Factors the `tiles` on the CPU, and gives `keep` their swaps, as rows of the whole.
    fn factor(self, tiles: Vec<&mut [T]>, keep: impl FnOnce(Vec<usize>)) -> Result<(), Error> {
        let tiles = (self.k..).zip(tiles).map(|(i, tile)| self.layout.view_mut((i, self.k), tile));
        let lu = stacked(&mut tiles.collect::<Vec<_>>(), |panel| {
            self.kernels.lu(panel, RowSwaps::PartialPivoting)
        });
        keep(lu.swaps.into_iter().map(|row| self.first_row() + row).collect());
        self.outcome(lu.zero_pivot)
    }

    /// The task, for a rank that has the whole column. It writes that rank's own copy of the swaps.
    fn submit_to_device<'s>(
        self,
        device: OnDevice,
        a: &Tiles<'s, T>,
        spec: TaskSpec<'s, T>,
        pivots: &LentPivots<'s>,
    ) {
        let Self { layout, k, .. } = self;
        let scratch_values =
            panel_scratch_values(spec.writes.len(), layout.tile, layout.cols_of(k).len());
        let mut on_cuda = CudaPart::new(device, scratch_values, move |views| {
            let tiles = views.column(layout, &self.rows(), k, &views.writes);
            let swaps = views.chosen.expect("the task writes its swaps");
            Ok(self.outcome(views.cuda.lu(&tiles, self.first_row(), swaps)?)?)
        });
        on_cuda.chosen = Some(pivots.steps[k]);
        a.site.submit_either(
            spec,
            on_cuda,
            Box::new(move |views, chosen| {
                self.factor(views.writes, |swaps| {
                    chosen.expect("the task writes its swaps").copy_from_slice(&swaps)
                })
            }),
        );
    }
}

/// Factors the `k`th column of tiles, and makes its swaps every rank's. Every rank must call it.
pub(super) fn factor_panel<'s, T: Scalar>(
    kernels: Kernels<T>,
    zero_pivot: ZeroPivot,
    (a, k): (&Tiles<'s, T>, usize),
    pivots: &LentPivots<'s>,
    proposals: RowPayloads<'s, T>,
) {
    let panel = Panel { kernels, zero_pivot, layout: a.layout, k };
    let priority = critical_priority(a.layout.steps(), k);
    let rows = panel.rows();
    let spec = || TaskSpec { writes: a.column(&rows, k), ..a.spec("getrf", priority, (k, k)) };
    let device = kernels.cuda().filter(|_| a.grid.rows == 1);
    if let Some(device) = device.filter(|_| a.owns((k, k))) {
        panel.submit_to_device(device, a, spec(), pivots);
        if a.site.size() == 1 {
            return;
        }
    }
    let chosen = proposals.get(k, a.owner((k, k)));
    if device.is_some() && a.owns((k, k)) {
        let task = a.site.task("offer pivots").priority(priority as i64).on_rank(a.site.rank());
        task.submit((pivots.steps[k].read(), chosen.write()), |(own, chosen)| {
            chosen.rows = own.to_vec()
        });
    } else if rows.iter().any(|&i| a.owns((i, k))) {
        a.site.try_submit_on_tiles(
            TaskSpec { payloads: vec![chosen], ..spec() },
            move |mut views| panel.factor(views.writes, |swaps| views.payloads[0].rows = swaps),
        );
    }
    pivots.publish(k, chosen, priority);
}
