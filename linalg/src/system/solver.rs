//! Chooses a system's method and scaling, and tries others when the first fail.

use std::time::Instant;

use neardag::ErrorKind;

use super::condition::{Response, lost_bits};
use super::description::System;
use super::method::Method;
use super::problem::{Precision, Problem};
use super::scaling::{Scaling, column_tops};
use super::solution::RESIDUAL_LIMIT;
use crate::entries::{Exponents, column_sizes, fold_upper_columns};
use crate::norm::larger;
use crate::{Error, Home, Op};

/// A matrix is singular to working precision if it magnifies the probes by more than this over ε.
const SINGULAR_FROM: f64 = 0.1;
/// The limit on magnification for a matrix that has looked singular once. It is lower than
/// `SINGULAR_FROM`, so that a singular matrix does not pass by the luck of its rounding errors.
const STILL_SINGULAR_FROM: f64 = 1e-3;
/// The most scalings that are tried on a square matrix. Each costs a factorisation.
const MOST_SCALINGS: usize = 4;
/// With fewer digits than this, which get a warning, other scalings are worth their factorisations.
const FEW_DIGITS: f64 = 5.0;
/// A pivot growth of more than this times the order may be what made a matrix look singular. That of
/// a random matrix is below the order.
const SUSPECT_GROWTH: f64 = 8.0;

/// A function that is given each attempt to factor and solve, and runs it.
pub(crate) type AttemptHook<'a> =
    dyn FnMut(&mut dyn FnMut() -> Result<(), Error>) -> Result<(), Error> + 'a;

/// A [`Solution`](super::Solution) without its values.
pub(super) struct SolveSummary {
    pub(super) method: Method,
    pub(super) passed_over: Option<Error>,
    pub(super) seconds: f64,
    pub(super) residual: f64,
    pub(super) log_abs_det: Option<f64>,
    pub(super) condition: f64,
    pub(super) digits: f64,
    growth: f64,
}

/// What one factorisation has shown.
enum Verdict {
    Regular(Factored),
    Singular(Deficiency),
}

/// A factorisation that has passed, and whose solution is still scaled.
struct Factored {
    method: Method,
    scaling: Scaling,
    /// The further power of two that each right-hand side was given.
    shifts: Exponents,
    seconds: f64,
    /// For LU, the largest entry of `U` over that of the matrix; otherwise one.
    growth: f64,
    /// The scaled matrix's 1-norm.
    norm: f64,
    response: Response,
}

/// What is known of a matrix that has looked singular.
struct Deficiency {
    /// The column that seems to depend on those before it.
    col: usize,
    growth: f64,
    /// A scaling of the columns that the probes suggest for the next attempt.
    better_columns: Option<Exponents>,
}

/// Takes the decisions of a solve, whatever its scalar type.
pub(super) struct Solver<'a, 'w> {
    system: &'a System<'a>,
    home: Home<'a>,
    precision: Precision,
    problem: &'a mut dyn Problem,
    hook: &'a mut AttemptHook<'w>,
    /// Whether the matrix is as its source gave it: neither scaled nor factored.
    is_loaded: bool,
}

impl<'a, 'w> Solver<'a, 'w> {
    pub(super) fn new(
        system: &'a System<'a>,
        home: Home<'a>,
        epsilon: f64,
        problem: &'a mut dyn Problem,
        hook: &'a mut AttemptHook<'w>,
    ) -> Self {
        let precision = Precision::with_epsilon(epsilon);
        Self { system, home, precision, problem, hook, is_loaded: false }
    }

    pub(super) fn solve(&mut self) -> Result<SolveSummary, Error> {
        if self.system.long() != self.system.short() {
            return self.solve_rectangular();
        }
        match self.system.method {
            Some(Method::Cholesky) => self.solve_by_cholesky(),
            Some(method) => self.solve_square(method),
            None => self.solve_by_any(),
        }
    }

