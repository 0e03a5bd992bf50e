//! Factoring and solving, with each set of kernels.

use neardag::Runtime;
use neardag_linalg::{self as linalg, Backend, Error, Kernels, Scalar, TiledMatrix};

const BACKENDS: [Backend; 3] = [Backend::Auto, Backend::Faer, Backend::OpenBlas];

fn factor<T: Scalar>(
    rt: &Runtime,
    backend: Backend,
    a: &mut TiledMatrix<T>,
) -> Result<(), neardag::Error> {
    let kernels = Kernels::new(backend, a.tile_size()).unwrap();
    rt.scope(|s| linalg::cholesky(kernels, &a.lend(s)).unwrap())
}

/// Solves with `min(i, j) + 1`, whose factor is all ones and whose diagonal does not dominate, or
/// with a random matrix.
fn residual<T: Scalar>(
    rt: &Runtime,
    backend: Backend,
    order: usize,
    tile: usize,
    random: bool,
) -> f64 {
    let a = if random {
        linalg::Sample::PositiveDefinite(7).matrix(rt, order, order, tile)
    } else {
        TiledMatrix::from_fn(rt, order, order, tile, |i, j| T::from_f64(i.min(j) as f64 + 1.0))
    };
    let mut a = a.unwrap();
    let b =
        TiledMatrix::from_fn(rt, order, 5, tile, |i, j| T::from_f64(((i + 3 * j) as f64).sin()))
            .unwrap();
    let mut l = a.duplicate(rt).unwrap();
    let mut x = b.duplicate(rt).unwrap();
    let kernels = Kernels::new(backend, tile).unwrap();
    let solved = rt.scope(|s| {
        let l = l.lend(s);
        let x = x.lend(s);
        linalg::cholesky(kernels, &l).and_then(|()| linalg::cholesky_solve(kernels, &l, &x))
    });
    solved.unwrap().unwrap();
    assert!(random || (0..order).all(|i| l[(i, i)] == T::from_f64(1.0)));
    let mut residual = |x: &TiledMatrix<T>, b: &TiledMatrix<T>| {
        let [mut x, mut b] = [x, b].map(|matrix| matrix.duplicate(rt).unwrap());
        linalg::residual(rt, (linalg::Op::Plain, &mut a), &mut x, &mut b).unwrap()
    };
    assert!(residual(&b, &x) > 16.0 || order < 3, "the check can fail");
    residual(&x, &b)
}

#[test]
fn l1_any_order_and_tile_size_give_residuals_at_rounding_level() {
    let rt = Runtime::builder().workers(3).build().unwrap();
    let sizes = [
        (1, 1),
        (1, 8),
        (2, 1),
        (3, 2),
        (7, 7),
        (7, 100),
        (33, 32),
        (31, 32),
        (100, 7),
        (257, 64),
        (611, 290),
    ];
    for (backend, (order, tile)) in BACKENDS.into_iter().flat_map(|b| sizes.map(|size| (b, size))) {
        for random in [false, true] {
            let both = [residual::<f64>, residual::<f32>]
                .map(|solve| solve(&rt, backend, order, tile, random));
            assert!(
                both.iter().all(|&r| r < 2.0),
                "{backend:?}, order {order}, tile {tile}: {both:?}"
            );
        }
    }
}

#[test]
fn l3_the_factor_is_the_same_bit_for_bit_under_every_policy_on_any_number_of_workers() {
    for backend in BACKENDS {
        let bits = |scheduler, workers| {
            let rt = Runtime::builder().scheduler(scheduler).workers(workers).build().unwrap();
            let mut a =
                linalg::Sample::PositiveDefinite(3).matrix::<f64>(&rt, 150, 150, 16).unwrap();
            let before = rt.stats();
            factor(&rt, backend, &mut a).unwrap();
            assert_eq!(rt.stats().since(&before).tasks, 10 * 11 * 12 / 6);
            (0..150)
                .flat_map(|j| (j..150).map(move |i| (i, j)))
                .map(|at| a[at].to_bits())
                .collect::<Vec<_>>()
        };
        let first = bits("near", 1);
        for &scheduler in neardag::policy::NAMES {
            for workers in [1, 2, 5] {
                assert!(bits(scheduler, workers) == first, "{scheduler} on {workers} workers");
            }
        }
    }
}

#[test]
fn a_bad_pivot_gives_its_row_in_the_whole_matrix() {
    let rt = Runtime::builder().workers(2).build().unwrap();
    for (backend, pivot) in
        BACKENDS.into_iter().flat_map(|b| [-1.0, 0.0, f64::NAN, f64::INFINITY].map(|p| (b, p)))
    {
        for (tile, row) in [(8, 0), (8, 19), (8, 299), (300, 170)] {
            let mut a =
                linalg::Sample::PositiveDefinite(1).matrix::<f64>(&rt, 300, 300, tile).unwrap();
            a[(row, row)] = pivot;
            let error = factor(&rt, backend, &mut a).unwrap_err();
            let named = matches!(error.downcast_ref(), Some(&Error::NotPositiveDefinite { row: r }) if r == row);
            assert!(named, "{backend:?}, pivot {pivot} in row {row}: {error}");
        }
    }
}

#[test]
fn sizes_that_do_not_fit_are_refused_with_both() {
    let rt = Runtime::builder().workers(1).build().unwrap();
    let zeros = |rows, cols| TiledMatrix::<f64>::zeros(&rt, rows, cols, 4).unwrap();
    let mut square = zeros(6, 6);
    let mut oblong = zeros(5, 2);
    let kernels = Kernels::new(Backend::Faer, 4).unwrap();
    let errors = rt.scope(|s| {
        let square = square.lend(s);
        let oblong = oblong.lend(s);
        [linalg::cholesky(kernels, &oblong), linalg::cholesky_solve(kernels, &square, &oblong)]
    });
    let [factor, solve] = errors.unwrap().map(|result| result.unwrap_err().to_string());
    assert!(factor.contains("5 x 2") && solve.contains("6 x 6") && solve.contains("5 x 2"));
}

#[test]
fn the_automatic_tile_suits_any_order() {
    for (order, workers) in
        [0, 1, 63, 65, 1138, 4096, 100_000].into_iter().flat_map(|n| [(n, 1), (n, 128)])
    {
        let tile = linalg::automatic_tile(order, workers);
        assert!((1..=order.clamp(1, 512)).contains(&tile), "order {order}: {tile}");
    }
}
