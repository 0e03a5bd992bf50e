//! The matrix formats.

use neardag_formats::internal::OutputFormat;
use neardag_formats::{InputFormat, MatrixFile, ReadError};

use crate::{Parser, as_bytes, in_file};

/// Whether a file reads whole. Its entries must be within its sizes, and finite.
fn has_sound_entries(file: Result<MatrixFile, ReadError>) -> bool {
    let Ok(file) = file else { return false };
    let rows = file.rows();
    let cols = file.cols();
    file.for_each(&mut |row, col, value| assert!(row < rows && col < cols && value.is_finite()))
        .is_ok()
}

fn accepts_any_format(input: &[u8]) -> bool {
    in_file(input, |path| has_sound_entries(MatrixFile::open(path)))
}

/// Matrix Market, CSV and `.npy`.
pub(crate) const TABLES: Parser =
    Parser { name: "tables", samples: tables, accepts: accepts_any_format };

fn tables() -> Vec<Vec<u8>> {
    let mut samples: Vec<Vec<u8>> = [
        "%%MatrixMarket matrix coordinate complex hermitian\n% note\n2 2 2\n1 1 4 0\n2 1 1D0 -2\n",
        "%%MatrixMarket matrix coordinate pattern general\n2 3 1\n1 3\n",
        "%%MatrixMarket matrix array real skew-symmetric\n3 3\n1\n2\n3\n",
        "Title\n,a,b\nx,1.5,\"2\"\ny,(1+2j),4e1\n",
        "(0,2) ( 1.5, 0.1-119)\n(3,0) (4,-1)\n",
        "sep=;\n# note\n1,5;2\n3;4\n",
    ]
    .map(Vec::from)
    .into();
    for (name, complex) in [("a.npy", false), ("a.npy", true), ("a.mtx.gz", false)] {
        let mut bytes = Vec::new();
        OutputFormat::of_name(name.as_ref())
            .unwrap()
            .write(2, 3, complex, false, &|i, j| ((i + j) as f64).into(), &mut bytes)
            .unwrap();
        samples.push(bytes);
    }
    samples
}

pub(crate) const OCTAVE: Parser =
    Parser { name: "octave", samples: octave, accepts: accepts_any_format };

fn octave() -> Vec<Vec<u8>> {
    let samples = [
        "complex matrix\n# rows: 2\n# columns: 2\n (0,2) (1,0)\n (3,-1) 4\n",
        "int8 matrix\n# ndims: 2\n 2 1\n 7\n -8\n",
        "sparse matrix\n# nnz: 2\n# rows: 3\n# columns: 2\n3 1 4\n1 2 2.5\n",
        "float diagonal matrix\n# rows: 2\n# columns: 3\n2\n4\n",
        "permutation matrix\n# size: 2\n# orient: c\n2\n1\n",
        "double_range\n# base, limit, increment\n1 2 0.5\n",
        "lazy_index\n# name: index_value\n# type: scalar\n2\n",
    ]
    .map(|rest| format!("# Created by Octave\n# name: A\n# type: {rest}"));
    as_bytes(samples)
}

pub(crate) const HARWELL_BOEING: Parser =
    Parser { name: "harwell-boeing", samples: harwell_boeing, accepts: accepts_any_format };

fn harwell_boeing() -> Vec<Vec<u8>> {
    let samples = [
        "Title\n4 1 1 1 1\nRUA 2 2 3 0\n(3I1) (3I1) (1P,3D8.1) (2F4.1)\nF 1 0\n134\n122\n 1.0D+00-2.0D-01 0.1-119\n 1.0 2.0\n",
        "Title\n4 1 1 2\ncha 2 2 2 0\n(8I3) (2(1X,I2)) (2(2X,ES9.1E3))\n  1  3  3\n  1  2\n1.0 0.0\n2.0 -3.0\n",
        "\n2 1 1 0\nPRA 3 1 2\n(2I2) (2I2)\n 1 3\n 1 3\n",
        "Title\n3 1 1 1\nIZA 2 2 1 0\n(3I2) (1I2) (1F4.2)\n 1 2 2\n 2\n 125\n",
    ];
    as_bytes(samples)
}

pub(crate) const TRIPLETS: Parser =
    Parser { name: "triplets", samples: triplets, accepts: accepts_triplets };

fn triplets() -> Vec<Vec<u8>> {
    let samples = [
        "% note\n2 2 3\n1 1 2\n2 2 4\n1 2 0.1-119\n",
        "row,col,value\n0,0,1.5\n1,2,2j\n",
        "1;1;2,5;0\n2;2;0;-1\n",
    ];
    as_bytes(samples)
}

fn accepts_triplets(input: &[u8]) -> bool {
    // A table that looks like triplets has a message of its own.
    accepts_any_format(input);
    in_file(input, |path| has_sound_entries(MatrixFile::open_as(path, InputFormat::Triplets)))
}