    /// Tries Cholesky, then LU, then QR.
    fn solve_by_any(&mut self) -> Result<SolveSummary, Error> {
        let not_cholesky = match self.solve_by_cholesky() {
            Err(why @ (Error::NotSymmetric { .. } | Error::NotPositiveDefinite { .. })) => why,
            other => return other,
        };
        let not_lu = match self.solve_square(Method::Lu) {
            Ok(outcome) if self.is_spoilt(&outcome) => {
                Error::PivotGrowth { growth: outcome.growth }
            }
            Ok(outcome) => return Ok(SolveSummary { passed_over: Some(not_cholesky), ..outcome }),
            Err(why @ Error::PivotGrowth { .. }) => why,
            Err(error) => return Err(error),
        };
        Ok(SolveSummary { passed_over: Some(not_lu), ..self.solve_square(Method::Qr)? })
    }

    /// Whether pivot growth has spoilt LU's solution, or half the digits of the factors from which the
    /// condition and the determinant come.
    fn is_spoilt(&self, outcome: &SolveSummary) -> bool {
        outcome.residual >= RESIDUAL_LIMIT
            || outcome.growth * self.precision.epsilon.sqrt() > 1.0
            || outcome.residual.is_nan() && self.is_suspect(outcome.growth)
    }

    /// Whether a pivot growth is large enough to be what made a matrix look singular.
    fn is_suspect(&self, growth: f64) -> bool {
        growth > SUSPECT_GROWTH * self.system.short() as f64
    }

    fn solve_by_cholesky(&mut self) -> Result<SolveSummary, Error> {
        self.load()?;
        let diagonal = self.problem.diagonal()?;
        if let Some((row, col)) = self.problem.asymmetry(&diagonal)? {
            return Err(Error::NotSymmetric { row, col });
        }
        match self.attempt(Method::Cholesky, Scaling::symmetric(&diagonal), SINGULAR_FROM)? {
            Verdict::Regular(factored) => self.finish(factored),
            Verdict::Singular(fault) => Err(Error::NotPositiveDefinite { row: fault.col }),
        }
    }

    /// Solves by LU or QR. The matrix is called singular only if it looks singular under every
    /// scaling that is tried.
    fn solve_square(&mut self, method: Method) -> Result<SolveSummary, Error> {
        self.load()?;
        let mut candidates = Scaling::candidates(self.home, self.problem.matrix())?.into_iter();
        let mut next = candidates.next();
        let mut first_fault = None;
        for tried in 1..=MOST_SCALINGS {
            let Some(scaling) = next.take() else { break };
            let limit = if first_fault.is_none() { SINGULAR_FROM } else { STILL_SINGULAR_FROM };
            let fault = match self.attempt(method, scaling, limit)? {
                Verdict::Regular(factored) => return self.finish_with_best(factored, candidates),
                Verdict::Singular(fault) => fault,
            };
            if self.is_suspect(fault.growth) {
                return Err(Error::PivotGrowth { growth: fault.growth });
            }
            first_fault.get_or_insert(fault.col);
            next = match fault.better_columns {
                Some(columns) if tried < MOST_SCALINGS => {
                    self.load()?;
                    Some(Scaling::starting_from(self.home, self.problem.matrix(), &columns)?)
                }
                _ => candidates.next(),
            };
        }
        Err(Error::Singular { col: first_fault.unwrap_or(0) })
    }

    /// Finishes a square system. If its scaling leaves few digits, the `others` are tried, and then no
    /// scaling at all: one that balances the entries can still lead to poor pivots.
    fn finish_with_best(
        &mut self,
        factored: Factored,
        others: impl Iterator<Item = Scaling>,
    ) -> Result<SolveSummary, Error> {
        let method = factored.method;
        let mut best_scaling = factored.scaling.clone();
        let mut best = self.finish(factored)?;
        if best_scaling == Scaling::default() {
            return Ok(best);
        }
        // Whether `problem` holds the best solution. Each attempt overwrites the one before, so the
        // best scaling may have to be solved with again at the end.
        let mut holds_best = true;
        for scaling in others.chain([Scaling::default()]) {
            if best.digits >= FEW_DIGITS {
                break;
            }
            holds_best = false;
            if let Verdict::Regular(factored) =
                self.attempt(method, scaling.clone(), SINGULAR_FROM)?
            {
                let outcome = self.finish(factored)?;
                if outcome.digits > best.digits && outcome.residual < RESIDUAL_LIMIT {
                    best = outcome;
                    best_scaling = scaling;
                    holds_best = true;
                }
            }
        }
        if !holds_best
            && let Verdict::Regular(factored) = self.attempt(method, best_scaling, f64::INFINITY)?
        {
            return self.finish(factored);
        }
        Ok(best)
    }

