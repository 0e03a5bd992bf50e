//! Conjugate gradients on a sparse matrix: `conjugate_gradients [FILE.mtx]`.
//!
//! One iteration is recorded, as three launches over the vectors' parts. Its dot products are reductions, and a task judges convergence; after
//! convergence, the iterations that have been submitted do nothing.
#![forbid(unsafe_code)]

use neardag::{Grid, Runtime, whole};
use neardag_linalg::files::MatrixFile;

type Failure = Box<dyn std::error::Error>;

/// A matrix by rows: where each starts, and its columns and values.
#[derive(Default)]
pub(crate) struct Sparse(Vec<usize>, Vec<u32>, Vec<f64>);

impl Sparse {
    fn from_rows(rows: impl Iterator<Item = Vec<(usize, f64)>>) -> Self {
        let mut a = Self(vec![0], Vec::new(), Vec::new());
        for row in rows {
            a.1.extend(row.iter().map(|entry| entry.0 as u32));
            a.2.extend(row.iter().map(|entry| entry.1));
            a.0.push(a.1.len());
        }
        a
    }

    fn read(path: &str) -> Result<Self, Failure> {
        let file = MatrixFile::open(path.as_ref())?;
        if file.rows() != file.cols() || file.is_complex() || file.rows() > 1 << 27 {
            return Err("the matrix must be real and square, with up to 2^27 rows".into());
        }
        let mut rows = vec![Vec::new(); file.rows()];
        file.for_each(&mut |row, col, value| rows[row].push((col, value.re)))?;
        Ok(Self::from_rows(rows.into_iter()))
    }

    /// The five-point Laplacian of a square grid.
    pub(crate) fn laplacian(side: usize) -> Self {
        Self::from_rows((0..side * side).map(|i| {
            let row = i / side;
            let col = i % side;
            let all = [
                (row > 0, i.wrapping_sub(side)),
                (col > 0, i.wrapping_sub(1)),
                (true, i),
                (col + 1 < side, i + 1),
                (row + 1 < side, i + side),
            ];
            all.into_iter()
                .filter(|entry| entry.0)
                .map(|(_, j)| (j, if j == i { 4.0 } else { -1.0 }))
                .collect()
        }))
    }

    pub(crate) fn order(&self) -> usize {
        self.0.len() - 1
    }

    /// `q = A p` in the rows from `first`. Returns their share of `p · q`.
    pub(crate) fn multiply(&self, first: usize, p: &[f64], q: &mut [f64]) -> f64 {
        let mut dot = 0.0;
        for ((q, ends), own) in q.iter_mut().zip(self.0[first..].windows(2)).zip(&p[first..]) {
            let row = self.1[ends[0]..ends[1]].iter().zip(&self.2[ends[0]..ends[1]]);
            *q = row.fold(0.0, |sum, (&col, value)| sum + value * p[col as usize]);
            dot += *q * own;
        }
        dot
    }
}

/// `x += alpha p` and `r -= alpha q`. Returns `r · r`.
pub(crate) fn advance(alpha: f64, p: &[f64], q: &[f64], x: &mut [f64], r: &mut [f64]) -> f64 {
    x.iter_mut().zip(r).zip(p.iter().zip(q)).fold(0.0, |dot, ((x, r), (p, q))| {
        *x += alpha * p;
        *r -= alpha * q;
        dot + *r * *r
    })
}

/// `p = r + beta p`.
pub(crate) fn turn(beta: f64, r: &[f64], p: &mut [f64]) {
    p.iter_mut().zip(r).for_each(|(p, r)| *p = r + beta * *p);
}

#[derive(Clone, Copy)]
struct State {
    rr: f64,
    beta: f64,
    iterations: u64,
    done: bool,
}

