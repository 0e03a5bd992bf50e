//! `neardag solve` on systems that are badly scaled, ill-conditioned, or hard for LU.

#[expect(dead_code, reason = "other tests use the rest")]
mod common;

use serde_json::Value;

use crate::common::{Folder, MPIRUN};

fn table(rows: usize, cols: usize, entry: impl Fn(usize, usize) -> f64) -> String {
    let line =
        |row| Vec::from_iter((0..cols).map(|col| format!("{:e}", entry(row, col)))).join(",");
    (0..rows).map(|row| line(row) + "\n").collect()
}

/// Second differences, shifted so that the condition is below 5.
fn tridiagonal(row: usize, col: usize) -> f64 {
    [3.0, -1.0].get(row.abs_diff(col)).copied().unwrap_or(0.0)
}

/// What a solve that succeeds reports, what it says on standard error, and its solution.
fn solve(folder: &Folder, ranks: usize, arguments: &str) -> (Value, String, Vec<f64>) {
    let launch = if ranks == 1 { String::new() } else { format!("{MPIRUN} -n {ranks}") };
    let command = format!("{launch} neardag solve {arguments} --output x.csv --json");
    let (status, out, err) = folder.run(&command);
    assert_eq!(status, 0, "{command}: {err}");
    let x = folder.read("x.csv").lines().map(|line| line.parse().unwrap()).collect();
    (serde_json::from_str(&out).unwrap(), err, x)
}

#[test]
fn e1_the_program_solves_scaled_and_subnormal_systems_without_a_warning() {
    let ones = [1.0; 4];
    let units = [1e-9, 1.0, 1e9, 1e-9];
    for (rows, cols, method) in [
        (ones, [1.0, 1e17, 1.0, 1e-17], "lu"),
        (units, units, "cholesky"),
        ([1e-310; 4], ones, "cholesky"),
        ([1e-310, -1e-310, 1e-310, 1e-310], ones, "lu"),
    ] {
        // The solution is the reciprocals of the columns' scales.
        let a = table(4, 4, |i, j| rows[i] * cols[j] * tridiagonal(i, j));
        let b = table(4, 1, |i, _| rows[i] * (0..4).map(|j| tridiagonal(i, j)).sum::<f64>());
        let folder = Folder::with(&[("a.csv", &a), ("b.csv", &b)]);
        for ranks in [1, 2] {
            let (report, err, x) = solve(&folder, ranks, "a.csv --rhs b.csv --tile 2");
            assert!(x.iter().zip(cols).all(|(x, scale)| (x * scale - 1.0).abs() < 1e-12), "{x:?}");
            let log_det = rows.iter().chain(&cols).map(|scale| scale.abs().ln()).sum::<f64>();
            let error = report["log_abs_det"].as_f64().unwrap() - log_det - 55_f64.ln();
            assert!(report["method"] == method && error.abs() < 1e-9, "{report}");
            assert!(!err.contains("digit"), "{a}: {err}");
        }
    }
}

#[test]
fn e1_the_condition_is_printed_with_one_warning_when_few_digits_are_left() {
    // The conditions in the 1-norm, from the exact inverses.
    for (order, exact, warnings) in [(4, 28_375.0, 0), (10, 3.535e13, 1)] {
        let hilbert = table(order, order, |i, j| 1.0 / (i + j + 1) as f64);
        let folder = Folder::with(&[("a.csv", &hilbert)]);
        for (ranks, method) in [(1, "cholesky"), (1, "qr"), (2, "lu")] {
            let (report, err, _) = solve(&folder, ranks, &format!("a.csv --method {method}"));
            let ratio = report["condition"].as_f64().unwrap() / exact;
            assert!((0.1..2.0).contains(&ratio), "{report}");
            assert_eq!(err.matches("the matrix is ill-conditioned").count(), warnings, "{err}");
        }
        assert!(folder.run("neardag solve a.csv").1.contains("\ncondition  "));
    }
}

#[test]
fn e1_unknowns_that_rounding_hides_get_a_warning_and_a_penalty_on_the_diagonal_none() {
    let column = table(3, 3, |i, j| tridiagonal(i, j) * if j == 1 { 1e17 } else { 1.0 });
    let penalty = table(3, 3, |i, j| tridiagonal(i, j) + if i + j == 0 { 1e40 } else { 0.0 });
    let folder = Folder::with(&[("column.csv", &column), ("penalty.csv", &penalty)]);
    let (report, err, _) = solve(&folder, 1, "column.csv");
    assert!(report["digits"] == 0.0 && err.contains("no correct digits"), "{report}: {err}");
    let (report, err, _) = solve(&folder, 1, "penalty.csv");
    assert!(report["digits"].as_f64() > Some(13.0) && !err.contains("digit"), "{report}: {err}");
}

#[test]
fn e1_a_solution_beyond_the_range_of_numbers_fails_and_is_not_written() {
    let folder = Folder::with(&[("huge.csv", "1e300\n"), ("tiny.csv", "1e-300\n")]);
    for files in ["huge.csv --rhs tiny.csv", "tiny.csv --rhs huge.csv"] {
        let (status, _, err) = folder.run(&format!("neardag solve {files} --output x.csv"));
        assert!(status == 1 && err.contains("overflows or underflows"), "{err}");
        assert!(!folder.0.path().join("x.csv").exists());
    }
}

#[test]
fn e2_the_program_says_that_pivot_growth_made_it_take_qr() {
    let order = 200;
    let entry = |i, j| if i == j || j == order - 1 { 1.0 } else { -f64::from(i > j) };
    let b = table(order, 1, |i, _| (0..order).map(|j| entry(i, j) * (j as f64).sin()).sum());
    let folder = Folder::with(&[("a.csv", &table(order, order, entry)), ("b.csv", &b)]);
    for ranks in [1, 3] {
        let (report, _, x) = solve(&folder, ranks, "a.csv --rhs b.csv");
        assert!(x.iter().zip(0..).all(|(x, j)| (x - f64::from(j).sin()).abs() < 1e-11), "{x:?}");
        // The condition is 200 in the 1-norm.
        let condition = report["condition"].as_f64().unwrap();
        assert!(report["method"] == "qr" && (40.0..201.0).contains(&condition), "{report}");
    }
    let text = folder.run("neardag solve a.csv").1;
    assert!(text.contains("QR, as LU is unstable with a pivot growth of 8.0e59"), "{text}");
    let (status, _, err) = folder.run("neardag solve a.csv --method lu");
    assert!(status == 1 && err.contains("pivot growth") && !err.contains("singular"), "{err}");
}
