//! Tiled products and factorisations on a device that is far too small for them.

use neardag_linalg::system::{Method, Source, System};
use neardag_linalg::{
    self as linalg, Backend, Complex, Kernels, Offload, Op, Sample, Scalar, TiledMatrix,
};

use crate::{at_rest, runtime};

fn assert_close<T: Scalar>(ours: &TiledMatrix<T>, theirs: &TiledMatrix<T>) {
    for ((at, a), (_, b)) in ours.entries().zip(theirs.entries()) {
        assert!(
            (a - b).magnitude() <= 500.0 * T::EPSILON * b.magnitude().max(1.0),
            "{a:?} is not {b:?} at {at:?}"
        );
    }
}

fn gemm_in_three_tiles<T: Scalar>() {
    let tile = 16;
    let rows = 40;
    let terms = 37;
    let cols = 35;
    let Some((rt, watch)) = runtime((3 * tile * tile * size_of::<T>()) as u64) else { return };
    let on_cpu = Kernels::<T>::new(Backend::Auto, tile).unwrap();
    let on_device = on_cpu.on_device(&rt, tile, Offload::All).unwrap();
    assert!(
        on_cpu
            .on_device(&rt, tile + 1, Offload::All)
            .unwrap_err()
            .to_string()
            .contains("three tiles of 17")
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
    gemm_in_three_tiles::<f64>();
    gemm_in_three_tiles::<Complex<f32>>();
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
