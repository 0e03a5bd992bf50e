//! The QR factorisation, and least squares.
//!
//! A panel's tiles are factored in groups, whose triangles are then stacked and factored in turn; see
//! `tree`. A group's reflectors `I − V T Vᴴ` leave their `V` in its tiles, except that the first keeps
//! `R`. That tile's part of `V`, which is below the diagonal, shares a tile of the [`Reflectors`] with
//! `T`, which is above.
#![forbid(unsafe_code)]

use std::ops::Range;

use neardag::{AnyData, Submit};

use crate::cuda_task::CudaPart;
use crate::kernels::cuda::{apply_scratch_values, panel_scratch_values};
use crate::kernels::reflections::{GroupShape, Stored};
use crate::kernels::view::{View, ViewMut};
use crate::kernels::{NARROW, stacked};
use crate::layout::{At, Layout};
use crate::task::TaskSpec;
use crate::tiles::Operands;
use crate::tree::{self, TileGroup};
use crate::update::{critical_priority, trailing_priority};
use crate::{
    Diagonal, Error, Home, Kernels, Op, Scalar, Side, Site, TiledMatrix, Tiles, Triangle, trsm,
};

/// The part of `Q` that does not fit in the factored matrix. It is about an eighth of that in size.
// The fields are the reflectors' tiles, and the layout of the matrix that they were made for.
#[derive(Debug)]
pub struct Reflectors<T: Scalar>(TiledMatrix<T>, Layout);

/// [`Reflectors`] that have been lent to the scope `'s`.
#[derive(Clone, Debug)]
pub struct LentReflectors<'s, T>(Tiles<'s, T>, Layout);

impl<T: Scalar> Reflectors<T> {
    /// Room for the reflectors of `a`.
    ///
    /// # Errors
    /// If the memory cannot be had.
    pub fn of<'a>(home: impl Into<Home<'a>>, a: &TiledMatrix<T>) -> Result<Self, Error> {
        let layout @ Layout { tile, tile_rows, .. } = a.layout;
        let grid = a.grid;
        let rows = if tile_rows > 1 {
            tree::most_groups(tile_rows, grid.rows) * grid.rows * tile
        } else {
            a.rows()
        };
        let cols = a.cols().min(layout.steps().saturating_mul(tile));
        Ok(Self(TiledMatrix::zeros(Home { grid, ..home.into() }, rows, cols, tile)?, layout))
    }

    /// Lends the reflectors to the scope that has their matrix.
    pub fn lend<'s>(&'s mut self, s: impl Into<Site<'s>>) -> LentReflectors<'s, T> {
        LentReflectors(self.0.lend(s), self.1)
    }
}

impl<'s, T: Scalar> LentReflectors<'s, T> {
    /// The tiles that hold the reflectors.
    fn tiles(&self) -> &Tiles<'s, T> {
        &self.0
    }

    /// Checks that these reflectors were made for `a`, and readies the scope for `kernels`.
    fn begin(&self, kernels: Kernels<T>, a: &Tiles<'s, T>) -> Result<(), Error> {
        let Self(tiles, Layout { rows, cols, .. }) = self;
        a.begin(kernels, &[tiles])?;
        if a.shape(Op::Plain) != (*rows, *cols) {
            return Err(Error::Shape(format!(
                "the reflectors are for {rows} x {cols}, but the matrix is {a}"
            )));
        }
        Ok(())
    }

    /// The tile that holds a group's reflectors in step `k`. It is on the rank of the group's first
    /// tile.
    fn reflector_tile(&self, group: &TileGroup, k: usize) -> At {
        (group.ordinal * self.0.grid.rows + group.rows[0] % self.0.grid.rows, k)
    }
}

