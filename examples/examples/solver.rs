//! A solver object that a host's loop calls. It keeps its data and its recorded step from call to call.
//!
//! A step is two Jacobi sweeps for `-u'' + u = f`. Between steps the host changes `f` in place.
#![forbid(unsafe_code)]

use neardag::{Data, Error, OwnedScope, Recording, Runtime, Submit};

/// A sweep of some points, given the values to their left and right.
pub(crate) fn sweep(left: f64, old: &[f64], right: f64, source: &[f64], new: &mut [f64]) {
    for (i, new) in new.iter_mut().enumerate() {
        let before = if i == 0 { left } else { old[i - 1] };
        *new = (before + old.get(i + 1).unwrap_or(&right) + source[i]) / 3.0;
    }
}

/// Records two sweeps of `solution`, with a task for every `part_len` points in each.
pub(crate) fn record_step<'s>(
    s: impl Submit<'s>,
    source: Data<'s, [f64]>,
    solution: Data<'s, [f64]>,
    part_len: usize,
) -> Recording<'s> {
    let [source, even, odd] =
        [source, solution, s.scratch_like(solution)].map(|x| s.split(x, part_len));
    s.record(|r| {
        for (old, new) in [(&even, &odd), (&odd, &even)] {
            for k in 0..old.len() {
                let left = k.checked_sub(1).map(|k| old[k].read());
                let right = old.get(k + 1).map(|part| part.read());
                let access = (left, old[k].read(), right, source[k].read(), new[k].write());
                r.task("sweep").submit(access, |(left, old, right, source, new)| {
                    let left = left.map_or(0.0, |part| part[part.len() - 1]);
                    sweep(left, old, right.map_or(0.0, |part| part[0]), source, new);
                });
            }
        }
    })
}

/// Has no lifetime, so the host keeps it wherever it likes.
pub(crate) struct Solver {
    scope: OwnedScope,
    source: Data<'static, [f64]>,
    solution: Data<'static, [f64]>,
    step: Recording<'static>,
}

impl Solver {
    pub(crate) fn new(rt: &Runtime, source: Vec<f64>, part_len: usize) -> Result<Self, Error> {
        let scope = rt.owned_scope()?;
        let source = scope.adopt(source);
        let solution = scope.scratch_like(source);
        let step = record_step(&scope, source, solution, part_len);
        Ok(Self { scope, source, solution, step })
    }

    pub(crate) fn step(&mut self) -> Result<(), Error> {
        self.scope.replay(&self.step, 1);
        self.scope.wait()
    }

    fn change_source(&mut self, change: impl FnOnce(&mut [f64])) -> Result<(), Error> {
        self.scope.modify(self.source, change)
    }

    pub(crate) fn with_solution<R>(&self, look: impl FnOnce(&[f64]) -> R) -> Result<R, Error> {
        self.scope.inspect(self.solution, look)
    }
}

fn main() -> Result<(), Error> {
    const POINTS: usize = 4096;
    let mut solver = Solver::new(&Runtime::new()?, vec![1.0; POINTS], 64)?;

    let mut source = vec![1.0; POINTS];
    let mut even = vec![0.0; POINTS];
    let mut odd = vec![0.0; POINTS];
    for time in 0..40 {
        let heat_one_point = |source: &mut [f64]| source[100 * time] += 5.0;
        solver.change_source(heat_one_point)?;
        solver.step()?;

        heat_one_point(&mut source);
        sweep(0.0, &even, 0.0, &source, &mut odd);
        sweep(0.0, &odd, 0.0, &source, &mut even);
        assert!(solver.with_solution(|solution| solution == even)?, "step {time}");
    }
    println!("u(0) = {:.6}", solver.with_solution(|solution| solution[0])?);
    Ok(())
}

#[test]
fn gives_the_right_answer() {
    main().unwrap();
}
