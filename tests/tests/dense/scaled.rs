//! Whole systems that are badly scaled, singular, or hard for LU.

use neardag::ranks::Group;
use neardag_linalg::system::{Method, RESIDUAL_LIMIT, Solution, Source, System};
use neardag_linalg::{Backend, Complex, Error, Kernels, Sample, Scalar};

use crate::plain::Plain;

const TILE: usize = 5;

fn solve<T: Scalar>(group: &Group<'_>, a: &Plain, b: &Plain) -> Result<Solution<T>, Error> {
    let of_a = |row, col| a.at(row, col);
    let of_b = |row, col| b.at(row, col);
    let tile = TILE.max(a.rows / 4);
    let mut system = System::new(Source::Function(&of_a, "a"), a.rows, a.cols, tile);
    system.rhs = Some((Source::Function(&of_b, "b"), b.cols));
    system.solve(group, Kernels::new(Backend::Auto, tile)?)
}

fn random<T: Scalar>(seed: u64, rows: usize, cols: usize) -> Plain {
    Plain::new(rows, cols, |i, j| Sample::General(seed).entry::<T>(rows, i, j).to_complex())
}

/// Powers of ten, whose products in pairs are within the range of `T`.
fn units<T: Scalar>(seed: u64, count: usize) -> Vec<f64> {
    let most = if T::EPSILON > 1e-10 { 8 } else { 40 };
    let mut random = fastrand::Rng::with_seed(seed);
    (0..count).map(|_| 10_f64.powi(random.i32(-most..=most))).collect()
}

/// Solves `base` with its rows and columns scaled. Returns the solution and the one that is known.
fn solve_scaled<T: Scalar>(
    group: &Group<'_>,
    base: &Plain,
    [rows, cols]: [&[f64]; 2],
    method: Method,
) -> (Solution<T>, Plain) {
    let known = random::<T>(7, base.cols, 2);
    let a = base.map(|i, j, value| value * (rows[i] * cols[j]));
    let b = base.times(&known).map(|i, _, value| value * rows[i]);
    let solution = solve::<T>(group, &a, &b).unwrap();
    assert!(solution.method == method && solution.residual < RESIDUAL_LIMIT, "{solution:?}");
    (solution, known.map(|j, _, value| value / cols[j]))
}

/// Every unknown, in its own unit, is as accurate as it would be without the scales.
fn check_scaled<T: Scalar>(group: &Group<'_>, base: &Plain, scales: [&[f64]; 2], method: Method) {
    let (solution, known) = solve_scaled::<T>(group, base, scales, method);
    let [x, known] =
        [Plain::of(group, &solution.x), known].map(|x| x.map(|j, _, value| value * scales[1][j]));
    x.assert_near::<T>(&known, 100.0 * known.norm());
}

/// With unrelated scales on both sides, the best scaling may be missed, but no digit is claimed wrongly.
fn check_digits<T: Scalar>(group: &Group<'_>, base: &Plain, scales: [&[f64]; 2]) {
    let (solution, known) = solve_scaled::<T>(group, base, scales, Method::Lu);
    let error = Plain::of(group, &solution.x).map(|i, j, value| value - known.at(i, j));
    let digits = (known.norm() / error.norm()).log10().max(0.0);
    assert!(digits > solution.digits - 1.5, "{digits} digits: {solution:?}");
}

pub(crate) fn scaled_systems_are_solved<T: Scalar>(group: &Group<'_>, seeds: std::ops::Range<u64>) {
    for seed in seeds {
        let order = 3 + seed as usize % 20;
        let band = [1, 2, order][seed as usize % 3];
        println!("seed {seed}: order {order}, band {band}, {}", std::any::type_name::<T>());
        let shifted = |i, j, value| value + if i == j { 1.5 * band as f64 + 1.0 } else { 0.0 };
        let general =
            random::<T>(seed, order, order).part(order, order, |i, j| i.abs_diff(j) <= band);
        let general = general.map(shifted);
        let hermitian = general.map(|i, j, value| value + general.at(j, i).conj());
        let ones = vec![1.0; 2 * order];
        let left = units::<T>(seed, order);
        let right = units::<T>(!seed, order);
        check_scaled::<T>(group, &general, [&left, &ones], Method::Lu);
        check_scaled::<T>(group, &general, [&ones, &right], Method::Lu);
        check_digits::<T>(group, &general, [&left, &right]);
        check_scaled::<T>(group, &hermitian, [&left, &left], Method::Cholesky);
        check_scaled::<T>(group, &random::<T>(seed, 2 * order, order), [&ones, &right], Method::Qr);
    }
}