    fn solve_rectangular(&mut self) -> Result<SolveSummary, Error> {
        self.load()?;
        let scaling = Scaling::of_columns(self.home, self.problem.matrix())?;
        let col = match self.attempt(Method::Qr, scaling.clone(), SINGULAR_FROM)? {
            Verdict::Regular(factored) => return self.finish(factored),
            Verdict::Singular(fault) => fault.col,
        };
        // Balancing the long side changes the solution, but not the rank. If the rank is full, the
        // system is solved as it stands, and its condition tells how little that may be worth.
        self.load()?;
        let balanced =
            Scaling::starting_from(self.home, self.problem.matrix(), &Exponents::default())?;
        let has_full_rank =
            matches!(self.attempt(Method::Qr, balanced, STILL_SINGULAR_FROM)?, Verdict::Regular(_));
        if has_full_rank
            && let Verdict::Regular(factored) = self.attempt(Method::Qr, scaling, f64::MAX)?
        {
            return self.finish(factored);
        }
        if self.system.op() == Op::Plain {
            Err(Error::Singular { col })
        } else {
            Err(Error::DependentRow { row: col })
        }
    }

    /// Reads the matrix from its source, unless it is still as it was read.
    fn load(&mut self) -> Result<(), Error> {
        if !self.is_loaded {
            self.problem.load_matrix()?;
            self.is_loaded = true;
        }
        Ok(())
    }

    fn load_scaled(&mut self, scaling: &Scaling) -> Result<(), Error> {
        self.load()?;
        self.is_loaded = false;
        self.problem.matrix().scale(self.home, &scaling.rows, &scaling.cols)
    }

    /// Factors, solves, and judges whether the matrix magnifies the probes by more than `limit` over ε.
    fn attempt(&mut self, method: Method, scaling: Scaling, limit: f64) -> Result<Verdict, Error> {
        self.load_scaled(&scaling)?;
        let norms = self.problem.norms()?;
        let sizes = match method {
            Method::Cholesky => self.problem.diagonal()?,
            _ => column_sizes(self.home, self.problem.matrix(), self.system.long())?,
        };
        let shifts = self.problem.prepare(method, &scaling)?;
        let seconds = match self.factor_and_solve() {
            Err(Error::Singular { col }) => {
                let growth = self.growth(method, &sizes)?;
                return Ok(Verdict::Singular(Deficiency { col, growth, better_columns: None }));
            }
            other => other?,
        };
        let growth = self.growth(method, &sizes)?;
        let response = Response::of(self.problem)?;
        // The root bounds the 2-norm. A NaN fails the comparison, as it should.
        let magnification = response.largest() * (norms.one * norms.infinity).sqrt();
        if magnification * self.precision.epsilon <= limit {
            let norm = norms.one;
            let factored = Factored { method, scaling, shifts, seconds, growth, norm, response };
            return Ok(Verdict::Regular(factored));
        }
        let col = self.weakest_pivot(method, sizes)?;
        let better_columns = response.better_columns(&scaling.cols);
        Ok(Verdict::Singular(Deficiency { col, growth, better_columns }))
    }

    /// Factors and solves, under the hook. Returns the seconds that the factorisation took.
    fn factor_and_solve(&mut self) -> Result<f64, Error> {
        let mut seconds = 0.0;
        let outcome = (self.hook)(&mut || {
            let start = Instant::now();
            self.problem.factor()?;
            seconds = start.elapsed().as_secs_f64();
            self.problem.solve()
        });
        outcome.map_err(|error| agree_on_cause(self.home, error))?;
        Ok(seconds)
    }

    /// The pivot growth, where the matrix's columns had these `sizes`.
    fn growth(&mut self, method: Method, sizes: &[f64]) -> Result<f64, Error> {
        let before = sizes.iter().copied().fold(0.0, larger);
        if method != Method::Lu || before == 0.0 {
            return Ok(1.0);
        }
        let after = fold_upper_columns(self.home, self.problem.matrix(), larger)?;
        let growth = after.into_iter().fold(0.0, larger) / before;
        Ok(if growth.is_nan() { f64::INFINITY } else { growth })
    }

