//! Octave's text files.

mod common;

use neardag_formats::{InputFormat, MatrixFile};
use num_complex::Complex;

use crate::common::{assert_refused, dense, gzip, open, read, save};

/// A variable of some type, whose header goes on in `rest`.
fn variable(kind: &str, rest: &str) -> String {
    format!("# Created by Octave 10.3.0\n# name: A\n# type: {kind}\n{rest}\n\n")
}

fn sized(kind: &str, rows: usize, cols: usize, body: &str) -> String {
    variable(kind, &format!("# rows: {rows}\n# columns: {cols}\n{body}"))
}

fn sparse(kind: &str, entries: usize, body: &str) -> String {
    variable(kind, &format!("# nnz: {entries}\n# rows: 2\n# columns: 3\n{body}"))
}

#[test]
fn w12_every_real_kind_gives_its_matrix() {
    let wide = [[1.0, 0.0, 3.0], [0.0, -5.0, 0.0]];
    for text in [
        sized("matrix", 2, 3, " 1 0 3\n 0 -5 0\n"),
        sized("global float matrix", 2, 3, " 1 0 3\n 0 -5 0\n"),
        variable("int16 matrix", "# ndims: 2\n 2 3\n 1\n 0\n 0\n -5\n 3\n 0\n"),
        sparse("sparse matrix", 3, "1 1 1\n2 2 -5\n1 3 3\n"),
        sparse("sparse matrix", 3, "1 1 1\n2 2 -5\n1 3 3\n")
            .replace('#', "%")
            .replace('\n', "\r\n"),
        sparse("sparse matrix", 3, "1 1 1\n2 2 -5\n1 3 3\n").replace("Created by Octave", "Mine"),
    ] {
        assert_eq!(read(text.as_bytes()).unwrap(), wide, "{text}");
        assert_eq!(read(&gzip(text.as_bytes())).unwrap(), wide, "{text}");
    }

    let permutation = |orient| format!("# size: 3\n# orient: {orient}\n2\n3\n1\n");
    let index = "# name: index_value\n# type: matrix\n# rows: 2\n# columns: 1\n 2\n 3\n";
    for (text, rows) in [
        (variable("scalar", "2.5\n"), vec![vec![2.5]]),
        (variable("uint64 scalar", "7\n"), vec![vec![7.0]]),
        (variable("bool", "1\n"), vec![vec![1.0]]),
        (sized("bool matrix", 1, 2, " 0 1\n"), vec![vec![0.0, 1.0]]),
        (sparse("sparse bool matrix", 1, "2 1 1\n"), vec![vec![0.0; 3], vec![1.0, 0.0, 0.0]]),
        (sparse("sparse matrix", 0, ""), vec![vec![0.0; 3]; 2]),
        (sized("diagonal matrix", 2, 3, "2\n4\n"), vec![vec![2.0, 0.0, 0.0], vec![0.0, 4.0, 0.0]]),
        (
            variable("permutation matrix", &permutation('c')),
            vec![vec![0.0, 0.0, 1.0], vec![1.0, 0.0, 0.0], vec![0.0, 1.0, 0.0]],
        ),
        (
            variable("permutation matrix", &permutation('r')),
            vec![vec![0.0, 1.0, 0.0], vec![0.0, 0.0, 1.0], vec![1.0, 0.0, 0.0]],
        ),
        (variable("double_range", "# base, limit\n0 0.3 0.1\n"), vec![vec![0.0, 0.1, 0.2, 0.3]]),
        (variable("range", "5 2 -2\n"), vec![vec![5.0, 3.0]]),
        (variable("lazy_index", index), vec![vec![2.0], vec![3.0]]),
    ] {
        assert_eq!(read(text.as_bytes()).unwrap(), rows, "{text}");
    }
}

#[test]
fn e3_every_complex_kind_gives_its_matrix() {
    let zero = Complex::ZERO;
    let rows = [[Complex::new(0.0, 2.0), zero, zero], [zero, Complex::new(4.0, -0.5), zero]];
    for text in [
        sized("complex matrix", 2, 3, " (0,2) (0,0) (0,0)\n (0,0) (4,-0.5) (0,0)\n"),
        sized("float complex diagonal matrix", 2, 3, "(0,2)\n(4,-0.5)\n"),
        sparse("sparse complex matrix", 2, "1 1 (0,2)\n2 2 (4,-0.5)\n"),
    ] {
        let file = open(text.as_bytes());
        assert!(file.is_complex());
        assert_eq!(dense(&file).unwrap(), rows, "{text}");
    }
    let scalar = variable("complex scalar", "(0,2)\n");
    assert_eq!(dense(&open(scalar.as_bytes())).unwrap(), [[rows[0][0]]]);
}