/// Submits the factorisation `A = Q R` of a matrix of any shape. `R` replaces the upper triangle of `a`,
/// and `Q` is kept in the rest and in `reflectors`, for [`apply_q`].
///
/// # Errors
/// If the reflectors were made for another matrix.
pub fn qr<'s, T: Scalar>(
    kernels: Kernels<T>,
    a: &Tiles<'s, T>,
    reflectors: &LentReflectors<'s, T>,
) -> Result<(), Error> {
    reflectors.begin(kernels, a)?;
    let steps = a.layout.steps();
    let throttle = a.throttle(Operands::AsStored);
    for k in 0..steps {
        for group in tree::groups(k..a.tile_rows(), a.grid.rows) {
            if group.rows.iter().any(|&i| a.owns((i, k))) {
                submit_group(kernels, (a, reflectors), (k, &group));
            }
            // A panel takes no memory, so it is submitted first, and overlaps the updates that this waits for.
            if throttle.wait().is_break() {
                return Ok(());
            }
            let priority = |j| {
                if j == k + 1 { critical_priority(steps, k) } else { trailing_priority(steps, k) }
            };
            reflect(
                kernels,
                Op::Adjoint,
                (a, reflectors),
                (k, &group),
                (a, k + 1..a.tile_cols()),
                priority,
            );
        }
    }
    Ok(())
}

/// Submits the factorisation of one group of the `k`th panel.
fn submit_group<'s, T: Scalar>(
    kernels: Kernels<T>,
    (a, reflectors): (&Tiles<'s, T>, &LentReflectors<'s, T>),
    (k, group): (usize, &TileGroup),
) {
    let layout = a.layout;
    let work = reflectors.tiles().layout;
    let reflector_tile = reflectors.reflector_tile(group, k);
    let rows = group.rows.clone();
    let mut writes = a.column(&rows, k);
    writes.push(reflectors.tiles().handle(reflector_tile));
    let priority = critical_priority(layout.steps(), k);
    let spec = TaskSpec { writes, ..a.spec("geqrt", priority, (rows[0], k)) };
    let on_cuda = kernels.cuda().map(|device| {
        let rows = rows.clone();
        let scratch_values = panel_scratch_values(rows.len(), layout.tile, layout.cols_of(k).len());
        CudaPart::new(device, scratch_values, move |views| {
            let own = views.tile(work, reflector_tile, views.writes[rows.len()]);
            Ok(views.cuda.qr(&views.column(layout, &rows, k, &views.writes), own)?)
        })
    });
    a.site.submit_or_offload(spec, on_cuda, move |mut views| {
        let (own, tiles) = views.writes.split_last_mut().expect("the task writes its reflectors");
        let tiles = rows.iter().zip(tiles).map(|(&i, tile)| layout.view_mut((i, k), tile));
        factor_group(kernels, tiles.collect(), work.view_mut(reflector_tile, own));
        Ok(())
    });
}

/// Factors a group's `tiles` as one panel. `own` is the group's tile of the reflectors.
fn factor_group<T: Scalar>(
    kernels: Kernels<T>,
    mut tiles: Vec<ViewMut<'_, T>>,
    mut own: ViewMut<'_, T>,
) {
    let cols = tiles[0].cols;
    let size = cols.min(tiles.iter().map(|tile| tile.rows).sum());
    let mut r = vec![T::default(); size * cols];
    let mut t = vec![T::default(); size * size];
    stacked(&mut tiles, |panel| {
        kernels.qr(panel, ViewMut::of(&mut r, size), ViewMut::of(&mut t, size))
    });
    // The first tile makes way for `R`: its part of `V` moves to `own`, and `T` then goes above that.
    for (col, (top, r)) in tiles[0].reborrow().columns().zip(r.chunks(size)).enumerate() {
        if col < size {
            let own = own.column_mut(col);
            own[..top.len()].copy_from_slice(top);
            own[..=col].copy_from_slice(&t[col * size..][..=col]);
        }
        top.fill(T::default());
        top[..size].copy_from_slice(r);
    }
}