/// Whole numbers, so that nothing is lost when they are made subnormal.
pub(crate) fn the_ends_of_the_range_are_solved<T: Scalar>(group: &Group<'_>) {
    let ends = if T::EPSILON > 1e-10 {
        [1e-45_f32, 2_f32.powi(123)].map(f64::from)
    } else {
        [5e-324, 2_f64.powi(1019)]
    };
    for scale in ends {
        for (rows, above) in [(7, -1.0), (7, 2.0), (9, 2.0)] {
            let entry = |i: usize, j: usize| match i.abs_diff(j) {
                0 => 9.0,
                1 if i > j => -1.0,
                1 => above,
                _ => 0.0,
            };
            let a = Plain::new(rows, 7, |i, j| (scale * entry(i, j)).into());
            let known = Plain::new(7, 1, |i, _| ((i % 3) as f64).into());
            let solution = solve::<T>(group, &a, &a.times(&known)).unwrap();
            assert!(solution.residual < RESIDUAL_LIMIT && solution.condition < 4.0, "{solution:?}");
            Plain::of(group, &solution.x).assert_near::<T>(&known, 1.0);
        }
    }
}

/// One equation outweighs the others by far more than 1 / ε. In the adjoint, one unknown does.
pub(crate) fn weighted_rectangles_are_solved<T: Scalar>(group: &Group<'_>) {
    let weight = |row| if row == 0 { 1e3 / T::EPSILON } else { 1.0 };
    let tall = random::<T>(3, 5, 3).map(|i, _, value| value * weight(i));
    let known = random::<T>(4, 3, 1);
    let solution = solve::<T>(group, &tall, &tall.times(&known)).unwrap();
    assert!(solution.condition > 1.0 / T::EPSILON && solution.digits == 0.0, "{solution:?}");
    Plain::of(group, &solution.x).assert_near::<T>(&known, 100.0);
    let wide = tall.op(neardag_linalg::Op::Adjoint);
    assert!(solve::<T>(group, &wide, &known).unwrap().residual < RESIDUAL_LIMIT);
}

pub(crate) fn singular_systems_are_refused<T: Scalar>(
    group: &Group<'_>,
    seeds: std::ops::Range<u64>,
) {
    for seed in seeds {
        let order = 3 + seed as usize % 20;
        let rows = order + [0, 0, 4][seed as usize % 3];
        println!("seed {seed}: {rows} x {order}, {}", std::any::type_name::<T>());
        let product =
            random::<T>(seed, rows, order - 1).times(&random::<T>(!seed, order - 1, order));
        let full = random::<T>(seed, rows, order);
        let repeated = full.map(|i, j, value| if j == 2 { 3.0 * full.at(i, 0) } else { value });
        let left = units::<T>(seed, rows);
        let right = units::<T>(!seed, order);
        for base in [product, repeated] {
            let scaled = base.map(|i, j, value| value * (left[i] * right[j]));
            for a in [scaled.op(neardag_linalg::Op::Adjoint), scaled, base] {
                let refusal = solve::<T>(group, &a, &random::<T>(1, a.rows, 1)).unwrap_err();
                assert!(matches!(refusal, Error::Singular { .. } | Error::DependentRow { .. }));
            }
        }
    }
}

/// Wilkinson's matrix, whose last column doubles at each step of LU. At the last order it overflows `f32`.
pub(crate) fn pivot_growth_leads_to_qr<T: Scalar>(group: &Group<'_>) {
    let turn = if T::IS_COMPLEX { Complex::I } else { Complex::ONE };
    for order in [24, 70, 140] {
        let entry = |i, j| if i == j || j == order - 1 { 1.0 } else { -f64::from(i > j) };
        let a = Plain::new(order, order, |i, j| turn * entry(i, j));
        let known = random::<T>(5, order, 2).map(|_, _, value| value / 3.0);
        let b = a.times(&known);
        let solution = solve::<T>(group, &a, &b).unwrap();
        assert!(solution.method == Method::Qr && solution.condition < 1.01 * order as f64);
        assert!(
            matches!(solution.passed_over, Some(Error::PivotGrowth { growth }) if growth > 8e6)
        );
        let log_det = (order - 1) as f64 * 2_f64.ln();
        assert!((solution.log_abs_det.unwrap() - log_det).abs() < 1e4 * T::EPSILON);
        Plain::of(group, &solution.x).assert_near::<T>(&known, known.norm() * order as f64);
        // Growth must not hide that a matrix is singular, either.
        let singular = a.map(|i, j, value| if j == order - 2 { a.at(i, order - 1) } else { value });
        assert!(matches!(solve::<T>(group, &singular, &b), Err(Error::Singular { .. })));
    }
}
