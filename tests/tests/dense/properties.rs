//! Each routine, on seeded random shapes, against its definition.

use neardag::ranks::Group;
use neardag_linalg::system::{Method, Source, System};
use neardag_linalg::{
    self as linalg, Backend, Complex, Diagonal, Grid, Kernels, Norm, Op, Pivoting, Pivots,
    Reflectors, Sample, Scalar, Side, Site, TiledMatrix, Triangle,
};

use crate::plain::Plain;

struct Case<'a, T: Scalar> {
    group: &'a Group<'a>,
    grid: Grid,
    tile: usize,
    kernels: Kernels<T>,
    random: fastrand::Rng,
}

/// Submits in a local scope on one rank, and in a shared one on several.
macro_rules! in_scope {
    ($case:expr, |$s:ident| $submit:expr) => {
        match $case.group {
            group if group.size() == 1 => group.runtime().scope(|s| {
                let $s = Site::from(s);
                $submit
            }),
            group => group.scope(|s| {
                let $s = Site::from(s);
                $submit
            }),
        }
        .unwrap()
        .unwrap()
    };
}

pub(crate) fn check_all(group: &Group<'_>, grid: Grid, seeds: std::ops::Range<u64>) {
    for seed in seeds {
        [check::<f64>, check::<f32>, check::<Complex<f64>>, check::<Complex<f32>>]
            [seed as usize % 4](group, grid, seed);
    }
}

fn check<T: Scalar>(group: &Group<'_>, grid: Grid, seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    let (tile, backend) = [
        (2, Backend::Auto),
        (50, Backend::Auto),
        (7, if seed < 48 { Backend::OpenBlas } else { Backend::Blas }),
        (1, Backend::Faer),
        (48, Backend::Auto),
        (37, Backend::Faer),
    ][seed as usize / 4 % 6];
    println!("seed {seed}: {grid} ranks, tiles of {tile}, {}", std::any::type_name::<T>());
    let mut case = Case {
        group,
        grid,
        tile,
        kernels: Kernels::<T>::new(backend, tile).unwrap(),
        random: random.fork(),
    };
    case.products();
    case.triangular();
    case.norms();
    case.cholesky();
    case.lu(Pivoting::Partial);
    case.lu(Pivoting::Tournament);
    case.qr();
    case.system();
    case.least_squares();
}

