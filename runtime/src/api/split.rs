//! The calls that split slices and matrices into disjoint parts. P1 is in `graph::split`.

use std::ops::Index;

use super::scope::Scope;
use crate::graph::block::{Block, RawBlock, ShapeHolder};
use crate::graph::handle::Data;
use crate::graph::relations::Cut;
use crate::graph::split::{self, Region, slice_len};
use crate::kernel::access::Mode;
use crate::kernel::slot::SlotPtr;
use crate::support::layout::{Layout, Shape};

impl<'s> Scope<'s, '_> {
    /// Splits a slice into parts of `len` values; the last may be shorter.
    ///
    /// Tasks on different parts run at the same time, and the whole can be used again at any
    /// point: a task on it waits for just the tasks on parts that it conflicts with. A new split
    /// is ordered like a write of the whole, and repeating one gives the same parts. Parts can be split
    /// further. A datum can have several splits; going from one to another is also ordered like a write.
    ///
    /// ```
    /// let rt = neardag::Runtime::new()?;
    /// let mut x = [0; 6];
    /// rt.scope(|s| {
    ///     let x = s.lend(&mut x[..]);
    ///     for (i, part) in s.split(x, 2).into_iter().enumerate() {
    ///         s.submit(part.write(), move |part| part.fill(i));
    ///     }
    ///     s.submit(x.write(), |x| x.reverse());
    /// })?;
    /// assert_eq!(x, [2, 2, 1, 1, 0, 0]);
    /// # Ok::<(), neardag::Error>(())
    /// ```
    ///
    /// # Panics
    /// If `len` is zero.
    #[track_caller]
    pub fn split<T>(&'s self, data: Data<'s, [T]>, len: usize) -> Vec<Data<'s, [T]>> {
        assert!(len > 0, "cannot split into parts of no values");
        self.split_slice(data, Cut::Every(len))
    }

    /// Splits a slice in two, before the value at `mid`; otherwise as [`split`](Self::split).
    ///
    /// # Panics
    /// If `mid` is beyond the end.
    #[track_caller]
    pub fn split_at<T>(
        &'s self,
        data: Data<'s, [T]>,
        mid: usize,
    ) -> (Data<'s, [T]>, Data<'s, [T]>) {
        let len = slice_len::<T>(data.slot());
        assert!(mid <= len, "cannot split {len} values at {mid}");
        let parts = self.split_slice(data, Cut::At(mid));
        (parts[0], parts[1])
    }

    /// Splits a slice that holds a column-major matrix of `shape` (rows, columns) into blocks of
    /// `block` (rows, columns); otherwise as [`split`](Self::split). For a row-major matrix, give
    /// both the other way round.
    ///
    /// ```
    /// let rt = neardag::Runtime::new()?;
    /// let mut a = [0; 16];
    /// rt.scope(|s| {
    ///     let blocks = s.split_matrix(s.lend(&mut a[..]), (4, 4), (2, 2));
    ///     s.submit(blocks[(1, 0)].write(), |block| block[(0, 1)] = 7);
    /// })?;
    /// assert_eq!(a[2 + 4], 7); // row 2, column 1
    /// # Ok::<(), neardag::Error>(())
    /// ```
    ///
    /// # Panics
    /// If `shape` is not the slice's length, or `block` is empty.
    #[track_caller]
    pub fn split_matrix<T>(
        &'s self,
        data: Data<'s, [T]>,
        shape: (usize, usize),
        block: (usize, usize),
    ) -> Blocks<'s, T> {
        let (rows, cols) = shape;
        let len = slice_len::<T>(data.slot());
        assert!(rows.checked_mul(cols) == Some(len), "{len} values are not {rows} x {cols}");
        assert!(block.0 > 0 && block.1 > 0, "cannot split into blocks of no values");
        unsafe fn point<T>(whole: SlotPtr, part: SlotPtr, region: Region) {
            let Layout { shape: Shape { extents: [rows, cols, _], .. }, strides } = region.layout;
            let stride = strides[1] / size_of::<T>();
            // SAFETY: P1 gives D2, D3 and K1.
            unsafe {
                let start = whole.pointer::<[T]>().cast::<T>().wrapping_byte_add(region.offset());
                let holder = ShapeHolder::new(RawBlock { start, rows, cols, stride });
                part.point_to(holder.pointer());
                *part.contents() = Some(Box::new(holder));
            }
        }
        let shape = Shape { element_bytes: size_of::<T>(), extents: [rows, cols, 1] };
        let tile = [block.0, block.1, 1];
        let mut regions = Region::of_tiles(shape.packed(), tile);
        let whole = data.used(Mode::Write);
        // SAFETY: P1; the regions tile the slice, whose values are of type `T`.
        let parts = unsafe {
            split::split(self.graph, whole, Cut::Tiles { shape, tile }, &mut regions, point::<T>)
        };
        let rows = rows.div_ceil(block.0);
        let cols = cols.div_ceil(block.1);
        Blocks { parts: parts.into_iter().map(Data::new).collect(), rows, cols }
    }

    /// Ends every split of `data`, so that the parts' records can be reused. Using the whole does
    /// not need this; a loop that splits in ever new ways does, to stay in flat memory.
    #[track_caller]
    pub fn unsplit<T: ?Sized>(&'s self, data: Data<'s, T>) {
        split::unsplit(self.graph, data.used(Mode::Write));
    }

    #[track_caller]
    fn split_slice<T>(&'s self, data: Data<'s, [T]>, cut: Cut) -> Vec<Data<'s, [T]>> {
        // SAFETY: D3; the handle shows the datum's type.
        let parts = unsafe { split::split_slice::<T>(self.graph, data.used(Mode::Write), cut) };
        parts.into_iter().map(Data::new).collect()
    }
}

/// The parts from [`Scope::split_matrix`], indexed by `(block row, block column)`.
#[derive(Debug)]
pub struct Blocks<'s, T> {
    parts: Vec<Data<'s, Block<T>>>,
    rows: usize,
    cols: usize,
}

impl<T> Blocks<'_, T> {
    /// The number of rows of blocks.
    pub fn block_rows(&self) -> usize {
        self.rows
    }

    /// The number of columns of blocks.
    pub fn block_cols(&self) -> usize {
        self.cols
    }
}

impl<'s, T> Index<(usize, usize)> for Blocks<'s, T> {
    type Output = Data<'s, Block<T>>;

    #[track_caller]
    fn index(&self, (row, col): (usize, usize)) -> &Self::Output {
        let Self { rows, cols, .. } = *self;
        assert!(row < rows && col < cols, "no block ({row}, {col}) among {rows} x {cols}");
        &self.parts[col * rows + row]
    }
}
