//! `neardag solve`.

use std::path::{Path, PathBuf};

use clap::{Args, ValueEnum};
use neardag::ranks::Group;
use neardag::topology::available_memory_bytes;
use neardag::{Runtime, Stats};
use neardag_linalg::files::{Format, MatrixFile};
use neardag_linalg::system::{Method, RESIDUAL_LIMIT, Solution, Source, System};
use neardag_linalg::{self as linalg, Backend, Complex, Kernels, Pivoting, Sample, Scalar};
use serde_json::json;

use crate::failure::Failure;
use crate::options::{DeviceOptions, RuntimeOptions, traced};
use crate::output::{self, bytes_text};
use crate::output_file::OutputFile;
use crate::{progress, ranks};

const DEFAULT_ORDER: usize = 4096;
/// Below this, a task takes far longer to start on a device than to run.
const SMALLEST_DEVICE_TILE: usize = 16;
const SEED: u64 = 1;

#[derive(Clone, Copy, ValueEnum)]
enum MethodName {
    /// For a symmetric or Hermitian positive definite matrix
    Cholesky,
    /// For a square one
    Lu,
    /// For any shape: least squares, or the least solution
    Qr,
}

#[derive(Clone, Copy, ValueEnum)]
enum PivotingName {
    Partial,
    Tournament,
}

#[derive(Args)]
pub(crate) struct Solve {
    /// A Matrix Market, NumPy or CSV file, gzipped or not [default: a seeded random matrix]
    matrix: Option<PathBuf>,

    /// The order of the random matrix, or its shape such as 100000x256 [default: 4096]
    #[arg(long, value_name = "N", conflicts_with = "matrix", value_parser = shape)]
    size: Option<[usize; 2]>,

    /// The factorisation [default: the first of these that suits the matrix]
    #[arg(long, value_enum)]
    method: Option<MethodName>,

    /// How LU chooses its pivot rows; it implies --method lu [default: partial]
    #[arg(long, value_enum)]
    pivoting: Option<PivotingName>,

    /// Rows and columns in a tile [default: chosen from the size and the workers]
    #[arg(long, value_name = "NB", value_parser = positive)]
    tile: Option<usize>,

    /// Whose kernels run on the tiles: auto, faer or openblas
    #[arg(long, value_name = "NAME", default_value = "auto")]
    kernels: Backend,

    /// Right-hand sides, as the columns of a file [default: that of a known solution]
    #[arg(long, value_name = "FILE")]
    rhs: Option<PathBuf>,

    /// Write the solution to a file ending in .mtx, .npy, .csv or .tsv, and perhaps .gz
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,

    #[command(flatten)]
    runtime: RuntimeOptions,

    #[command(flatten)]
    device: DeviceOptions,
}

pub(crate) fn positive(text: &str) -> Result<usize, &'static str> {
    text.parse().ok().filter(|&number| number > 0).ok_or("expected a whole number, at least 1")
}

fn shape(text: &str) -> Result<[usize; 2], &'static str> {
    let (rows, cols) = text.split_once('x').unwrap_or((text, text));
    Ok([positive(rows)?, positive(cols)?])
}

fn fault(path: &Path, cause: impl std::fmt::Display) -> Failure {
    Failure::input(format!("{}: {cause}", path.display()))
}

/// The files, which only rank 0 opens.
#[derive(Default)]
struct Files {
    matrix: Option<MatrixFile>,
    rhs: Option<MatrixFile>,
    output: Option<(OutputFile, Format)>,
}

/// What rank 0 tells the others.
#[derive(Clone, Copy)]
struct Sizes {
    rows: usize,
    cols: usize,
    rhs_cols: usize,
    tile: usize,
}

impl Solve {
    pub(crate) fn run(self, json: bool) -> Result<(), Failure> {
        let inputs = [self.matrix.as_deref(), self.rhs.as_deref()];
        let rt = self.runtime.start(&self.device, self.output.as_deref(), &inputs)?;
        let world = ranks::join(&rt)?;
        let opened = if world.rank() == 0 { self.open(&world) } else { Ok(Default::default()) };
        let (files, sizes) = ranks::all_or_none(&world, opened)?;
        let [rows, cols, rhs_cols, tile, complex] = world.all_gather(sizes)?[0];
        let solve = if complex == 1 { Self::solve::<Complex<f64>> } else { Self::solve::<f64> };
        solve(&self, &world, files, Sizes { rows, cols, rhs_cols, tile }, json)
    }

