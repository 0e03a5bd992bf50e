//! Launches the kernels of `tiles.cu`.

use neardag::device::{AsArgument, Error, Kernel};

use super::libraries::Cuda;
use super::matrix::{Matrix, Memory};
use super::precision::Precision;

/// The most tiles in a column whose rows are swapped on the device. Their addresses are one argument, and
/// a kernel's arguments may take 4 KiB.
pub(crate) const MOST_SWAPPED_TILES: usize = 256;

/// What a copy takes of a matrix. The values are those of the kernel.
#[derive(Clone, Copy)]
pub(super) enum Copied {
    Whole,
    /// The diagonal and above. The rest is left as it is.
    Upper,
    UpperWithZeros,
    /// What is below the diagonal, with ones on it.
    UnitLowerWithZeros,
}

fn source(precision: Precision) -> &'static str {
    macro_rules! with {
        ($real:literal, $complex:literal) => {
            concat!(
                "#define REAL ",
                $real,
                "\n#define COMPLEX ",
                $complex,
                "\n#define MOST_SWAPPED_TILES 256\n",
                include_str!("tiles.cu")
            )
        };
    }
    match precision {
        Precision::Single => with!("float", 0),
        Precision::Double => with!("double", 0),
        Precision::SingleComplex => with!("float", 1),
        Precision::DoubleComplex => with!("double", 1),
    }
}

impl Cuda<'_, '_> {
    /// # Safety
    /// The arguments must be of the kernel's types, and keep it within K1.
    unsafe fn launch(
        &self,
        name: &str,
        size: &[usize],
        arguments: &[&dyn AsArgument],
    ) -> Result<(), Error> {
        // Neighbouring threads take neighbouring rows.
        let group: &[usize] = if size.len() == 1 { &[64] } else { &[64, 4] };
        // SAFETY: the caller's promise; every kernel checks its bounds.
        unsafe {
            self.queue.launch(
                Kernel::new(source(self.precision), name).in_groups(group),
                size,
                arguments,
            )
        }
    }

    pub(super) fn copy(&self, part: Copied, from: Matrix, to: Matrix) -> Result<(), Error> {
        assert_eq!((from.rows, from.cols), (to.rows, to.cols));
        let Matrix { rows, cols, .. } = to;
        let part = part as i32;
        // SAFETY: K1, and the sizes are the same.
        unsafe {
            let arguments: [&dyn AsArgument; 7] =
                [&rows, &cols, &from.address, &from.stride, &to.address, &to.stride, &part];
            self.launch("copy_part", &[rows, cols], &arguments)
        }
    }

    /// Raises the integer in `rows_left` to the number of rows from the first pivot of a Cholesky
    /// factor that is not positive and finite.
    pub(super) fn check_pivots(&self, factor: Matrix, rows_left: Memory) -> Result<(), Error> {
        assert!(factor.rows == factor.cols && rows_left.bytes >= size_of::<i32>());
        let Matrix { address, rows, stride, .. } = factor;
        // SAFETY: K1, and the assertion.
        unsafe {
            self.launch("check_pivots", &[rows], &[&rows, &address, &stride, &rows_left.address])
        }
    }

    /// Fills `swaps` with rows of the whole matrix, from LAPACK's swaps within a panel that starts at `first_row`.
    pub(super) fn number_swaps(
        &self,
        within_panel: Memory,
        first_row: usize,
        swaps: Memory,
    ) -> Result<(), Error> {
        let count = swaps.bytes / size_of::<usize>();
        assert!(within_panel.bytes >= count * size_of::<i32>());
        let arguments: [&dyn AsArgument; 4] =
            [&count, &within_panel.address, &first_row, &swaps.address];
        // SAFETY: K1, and the assertion.
        unsafe { self.launch("number_swaps", &[count], &arguments) }
    }

    /// Makes the swaps of some `steps` in `tiles` below each other, which start at the row `top` of the whole
    /// and end at its last. The first step starts at that row too.
    pub(crate) fn swap_rows(
        &self,
        tiles: &[Matrix],
        top: usize,
        steps: &[Memory],
    ) -> Result<(), Error> {
        let (last, others) = tiles.split_last().expect("a column has a tile");
        let height = tiles[0].rows;
        assert!(
            others
                .iter()
                .all(|tile| (tile.rows, tile.stride, tile.cols) == (height, height, last.cols))
        );
        let end = top + others.len() * height + last.rows;
        let mut column = [0; 5 + MOST_SWAPPED_TILES];
        column[..5]
            .copy_from_slice(&[top, end, height, tiles.len(), last.stride].map(|size| size as u64));
        for (address, tile) in column[5..][..tiles.len()].iter_mut().zip(tiles) {
            *address = tile.address;
        }
        let mut first_row = top;
        for swaps in steps {
            let count = swaps.bytes / size_of::<usize>();
            assert!(first_row + count <= end, "there are more swaps than rows");
            // SAFETY: K1; the kernel checks the rows that it is told to swap with.
            unsafe {
                self.launch(
                    "swap_rows",
                    &[last.cols],
                    &[&column, &last.cols, &first_row, &swaps.address, &count],
                )
            }?;
            first_row += count;
        }
        Ok(())
    }

    /// With `D` for the diagonal matrix of `taus`, replaces `gram` by `D gram`, and `t` by `D`.
    pub(super) fn scale_by_taus(&self, taus: Memory, gram: Matrix, t: Matrix) -> Result<(), Error> {
        let order = t.rows;
        assert!([gram, t].iter().all(|own| [own.rows, own.cols, own.stride] == [order; 3]));
        assert!(taus.bytes >= order * self.precision.bytes());
        // SAFETY: K1, and the assertions.
        unsafe {
            self.launch(
                "scale_by_taus",
                &[order, order],
                &[&order, &taus.address, &gram.address, &t.address],
            )
        }
    }
}
