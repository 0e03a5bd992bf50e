//! What the command line, the benchmarks and the tests of many ranks need beside the public
//! interface. Nothing here is promised.
#![forbid(unsafe_code)]

use std::io::{self, Write};

pub use crate::cholesky_steps::{CholeskyStep, cholesky_steps};
use crate::files::Format;
pub use crate::kernels::on_slices::{gemm, potrf, syrk, trsm};
pub use crate::system::memory::peak_bytes;
use crate::system::{AttemptHook, Solution, System};
use crate::{Error, Home, Kernels, Scalar, TiledMatrix};

/// As [`System::solve`], but gives `hook` each attempt to factor and solve, for `hook` to run: under
/// a trace, for instance.
pub fn solve_watched<'h, T: Scalar>(
    system: &System<'_>,
    home: impl Into<Home<'h>>,
    kernels: Kernels<T>,
    hook: &mut AttemptHook<'_>,
) -> Result<Solution<T>, Error> {
    system.solve_watched(home, kernels, hook)
}

/// As [`Format::write_matrix`], but fast even if the caller is not optimised. With `vector`, a `.npy`
/// file of one column has one dimension.
pub fn write_matrix<T: Scalar>(
    format: Format,
    matrix: &TiledMatrix<T>,
    vector: bool,
    out: &mut dyn Write,
) -> io::Result<()> {
    let entry = |row, col| matrix.complex_entry(row, col);
    format.output.write(matrix.rows(), matrix.cols(), T::IS_COMPLEX, vector, &entry, out)
}
