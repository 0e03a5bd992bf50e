//! Harwell-Boeing and Rutherford-Boeing files.

mod common;

use num_complex::Complex;

use crate::common::{assert_refused, dense, gzip, open, read};

/// A file with a type and sizes, formats, and the lines of its pointers, indices and values.
fn file(description: &str, formats: &str, sections: [&str; 3]) -> String {
    let [pointers, indices, values] = sections.map(|section| section.lines().count());
    let total = pointers + indices + values;
    let title = format!("{:72}{:8}", "3 by 3, made for a test", "KEY");
    let counts = format!("{total:14}{pointers:14}{indices:14}{values:14}");
    format!("{title}\n{counts}\n{description}\n{formats}\n{}", sections.concat())
}

/// The matrix `[1.5 0; -20 0.25]`, with its values in some format.
fn lower(format: &str, values: &str) -> String {
    file("RUA 2 2 3 0", &format!("(3I2) (3I2) {format}"), [" 1 3 4\n", " 1 2 2\n", values])
}

const LOWER: [[f64; 2]; 2] = [[1.5, 0.0], [-20.0, 0.25]];

#[test]
fn e3_values_are_read_by_their_fortran_format() {
    for (format, values) in [
        ("(3E12.4)", "  0.1500E+01 -0.2000E+02  0.2500E+00\n"),
        ("(2D9.3)", "0.150D+01-.200D+02\n0.250D+00\n"),
        ("(1P,3e8.1)", " 1.5e+00-2.0e+01 2.5e-01\n"),
        ("(1P3E8.1)", " 1.5E 00-2.0E 01 2.5E-01\n"),
        ("(3ES9.1E3)", " 1.5E+000-2.0E+001 2.5E-001\n"),
        ("(3(1X,G7.1))", " 1.5+000 -2.0+01 250.-03\n"),
        ("(1X, 3F5.2)", "   150-2000   25\n"),
        ("(2P,3F6.0)", "  150.-2000.   25.\n"),
        // Widths that are not heeded, and SciPy's, which are one short.
        ("(3E25.16)", "1.5 -20. 0.25\n"),
        ("(3E9.1)", " 1.5E+00-2.0E+01 2.5E-01\n"),
        ("(3F6.2)", &format!("{:72}00000007\n", "  1.50-20.00  0.25")),
    ] {
        assert_eq!(read(lower(format, values).as_bytes()).unwrap(), LOWER, "{format}");
    }
}

#[test]
fn e3_every_real_type_gives_its_matrix() {
    let square = |kind: &str, values| {
        file(&format!("{kind} 2 2 2 0"), "(3I1)(2I1)(2I3)", ["133\n", "12\n", values])
    };
    for (text, rows) in [
        (square("RSA", "  4 -1\n"), [[4.0, -1.0], [-1.0, 0.0]]),
        (square("iua", "100200\n"), [[100.0, 0.0], [200.0, 0.0]]),
        (square("RZA", "  0  3\n"), [[0.0, -3.0], [3.0, 0.0]]),
        (square("PSA", ""), [[1.0, 1.0], [1.0, 0.0]]),
    ] {
        assert_eq!(read(text.as_bytes()).unwrap(), rows, "{text}");
    }
    let tall = file("rra 3 2 2", "(2I2) (1I2) (2F4.1)", [" 1 1\n 3\n", " 3\n 1\n", " 7.0 8.0\n"]);
    assert_eq!(read(tall.as_bytes()).unwrap(), [[0.0, 8.0], [0.0, 0.0], [0.0, 7.0]]);
}

#[test]
fn e3_complex_types_are_read_and_mirrored() {
    let value = Complex::new(2.0, -3.0);
    for (kind, image) in
        [("CUA", Complex::ZERO), ("CSA", value), ("CHA", value.conj()), ("CZA", -value)]
    {
        let sections = [" 1 2 2\n", " 2\n", " 2.0\n-3.0\n"];
        let text = file(&format!("{kind} 2 2 1 0"), "(3I2) (3I2) (1F4.1)", sections);
        let matrix = open(text.as_bytes());
        assert!(matrix.is_complex());
        assert_eq!(dense(&matrix).unwrap(), [[Complex::ZERO, image], [value, Complex::ZERO]]);
    }
}