#[test]
fn w12_a_file_that_contradicts_its_header_or_is_not_one_matrix_is_refused() {
    let row = sized("matrix", 1, 2, " 1 2\n");
    for (text, line, cause) in [
        (row.clone() + "# name: q\n# type: matrix\n", 9, "second variable, \"q\""),
        (sparse("sparse matrix", 0, "# name: q\n# type: scalar\n1\n"), 7, "second variable"),
        (row + " 3 4\n", 9, "more rows than the 1 declared"),
        (sized("matrix", 2, 2, " 1 2\n"), 8, "ends after 1 of its 2 rows"),
        (sized("matrix", 1, 2, " 1 2 3\n"), 6, "has 3 values, but 2 are declared"),
        (sized("matrix", 1, 1, " (1,2)\n"), 6, "the matrix is real"),
        (sized("matrix", 1, 2, " 1 Inf\n"), 6, "column 2, \"Inf\", is not finite"),
        (sized("complex matrix", 1, 1, " (1,NaN)\n"), 6, "not finite"),
        (sized("matrix", 1, 2, " 1 2.5").trim_end().into(), 6, "may be cut short"),
        (sized("matrix", 0, 3, ""), 3, "empty: 0 x 3"),
        (sized("diagonal matrix", 2, 2, "1\n2\n3\n"), 8, "more values"),
        (sparse("sparse matrix", 2, "1 1 1\n"), 9, "after 1 of its 2 entries"),
        (sparse("sparse matrix", 1, "3 1 1\n"), 7, "row must be from 1 to 2"),
        (sparse("sparse matrix", 1, "1 1\n"), 7, "a row, a column and a value"),
        (variable("permutation matrix", "# size: 2\n# orient: c\n2\n2\n"), 7, "2 twice"),
        (variable("matrix", "# ndims: 3\n 1 1 2\n 1\n 2\n"), 5, "3 dimensions"),
        (variable("matrix", "# rows: many\n"), 4, "whole number"),
        (variable("double_range", "1 1e15 1\n"), 4, "over 16777216 values"),
        ("Run\n".to_owned() + &sparse("sparse matrix", 1, "1 1 1\n"), 4, "only comments"),
        (sized("cell", 1, 1, "# name: <cell-element>\n# type: scalar\n1\n"), 3, "\"cell\""),
        (variable("string", "# elements: 1\n# length: 2\n12\n"), 3, "\"string\""),
    ] {
        assert_refused("", text.as_bytes(), &format!("line {line}: "), cause);
    }
    assert_refused("", sized("sparse matrix", 1, 1, "").as_bytes(), "Octave", "# nnz:");
}

#[test]
fn a_table_under_comments_like_octaves_is_a_table() {
    let rows = [[1.0, 2.0], [3.0, 5.0]];
    for text in [
        "# name: data\n# type: matrix\n# rows: 2\n# columns: 2\n1,2\n3,5\n",
        "# type: matrix\n# rows: 2\n# columns: 2\na b\n1 2\n3 5\n",
        "# type: matrix\n# size: 2x2\n1 2\n3 5\n",
        "# type: matrix\n# rows: 2\n1 2\n3 5\n",
        "# type: sparse matrix\n# rows: 2\n# columns: 2\n1;2\n3;5\n",
    ] {
        assert_eq!(read(text.as_bytes()).unwrap(), rows, "{text}");
    }
}

#[test]
fn naming_csv_overrides_the_header_of_a_full_matrix() {
    for body in ["1,2\n3,5\n", " 1 2\n 3 5\n"] {
        let saved = save("", sized("matrix", 2, 2, body).as_bytes());
        let file = MatrixFile::open_as(saved.path(), InputFormat::Csv).unwrap();
        assert_eq!(dense(&file).unwrap(), [[1.0, 2.0], [3.0, 5.0]].map(|r| r.map(Complex::from)));
    }
}