    fn open(&self, world: &Group<'_>) -> Result<(Files, [usize; 5]), Failure> {
        let (matrix, rhs) = (self.matrix.as_deref(), self.rhs.as_deref());
        let output = self.output.as_deref().map(OutputFile::check).transpose()?;
        let format = self
            .output
            .as_deref()
            .map(|path| Format::of_name(path).map_err(|cause| fault(path, cause)));
        let output = output.zip(format.transpose()?);
        let open = |path| MatrixFile::open(path).map_err(|cause| fault(path, cause));
        let files = Files {
            matrix: matrix.map(open).transpose()?,
            rhs: rhs.map(open).transpose()?,
            output,
        };
        let shape = |file: &MatrixFile| [file.rows(), file.cols()];
        let [rows, cols] =
            files.matrix.as_ref().map(shape).or(self.size).unwrap_or([DEFAULT_ORDER; 2]);
        let [rhs_rows, rhs_cols] = files.rhs.as_ref().map_or([rows, 1], shape);
        if let Some(path) = rhs.filter(|_| rhs_rows != rows) {
            return Err(fault(
                path,
                format!(
                    "the right-hand side is {rhs_rows} x {rhs_cols}, but the matrix is {rows} x {cols}"
                ),
            ));
        }
        let complex = files.matrix.iter().chain(&files.rhs).any(MatrixFile::is_complex);
        let automatic =
            || linalg::automatic_tile(rows.min(cols), world.runtime().workers() * world.size());
        // A device is to have room for the three tiles of each task that it runs at a time.
        let fitting = world.runtime().stats().device.map_or(usize::MAX, |device| {
            (device.capacity_bytes as usize
                / (3 * device.permits * size_of::<f64>() * (1 + usize::from(complex))))
            .isqrt()
            .max(SMALLEST_DEVICE_TILE)
        });
        // A matrix of a few columns is still cut into tiles of many rows.
        let tile =
            self.tile.unwrap_or_else(|| automatic().max(96).min(fitting)).min(rows.max(cols));
        Ok((files, [rows, cols, rhs_cols, tile, complex.into()]))
    }

    /// Refuses at once if the share of this host's ranks does not fit.
    fn check_memory<T>(
        &self,
        world: &Group<'_>,
        Sizes { rows, cols, rhs_cols, .. }: Sizes,
    ) -> Result<(), Failure> {
        let bytes = |rows: usize, cols: usize| size_of::<T>() as f64 * rows as f64 * cols as f64;
        // Beside the matrix: panels in the making; and the right-hand side, the solution and its check.
        let (dense, beside) = (bytes(rows, cols), 3.0 * bytes(rows.max(cols), rhs_cols));
        let host = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        let here = world.all_gather(host.clone())?.iter().filter(|other| **other == host).count();
        let needed = (1.1 * dense + beside) * here as f64 / world.size() as f64;
        let available = available_memory_bytes(Path::new("/")).unwrap_or(u64::MAX / 2) as f64;
        if needed <= available {
            return Ok(());
        }
        let [dense, needed, available] = [dense, needed, available].map(bytes_text);
        let cause = format!(
            "a dense {rows} x {cols} matrix takes {dense}; the solve needs {needed} of memory on this \
             host, but {available} is available"
        );
        Err(self.matrix.as_deref().map_or(Failure::input(&cause), |path| fault(path, &cause)))
    }

    fn kernels<T: Scalar>(
        &self,
        rt: &Runtime,
        Sizes { rows, cols, tile, .. }: Sizes,
    ) -> Result<Kernels<T>, linalg::Error> {
        let kernels = Kernels::new(self.kernels, tile)?;
        match rt.stats().device {
            Some(_) if rows != cols || matches!(self.method, Some(MethodName::Qr)) => {
                output::note("warning: QR does not use the device");
                Ok(kernels)
            }
            Some(_) => progress::show(rt, "building kernels", || {
                kernels.on_device(rt, tile, self.device.offload())
            }),
            None => Ok(kernels),
        }
    }

