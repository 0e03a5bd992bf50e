//! `neardag solve`.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Instant;

use clap::{Args, ValueEnum};
use neardag::ranks::Group;
use neardag::topology::available_memory_bytes;
use neardag::{Runtime, Stats};
use neardag_linalg::market::{self, Reader};
use neardag_linalg::{self as linalg, Backend, Kernels, SpreadMatrix, TiledMatrix};
use serde_json::json;

use crate::failure::Failure;
use crate::options::{RuntimeOptions, traced};
use crate::output::{self, OutputFile, bytes_text};
use crate::{progress, ranks};

type Matrix = TiledMatrix<f64>;

const DEFAULT_ORDER: usize = 4096;
const SEED: u64 = 1;
/// The bound that LAPACK's and HPL's own tests put on a scaled residual.
const RESIDUAL_LIMIT: f64 = 16.0;

#[derive(Clone, Copy, ValueEnum)]
enum Method {
    /// For a symmetric positive definite matrix
    Cholesky,
}

#[derive(Args)]
pub(crate) struct Solve {
    /// A Matrix Market file [default: a seeded random matrix]
    matrix: Option<PathBuf>,

    /// The order of the random matrix [default: 4096]
    #[arg(long, value_name = "N", conflicts_with = "matrix", value_parser = positive)]
    size: Option<usize>,

    /// The factorisation
    #[arg(long, value_enum, default_value = "cholesky")]
    method: Method,

    /// Rows and columns in a tile [default: chosen from the order and the workers]
    #[arg(long, value_name = "NB", value_parser = positive)]
    tile: Option<usize>,

    /// Whose kernels run on the tiles: auto, faer or openblas
    #[arg(long, value_name = "NAME", default_value = "auto")]
    kernels: Backend,

    /// Right-hand sides, as the columns of a Matrix Market file [default: that of a known solution]
    #[arg(long, value_name = "FILE")]
    rhs: Option<PathBuf>,

    /// Write the solution to a Matrix Market file
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,

    #[command(flatten)]
    runtime: RuntimeOptions,
}

pub(crate) fn positive(text: &str) -> Result<usize, &'static str> {
    text.parse().ok().filter(|&number| number > 0).ok_or("expected a whole number, at least 1")
}

/// A matrix file whose sizes are known, but whose entries have not been read.
struct Input<'a> {
    path: &'a Path,
    reader: Reader<File>,
}

impl<'a> Input<'a> {
    fn open(path: &'a Path) -> Result<Self, Failure> {
        let file = File::open(path).map_err(|cause| fault(path, cause))?;
        let reader = Reader::new(file).map_err(|cause| fault(path, cause))?;
        match (reader.rows(), reader.cols()) {
            (rows @ 0, cols) | (rows, cols @ 0) => {
                Err(fault(path, format!("the matrix is {rows} x {cols}")))
            }
            _ => Ok(Self { path, reader }),
        }
    }

    fn read(self, rt: &Runtime, tile: usize) -> Result<Matrix, Failure> {
        let mut matrix = Matrix::zeros(rt, self.reader.rows(), self.reader.cols(), tile)?;
        let read = self.reader.for_each(|row, col, value| matrix[(row, col)] += value);
        read.map_err(|cause| fault(self.path, cause))?;
        Ok(matrix)
    }
}

fn fault(path: &Path, cause: impl std::fmt::Display) -> Failure {
    Failure::input(format!("{}: {cause}", path.display()))
}

/// What rank 0 has to solve.
struct Problem {
    a: Matrix,
    b: Matrix,
    output: Option<OutputFile>,
}

struct Solution {
    x: Matrix,
    seconds: f64,
    log_abs_det: f64,
    stats: Stats,
    tasks_per_rank: Vec<u64>,
}

