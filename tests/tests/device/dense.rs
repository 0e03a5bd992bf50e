//! Tiled products and factorisations on a device that is far too small for them.

use neardag_linalg::system::{Method, Source, System};
use neardag_linalg::{
    self as linalg, Backend, Complex, Kernels, Offload, Op, Pivoting, Pivots, Reflectors, Sample,
    Scalar, TiledMatrix,
};

use neardag_tests::job::Job;

use crate::{ONE, SETUPS, Setup, TWO, at_rest, is_cuda, runtime};

pub(crate) fn assert_close<T: Scalar>(ours: &TiledMatrix<T>, theirs: &TiledMatrix<T>) {
    for ((at, a), (_, b)) in ours.entries().zip(theirs.entries()) {
        assert!(
            (a - b).magnitude() <= 500.0 * T::EPSILON * b.magnitude().max(1.0),
            "{a:?} is not {b:?} at {at:?}"
        );
    }
}

fn gemm_in_three_tiles<T: Scalar>(setup: Setup) {
    let tile = 24;
    let rows = 60;
    let terms = 57;
    let cols = 55;
    let Some((rt, watch)) = setup.runtime((3 * tile * tile * size_of::<T>()) as u64) else {
        return;
    };
    let on_cpu = Kernels::<T>::new(Backend::Auto, tile).unwrap();
    let on_device = on_cpu.on_device(&rt, tile, Offload::All).unwrap();
    assert!(
        on_cpu
            .on_device(&rt, tile + 1, Offload::All)
            .unwrap_err()
            .to_string()
            .contains("three tiles of 25")
    );
    for ops in
        [[Op::Plain, Op::Adjoint], [Op::Transposed, Op::Plain], [Op::Adjoint, Op::Transposed]]
    {
        let matrix = |seed, op, (rows, cols)| {
            let (rows, cols) = if op == Op::Plain { (rows, cols) } else { (cols, rows) };
            Sample::General(seed).matrix::<T>(&rt, rows, cols, tile).unwrap()
        };
        let mut a = matrix(1, ops[0], (rows, terms));
        let mut b = matrix(2, ops[1], (terms, cols));
        let before = rt.stats();
        let [ours, theirs] = [on_device, on_cpu].map(|kernels| {
            let mut c = matrix(3, Op::Plain, (rows, cols));
            let alpha = T::from_complex(Complex::new(0.5, -2.0));
            rt.scope(|s| {
                linalg::gemm(
                    kernels,
                    alpha,
                    (ops[0], &a.lend(s)),
                    (ops[1], &b.lend(s)),
                    alpha,
                    &c.lend(s),
                )
            })
            .unwrap()
            .unwrap();
            c
        });
        assert_close(&ours, &theirs);
        assert_eq!(rt.stats().since(&before).device.unwrap().tasks, 27);
    }
    at_rest(&rt, watch);
}

#[test]
fn d2_gemm_finishes_on_a_device_that_holds_exactly_three_tiles() {
    SETUPS.into_iter().for_each(gemm_in_three_tiles::<f64>);
    gemm_in_three_tiles::<Complex<f32>>(ONE);
}

#[test]
fn cholesky_and_lu_fit_a_quarter_of_their_matrix() {
    let order = 250;
    let tile = 32;
    let Some((rt, watch)) = runtime((order * order * 8 / 4) as u64) else { return };
    let on_cpu = Kernels::<f64>::new(Backend::Auto, tile).unwrap();
    let [all, measured] = [Offload::All, Offload::Measured]
        .map(|offload| on_cpu.on_device(&rt, tile, offload).unwrap());
    let [ours, mixed, theirs] = [all, measured, on_cpu].map(|kernels| {
        let mut a = Sample::PositiveDefinite(1).matrix(&rt, order, order, tile).unwrap();
        rt.scope(|s| linalg::cholesky(kernels, &a.lend(s))).unwrap().unwrap();
        a
    });
    assert_close(&ours, &theirs);
    assert_close(&mixed, &theirs);
    let stats = at_rest(&rt, watch);
    assert!(stats.spills > 0 && stats.cpu_tasks > 0, "{stats:?}");
    let mut system = System::new(Source::Sample(Sample::General(1)), order, order, tile);
    system.method = Some(Method::Lu);
    assert!(system.solve(&rt, all).unwrap().residual < 1.0);
    assert!(at_rest(&rt, watch).tasks >= stats.tasks + 140);
}