/// Applies `op` of a group's reflectors to some columns of `c`. Every rank may call it.
fn reflect<'s, T: Scalar>(
    kernels: Kernels<T>,
    op: Op,
    (a, reflectors): (&Tiles<'s, T>, &LentReflectors<'s, T>),
    (k, group): (usize, &TileGroup),
    (c, cols): (&Tiles<'s, T>, Range<usize>),
    priority: impl Fn(usize) -> usize,
) {
    let rows = &group.rows;
    let reflector_tile = reflectors.reflector_tile(group, k);
    if rows.iter().all(|&i| c.own_rows(i..i + 1).len() == 0) {
        return;
    }
    let ranks = cols.clone().take(c.grid.cols).map(|j| c.owner((rows[0], j)));
    let below = rows[1..].iter().map(|&i| a.share((i, k), ranks.clone()));
    let _replicas: Vec<_> =
        below.chain([reflectors.tiles().share(reflector_tile, ranks.clone())]).collect();
    let factored = a.layout;
    let work = reflectors.tiles().layout;
    let target = c.layout;
    let heights: Vec<_> = rows.iter().map(|&i| factored.rows_of(i).len()).collect();
    let size = heights[0].min(factored.cols_of(k).len());
    let shape = GroupShape { rows: heights, size, merges_triangles: !group.is_leaf };
    let places = Places { factored, work, reflector_tile, k };
    let mut reads = a.column(&rows[1..], k);
    reads.insert(0, reflectors.tiles().handle(reflector_tile));

    // Several tasks share one packing, unless the group's tiles lie on two ranks, which must both know what the tasks read.
    let own_cols = c.own_cols(cols);
    let first_run = own_cols.clone().next().filter(|_| own_cols.len() > 1);
    let is_local = rows.iter().all(|&i| c.own_rows(i..i + 1).len() == 1);
    let packed = kernels.packing().zip(first_run).filter(|_| is_local).map(|(packing, j)| {
        let packed = c.site.scratch(shape.packed_len(packing));
        let spec = TaskSpec {
            reads: reads.clone(),
            writes: vec![AnyData::Local(packed)],
            ..c.spec("pack", priority(j), (rows[0], j))
        };
        let rows = rows.clone();
        let shape = shape.clone();
        c.site.submit_on_tiles(spec, move |mut views| {
            kernels.reflections().pack(
                packing,
                op,
                &shape,
                &places.views(&rows, &views.reads),
                views.writes[0],
            );
        });
        packed
    });
    let is_packed = packed.is_some();
    let reads = packed.map_or(reads, |packed| vec![AnyData::Local(packed)]);
    for j in own_cols {
        let spec = TaskSpec {
            reads: reads.clone(),
            writes: c.column(rows, j),
            ..c.spec("apply", priority(j), (rows[0], j))
        };
        let on_cuda = kernels.cuda().filter(|_| c.cols() >= NARROW).map(|device| {
            let rows = rows.clone();
            let scratch_values = apply_scratch_values(shape.rows[0], size, target.cols_of(j).len());
            CudaPart::new(device, scratch_values, move |views| {
                let mut stored = views.column(factored, &rows[1..], k, &views.reads[1..]);
                stored.insert(0, views.tile(work, reflector_tile, views.reads[0]));
                Ok(views.cuda.reflect(
                    op,
                    size,
                    &stored,
                    &views.column(target, &rows, j, &views.writes),
                )?)
            })
        });
        let rows = rows.clone();
        let shape = shape.clone();
        c.site.submit_or_offload(spec, on_cuda, move |views| {
            let stored = if is_packed {
                Stored::Packed(views.reads[0])
            } else {
                Stored::Tiles(places.views(&rows, &views.reads))
            };
            let tiles =
                rows.iter().zip(views.writes).map(|(&i, tile)| target.view_mut((i, j), tile));
            kernels.reflections().apply(kernels, op, &shape, stored, tiles.collect());
            Ok(())
        });
    }
    if let Some(packed) = packed {
        c.site.discard(packed);
    }
}