impl Solve {
    pub(crate) fn run(self, json: bool) -> Result<(), Failure> {
        let Method::Cholesky = self.method;
        let rt = self.runtime.start()?;
        let world = ranks::join(&rt)?;
        let problem = (world.rank() == 0).then(|| self.read_problem(&world)).transpose();
        let mut problem = ranks::all_or_none(&world, problem)?;
        let tile =
            world.all_gather(problem.as_ref().map_or(0, |problem| problem.a.tile_size()))?[0];
        let kernels = common_kernels(&world, self.kernels, tile)?;
        let solution = match &mut problem {
            Some(Problem { a, b, .. }) if world.size() == 1 => Some(solve(&rt, kernels, a, b)?),
            problem => solve_spread(&world, kernels, problem.as_mut())?,
        };
        let Some((Problem { a, b, output }, solution)) = problem.zip(solution) else {
            return Ok(());
        };
        let (Solution { x, seconds, log_abs_det, stats, tasks_per_rank }, order) =
            (solution, a.rows());
        let residual = linalg::residual(&rt, &a, &x, &b)?;
        let accurate = residual < RESIDUAL_LIMIT;
        if let Some(output) = output.filter(|_| accurate) {
            output.write(|out| market::write(&x, out))?;
        }

        let gflops = (order as f64).powi(3) / 3.0 / seconds / 1e9;
        let kernels = kernels.name();
        if json {
            output::print_json(&json!({
                "method": "cholesky", "rows": order, "cols": order, "tile": tile,
                "kernels": kernels, "ranks": world.size(), "tasks_per_rank": tasks_per_rank,
                "workers": rt.workers(),
                "scheduler": rt.scheduler(), "placement": rt.placement().to_string(),
                "seconds": seconds, "gflops": gflops,
                "residual": residual, "log_abs_det": log_abs_det,
                "stats": output::stats_json(&stats),
            }))?;
        } else {
            let source = self.matrix.map_or("random".into(), |path| path.display().to_string());
            output::print(&format!(
                "matrix     {source}, {order} x {order}\n\
                 method     Cholesky, tiles of {tile}, {kernels} kernels, {}\n\
                 tasks      {}\n\
                 data       {}\n\
                 time       {seconds:.4} s to factor, {gflops:.1} GFLOP/s\n\
                 residual   {residual:.2e} (passes below {RESIDUAL_LIMIT})\n\
                 log |det|  {log_abs_det:.6}",
                output::crew_text(&world),
                output::tasks_text(&stats),
                output::locality_text(&stats) + &output::peers_text(&stats, "peer       "),
            ))?;
        }
        let inaccurate =
            || format!("the residual is {residual:.2e}, so the solution is not to be trusted");
        accurate.then_some(()).ok_or_else(|| Failure::job(inaccurate()).after_result())
    }

    fn read_problem(&self, world: &Group<'_>) -> Result<Problem, Failure> {
        let rt = world.runtime();
        let matrix = self.matrix.as_deref().map(Input::open).transpose()?;
        let rhs = self.rhs.as_deref().map(Input::open).transpose()?;
        let order = self.check_sizes(matrix.as_ref(), rhs.as_ref())?;
        let output = self.output.as_deref().map(OutputFile::check).transpose()?;
        let automatic = || linalg::automatic_tile(order, rt.workers() * world.size());
        let tile = self.tile.unwrap_or_else(automatic).min(order);
        let a = match matrix {
            Some(input) => symmetric(input.read(rt, tile)?)?,
            None => linalg::sample_positive_definite(rt, order, tile, SEED)?,
        };
        let b = match rhs {
            Some(input) => input.read(rt, tile)?,
            None => linalg::multiply(rt, &a, &linalg::sample_solution(rt, order, tile)?)?,
        };
        Ok(Problem { a, b, output })
    }

    /// The order of the system, if its sizes fit together and it fits in memory.
    fn check_sizes(
        &self,
        matrix: Option<&Input<'_>>,
        rhs: Option<&Input<'_>>,
    ) -> Result<usize, Failure> {
        let order = matrix.map_or(self.size.unwrap_or(DEFAULT_ORDER), |input| input.reader.rows());
        if let Some(Input { path, reader }) = matrix.filter(|input| input.reader.cols() != order) {
            let cause = format!("Cholesky needs a square matrix, not {order} x {}", reader.cols());
            return Err(fault(path, cause));
        }
        if let Some(Input { path, reader }) = rhs.filter(|input| input.reader.rows() != order) {
            let size = format!("{} x {}", reader.rows(), reader.cols());
            return Err(fault(
                path,
                format!("the right-hand side is {size}, but the matrix is {order} x {order}"),
            ));
        }
        // The matrix and its factor; the right-hand side, the solution and their check.
        let (n, columns) = (order as f64, rhs.map_or(1.0, |input| input.reader.cols() as f64));
        let (dense, needed) = (8.0 * n * n, 8.0 * n * (2.0 * n + 3.0 * columns));
        let available = available_memory_bytes(Path::new("/")).unwrap_or(u64::MAX / 2) as f64;
        if needed > available {
            let [dense, needed, available] = [dense, needed, available].map(bytes_text);
            let cause = format!(
                "a dense {order} x {order} matrix takes {dense}; with its factor and right-hand \
                 sides the solve needs {needed} of memory, but {available} is available"
            );
            return Err(matrix.map_or(Failure::input(&cause), |input| fault(input.path, &cause)));
        }
        Ok(order)
    }
}

