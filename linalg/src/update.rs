//! Adds the product of a column of tiles and a row of tiles to a matrix. Every routine but QR spends
//! its time here.
//!
//! A BLAS packs both operands in every call. Here each tile of the column is packed once, by a task of
//! its own. One task then updates a run of tiles below each other, and packs their tile of the row.
#![forbid(unsafe_code)]

use std::collections::BTreeMap;
use std::ops::Range;

use neardag::Data;
use neardag::{AnyData, Submit};

use crate::kernels::{self, DeviceProduct, NARROW, OnDevice, Pattern, RightOperand};
use crate::layout::At;
use crate::task::TaskSpec;
use crate::{Kernels, Op, Scalar, Tiles, Triangle};

/// The most tiles in a run.
const LONGEST_RUN: usize = 8;
/// Runs are shortened until each worker gets this many tasks.
const TASKS_PER_WORKER: usize = 6;

/// `c += alpha op(left)[:, k] op(right)[k, :]`, in tiles.
pub(crate) struct Update<'a, 's, T: Scalar> {
    pub(crate) kernels: Kernels<T>,
    pub(crate) alpha: T,
    pub(crate) left: (Op, &'a Tiles<'s, T>),
    pub(crate) right: (Op, &'a Tiles<'s, T>),
    pub(crate) k: usize,
    pub(crate) c: &'a Tiles<'s, T>,
    /// The triangle that is updated, unless all of the target is.
    pub(crate) part: Option<Triangle>,
    /// In a factorisation, what gives the update's tasks their priorities.
    pub(crate) look_ahead: Option<LookAhead>,
}

/// Lets the next step of a factorisation start before the update of this step has ended.
#[derive(Clone, Copy)]
pub(crate) struct LookAhead {
    /// The number of steps in the factorisation.
    pub(crate) steps: usize,
    /// The column of tiles that the next step waits for.
    pub(crate) next_col: usize,
    /// What is added to every priority.
    pub(crate) floor: usize,
}

impl LookAhead {
    /// For step `k` of `steps`, which the next follows at once.
    pub(crate) fn after(k: usize, steps: usize) -> Self {
        Self { steps, next_col: k + 1, floor: 0 }
    }
}

/// The priority of a task of step `k`, out of `steps`, that the next step does not wait for. Older
/// steps come first.
pub(crate) fn trailing_priority(steps: usize, k: usize) -> usize {
    debug_assert!(k < steps);
    steps - k
}

/// The priority of a task of step `k` that the next step waits for. It is above every trailing one.
pub(crate) fn critical_priority(steps: usize, k: usize) -> usize {
    steps + trailing_priority(steps, k)
}

/// An update that is being submitted tile by tile. Dropping it submits the last run, and discards
/// the packed tiles.
pub(crate) struct Runs<'a, 's, T: Scalar> {
    update: Update<'a, 's, T>,
    /// The most tiles in a run.
    longest: usize,
    /// The packed tiles of the left operand, by their row.
    packed: BTreeMap<usize, Data<'s, [T]>>,
    /// The rows of the tiles in the run so far.
    run_rows: Vec<usize>,
    run_col: usize,
}

impl<'a, 's, T: Scalar> Update<'a, 's, T> {
    /// The update of all of `c`, for the first `k`.
    pub(crate) fn new(
        kernels: Kernels<T>,
        alpha: T,
        left: (Op, &'a Tiles<'s, T>),
        right: (Op, &'a Tiles<'s, T>),
        c: &'a Tiles<'s, T>,
    ) -> Self {
        Self { kernels, alpha, left, right, k: 0, c, part: None, look_ahead: None }
    }

    /// Whether the target has too few columns for packing or a device to pay.
    fn is_narrow(&self) -> bool {
        self.c.cols() < NARROW
    }

    /// The priority of a task for the `j`th column of tiles; or with `None`, for all columns.
    fn priority(&self, j: Option<usize>) -> usize {
        let Some(LookAhead { steps, next_col, floor }) = self.look_ahead else { return 0 };
        if j.is_none_or(|j| j == next_col) {
            floor + critical_priority(steps, self.k)
        } else {
            floor + trailing_priority(steps, self.k)
        }
    }

