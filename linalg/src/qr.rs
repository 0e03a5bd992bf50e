//! The QR factorisation, and least squares.
//!
//! A panel's tiles are factored in groups, whose triangles are then stacked and factored in turn; see
//! `tree`. A group's reflectors `I − V T Vᴴ` leave their `V` in its tiles, except that the first keeps
//! `R`. That tile's part of `V`, which is below the diagonal, shares a tile of the [`Reflectors`] with
//! `T`, which is above.
#![forbid(unsafe_code)]

use std::ops::Range;

use crate::kernels::view::{View, ViewMut, stack, unstack};
use crate::layout::{At, Layout};
use crate::site::Job;
use crate::tree::{self, Group};
use crate::update::priority;
use crate::{
    Diagonal, Error, Home, Kernels, Op, Scalar, Side, Site, TiledMatrix, Tiles, Triangle, trsm,
};

/// The part of `Q` that does not fit in the factored matrix. It is about an eighth of that in size.
#[derive(Debug)]
pub struct Reflectors<T: Scalar>(TiledMatrix<T>, Layout);

/// [`Reflectors`] that have been lent to the scope `'s`.
#[derive(Clone, Debug)]
pub struct LentReflectors<'s, T>(Tiles<'s, T>, Layout);

impl<T: Scalar> Reflectors<T> {
    /// Room for those of `a`.
    ///
    /// # Errors
    /// If the memory cannot be had.
    pub fn of<'a>(home: impl Into<Home<'a>>, a: &TiledMatrix<T>) -> Result<Self, Error> {
        let layout @ Layout { tile, tile_rows, .. } = a.layout;
        let grid = a.grid;
        let rows = if tile_rows > 1 {
            tree::most_turns(tile_rows, grid.rows) * grid.rows * tile
        } else {
            a.rows()
        };
        let cols = a.cols().min(layout.steps().saturating_mul(tile));
        Ok(Self(TiledMatrix::zeros(Home { grid, ..home.into() }, rows, cols, tile)?, layout))
    }

    /// Lends them to the scope that has their matrix.
    pub fn lend<'s>(&'s mut self, s: impl Into<Site<'s>>) -> LentReflectors<'s, T> {
        LentReflectors(self.0.lend(s), self.1)
    }
}

impl<'s, T: Scalar> LentReflectors<'s, T> {
    fn begin(&self, kernels: Kernels<T>, a: &Tiles<'s, T>) -> Result<(), Error> {
        a.begin(kernels, &[&self.0])?;
        let rows = self.1.rows;
        let cols = self.1.cols;
        let refusal = || {
            Error::Shape(format!("the reflectors are for {rows} x {cols}, but the matrix is {a}"))
        };
        (a.shape(Op::Plain) == (rows, cols)).then_some(()).ok_or_else(refusal)
    }