fn symmetric(a: Matrix) -> Result<Matrix, Failure> {
    let Some((i, j)) = linalg::asymmetry(&a) else { return Ok(a) };
    let (below, above, row, col) = (a[(i, j)], a[(j, i)], i + 1, j + 1);
    Err(Failure::job(format!(
        "the matrix is not symmetric, and so not positive definite: row {row}, column {col} \
         holds {below}, but row {col}, column {row} holds {above}"
    )))
}

/// Factors and solves in one scope.
fn solve(rt: &Runtime, kernels: Kernels<f64>, a: &Matrix, b: &Matrix) -> Result<Solution, Failure> {
    let (mut l, mut x) = (a.duplicate(rt)?, b.duplicate(rt)?);
    let tiles = a.rows().div_ceil(a.tile_size());
    let (before, mut seconds) = (rt.stats(), 0.0);
    let job = || {
        progress::show(rt, "factoring", linalg::cholesky_tasks(tiles as u64), || {
            let start = Instant::now();
            rt.scope(|s| {
                let (l, x) = (l.lend(s), x.lend(s));
                linalg::cholesky(s, kernels, &l)?;
                // The last tile depends on all the others.
                let clock = (l.tile(tiles - 1, tiles - 1).read(), s.lend(&mut seconds).write());
                s.task("clock").priority(i64::MAX).submit(clock, move |(_, seconds)| {
                    *seconds = start.elapsed().as_secs_f64();
                });
                linalg::cholesky_solve(s, kernels, &l, &x)
            })
        })
    };
    traced(rt, job)???;
    let stats = rt.stats().since(&before);
    let (log_abs_det, tasks_per_rank) = (linalg::log_determinant(&l), vec![stats.tasks]);
    Ok(Solution { x, seconds, log_abs_det, stats, tasks_per_rank })
}

/// The kernels that every rank has. Any other choice would make the result depend on the grid.
fn common_kernels(
    world: &Group<'_>,
    wanted: Backend,
    tile: usize,
) -> Result<Kernels<f64>, Failure> {
    let own = ranks::all_or_none(world, Kernels::new(wanted, tile).map_err(Failure::from))?;
    let alike = world.all_gather(own.name().to_owned())?.iter().all(|name| name == own.name());
    Ok(if alike { own } else { Kernels::new(Backend::Faer, tile)? })
}

/// Deals rank 0's problem over the ranks, solves it there, and gives rank 0 the solution.
fn solve_spread(
    world: &Group<'_>,
    kernels: Kernels<f64>,
    problem: Option<&mut Problem>,
) -> Result<Option<Solution>, Failure> {
    let (rt, (a, b)) =
        (world.runtime(), problem.map(|problem| (&mut problem.a, &mut problem.b)).unzip());
    let (mut l, mut x) =
        (SpreadMatrix::scatter(world, a, true)?, SpreadMatrix::scatter(world, b, false)?);
    let (before, mut seconds) = (rt.stats(), 0.0);
    let job = || {
        let start = Instant::now();
        world.scope(|s| linalg::spread_cholesky(s, kernels, l.lend(s)))??;
        seconds = start.elapsed().as_secs_f64();
        world.scope(|s| linalg::spread_cholesky_solve(s, kernels, l.lend(s), x.lend(s)))?
    };
    traced(rt, job)??;
    let stats = rt.stats().since(&before);
    let (log_abs_det, tasks_per_rank) = (l.log_determinant(world)?, world.all_gather(stats.tasks)?);
    Ok(x.gather(world)?.map(|x| Solution { x, seconds, log_abs_det, stats, tasks_per_rank }))
}