    /// Starts to submit the update tile by tile, for about `tiles` tiles of this rank's own.
    pub(crate) fn in_runs(self, tiles: usize) -> Runs<'a, 's, T> {
        let packs = self.kernels.packing().is_some() && !self.is_narrow();
        let longest = (tiles / (TASKS_PER_WORKER * self.c.site.workers())).clamp(1, LONGEST_RUN);
        Runs {
            longest: if packs { longest } else { 1 },
            update: self,
            packed: BTreeMap::new(),
            run_rows: Vec::new(),
            run_col: 0,
        }
    }

    /// Updates these rows and columns of tiles. Every rank must call it.
    pub(crate) fn submit(self, rows: Range<usize>, cols: Range<usize>) {
        let Self { left, right, k, c, part, .. } = self;
        let grid = self.c.grid;
        if self.is_narrow() && c.tile_cols() == 1 && part.is_none() && !cols.is_empty() {
            return self.submit_at_left(rows);
        }
        let rows_in = |j| kernels::rows_in(part, j, rows.clone());
        let cols_in =
            |i| kernels::rows_in(part.map(|part| part.after(Op::Transposed)), i, cols.clone());
        // Each operand tile goes to the ranks that update from it. Its guard has a key for sorting:
        // whether it is of a second matrix, and its position.
        let along = |i| {
            let at = left.0.apply((i, k));
            let ranks = cols_in(i).take(grid.cols).map(|j| c.owner((i, j)));
            ((false, at), left.1.share(at, ranks))
        };
        let down = |j| {
            let at = right.0.apply((k, j));
            let ranks = rows_in(j).take(grid.rows).map(|i| c.owner((i, j)));
            ((!right.1.is(left.1), at), right.1.share(at, ranks))
        };
        let mut replicas: Vec<_> = rows.clone().map(along).chain(cols.clone().map(down)).collect();
        // A tile can be in both lists, and all its holders must release it at the same point.
        replicas.sort_by_key(|&(key, _)| key);
        let mut runs =
            self.in_runs(rows.len() * cols.len() / grid.size() / (1 + usize::from(part.is_some())));
        for j in c.own_cols(cols.clone()) {
            for i in c.own_rows(rows_in(j)) {
                runs.add((i, j));
            }
        }
    }

    /// Updates a narrow target on the ranks that own the left operand, since a few columns are less
    /// to move than the tiles that they are multiplied by.
    fn submit_at_left(self, rows: Range<usize>) {
        let at = |i| self.left.1.owner(self.left.0.apply((i, self.k)));
        let _replicas = self.right.1.share(self.right.0.apply((self.k, 0)), rows.clone().map(at));
        for i in rows.filter(|&i| at(i) == self.c.site.rank() || self.c.owns((i, 0))) {
            self.submit_run(at(i), vec![i], 0, None);
        }
    }

    /// Submits the update of one tile, which may run on the device. Nothing is packed for the
    /// device, so its runs have one tile.
    fn submit_to_device(&self, device: OnDevice, spec: TaskSpec<'s, T>, (i, j): At) {
        let Self { kernels, alpha, k, c, left, right, .. } = *self;
        let ops = [left.0, right.0];
        let layouts = [left.1.layout, right.1.layout, c.layout];
        let at = [ops[0].apply((i, k)), ops[1].apply((k, j)), (i, j)];
        let (rows, terms) =
            ops[0].apply((layouts[0].rows_of(at[0].0).len(), layouts[0].cols_of(at[0].1).len()));
        let strides = [0, 1, 2].map(|tile| layouts[tile].stride(at[tile].0));
        let written = self.part.filter(|_| i == j);
        let product = DeviceProduct {
            rows,
            cols: c.layout.cols_of(j).len(),
            terms,
            alpha,
            ops,
            strides,
            written,
        };
        c.site.submit_product(spec, device, product, move |a, b, c| {
            let a = layouts[0].view(at[0], a);
            let b = layouts[1].view(at[1], b);
            RightOperand::new(None, alpha, (ops[1], b)).add(
                kernels,
                (ops[0], a),
                layouts[2].view_mut(at[2], c),
                Pattern::writing(written),
            );
        });
    }

