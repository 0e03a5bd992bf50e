//! Where a system's matrices come from, and how one is filled from there.

use crate::files::MatrixFile;
use crate::{Complex, Error, Home, Op, Sample, Scalar, TiledMatrix, checks};

/// Where a matrix comes from.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub enum Source<'a> {
    /// A file, which only rank 0 need have, and its name for messages.
    File(Option<&'a MatrixFile>, &'a str),
    /// A seeded random matrix.
    Sample(Sample),
    /// The entry in each row and column, and a name for messages.
    Function(&'a (dyn Fn(usize, usize) -> Complex<f64> + Sync), &'a str),
}

impl std::fmt::Debug for Source<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::File(_, name) | Self::Function(_, name) => {
                f.debug_tuple("Source").field(name).finish()
            }
            Self::Sample(sample) => sample.fmt(f),
        }
    }
}

impl Source<'_> {
    /// Makes `into` the matrix, or its adjoint.
    pub(super) fn load<T: Scalar>(
        self,
        home: Home<'_>,
        op: Op,
        into: &mut TiledMatrix<T>,
    ) -> Result<(), Error> {
        let (rows, _) = op.apply((into.rows(), into.cols()));
        let conjugated = |value: T| if op == Op::Adjoint { value.conjugate() } else { value };
        let (name, fault) = match self {
            Self::Sample(sample) => {
                let entry = |(row, col)| conjugated(sample.entry(rows, row, col));
                return into.change(home, |row, col, _| entry(op.apply((row, col))));
            }
            Self::Function(entry, name) => {
                let entry = |(row, col)| conjugated(T::from_complex(entry(row, col)));
                into.change(home, |row, col, _| entry(op.apply((row, col))))?;
                (name, "is not finite")
            }
            Self::File(file, name) => {
                into.change(home, |_, _, _| T::default())?;
                into.add_entries(home, |add| {
                    let file = file.ok_or("rank 0 has no file")?;
                    let read = file.for_each(&mut |row, col, value| {
                        let (row, col) = op.apply((row, col));
                        add(row, col, conjugated(T::from_complex(value)));
                    });
                    read.map_err(|cause| format!("{name}: {cause}"))
                })?;
                (name, "has entries with no finite sum")
            }
        };
        let Some([row, col]) = checks::non_finite(home, into)? else { return Ok(()) };
        let (row, col) = op.apply((row + 1, col + 1));
        Err(Error::Input(format!("{name}: row {row}, column {col} {fault}")))
    }
}