#[test]
fn titles_right_hand_sides_and_compression_change_nothing() {
    let clean = lower("(3F6.2)", "  1.50-20.00  0.25\n");
    let lines: Vec<_> = clean.lines().collect();
    let retitled = |title: &str| format!("{title}\n{}\n", lines[1..].join("\n"));
    let with_rhs = format!(
        "Title\n4 1 1 1 1\n{}\n{} (2F4.1)\nFNN 1 0\n{}\n 1.0 2.0\n",
        lines[2],
        lines[3],
        lines[4..].join("\n")
    );
    for text in [retitled(""), retitled("# 1"), retitled("1 2 3"), with_rhs] {
        assert_eq!(read(text.as_bytes()).unwrap(), LOWER, "{text}");
    }
    assert_eq!(read(&gzip(clean.replace('\n', "\r\n").as_bytes())).unwrap(), LOWER);
}

#[test]
fn e3_a_file_that_contradicts_its_header_is_refused() {
    let clean = lower("(3F6.2)", "  1.50-20.00  0.25\n");
    for (text, line, cause) in [
        (clean.replace("RUA", "RUE"), 3, "finite elements"),
        (clean.replace("RUA", "QUA"), 3, "another file"),
        (clean.replace("RUA 2", "RSA 3"), 3, "cannot be 3 x 2"),
        (clean.replace("RUA", "RZA"), 6, "diagonal has 1.5"),
        (clean.replace("RUA", "CUA"), 2, "there are 6, on 2 lines"),
        (clean.replace("RUA", "PUA"), 2, "values for a pattern"),
        (clean.replace("    3 ", "    4 "), 2, "4 lines in all"),
        (clean.replace("2 2 3 0", "2 2 2 0"), 6, "follows the 2 numbers"),
        (clean.replace("(3F6.2)", "(3A6)"), 4, "\"(3A6)\" is not read"),
        (clean.replace("(3F6.2)", "(999(999(999F6.2)))"), 4, "at most 4096 columns"),
        (clean.replace("(3F6.2)", ""), 4, "format for the values"),
        (clean.replace(" 1 3 4", " 0 2 3"), 5, "first column pointer is 0"),
        (clean.replace(" 1 3 4", " 1 3 3"), 5, "the 3 entries declared"),
        (clean.replace(" 1 3 4", " 1 9 4"), 5, "pointer 2 is 9"),
        (clean.replace(" 1 2 2", " 1 3 2"), 6, "row must be from 1 to 2"),
        (clean.replace("  0.25", ""), 7, "expected 3 numbers"),
        (clean.replace("  0.25", "   NaN"), 7, "\"NaN\" is not a finite number"),
        (clean.replace("  1.50-20.00  0.25\n", ""), 6, "ends within its values"),
        (clean.clone() + "  9.00\n", 8, "follows the lines"),
        (lower("(3E25.16)", "1.5 -20 0.25\n"), 7, "\"-20\" has no decimal point"),
        (file("RSA 2 2 2 0", "(3I2)(2I2)(2I2)", ["1 2 3\n", "2 1\n", "5 5\n"]), 6, "both sides"),
    ] {
        assert_refused("", text.as_bytes(), &format!("line {line}: "), cause);
    }
}

#[test]
fn e3_a_file_cut_inside_its_last_number_is_refused() {
    let fixed = lower("(3E12.4)", "  0.1500E+01 -0.2000E+02  2.5000E-01\n");
    assert_eq!(read(fixed.trim_end().as_bytes()).unwrap(), LOWER);
    for text in [fixed, lower("(3E25.16)", "1.5 -20. 0.25000000000\n")] {
        for lost in 2..10 {
            let cut = &text.as_bytes()[..text.len() - lost];
            assert_refused("", cut, "line 7: ", "in the middle of this line");
        }
    }
}