impl<T: Scalar> Case<'_, T> {
    fn size(&mut self) -> usize {
        let most =
            [self.tile + 1, [24, 45, 40, 170][[1, 2, 7].partition_point(|&tile| tile < self.tile)]];
        let most = most[usize::from(self.random.u8(..5) > 0)];
        self.random.usize(1..=most)
    }

    fn op(&mut self) -> Op {
        [Op::Plain, Op::Transposed, Op::Adjoint][self.random.usize(..3)]
    }

    fn tiled(&self, plain: &Plain) -> TiledMatrix<T> {
        let entry = |i, j| T::from_complex(plain.at(i, j));
        TiledMatrix::from_fn((self.group, self.grid), plain.rows, plain.cols, self.tile, entry)
            .unwrap()
    }

    fn plain(&self, matrix: &TiledMatrix<T>) -> Plain {
        Plain::of(self.group, matrix)
    }

    fn random(&mut self, rows: usize, cols: usize) -> Plain {
        let sample = Sample::General(self.random.u64(..));
        Plain::new(rows, cols, |i, j| sample.entry::<T>(rows, i, j).to_complex())
    }

    fn products(&mut self) {
        let [m, n, k] = [(); 3].map(|()| self.size());
        let op_a = self.op();
        let op_b = self.op();
        let a = self.random(m, k);
        let b = self.random(k, n);
        let c = self.random(m, n);
        let [alpha, beta] = [Complex::new(0.5, 2.0), Complex::new(-2.0, 1.0)].map(T::from_complex);
        let mut ta = self.tiled(&a.op(op_a));
        let mut tb = self.tiled(&b.op(op_b));
        let mut tc = self.tiled(&c);
        in_scope!(self, |s| linalg::gemm(
            self.kernels,
            alpha,
            (op_a, &ta.lend(s)),
            (op_b, &tb.lend(s)),
            beta,
            &tc.lend(s)
        ));
        let expected =
            a.times(&b).map(|i, j, sum| alpha.to_complex() * sum + beta.to_complex() * c.at(i, j));
        self.plain(&tc).assert_near::<T>(&expected, a.norm() * b.norm() + c.norm());

        let op = if self.random.bool() { Op::Plain } else { Op::Adjoint };
        let old = Plain::new(m, m, |i, j| if i < j { 7.0 } else { f64::NAN }.into());
        let mut ta = self.tiled(&a.op(op));
        let mut tc = self.tiled(&old);
        in_scope!(self, |s| linalg::syrk(self.kernels, 2.0, (op, &ta.lend(s)), 0.0, &tc.lend(s)));
        let expected =
            a.times(&a.op(Op::Adjoint)).map(|i, j, sum| if i < j { 7.0.into() } else { 2.0 * sum });
        self.plain(&tc).assert_near::<T>(&expected, a.norm() * a.op(Op::Adjoint).norm());
    }

    fn triangular(&mut self) {
        let n = self.size();
        let other = self.size();
        let op = self.op();
        let [left, lower, unit] = [(); 3].map(|()| self.random.bool());
        let stored =
            self.random(n, n).map(|i, j, value| if i == j { value + 2.0 } else { value / 4.0 });
        let b = if left { self.random(n, other) } else { self.random(other, n) };
        let mut ta = self.tiled(&stored);
        let mut x = self.tiled(&b);
        let side = if left { Side::Left } else { Side::Right };
        let shape = (
            if lower { Triangle::Lower } else { Triangle::Upper },
            if unit { Diagonal::Unit } else { Diagonal::Stored },
        );
        in_scope!(self, |s| linalg::trsm(self.kernels, side, shape, (op, &ta.lend(s)), &x.lend(s)));
        let a = stored.part(n, n, |i, j| i == j || (i > j) == lower);
        let a = a.map(|i, j, value| if unit && i == j { 1.0.into() } else { value }).op(op);
        let x = self.plain(&x);
        if left { a.times(&x) } else { x.times(&a) }.assert_near::<T>(&b, a.norm() * x.norm());

        let mut product = self.tiled(&b);
        in_scope!(self, |s| {
            let a = ta.lend(s);
            linalg::trmm(self.kernels, side, shape, (op, &a), &product.lend(s))?;
            linalg::trtri(self.kernels, shape, &a)
        });
        let expected = if left { a.times(&b) } else { b.times(&a) };
        self.plain(&product).assert_near::<T>(&expected, a.norm() * b.norm());
        let is_read = |i, j| if i == j { !unit } else { (i > j) == lower };
        let changed = self.plain(&ta);
        let inverse =
            changed.map(|i, j, value| if is_read(i, j) { value } else { f64::from(i == j).into() });
        a.times(&inverse.op(op)).assert_near::<T>(&Plain::identity(n), a.norm() * inverse.norm());
        let [rest, old] = [changed, stored].map(|all| all.part(n, n, |i, j| !is_read(i, j)));
        rest.assert_near::<T>(&old, 1.0);
    }

    fn norms(&mut self) {
        let m = self.size();
        let n = self.size();
        let a = self.random(m, n);
        let frobenius = a.sizes().fold(0.0, f64::hypot);
        let expected =
            [a.norm(), a.op(Op::Adjoint).norm(), a.sizes().fold(0.0, f64::max), frobenius];
        // The squares of these entries overflow.
        let scale = if T::EPSILON > 1e-10 { 1e30 } else { 1e200 };
        for (scale, last) in [(scale, 1.0), (1.0, f64::NAN)] {
            let mut ta = self.tiled(&a.map(|i, j, value| {
                value * scale * if (i + 1, j + 1) == (m, n) { last } else { 1.0 }
            }));
            let found: Vec<_> = in_scope!(self, |s| {
                let a = ta.lend(s);
                let tickets = [Norm::One, Norm::Infinity, Norm::Max, Norm::Frobenius]
                    .map(|which| linalg::norm(which, &a));
                tickets.into_iter().map(|ticket| ticket?.wait()).collect::<Result<_, _>>()
            });
            for (found, expected) in found.into_iter().zip(expected) {
                assert!(if last.is_nan() {
                    found.is_nan()
                } else {
                    (found / scale / expected - 1.0).abs() < 200.0 * T::EPSILON
                });
            }
        }
    }

    fn cholesky(&mut self) {
        let n = self.size();
        let rhs = self.size();
        let root = self.random(n, n);
        let b = self.random(n, rhs);
        let a = root.times(&root.op(Op::Adjoint)).map(|i, j, value| value + f64::from(i == j));
        let mut l = self.tiled(&a.map(|i, j, value| if i < j { f64::NAN.into() } else { value }));
        let mut x = self.tiled(&b);
        in_scope!(self, |s| {
            let l = l.lend(s);
            linalg::cholesky(self.kernels, &l)
                .and_then(|()| linalg::cholesky_solve(self.kernels, &l, &x.lend(s)))
        });
        let mut inverse = l;
        let l = self.plain(&inverse).part(n, n, |i, j| i >= j);
        in_scope!(self, |s| linalg::cholesky_inverse(self.kernels, &inverse.lend(s)));
        let half = self.plain(&inverse);
        let inverse = half.map(|i, j, value| if i < j { half.at(j, i).conj() } else { value });
        a.times(&inverse).assert_near::<T>(&Plain::identity(n), a.norm() * inverse.norm());
        let x = self.plain(&x);
        l.times(&l.op(Op::Adjoint)).assert_near::<T>(&a, a.norm());
        a.times(&x).assert_near::<T>(&b, a.norm() * x.norm());
    }

    fn lu(&mut self, pivoting: Pivoting) {
        let m = self.size();
        let rhs = self.size();
        let n = if self.random.bool() { m } else { self.size() };
        let tile = self.tile;
        // No pivot for the first columns lies in their own tile.
        let hollow = if m >= 2 * tile { tile } else { 0 };
        let a = self.random(m, n).part(m, n, |i, j| i >= hollow || j >= hollow);
        let b = self.random(m, rhs);
        let mut factors = self.tiled(&a);
        let mut x = self.tiled(&b);
        let size = m.min(n);
        let mut pivots = Pivots::of(&factors);
        in_scope!(self, |s| {
            let factors = factors.lend(s);
            let pivots = pivots.lend(s);
            linalg::lu(self.kernels, pivoting, &factors, &pivots)?;
            if m == n {
                linalg::lu_solve(self.kernels, &factors, &pivots, &x.lend(s))
            } else {
                Ok(())
            }
        });
        let mut inverse = factors;
        let factors = self.plain(&inverse);
        let x = self.plain(&x);
        let mut order = (0..m).collect::<Vec<_>>();
        pivots.swaps().iter().enumerate().for_each(|(row, &other)| order.swap(row, other));
        let l = factors.part(m, size, |i, j| i > j).map(|i, j, value| value + f64::from(i == j));
        l.times(&factors.part(size, n, |i, j| i <= j))
            .assert_near::<T>(&a.map(|i, j, _| a.at(order[i], j)), a.norm());
        let bound = if pivoting == Pivoting::Tournament {
            20.0
        } else if T::IS_COMPLEX {
            1.42
        } else {
            1.0001
        };
        assert!(l.sizes().all(|size| size <= bound));
        if m == n {
            a.times(&x).assert_near::<T>(&b, a.norm() * x.norm());
            in_scope!(self, |s| linalg::lu_inverse(
                self.kernels,
                &inverse.lend(s),
                &pivots.lend(s)
            ));
            let inverse = self.plain(&inverse);
            inverse.times(&a).assert_near::<T>(&Plain::identity(n), a.norm() * inverse.norm());
        }
    }

    /// The matrix is `L R`, of a lower rank. A solution that is `Rᴴ Y` has no part in its kernel.
    fn least_squares(&mut self) {
        let [m, n, rhs] = [(); 3].map(|()| self.size());
        let rank = self.random.usize(1..=m.min(n).div_ceil(3));
        let [left, right] = [(m, rank), (rank, n)].map(|(rows, cols)| {
            self.random(rows, cols).map(|i, j, value| value + 2.0 * f64::from(i == j))
        });
        let a = left.times(&right);
        let x = right.op(Op::Adjoint).times(&self.random(rank, rhs));
        let [ta, tb] = [&a, &a.times(&x)].map(|plain| self.tiled(plain));
        let found = linalg::least_squares(self.group, self.kernels, ta, tb, Some(1e3 * T::EPSILON))
            .unwrap();
        assert_eq!(found.rank, rank);
        self.plain(&found.x).assert_near::<T>(&x, 100.0 * x.norm());
    }

    fn qr(&mut self) {
        let m = self.size();
        let n = self.size();
        let zero = self.size();
        let a = self.random(m, n).part(m, n, |_, j| j != zero);
        let mut factors = self.tiled(&a);
        let mut q = self.tiled(&Plain::identity(m));
        let mut back = self.tiled(&a);
        let mut reflectors = Reflectors::of(self.group, &factors).unwrap();
        in_scope!(self, |s| {
            let factors = factors.lend(s);
            let reflectors = reflectors.lend(s);
            linalg::qr(self.kernels, &factors, &reflectors)?;
            linalg::apply_q(self.kernels, Op::Plain, &factors, &reflectors, &q.lend(s))?;
            linalg::apply_q(self.kernels, Op::Adjoint, &factors, &reflectors, &back.lend(s))
        });
        let q = self.plain(&q);
        let r = self.plain(&factors).part(m, n, |i, j| i <= j);
        q.op(Op::Adjoint).times(&q).assert_near::<T>(&Plain::identity(m), 1.0);
        q.times(&r).assert_near::<T>(&a, a.norm());
        self.plain(&back).assert_near::<T>(&r, a.norm());
    }

    /// A tall system's residual is orthogonal to its columns, and a wide one's solution is the least.
    fn system(&mut self) {
        let short = self.size();
        let rhs = self.size();
        let long = 2 * short + self.size();
        for (m, n) in [(long, short), (short, long)] {
            let [sample, right] = [1, 2].map(Sample::General);
            let mut system = System::new(Source::Sample(sample), m, n, self.tile);
            system.rhs = Some((Source::Sample(right), rhs));
            let solution = system.solve(self.group, self.kernels).unwrap();
            assert!(solution.method == Method::Qr && solution.residual < 16.0);
            let plain = |sample: Sample, cols| {
                Plain::new(m, cols, |i, j| sample.entry::<T>(m, i, j).to_complex())
            };
            let a = plain(sample, n);
            let b = plain(right, rhs);
            let x = self.plain(&solution.x).part(n, rhs, |_, _| true);
            let adjoint = a.op(Op::Adjoint);
            let scale = a.norm() * x.norm() + b.norm();
            if m > n {
                adjoint
                    .times(&a.times(&x))
                    .assert_near::<T>(&adjoint.times(&b), adjoint.norm() * scale);
            } else {
                a.times(&x).assert_near::<T>(&b, scale);
                // Nothing in the kernel of `a` is part of `x`, if `x` is `aᴴ y` for some `y`.
                let mut gram = self.tiled(&a.times(&adjoint));
                let mut y = self.tiled(&b);
                in_scope!(self, |s| {
                    let gram = gram.lend(s);
                    linalg::cholesky(self.kernels, &gram)
                        .and_then(|()| linalg::cholesky_solve(self.kernels, &gram, &y.lend(s)))
                });
                adjoint.times(&self.plain(&y)).assert_near::<T>(&x, 100.0 * x.norm());
            }
        }
    }
}
