//! Tells a format from a file's name, and writes in it.

use std::io::{self, BufWriter, Write};
use std::path::Path;

use flate2::Compression;
use flate2::write::GzEncoder;
use num_complex::Complex;

use crate::shape::{Entry, Shape};
use crate::{csv, market, npy};

/// How a matrix is written: as Matrix Market, `.npy` or CSV, each with or without gzip.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OutputFormat {
    kind: Kind,
    gzip: bool,
}

/// A file's name ends in an extension that no format has.
#[derive(Debug, thiserror::Error)]
#[error(
    "the extension .{0} names no known format; use .mtx, .mm, .npy, .csv or .tsv, with or without \
     .gz after it"
)]
pub struct UnknownExtension(String);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Market,
    Npy,
    Csv { separator: char },
}

impl OutputFormat {
    /// The format that a name asks for: `.mtx` or `.mm`, `.npy`, `.csv` or `.tsv`, in any letter
    /// case, and with gzip if `.gz` follows. No extension, as in `/dev/stdout`, is Matrix Market.
    ///
    /// # Errors
    /// If the name has any other extension. The message lists the known ones.
    pub fn of_name(path: &Path) -> Result<Self, UnknownExtension> {
        let Suffixes { extension, gzip } = suffixes(path);
        let kind = match extension.as_deref() {
            None | Some("mtx" | "mm") => Kind::Market,
            Some("npy") => Kind::Npy,
            Some("csv") => Kind::Csv { separator: ',' },
            Some("tsv") => Kind::Csv { separator: '\t' },
            Some(other) => return Err(UnknownExtension(other.to_owned())),
        };
        Ok(Self { kind, gzip })
    }

    /// Writes the dense matrix that `entry(row, column)` gives, counting from zero, so that it
    /// reads back exactly. The output is buffered here, and flushed at the end.
    ///
    /// Imaginary parts are written only if `complex`. With `vector`, a `.npy` file of one column
    /// has one dimension; nothing else is affected.
    ///
    /// # Errors
    /// If `out` fails.
    pub fn write(
        self,
        rows: usize,
        cols: usize,
        complex: bool,
        vector: bool,
        entry: &dyn Fn(usize, usize) -> Complex<f64>,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        let shape = Shape { rows, cols, complex, vector: vector && cols == 1 };
        if self.gzip {
            let mut encoder = GzEncoder::new(&mut *out, Compression::default());
            self.kind.write(shape, entry, &mut encoder)?;
            encoder.finish()?;
        } else {
            self.kind.write(shape, entry, out)?;
        }
        out.flush()
    }
}

impl Kind {
    fn write(self, shape: Shape, entry: &Entry, out: &mut dyn Write) -> io::Result<()> {
        let mut out = BufWriter::with_capacity(1 << 16, out);
        match self {
            Self::Market => market::write(shape, entry, &mut out),
            Self::Npy => npy::write(shape, entry, &mut out),
            Self::Csv { separator } => csv::write(shape, entry, separator, &mut out),
        }?;
        out.flush()
    }
}

/// Whether a name has one of Matrix Market's extensions.
pub(crate) fn names_market(path: &Path) -> bool {
    matches!(suffixes(path).extension.as_deref(), Some("mtx" | "mm"))
}

/// How a file's name ends.
struct Suffixes {
    /// The extension before any `.gz`, in lower case.
    extension: Option<String>,
    gzip: bool,
}

fn suffixes(path: &Path) -> Suffixes {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let plain = name.strip_suffix(".gz");
    let extension = Path::new(plain.unwrap_or(&name)).extension();
    Suffixes {
        extension: extension.map(|extension| extension.to_string_lossy().into_owned()),
        gzip: plain.is_some(),
    }
}
