//! Matrices go to and from other libraries unchanged.

use neardag::Runtime;
use neardag_linalg::TiledMatrix;

fn entry(row: usize, col: usize) -> f64 {
    (10 * row + col) as f64
}

#[test]
fn a_leading_dimension_is_skipped_and_a_short_slice_is_refused() {
    let rt = Runtime::builder().workers(1).build().unwrap();
    let values: Vec<_> =
        (0..19).map(|at| if at % 7 < 5 { entry(at % 7, at / 7) } else { -1.0 }).collect();
    let matrix = TiledMatrix::from_column_major(&rt, (5, 3), (&values, 7), 2).unwrap();
    assert_eq!(
        matrix.entries().filter(|&((row, col), value)| value == entry(row, col)).count(),
        15
    );
    let mut back = vec![-1.0; 19];
    matrix.to_column_major(&mut back, 7).unwrap();
    assert_eq!(back, values);
    for (len, leading) in [(18, 7), (19, 4)] {
        let error = matrix.to_column_major(&mut back[..len], leading).unwrap_err();
        assert!(error.to_string().contains("cannot hold a 5 x 3"), "{error}");
    }
}

#[test]
fn faer_nalgebra_and_ndarray_keep_their_entries_in_any_order() {
    let rt = Runtime::builder().workers(1).build().unwrap();
    let faer = faer::Mat::from_fn(3, 5, |col, row| entry(row, col));
    let nalgebra = nalgebra::DMatrix::from_fn(6, 3, entry);
    let ndarray = ndarray::Array2::from_shape_fn((5, 3), |(row, col)| entry(row, col));
    for matrix in [
        TiledMatrix::from_faer(&rt, faer.transpose(), 2),
        TiledMatrix::from_nalgebra(&rt, &nalgebra.rows(0, 5), 2),
        TiledMatrix::from_ndarray(&rt, ndarray.view(), 2),
    ] {
        let matrix = matrix.unwrap();
        assert!(
            matrix.to_faer() == faer.transpose() && matrix.to_nalgebra() == nalgebra.rows(0, 5)
        );
        assert_eq!(matrix.to_ndarray(), ndarray);
    }
}