/// Solves `A x = b`, given zeros in `x` and `q` and `b` in `r` and `p`. Returns the iterations.
pub(crate) fn solve(
    rt: &Runtime,
    a: &Sparse,
    vectors: [&mut [f64]; 4],
    parts: usize,
    tolerance: f64,
    most: u64,
) -> Result<u64, neardag::Error> {
    let part = a.order().div_ceil(parts);
    let rr = vectors[1].iter().map(|r| r * r).sum::<f64>();
    let mut state = State { rr, beta: 0.0, iterations: 0, done: rr == 0.0 };
    let mut dots = [0.0; 2];
    rt.scope(|s| {
        let vectors = vectors.map(|vector| s.lend(vector));
        let state = s.lend(&mut state);
        let [x, r, p, q] = vectors.map(|vector| Grid::new(s.split(vector, part)));
        let dots @ [pq, new_rr] = dots.each_mut().map(|dot| s.lend(dot));
        let [sum_pq, sum_rr] = dots.map(|dot| s.reduction(dot, || 0.0, |a, b| *a += b));
        let iteration = s.record(|rec| {
            let all = whole((state.read(), vectors[2].read(), sum_pq.reduce()));
            rec.task("multiply").launch(
                q.shape(),
                (all, q.write()),
                move |[k], ((state, p, pq), q)| {
                    *pq += if state.done { 0.0 } else { a.multiply(k * part, p, q) };
                },
            );
            let all = whole((state.read(), pq.read(), sum_rr.reduce()));
            let projections = (all, p.read(), q.read(), x.write(), r.write());
            rec.task("advance").launch(
                x.shape(),
                projections,
                |_, ((state, pq, rr), p, q, x, r)| {
                    *rr += if state.done { 0.0 } else { advance(state.rr / pq, p, q, x, r) };
                },
            );
            rec.task("judge").submit(
                (state.write(), pq.write(), new_rr.write()),
                move |(state, pq, new), _| {
                    if !state.done {
                        let iterations = state.iterations + 1;
                        let goes_on = *new > tolerance * tolerance * rr;
                        *state = State {
                            rr: *new,
                            beta: *new / state.rr,
                            iterations,
                            done: !goes_on || iterations == most,
                        };
                    }
                    *pq = 0.0;
                    *new = 0.0;
                },
            );
            let projections = (whole(state.read()), r.read(), p.write());
            rec.task("turn").launch(p.shape(), projections, |_, (state, r, p)| {
                if !state.done {
                    turn(state.beta, r, p);
                }
            });
        });
        while !s.inspect(state, |state| state.done)? {
            s.replay(&iteration, 32);
        }
        s.inspect(state, |state| state.iterations)
    })?
}

fn run(a: &Sparse) -> Result<(), Failure> {
    let n = a.order();
    let tolerance = 1e-10;
    let start = || [0.0, 1.0, 1.0, 0.0].map(|value| vec![value; n]);
    let mut ours = start();
    let iterations = solve(
        &Runtime::new()?,
        a,
        ours.each_mut().map(|v| &mut v[..]),
        8,
        tolerance,
        20 * n as u64,
    )?;

    let [mut x, mut r, mut p, mut q] = start();
    let mut rr = n as f64;
    for _ in 0..iterations {
        let new = advance(rr / a.multiply(0, &p, &mut q), &p, &q, &mut x, &mut r);
        turn(new / std::mem::replace(&mut rr, new), &r, &mut p);
    }
    let (size, apart) = x
        .iter()
        .zip(&ours[0])
        .fold((0.0, 0.0), |(size, apart), (a, b)| (size + a * a, apart + (a - b) * (a - b)));
    if iterations < 20 * n as u64 && apart <= 1e-12 * size {
        println!("order {n}: converged in {iterations} iterations, to what a plain loop gives");
        return Ok(());
    }
    Err("it did not converge; is the matrix symmetric and positive definite?".into())
}

fn main() -> Result<(), Failure> {
    run(&std::env::args()
        .nth(1)
        .map_or_else(|| Ok(Sparse::laplacian(100)), |path| Sparse::read(&path))?)
}

#[test]
fn gives_the_right_answer() {
    run(&Sparse::laplacian(50)).unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(
        &file,
        "%%MatrixMarket matrix coordinate real symmetric\n3 3 4\n1 1 4\n2 1 1\n2 2 3\n3 3 2\n",
    )
    .unwrap();
    run(&Sparse::read(file.path().to_str().unwrap()).unwrap()).unwrap();
    if let Some(path) = neardag_tests::shared_data("matrices/1138_bus.mtx") {
        run(&Sparse::read(path.to_str().unwrap()).unwrap()).unwrap();
    }
}