    fn solve<T: Scalar>(
        &self,
        world: &Group<'_>,
        files: Files,
        sizes: Sizes,
        json: bool,
    ) -> Result<(), Failure> {
        let (rt, Sizes { rows, cols, rhs_cols, tile }) = (world.runtime(), sizes);
        let kernels =
            self.check_memory::<T>(world, sizes).and_then(|()| Ok(self.kernels::<T>(rt, sizes)?));
        let kernels = ranks::all_or_none(world, kernels)?;
        let [name, rhs_name] = [&self.matrix, &self.rhs]
            .map(|path| path.as_ref().map(|path| path.display().to_string()));
        let method =
            self.method.map(|name| [Method::Cholesky, Method::Lu, Method::Qr][name as usize]);
        let method = method.or(self.pivoting.map(|_| Method::Lu));
        let source = match (&name, method) {
            (Some(name), _) => Source::File(files.matrix.as_ref(), name),
            (_, None | Some(Method::Cholesky)) if rows == cols => {
                Source::Sample(Sample::PositiveDefinite(SEED))
            }
            _ => Source::Sample(Sample::General(SEED)),
        };
        let mut system = System::new(source, rows, cols, tile);
        system.rhs =
            rhs_name.as_ref().map(|name| (Source::File(files.rhs.as_ref(), name), rhs_cols));
        (system.method, system.pivoting) = (
            method,
            [Pivoting::Partial, Pivoting::Tournament]
                [self.pivoting.map_or(0, |name| name as usize)],
        );
        let (mut stats, mut trace) = (rt.stats(), Ok(()));
        let mut solution = system.solve_watched(world, kernels, &mut |attempt| {
            let (before, mut outcome) = (rt.stats(), Ok(()));
            trace = traced(rt, || outcome = progress::show(rt, "factoring", attempt));
            stats = rt.stats().since(&before);
            outcome
        })?;
        ranks::all_or_none(world, trace)?;
        let (accurate, tasks_per_rank) =
            (solution.residual < RESIDUAL_LIMIT, world.all_gather(stats.tasks)?);
        let x = self
            .output
            .as_ref()
            .filter(|_| accurate)
            .map(|_| solution.x.gather(world))
            .transpose()?;
        if let Some((x, (file, format))) = x.flatten().zip(files.output) {
            let vector = files.rhs.as_ref().is_none_or(MatrixFile::is_vector);
            file.write(|out| {
                format.write(
                    cols,
                    rhs_cols,
                    T::IS_COMPLEX,
                    vector,
                    &|i, j| x[(i, j)].to_complex(),
                    out,
                )
            })?;
        }
        let report = Report { world, sizes, kernels, solution: &solution, stats };
        let fault = (!accurate).then(|| distrust(&solution));
        if json {
            let mut report = report.json(&tasks_per_rank);
            fault.iter().for_each(|fault| report["error"] = fault.as_str().into());
            output::print_json(&report)?;
        } else {
            output::print(&report.text(name.as_deref().unwrap_or("random")))?;
        }
        fault.map_or(Ok(()), |fault| Err(Failure::job(fault).after_result()))
    }
}

fn distrust<T: Scalar>(Solution { residual, method, .. }: &Solution<T>) -> String {
    if residual.is_nan() {
        return "the solution or its check overflows; scale the system".into();
    }
    let advice = if *method == Method::Lu { "; try --method qr" } else { "" };
    format!("the residual is {residual:.2e}, so the solution is not to be trusted{advice}")
}

struct Report<'a, T: Scalar> {
    world: &'a Group<'a>,
    sizes: Sizes,
    kernels: Kernels<T>,
    solution: &'a Solution<T>,
    stats: Stats,
}

impl<T: Scalar> Report<'_, T> {
    fn gflops(&self) -> f64 {
        self.solution.method.operations::<T>(self.sizes.rows, self.sizes.cols)
            / self.solution.seconds
            / 1e9
    }

    fn json(&self, tasks_per_rank: &[u64]) -> serde_json::Value {
        let (Self { world, sizes, solution, .. }, rt) = (self, self.world.runtime());
        let mut report = json!({
            "method": solution.method.name(), "rows": sizes.rows, "cols": sizes.cols, "tile": sizes.tile,
            "complex": T::IS_COMPLEX, "kernels": self.kernels.name(), "ranks": world.size(),
            "tasks_per_rank": tasks_per_rank, "workers": rt.workers(),
            "scheduler": rt.scheduler(), "placement": rt.placement().to_string(),
            "seconds": solution.seconds, "gflops": self.gflops(), "residual": solution.residual,
        });
        solution.log_abs_det.inspect(|&value| report["log_abs_det"] = value.into());
        self.kernels.device_name().inspect(|&name| report["device_kernels"] = name.into());
        report["stats"] = output::stats_json(&self.stats);
        report
    }

    fn text(&self, source: &str) -> String {
        let (Sizes { rows, cols, tile, .. }, Solution { seconds, residual, .. }) =
            (self.sizes, self.solution);
        let method = match (self.solution.method, &self.solution.passed_over) {
            (Method::Cholesky, _) => "Cholesky",
            (Method::Lu, None) => "LU",
            (Method::Lu, Some(linalg::Error::NotSymmetric { .. })) => "LU, as it is not symmetric",
            (Method::Lu, _) => "LU, as it is not positive definite",
            _ if rows > cols => "QR, for the least squares",
            _ if rows < cols => "QR, for the least solution",
            _ => "QR",
        };
        let device = self.stats.device.as_ref().zip(self.kernels.device_name());
        let device = device.map(|(device, name)| {
            format!("\ndevice     {}; {name} kernels", output::device_text(device))
        });
        format!(
            "matrix     {source}, {rows} x {cols}{}\n\
             method     {method}; tiles of {tile}, {} kernels, {}\n\
             tasks      {}\n\
             data       {}\n\
             time       {seconds:.4} s to factor, {:.1} GFLOP/s\n\
             residual   {residual:.2e} (passes below {RESIDUAL_LIMIT})\n{}",
            if T::IS_COMPLEX { ", complex" } else { "" },
            self.kernels.name(),
            output::crew_text(self.world),
            output::tasks_text(&self.stats),
            output::locality_text(&self.stats)
                + &device.unwrap_or_default()
                + &output::peers_text(&self.stats, "peer       "),
            self.gflops(),
            self.solution
                .log_abs_det
                .map(|value| format!("log |det|  {value:.6}"))
                .unwrap_or_default(),
        )
    }
}