    /// The tile of a group in step `k`, which is on the rank of its first.
    fn place(&self, group: &Group, k: usize) -> At {
        (group.turn * self.0.grid.rows + group.rows[0] % self.0.grid.rows, k)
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
    let layout = a.layout;
    let work = reflectors.0.layout;
    let steps = a.layout.steps();
    let allowance = a.allowance(false);
    for k in (0..steps).take_while(|_| allowance.wait()) {
        for group in tree::groups(k..a.tile_rows(), a.grid.rows) {
            let place = reflectors.place(&group, k);
            let rows = group.rows.clone();
            if rows.iter().any(|&i| a.owns((i, k))) {
                let mut writes = a.column(&rows, k);
                writes.push(reflectors.0.handle(place));
                a.site.submit(
                    Job { writes, ..a.job("geqrt", priority(steps, k, true), (rows[0], k)) },
                    move |mut views| {
                        let Some((own, tiles)) = views.writes.split_last_mut() else { return };
                        let tiles =
                            rows.iter().zip(tiles).map(|(&i, tile)| layout.view_mut((i, k), tile));
                        factor_group(kernels, tiles.collect(), work.view_mut(place, own));
                    },
                );
            }
            let priority = |j| priority(steps, k, j == k + 1);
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

fn factor_group<T: Scalar>(
    kernels: Kernels<T>,
    mut tiles: Vec<ViewMut<'_, T>>,
    mut own: ViewMut<'_, T>,
) {
    stack(&mut tiles, |mut panel, tiles| {
        let size = panel.rows.min(panel.cols);
        let cols = panel.cols;
        let mut r = vec![T::default(); size * cols];
        let mut t = vec![T::default(); size * size];
        kernels.qr(panel.reborrow(), ViewMut::of(&mut r, size), ViewMut::of(&mut t, size));
        unstack(panel.as_view(), tiles);
        for (((top, own), r), col) in
            tiles[0].reborrow().columns().zip(own.reborrow().columns()).zip(r.chunks(size)).zip(0..)
        {
            if col < size {
                own[..top.len()].copy_from_slice(top);
                own[..=col].copy_from_slice(&t[col * size..][..=col]);
            }
            top.fill(T::default());
            top[..size].copy_from_slice(r);
        }
    });
}

/// Applies `op` of a group's reflectors to some columns of `c`. Every rank may call it.
fn reflect<'s, T: Scalar>(
    kernels: Kernels<T>,
    op: Op,
    (a, reflectors): (&Tiles<'s, T>, &LentReflectors<'s, T>),
    (k, group): (usize, &Group),
    (c, cols): (&Tiles<'s, T>, Range<usize>),
    priority: impl Fn(usize) -> usize,
) {
    let rows = &group.rows;
    let place = reflectors.place(group, k);
    if rows.iter().all(|&i| c.own_rows(i..i + 1).len() == 0) {
        return;
    }
    let ranks = cols.clone().take(c.grid.cols).map(|j| c.owner((rows[0], j)));
    let below = rows[1..].iter().map(|&i| a.share((i, k), ranks.clone()));
    let _loans: Vec<_> = below.chain([reflectors.0.share(place, ranks.clone())]).collect();
    let [factored, work, target] = [a.layout, reflectors.0.layout, c.layout];
    for j in c.own_cols(cols) {
        let mut reads = a.column(&rows[1..], k);
        let rows = rows.clone();
        reads.insert(0, reflectors.0.handle(place));
        let job =
            Job { reads, writes: c.column(&rows, j), ..c.job("apply", priority(j), (rows[0], j)) };
        c.site.submit(job, move |views| {
            let own =
                View { rows: factored.rows_of(rows[0]).len(), ..work.view(place, views.reads[0]) };
            let below =
                rows.iter().zip(&views.reads).skip(1).map(|(&i, tile)| factored.view((i, k), tile));
            let tiles =
                rows.iter().zip(views.writes).map(|(&i, tile)| target.view_mut((i, j), tile));
            reflect_tiles(kernels, op, own, below.collect(), tiles.collect());
        });
    }
}

fn reflect_tiles<T: Scalar>(
    kernels: Kernels<T>,
    op: Op,
    own: View<'_, T>,
    below: Vec<View<'_, T>>,
    tiles: Vec<ViewMut<'_, T>>,
) {
    let size = own.rows.min(own.cols);
    let one = T::from_f64(1.0);
    let zero = T::default();
    let mut top = vec![zero; own.rows * size];
    let mut t = vec![zero; size * size];
    for (((own, top), t), col) in
        own.columns().zip(top.chunks_mut(own.rows)).zip(t.chunks_mut(size)).zip(0..)
    {
        t[..=col].copy_from_slice(&own[..=col]);
        top[col..].copy_from_slice(&own[col..]);
        top[col] = one;
    }
    let basis = || std::iter::once(View::of(&top, own.rows)).chain(below.iter().copied());
    let [mut sums, mut scaled] = [(); 2].map(|()| vec![zero; size * tiles[0].cols]);
    for (v, c) in basis().zip(&tiles) {
        kernels.prepare(one, (Op::Plain, c.as_view())).add(
            kernels,
            (Op::Adjoint, v),
            ViewMut::of(&mut sums, size),
            false,
        );
    }
    let sums = kernels.prepare(one, (Op::Plain, View::of(&sums, size)));
    sums.add(kernels, (op, View::of(&t, size)), ViewMut::of(&mut scaled, size), false);
    drop(sums);
    let scaled = kernels.prepare(-one, (Op::Plain, View::of(&scaled, size)));
    basis().zip(tiles).for_each(|(v, c)| scaled.add(kernels, (Op::Plain, v), c, false));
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
    reflectors.begin(kernels, a).and_then(|()| c.begin(kernels, &[a]))?;
    if c.rows() != a.rows() {
        return Err(Error::Shape(format!("the matrix is {a}, but the right-hand side is {c}")));
    }
    if T::IS_COMPLEX && op == Op::Transposed {
        return Err(Error::Shape("a complex Q can be applied as it is, or as its adjoint".into()));
    }
    let steps = a.layout.steps();
    let allowance = c.allowance(false);
    for step in (0..steps).take_while(|_| allowance.wait()) {
        let k = if op == Op::Plain { steps - 1 - step } else { step };
        let mut groups = tree::groups(k..a.tile_rows(), a.grid.rows);
        (op == Op::Plain).then(|| groups.reverse());
        for group in &groups {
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
        apply_q(kernels, Op::Adjoint, a, reflectors, b).and_then(|()| with_r())
    } else {
        with_r().and_then(|()| apply_q(kernels, Op::Plain, a, reflectors, b))
    }
}