    /// Submits one task that updates the tiles in `rows` of the `j`th column. `packed` has a packed
    /// left tile for each; without those, the run has one tile.
    fn submit_run(
        &self,
        rank: usize,
        rows: Vec<usize>,
        j: usize,
        packed: Option<Vec<AnyData<'s, [T]>>>,
    ) {
        let Self {
            kernels,
            alpha,
            k,
            c,
            part,
            left: (left_op, left),
            right: (right_op, right),
            ..
        } = *self;
        let is_packed = packed.is_some();
        debug_assert!(is_packed || rows.len() == 1);
        let layouts = [left.layout, right.layout, c.layout];
        let mut reads = packed.unwrap_or_else(|| vec![left.handle(left_op.apply((rows[0], k)))]);
        reads.push(right.handle(right_op.apply((k, j))));
        let name = if part.is_some() && rows == [j] { "syrk" } else { "gemm" };
        let priority = self.priority(Some(j));
        let writes = c.column(&rows, j);
        let spec = TaskSpec { name, priority, rank, reads, writes, ..TaskSpec::default() };
        if let Some(device) = kernels.device
            && !self.is_narrow()
            && device.can_multiply([left_op, right_op], part.filter(|_| rows == [j]))
        {
            return self.submit_to_device(device, spec, (rows[0], j));
        }
        c.site.submit_on_tiles(spec, move |views| {
            let [left, right, c] = layouts;
            let right = (right_op, right.view(right_op.apply((k, j)), views.reads[rows.len()]));
            let packing = if is_packed { kernels.packing() } else { None };
            let right = RightOperand::new(packing, alpha, right);
            for ((&i, values), target) in rows.iter().zip(views.reads).zip(views.writes) {
                let target = c.view_mut((i, j), target);
                let pattern = Pattern::writing(part.filter(|_| i == j));
                if is_packed {
                    right.add_packed(values, target, pattern);
                } else {
                    right.add(
                        kernels,
                        (left_op, left.view(left_op.apply((i, k)), values)),
                        target,
                        pattern,
                    );
                }
            }
        });
    }
}

impl<T: Scalar> Clone for Update<'_, '_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T: Scalar> Copy for Update<'_, '_, T> {}

impl<'s, T: Scalar> Runs<'_, 's, T> {
    /// Updates a tile of this rank's, whose operands this rank has.
    pub(crate) fn add(&mut self, (i, j): At) {
        if self.run_col != j || self.run_rows.len() == self.longest {
            self.flush();
        }
        self.run_rows.push(i);
        self.run_col = j;
    }

    /// Submits the run so far.
    fn flush(&mut self) {
        let rows = std::mem::take(&mut self.run_rows);
        let update = self.update;
        if !rows.is_empty() {
            let packed = rows.iter().map(|&i| self.pack(i)).collect();
            update.submit_run(update.c.site.rank(), rows, self.run_col, packed);
        }
    }

    /// The packed left tile of row `i`, whose task is submitted on first use; or `None` if this
    /// update packs nothing.
    fn pack(&mut self, i: usize) -> Option<AnyData<'s, [T]>> {
        let update @ Update { left: (op, left), c: &Tiles { site, .. }, .. } = self.update;
        let layout = self.update.left.1.layout;
        if update.is_narrow() {
            return None;
        }
        let packing = update.kernels.packing()?;
        let at = op.apply((i, update.k));
        let packed = self.packed.entry(i).or_insert_with(|| {
            let (rows, terms) = op.apply((layout.rows_of(at.0).len(), layout.cols_of(at.1).len()));
            let packed = site.scratch(packing.left_len(rows, terms));
            let reads = vec![left.handle(at)];
            let writes = vec![AnyData::Local(packed)];
            let spec = TaskSpec {
                name: "pack",
                priority: update.priority(None),
                rank: site.rank(),
                reads,
                writes,
                ..TaskSpec::default()
            };
            site.submit_on_tiles(spec, move |mut views| {
                packing.pack_left((op, layout.view(at, views.reads[0])), views.writes[0])
            });
            packed
        });
        Some(AnyData::Local(*packed))
    }
}

impl<T: Scalar> Drop for Runs<'_, '_, T> {
    fn drop(&mut self) {
        self.flush();
        for &packed in self.packed.values() {
            self.update.c.site.discard(packed);
        }
    }
}