/// Factors with each method on the devices and on the CPU, and compares all that each leaves.
fn factor_on_both<T: Scalar>(setup: Setup, tile: usize, shapes: &[(usize, usize)]) {
    let Some((rt, watch)) = setup.runtime(1 << 26) else { return };
    let on_cpu = Kernels::<T>::new(Backend::Auto, tile).unwrap();
    let on_device = on_cpu.on_device(&rt, tile, Offload::All).unwrap();
    for &(rows, cols) in shapes {
        let factor = |kernels| {
            let mut spd = Sample::PositiveDefinite(1).matrix::<T>(&rt, cols, cols, tile).unwrap();
            let [mut lu, mut qr, mut c] =
                [2, 3, 4].map(|seed| Sample::General(seed).matrix(&rt, rows, cols, tile).unwrap());
            let mut pivots = Pivots::of(&lu);
            let mut reflectors = Reflectors::of(&rt, &qr).unwrap();
            let before = rt.stats();
            rt.scope(|s| {
                linalg::cholesky(kernels, &spd.lend(s))?;
                linalg::lu(kernels, Pivoting::Partial, &lu.lend(s), &pivots.lend(s))?;
                let qr = qr.lend(s);
                let reflectors = reflectors.lend(s);
                linalg::qr(kernels, &qr, &reflectors)?;
                linalg::apply_q(kernels, Op::Plain, &qr, &reflectors, &c.lend(s))
            })
            .unwrap()
            .unwrap();
            let stats = rt.stats().since(&before);
            // The CPU can go on with reflectors that a device has made.
            rt.scope(|s| {
                linalg::apply_q(on_cpu, Op::Adjoint, &qr.lend(s), &reflectors.lend(s), &c.lend(s))
            })
            .unwrap()
            .unwrap();
            assert_close(&c, &Sample::General(4).matrix(&rt, rows, cols, tile).unwrap());
            ([spd, lu, qr], pivots, stats)
        };
        let (ours, our_pivots, stats) = factor(on_device);
        let (theirs, their_pivots, _) = factor(on_cpu);
        assert_eq!(our_pivots.swaps(), their_pivots.swaps());
        ours.iter().zip(&theirs).for_each(|(ours, theirs)| assert_close(ours, theirs));
        // With CUDA the factorisations stay on the devices, so that no worker runs anything.
        assert_eq!(stats.tasks == 0, is_cuda(), "{rows} x {cols}");
    }
    at_rest(&rt, watch);
}

#[test]
fn every_factorisation_gives_what_the_cpu_gives() {
    factor_on_both::<f64>(TWO, 16, &[(70, 70), (300, 40), (37, 60)]);
    if is_cuda() {
        factor_on_both::<f32>(ONE, 16, &[(40, 33)]);
        factor_on_both::<Complex<f32>>(ONE, 16, &[(40, 33)]);
        factor_on_both::<Complex<f64>>(SETUPS[2], 17, &[(300, 40), (37, 60)]);
    }
}

#[test]
fn a_bad_pivot_is_named_as_it_is_on_the_cpu() {
    let Some((rt, _)) = runtime(1 << 26) else { return };
    let kernels =
        Kernels::<f64>::new(Backend::Auto, 16).unwrap().on_device(&rt, 16, Offload::All).unwrap();
    let with_pivot = |pivot| {
        let entry = |row, col| {
            if row != col {
                0.0
            } else if row == 21 {
                pivot
            } else {
                1.0
            }
        };
        TiledMatrix::from_fn(&rt, 40, 40, 16, entry).unwrap()
    };
    for pivot in [0.0, -1.0, f64::NAN, f64::INFINITY] {
        let mut a = with_pivot(pivot);
        let error = rt.scope(|s| linalg::cholesky(kernels, &a.lend(s))).unwrap_err();
        assert!(
            matches!(error.downcast_ref(), Some(linalg::Error::NotPositiveDefinite { row: 21 })),
            "{error}"
        );
    }
    let mut a = with_pivot(0.0);
    let mut pivots = Pivots::of(&a);
    let error = rt
        .scope(|s| linalg::lu(kernels, Pivoting::Partial, &a.lend(s), &pivots.lend(s)))
        .unwrap_err();
    assert!(matches!(error.downcast_ref(), Some(linalg::Error::Singular { col: 21 })), "{error}");
}

fn solve_on_ranks(ranks: usize) {
    if runtime(1).is_none() {
        return;
    }
    Job { ranks, victim: None, over_tcp: false }.run(|_| {
        let (rt, watch) = runtime(1 << 26).unwrap();
        let world = rt.world().unwrap();
        // CLBlast, which takes no complex type, would build its kernels on every rank.
        let kernels = Kernels::<Complex<f64>>::new(Backend::Auto, 16).unwrap();
        let kernels = kernels.on_device(&rt, 16, Offload::All).unwrap();
        for (method, sample) in [
            (Method::Cholesky, Sample::PositiveDefinite(1)),
            (Method::Lu, Sample::General(1)),
            (Method::Qr, Sample::General(1)),
        ] {
            let mut system = System::new(Source::Sample(sample), 100, 100, 16);
            system.method = Some(method);
            assert!(system.solve(&world, kernels).unwrap().residual < 1.0, "{method:?}");
        }
        assert!(at_rest(&rt, watch).tasks > 10);
    });
}

#[test]
fn systems_are_solved_on_the_devices_of_a_row_of_ranks() {
    solve_on_ranks(2);
}

#[test]
fn systems_are_solved_on_the_devices_of_a_square_of_ranks() {
    solve_on_ranks(4);
}
