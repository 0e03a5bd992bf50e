//! Lists of triplets, and the tables that resemble them.

#[expect(dead_code, reason = "other tests use the rest")]
mod common;

use neardag_formats::{InputFormat, MatrixFile};
use num_complex::Complex;

use crate::common::{Rows, dense, read, save};

fn read_as(text: &str, format: InputFormat) -> Result<Rows<Complex<f64>>, String> {
    let file = MatrixFile::open_as(save("", text.as_bytes()).path(), format);
    file.and_then(|file| dense(&file)).map_err(|error| error.to_string())
}

/// Ways to list the matrix `[2 1 0; 0 4 0; 1 0 5]`.
const LISTS: [&str; 11] = [
    "3.0e+00 3.0e+00 5.0e+00\n1.0 1.0 2.0\n1.0 2.0 1.0\n2.0 2.0 4.0\n3.0 1.0 1.0\n3.0 3.0 5.0\n",
    "3 3 10\n1 1 1\n1 1 1\n1 2 1\n2 2 1\n2 2 3\n3 1 1\n3 3 2\n3 3 1\n3 3 1\n3 3 1\n",
    "1 1 2\n2 2 4\n3 3 5\n1 2 1\n3 1 1\n",
    "0 1 1\n0 0 2\n1 1 4\n2 0 1\n2 2 5\n",
    "3 3 5\n1 1 2\n1 2 1\n2 2 4\n3 1 1\n3 3 5\n",
    "3 3 5\n0 0 2\n0 1 1\n1 1 4\n2 0 1\n2 2 5\n",
    "3 3 5.0\n1 1 2\n1 2 1\n2 2 4\n3 1 1\n",
    "% a note\n1 1 1.5\n1 2 1\n2 2 4\n3 1 1\n3 3 5\n1 1 0.5\n",
    ",row,col,value\n0,0,0,2.0\n1,0,1,1.0\n2,1,1,4.0\n3,2,0,1.0\n4,2,2,5.0\n",
    "1;1;2,0\r\n1;2;1,0\r\n2;2;4,0\r\n3;1;1,0\r\n3;3;5,0\r\n",
    "1.0e+00 1.0e+00 2\n3.0e+00 1.0e+00 1\n1.0e+00 2.0e+00 1\n2.0e+00 2.0e+00 4\n3.0 3.0 5\n",
];

#[test]
fn w13_a_list_from_0_or_1_gives_its_matrix() {
    let rows = [[2.0, 1.0, 0.0], [0.0, 4.0, 0.0], [1.0, 0.0, 5.0]].map(|r| r.map(Complex::from));
    for text in LISTS {
        assert_eq!(read_as(text, InputFormat::Triplets).unwrap(), rows, "{text}");
    }
    // An entry of zero gives the sizes, and a first entry that looks like column numbers is still
    // an entry.
    let padded = read_as("0 1 2\n1 2 0\n", InputFormat::Triplets).unwrap();
    assert_eq!(padded, [[0.0, 2.0, 0.0], [0.0; 3]].map(|row| row.map(Complex::from)));
}

#[test]
fn w13_complex_values_take_one_column_or_two() {
    for text in
        ["1 1 0 2\n1 2 4 -1\n", "1. 2. 2. 0.\n1. 1. 0. 2.\n1. 2. 4. -1.\n", "1,1,2j\n1,2,4-1j\n"]
    {
        let rows = read_as(text, InputFormat::Triplets).unwrap();
        assert_eq!(rows, [[Complex::new(0.0, 2.0), Complex::new(4.0, -1.0)]], "{text}");
    }
}

#[test]
fn w13_a_table_that_looks_like_a_list_is_refused_until_it_is_named() {
    let small = "1 1 4\n1 2 1\n2 1 1\n2 2 3\n";
    let complex = "1 1 4 0\n1 2 1 1\n2 2 1 0\n3 1 3 0\n3 3 1 2\n";
    let unsorted = "3 3 1 2\n1 1 4 0\n2 2 1 0\n1 2 1 1\n3 1 3 0\n";
    for text in LISTS.into_iter().chain([small, complex, unsorted, "i,j,x\n1,1,2\n7,9,4\n"]) {
        let file = save("", text.as_bytes());
        let error = MatrixFile::open(file.path()).unwrap_err();
        assert_eq!(error.possible_formats(), [InputFormat::Triplets, InputFormat::Csv], "{text}");
    }
    let table = read_as(small, InputFormat::Csv).unwrap();
    assert_eq!((table.len(), table[3][2].re), (4, 3.0));
    let trusted = MatrixFile::open_trusting_tables(save("", small.as_bytes()).path()).unwrap();
    assert_eq!(dense(&trusted).unwrap(), table);
}