    /// The column whose pivot has lost most of what it started from, which for QR and Cholesky is in `sizes`.
    fn weakest_pivot(&mut self, method: Method, sizes: Vec<f64>) -> Result<usize, Error> {
        let pivots = self.problem.diagonal()?;
        let starts = if method == Method::Lu { self.problem.cancelled()? } else { sizes };
        let noise = self.system.long() as f64 * self.precision.epsilon;
        let kept = |col: usize| {
            let pivot = if method == Method::Cholesky { pivots[col].powi(2) } else { pivots[col] };
            if pivot > 0.0 { (pivot / starts[col]).max(noise) } else { 0.0 }
        };
        Ok((0..pivots.len()).min_by(|&a, &b| kept(a).total_cmp(&kept(b))).unwrap_or(0))
    }

    /// Takes from the factors what they can tell, checks the solution, and scales it back.
    fn finish(&mut self, factored: Factored) -> Result<SolveSummary, Error> {
        let Factored { method, seconds, growth, ref scaling, ref shifts, .. } = factored;
        let home = self.home;
        let precision = self.precision;
        self.problem.trim_solution()?;
        let log_abs_det = self.log_abs_det(&factored)?;
        let condition = self.condition(&factored)?;
        let unknowns = scaling.unknowns(self.system.op());
        let tops = column_tops(home, self.problem.solution(), unknowns)?;
        let lost = lost_bits(home, self.problem, method, condition, unknowns, &tops)?;
        let mut bits = -precision.epsilon.log2() - lost;
        let mut is_in_range = true;
        for (side, top) in tops.iter().enumerate().filter(|(_, top)| top.is_finite()) {
            let top = top - f64::from(shifts.at(side));
            is_in_range &= (precision.least_exponent..=precision.greatest_exponent).contains(&top);
            // A subnormal number has fewer bits.
            bits = bits.min(top - precision.least_exponent);
        }
        let digits = (bits * std::f64::consts::LOG10_2).max(0.0);

        self.load_scaled(scaling)?;
        let residual = if is_in_range { self.problem.residual(scaling)? } else { f64::NAN };
        self.problem.solution().scale(home, unknowns, &shifts.negated())?;
        let passed_over = None;
        Ok(SolveSummary {
            method,
            passed_over,
            seconds,
            residual,
            log_abs_det,
            condition,
            digits,
            growth,
        })
    }

    fn log_abs_det(&self, factored: &Factored) -> Result<Option<f64>, Error> {
        if self.system.long() != self.system.short() {
            return Ok(None);
        }
        let of_factor: f64 = self.problem.diagonal()?.into_iter().map(f64::ln).sum();
        let factors = if factored.method == Method::Cholesky { 2.0 } else { 1.0 };
        Ok(Some(factors * of_factor - factored.scaling.log_det()))
    }

    /// The scaled matrix's condition in the 1-norm; or that of its `R`, if it is not square.
    fn condition(&mut self, factored: &Factored) -> Result<f64, Error> {
        let norm = if self.system.long() == self.system.short() {
            factored.norm
        } else {
            let sums = fold_upper_columns(self.home, self.problem.matrix(), |a, b| a + b)?;
            sums.into_iter().fold(0.0, larger)
        };
        let condition = norm * factored.response.inverse_norm(self.problem)?;
        Ok(if condition.is_finite() { condition.max(1.0) } else { f64::MAX })
    }
}

/// What a task failed with, on every rank. Only the task's own rank has the cause at first.
fn agree_on_cause(home: Home<'_>, error: Error) -> Error {
    // A cause travels as its row or column, and one of these.
    const NOT_POSITIVE_DEFINITE: usize = 0;
    const SINGULAR: usize = 1;
    let own = match &error {
        Error::Runtime(failure) if failure.kind() == ErrorKind::Failed => {
            match failure.downcast_ref() {
                Some(&Error::NotPositiveDefinite { row }) => vec![[row, NOT_POSITIVE_DEFINITE]],
                Some(&Error::Singular { col }) => vec![[col, SINGULAR]],
                _ => Vec::new(),
            }
        }
        _ => return error,
    };
    match home.all_gather(own).map(|all| all.into_iter().flatten().min()) {
        Ok(Some([row, NOT_POSITIVE_DEFINITE])) => Error::NotPositiveDefinite { row },
        Ok(Some([col, _])) => Error::Singular { col },
        _ => error,
    }
}
