//! The row swaps of an LU factorisation, of which every rank has a copy.

use neardag::Data;
use neardag::{AnyData, Handle, Submit};

use crate::layout::Layout;
use crate::payload::RowPayload;
use crate::{Error, Op, Scalar, Site, TiledMatrix, Tiles};

/// The row swaps of an LU factorisation.
#[derive(Clone, Debug)]
pub struct Pivots {
    swaps: Vec<usize>,
    layout: Layout,
}

/// [`Pivots`] that have been lent to the scope `'s`.
#[derive(Clone, Debug)]
pub struct LentPivots<'s> {
    site: Site<'s>,
    layout: Layout,
    /// The swaps of each step.
    pub(super) steps: Vec<Data<'s, [usize]>>,
}

impl Pivots {
    /// Room for the pivots of `a`.
    pub fn of<T: Scalar>(a: &TiledMatrix<T>) -> Self {
        Self::for_layout(a.layout)
    }

    pub(crate) fn for_layout(layout: Layout) -> Self {
        Self { swaps: (0..layout.rows.min(layout.cols)).collect(), layout }
    }

    /// The pivots that a caller gives for a matrix.
    pub(crate) fn given(swaps: &[usize], layout: Layout) -> Result<Self, Error> {
        let Layout { rows, cols, .. } = layout;
        if swaps.len() != rows.min(cols) {
            return Err(Error::Shape(format!(
                "a {rows} x {cols} matrix cannot have {} swaps",
                swaps.len()
            )));
        }
        match swaps.iter().enumerate().find(|&(row, other)| !(row..rows).contains(other)) {
            Some((row, other)) => Err(Error::Shape(format!(
                "swap {row} is with row {other}, which is not from {row} to below {rows}"
            ))),
            None => Ok(Self { swaps: swaps.to_vec(), layout }),
        }
    }

    /// For each row in turn, the row that it was swapped with. It is LAPACK's `ipiv`, but from zero.
    pub fn swaps(&self) -> &[usize] {
        &self.swaps
    }

    /// Lends the pivots to the scope that has their matrix.
    pub fn lend<'s>(&'s mut self, s: impl Into<Site<'s>>) -> LentPivots<'s> {
        let site = s.into();
        let steps =
            self.swaps.chunks_mut(self.layout.tile).map(|step| site.local.lend(step)).collect();
        LentPivots { site, layout: self.layout, steps }
    }
}

impl<'s> LentPivots<'s> {
    /// Checks that these pivots were made for a matrix like `a`.
    pub(crate) fn check<T: Scalar>(&self, a: &Tiles<'s, T>) -> Result<(), Error> {
        let Layout { rows, cols, tile, .. } = self.layout;
        if (a.shape(Op::Plain), a.layout.tile) == ((rows, cols), tile) {
            return Ok(());
        }
        Err(Error::Shape(format!(
            "the pivots are for {rows} x {cols} in tiles of {tile}, but the matrix is {a} in tiles of {}",
            a.layout.tile
        )))
    }

    /// Makes the rows of `chosen` every rank's swaps for step `k`.
    pub(super) fn publish<T: Scalar>(
        &self,
        k: usize,
        chosen: AnyData<'s, RowPayload<T>>,
        priority: usize,
    ) {
        let own = self.steps[k].write();
        let priority = priority as i64;
        let s = self.site;
        s.broadcast(chosen);
        let task = s.task("pivots").priority(priority).on_rank(s.rank());
        task.submit((chosen.read(), own), |(chosen, own)| own.copy_from_slice(&chosen.rows));
        s.discard(chosen);
    }
}