#[test]
fn ordinary_tables_of_whole_numbers_are_not_doubted() {
    for text in [
        "2 1 1\n1 2 1\n1 1 2\n",
        "1 2 3\n2 3 1\n3 1 2\n",
        "1 0 0\n0 1 0\n0 0 1\n1 1 1\n",
        "1 1 1\n1 2 4\n1 3 9\n1 4 16\n",
        "1 1 1\n2 4 8\n3 9 27\n4 16 64\n",
        "1 2 3\n4 5 6\n7 8 10\n2 1 1\n",
        &"1 1 0.5\n2 3 0.5\n3 2 0.5\n".repeat(9),
    ] {
        let rows = read(text.as_bytes()).unwrap();
        assert_eq!((rows.len(), rows[0].len()), (text.lines().count(), 3), "{text}");
    }
}

#[test]
fn w13_a_list_that_is_malformed_or_contradicts_its_sizes_is_refused() {
    for (text, cause) in [
        ("1 1\n2 2\n", "line 1: expected a row, a column and a value"),
        ("1 1 2\n1.5 1 2\n", "line 2: the row must be a whole number"),
        ("1 1 2\n1 -1 2\n", "line 2: the column must be a whole number"),
        ("1 1 2\n1e19 1 2\n", "line 2: the row must be a whole number from 0 to 4294967295"),
        ("3 3 5\n1 1 2\n2 2 4\n", "line 1: this line could declare a 3 x 3 matrix with 5 entries"),
        ("3 3 2\n1 1 2\n2 2 4\n", "they span 2 x 2"),
        ("2 2 3\n1 1 2\n2 2 4\n3 1 1\n", "they span 3 x 2"),
        ("3. 3. 5.\n1. 1. 2.\n2. 2. 4.\n", "row and column in digits and its value as 5.0"),
        ("2 2 8\n1 1 2\n2 2 4\n1 1 1\n", "with 8 entries, but 3 follow"),
        ("2 2 3\n1 1 2\n2 2 4\n1 2 1\n3 3 1\n", "4 follow, and they span 3 x 3"),
        ("3 1 3\n1 1 2\n1 2 4\n1 3 1\n", "they span 1 x 3"),
        ("3 3 5\n", "but 0 follow"),
        ("col,row,value\n1,2,3\n", "line 2: by the header above this line"),
        ("# rows: 3\n1 1 2\n2 2 4\n", "declares 3 rows, but the matrix has 2"),
    ] {
        let message = read_as(text, InputFormat::Triplets).unwrap_err();
        assert!(message.contains(cause), "{text:?}: {message}");
    }
}

#[test]
fn a_named_format_must_be_the_files_own() {
    let market = "%%MatrixMarket matrix coordinate real general\n1 1 1\n1 1 7\n";
    assert_eq!(read_as(market, InputFormat::MatrixMarket).unwrap(), [[7.0.into()]]);
    for (text, format, cause) in [
        (market, InputFormat::Triplets, "this is a Matrix Market file, not a list of triplets"),
        ("# name: x\n# type: scalar\n1\n", InputFormat::Csv, "an Octave text file, not a CSV"),
        ("1\n2\n3\n", InputFormat::MatrixMarket, "expected a banner"),
        ("1\n2\n3\n", InputFormat::Npy, "first bytes are missing"),
        ("1\n2\n3\n", InputFormat::Octave, "# type:"),
        ("1\n2\n3\n", InputFormat::HarwellBoeing, "line counts"),
    ] {
        let message = read_as(text, format).unwrap_err();
        assert!(message.contains(cause), "{text:?}: {message}");
    }
}

#[test]
fn w13_a_header_with_the_indices_elsewhere_is_refused_until_the_format_is_named() {
    for text in ["data,row,col\n0.5,1,1\n2.5,2,2\n", "j,i,re,im\n1,1,2,0.5\n2,1,4,0\n"] {
        let error = MatrixFile::open(save("", text.as_bytes()).path()).unwrap_err();
        assert!(error.to_string().contains("put the row first"), "{error}");
        assert_eq!(error.possible_formats(), [InputFormat::Csv]);
        assert_eq!(read_as(text, InputFormat::Csv).unwrap().len(), 2);
    }
    assert_eq!(read(b"t,i,j\n1,0.5,2\n").unwrap(), [[1.0, 0.5, 2.0]]);
}

#[test]
fn w13_a_first_entry_that_is_repeated_or_alone_is_no_size_line() {
    let repeated = read_as("1 1 2\n1 2 1\n1 1 2\n1 2 5\n", InputFormat::Triplets).unwrap();
    assert_eq!(repeated, [[4.0, 6.0].map(Complex::from)]);
    assert_eq!(read_as("1 1 7\n", InputFormat::Triplets).unwrap(), [[7.0.into()]]);
}

#[test]
fn ordinary_tables_of_four_columns_are_not_doubted() {
    for text in [
        "1 1 1 1\n1 2 4 8\n1 3 9 27\n1 4 16 64\n1 5 25 125\n",
        "1 0 2.5 1\n0 1 3.5 1\n1 1 0.5 1\n0 0 1.5 1\n1 0 4.5 1\n",
        &"1 1 0.5 2\n2 3 0.5 4\n3 2 0.5 1\n".repeat(9),
    ] {
        assert_eq!(read(text.as_bytes()).unwrap().len(), text.lines().count(), "{text}");
    }
}
