//! `neardag solve` on the formats that could be taken for a table.

#[expect(dead_code, reason = "other tests use the rest")]
mod common;

use crate::common::Folder;

/// The solution for a matrix file, the options that follow it, and a right-hand side.
#[track_caller]
fn solution(matrix: &str, options: &str, rhs: &str) -> String {
    let folder = Folder::with(&[("a.txt", matrix), ("b.txt", rhs)]);
    folder.json(&format!("neardag solve a.txt {options} --rhs b.txt --output x.csv"));
    folder.read("x.csv")
}

#[track_caller]
fn assert_solves(matrix: &str, options: &str, rhs: &str, expected: &[f64]) {
    let text = solution(matrix, options, rhs);
    let x: Vec<f64> = text.split([',', '\n']).filter_map(|value| value.parse().ok()).collect();
    assert_eq!(x.len(), expected.len(), "{text}");
    for (found, expected) in x.iter().zip(expected) {
        assert!((found - expected).abs() <= 1e-13 * expected.abs(), "{matrix}: {text}");
    }
}

/// The message with which a matrix file is refused as bad input.
#[track_caller]
fn refusal(matrix: &str, options: &str) -> String {
    let folder = Folder::with(&[("a.txt", matrix), ("b.txt", "1\n2\n3\n")]);
    let (status, _, message) = folder.run(&format!("neardag solve a.txt {options} --rhs b.txt"));
    assert_eq!(status, 2, "{message}");
    message
}

fn octave(name: &str, kind: &str, rest: &str) -> String {
    format!("# name: {name}\n# type: {kind}\n{rest}\n\n")
}

#[test]
fn w12_octave_files_are_solved_as_the_matrices_that_they_hold() {
    let sparse = "# nnz: 3\n# rows: 3\n# columns: 3\n3 1 8\n1 2 3\n2 3 6\n";
    let sparse = octave("S", "sparse matrix", sparse);
    assert_solves(&sparse, "", "6\n18\n8\n", &[1.0, 2.0, 3.0]);

    let diagonal = octave("D", "diagonal matrix", "# rows: 3\n# columns: 3\n3\n6\n8\n");
    let rhs = octave("b", "matrix", "# rows: 3\n# columns: 1\n 6\n 18\n 8\n");
    assert_solves(&diagonal, "", &rhs, &[2.0, 3.0, 1.0]);
    assert_solves(&diagonal, "--format octave", &rhs, &[2.0, 3.0, 1.0]);
}

#[test]
fn w12_an_octave_file_with_two_variables_is_refused() {
    let top = octave("top", "matrix", "# rows: 2\n# columns: 3\n 3 0 0\n 0 6 0\n");
    let bottom = octave("bottom", "matrix", "# rows: 1\n# columns: 3\n 0 0 8\n");
    let message = refusal(&(top + &bottom), "");
    assert!(message.contains("a.txt: line 9: the file has a second variable"), "{message}");
}

/// The matrix `[3 0 1; 0 6 0; 0 2 8]`: from 1, from 0, and under its sizes.
const LISTS: [&str; 3] = [
    "1 1 3\n2 2 6\n3 2 2\n1 3 1\n3 3 8\n",
    "0,0,3\n1,1,6\n2,1,2\n0,2,1\n2,2,8\n",
    "3 3 5\n1 1 3\n2 2 6\n3 2 2\n1 3 1\n3 3 8\n",
];

#[test]
fn w13_triplets_are_solved_when_their_format_is_named() {
    for list in LISTS {
        assert_solves(list, "--format triplets", "6\n12\n28\n", &[1.0, 2.0, 3.0]);
    }
}

#[test]
fn w13_a_table_that_looks_like_triplets_gets_a_message_naming_the_option() {
    for list in LISTS {
        let message = refusal(list, "");
        assert!(message.contains("--format triplets or --format csv"), "{message}");
    }
    // Read as a table, the list has five rows, and the right-hand side has their sums.
    assert_solves(LISTS[0], "--format csv", "5\n10\n7\n5\n14\n", &[1.0; 3]);
}

#[test]
fn the_format_is_the_matrixs_alone() {
    let identity = "1 1 1\n2 2 1\n3 3 1\n4 4 1\n5 5 1\n";
    let columns: Vec<f64> = LISTS[0].split_whitespace().map(|word| word.parse().unwrap()).collect();
    assert_solves(identity, "--format triplets", LISTS[0], &columns);

    let message = refusal(&octave("x", "scalar", "2"), "--format triplets");
    assert!(message.contains("an Octave text file, not a list of triplets"), "{message}");
    let (status, _, message) = Folder::with(&[]).run("neardag solve --format csv");
    assert!(status == 2 && message.contains("MATRIX"), "{message}");
}

#[test]
fn e3_a_harwell_boeing_file_is_solved() {
    let file = "The matrix of the lists\n4 1 1 2 0\nRUA 3 3 5 0\n(4I1) (5I1) (3D8.2)\n1246\n12313\n\
                0.30D+010.60D+010.20D+01\n0.10D+010.80D+01\n";
    for options in ["", "--format hb", "--format rb"] {
        assert_solves(file, options, "6\n12\n28\n", &[1.0, 2.0, 3.0]);
    }
}

#[test]
fn e3_a_fortran_exponent_without_its_letter_is_solved() {
    let matrix = "  0.5000000E+00  0.0000000E+00\n  0.2500000-109  0.1000000E+01\n";
    assert_solves(matrix, "", "2\n0\n", &[4.0, -1e-109]);
}

#[test]
fn e3_complex_pairs_are_solved() {
    let rows = " (0,4) (0,0)\n (0,0) (2,0)\n";
    let saved = octave("Z", "complex matrix", &format!("# rows: 2\n# columns: 2\n{rows}"));
    for matrix in [rows, &saved] {
        let x = solution(matrix, "", "(-8,4)\n(6,2)\n");
        assert_eq!(x, "1.0+2.0j\n3.0+1.0j\n", "{matrix}");
    }
}