/// Where a group's reflectors are.
#[derive(Clone, Copy)]
struct Places {
    factored: Layout,
    work: Layout,
    reflector_tile: At,
    k: usize,
}

impl Places {
    /// The group's tile of the reflectors, and then its other `rows` of the factored matrix.
    fn views<'t, T>(self, rows: &[usize], data: &[&'t [T]]) -> Vec<View<'t, T>> {
        let own = self
            .work
            .view(self.reflector_tile, data[0])
            .above(self.factored.rows_of(rows[0]).len());
        let below =
            rows.iter().zip(data).skip(1).map(|(&i, tile)| self.factored.view((i, self.k), tile));
        [own].into_iter().chain(below).collect()
    }
}

/// Submits `C = Q C`, or `C = Qᴴ C` if `op` is the adjoint, where `Q` comes from [`qr`] and is square.
///
/// # Errors
/// If the sizes, tile sizes or grids do not fit together, or `op` is the transpose of a complex `Q`.
pub fn apply_q<'s, T: Scalar>(
    kernels: Kernels<T>,
    op: Op,
    a: &Tiles<'s, T>,
    reflectors: &LentReflectors<'s, T>,
    c: &Tiles<'s, T>,
) -> Result<(), Error> {
    reflectors.begin(kernels, a)?;
    c.begin(kernels, &[a])?;
    if c.rows() != a.rows() {
        return Err(Error::Shape(format!("the matrix is {a}, but the right-hand side is {c}")));
    }
    if T::IS_COMPLEX && op == Op::Transposed {
        return Err(Error::Shape("a complex Q can be applied as it is, or as its adjoint".into()));
    }
    let steps = a.layout.steps();
    let throttle = c.throttle(Operands::AsStored);
    for step in 0..steps {
        let k = if op == Op::Plain { steps - 1 - step } else { step };
        let mut groups = tree::groups(k..a.tile_rows(), a.grid.rows);
        // `Q` is the product of the reflectors in the order in which they were made.
        if op == Op::Plain {
            groups.reverse();
        }
        for group in &groups {
            if throttle.wait().is_break() {
                return Ok(());
            }
            reflect(kernels, op, (a, reflectors), (k, group), (c, 0..c.tile_cols()), |_| 0);
        }
    }
    Ok(())
}

/// Submits a solution with the factors of an `m × n` matrix of full rank, where `m ≥ n`. `b` has `m` rows.
///
/// - With [`Op::Plain`], it minimises `‖A X − B‖`, and `X` replaces the first `n` rows of `b`.
/// - With [`Op::Adjoint`], it gives the least `X` with `Aᴴ X = B`. `B` is the first `n` rows of `b`,
///   and the rest must be zero. So a wide system is solved by factoring its adjoint.
///
/// # Errors
/// As [`apply_q`], or if the matrix is wide.
pub fn qr_solve<'s, T: Scalar>(
    kernels: Kernels<T>,
    op: Op,
    a: &Tiles<'s, T>,
    reflectors: &LentReflectors<'s, T>,
    b: &Tiles<'s, T>,
) -> Result<(), Error> {
    reflectors.begin(kernels, a)?;
    if a.rows() < a.cols() || b.rows() != a.rows() || T::IS_COMPLEX && op == Op::Transposed {
        let rule = "QR solves with a tall matrix or its adjoint, and a right-hand side as tall";
        return Err(Error::Shape(format!(
            "{rule}; but the matrix is {a}, and the right-hand side {b}"
        )));
    }
    let r = a.corner(a.cols(), a.cols());
    let top = b.corner(a.cols(), b.cols());
    let with_r = || trsm(kernels, Side::Left, (Triangle::Upper, Diagonal::Stored), (op, &r), &top);
    if op == Op::Plain {
        apply_q(kernels, Op::Adjoint, a, reflectors, b)?;
        with_r()
    } else {
        with_r()?;
        apply_q(kernels, Op::Plain, a, reflectors, b)
    }
}
