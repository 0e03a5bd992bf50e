//! `neardag solve`.

mod memory;
mod report;
mod sizes;

use std::path::{Path, PathBuf};

use clap::{Args, ValueEnum};
use neardag::Runtime;
use neardag::ranks::Group;
use neardag_linalg::files::{Format, MatrixFile};
use neardag_linalg::system::{Method, RESIDUAL_LIMIT, Source, System, tile_for_devices};
use neardag_linalg::{
    self as linalg, Backend, Complex, Kernels, Pivoting, Sample, Scalar, TiledMatrix,
};

use self::report::Report;
use self::sizes::Sizes;
use crate::agreement::Invocation;
use crate::failure::Failure;
use crate::matrix_format::{FormatName, open_matrix, open_rhs};
use crate::options::{DeviceOptions, RuntimeOptions, traced};
use crate::output::{self, bytes_text};
use crate::output_file::OutputFile;
use crate::{progress, ranks};

const DEFAULT_ORDER: usize = 4096;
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
    /// A Matrix Market, NumPy, CSV, Octave or Harwell-Boeing file, gzipped or not [default: a seeded random matrix]
    matrix: Option<PathBuf>,

    /// The format of the matrix's file, but not of --rhs [default: told from its content]
    #[arg(long, value_enum, value_name = "NAME", requires = "matrix", conflicts_with = "size")]
    format: Option<FormatName>,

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

    /// Whose kernels run on the tiles: auto, faer, openblas, mkl, or blas for any other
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

/// What opening the files gives rank 0. The other ranks have the default.
#[derive(Default)]
struct Opened {
    files: Files,
    sizes: Sizes,
}

impl Solve {
    pub(crate) fn run(self, json: bool) -> Result<(), Failure> {
        let inputs = [self.matrix.as_deref(), self.rhs.as_deref()];
        let rt = self.runtime.start(&self.device, self.output.as_deref(), &inputs)?;
        let world = ranks::join(&rt, &self.request())?;
        let opened = if world.rank() == 0 { self.open(&world) } else { Ok(Opened::default()) };
        let Opened { files, sizes } = ranks::all_or_none(&world, opened)?;
        let sizes = sizes.of_rank_zero(&world)?;
        if sizes.is_complex {
            self.solve::<Complex<f64>>(&world, files, sizes, json)
        } else {
            self.solve::<f64>(&world, files, sizes, json)
        }
    }

    fn request(&self) -> Invocation {
        // Every field is named, so that a new option cannot be overlooked.
        let Self {
            matrix,
            format,
            size,
            tile,
            rhs,
            output,
            method: _,
            pivoting: _,
            kernels: _,
            runtime: _,
            device: _,
        } = self;
        let [rows, cols] = size.unwrap_or([DEFAULT_ORDER; 2]);
        let pivoting = if self.pivoting() == Pivoting::Partial { "partial" } else { "tournament" };
        Invocation::new("solve")
            .input("the matrix", matrix.as_deref())
            .option("--format", *format)
            .option("--size", Some(format!("{rows}x{cols}")))
            .option("--pivoting", Some(pivoting))
            .option("--method", self.method().map(Method::name))
            .option("--tile", *tile)
            .input("--rhs", rhs.as_deref())
            .output("--output", output.as_deref())
    }

    fn method(&self) -> Option<Method> {
        match self.method {
            Some(MethodName::Cholesky) => Some(Method::Cholesky),
            Some(MethodName::Lu) => Some(Method::Lu),
            Some(MethodName::Qr) => Some(Method::Qr),
            None => self.pivoting.map(|_| Method::Lu),
        }
    }

    fn pivoting(&self) -> Pivoting {
        match self.pivoting {
            Some(PivotingName::Tournament) => Pivoting::Tournament,
            Some(PivotingName::Partial) | None => Pivoting::Partial,
        }
    }

    fn open(&self, world: &Group<'_>) -> Result<Opened, Failure> {
        let matrix = self.matrix.as_deref();
        let rhs = self.rhs.as_deref();
        let output = self.output.as_deref().map(OutputFile::check).transpose()?;
        let format = self
            .output
            .as_deref()
            .map(|path| Format::of_name(path).map_err(|cause| fault(path, cause)));
        let output = output.zip(format.transpose()?);
        let files = Files {
            matrix: matrix.map(|path| open_matrix(path, self.format)).transpose()?,
            rhs: rhs.map(open_rhs).transpose()?,
            output,
        };
        let shape = |file: &MatrixFile| [file.rows(), file.cols()];
        let [rows, cols] =
            files.matrix.as_ref().map(shape).or(self.size).unwrap_or([DEFAULT_ORDER; 2]);
        let [rhs_rows, rhs_cols] = files.rhs.as_ref().map_or([rows, 1], shape);
        if let Some(path) = rhs
            && rhs_rows != rows
        {
            return Err(fault(
                path,
                format!(
                    "the right-hand side is {rhs_rows} x {rhs_cols}, but the matrix is {rows} x {cols}"
                ),
            ));
        }
        let is_complex = files.matrix.iter().chain(&files.rhs).any(MatrixFile::is_complex);
        let choose =
            if is_complex { tile_for_devices::<Complex<f64>> } else { tile_for_devices::<f64> };
        let automatic =
            choose(world.runtime(), world.size(), self.method(), [rows, cols, rhs_cols]);
        let tile = self.tile.unwrap_or(automatic).min(rows.max(cols).max(rhs_cols));
        Ok(Opened { files, sizes: Sizes { rows, cols, rhs_cols, tile, is_complex } })
    }

    /// Fails if there is a `shortage` of memory for a matrix of these sizes.
    fn refuse_shortage(
        &self,
        Sizes { rows, cols, .. }: Sizes,
        scalar_bytes: usize,
        shortage: Option<String>,
    ) -> Result<(), Failure> {
        let Some(shortage) = shortage else { return Ok(()) };
        let dense = bytes_text(scalar_bytes as f64 * rows as f64 * cols as f64);
        let cause = format!("a dense {rows} x {cols} matrix takes {dense}; {shortage}");
        Err(self.matrix.as_deref().map_or(Failure::input(&cause), |path| fault(path, &cause)))
    }

    /// The system to solve. `name` is the matrix's file, and `rhs_name` the right-hand sides'.
    fn system<'a>(
        &self,
        files: &'a Files,
        [name, rhs_name]: &'a [Option<String>; 2],
        Sizes { rows, cols, rhs_cols, tile, .. }: Sizes,
    ) -> System<'a> {
        let source = match (name, self.method()) {
            (Some(name), _) => Source::File(files.matrix.as_ref(), name),
            (_, None | Some(Method::Cholesky)) if rows == cols => {
                Source::Sample(Sample::PositiveDefinite(SEED))
            }
            _ => Source::Sample(Sample::General(SEED)),
        };
        let mut system = System::new(source, rows, cols, tile);
        system.rhs =
            rhs_name.as_ref().map(|name| (Source::File(files.rhs.as_ref(), name), rhs_cols));
        system.method = self.method();
        system.pivoting = self.pivoting();
        system
    }

    fn kernels<T: Scalar>(
        &self,
        rt: &Runtime,
        Sizes { rows, cols, tile, .. }: Sizes,
    ) -> Result<Kernels<T>, linalg::Error> {
        let kernels = Kernels::new(self.kernels, tile)?;
        if rt.stats().disk.is_some() && rows.min(tile) * cols.min(tile) * size_of::<T>() < 4096 {
            output::note("warning: tiles under 4 KiB are not spilled; choose a larger --tile");
        }
        let is_qr = Method::starts_with_qr(self.method(), rows, cols);
        match rt.stats().device {
            Some(device) if is_qr && device.interface != "cuda" => {
                output::note("warning: QR does not use the device, unless that is CUDA's");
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
        let rt = world.runtime();
        let names = [&self.matrix, &self.rhs]
            .map(|path| path.as_ref().map(|path| path.display().to_string()));
        let system = self.system(&files, &names, sizes);
        let peak_bytes = linalg::internal::peak_bytes(
            &system,
            world.into(),
            size_of::<T>(),
            self.output.is_some(),
        );
        let refuse = |shortage| self.refuse_shortage(sizes, size_of::<T>(), shortage);
        let host_shortage = memory::host_shortage(world, peak_bytes)?;
        // A failure must reach the other ranks, so it is not returned from here at once.
        let load_kernels = || {
            refuse(host_shortage)?;
            // A library of kernels takes address space of its own, so it is loaded before the
            // check.
            let kernels = self.kernels::<T>(rt, sizes)?;
            refuse(memory::process_shortage(peak_bytes))?;
            Ok(kernels)
        };
        let kernels = ranks::all_or_none(world, load_kernels())?;

        // The solver may try several factorisations. The statistics and the trace are the last
        // one's.
        let mut stats = rt.stats();
        let mut trace = Ok(());
        let mut solution =
            linalg::internal::solve_watched(&system, world, kernels, &mut |attempt| {
                let before = rt.stats();
                let mut outcome = Ok(());
                trace = traced(rt, || outcome = progress::show(rt, "factoring", attempt));
                stats = rt.stats().since(&before);
                outcome
            })?;
        ranks::all_or_none(world, trace)?;
        let tasks_per_rank = world.all_gather(stats.tasks)?;
        if self.output.is_some() && solution.residual < RESIDUAL_LIMIT {
            write_solution(world, files, &mut solution.x)?;
        }

        let report = Report { world, sizes, kernels, solution: &solution, stats };
        let fault = report.fault();
        if json {
            let mut object = report.json(&tasks_per_rank);
            if let Some(fault) = &fault {
                object["error"] = fault.as_str().into();
            }
            output::print_json(&object)?;
        } else {
            output::print(&report.text(names[0].as_deref().unwrap_or("random")))?;
        }
        if let Some(fault) = fault {
            return Err(Failure::job(fault).after_result());
        }
        if let Some(warning) = report.warning()
            && world.rank() == 0
        {
            output::note(&warning);
        }
        Ok(())
    }
}

/// Gathers the solution on rank 0, which writes it. Every rank must call this function.
fn write_solution<T: Scalar>(
    world: &Group<'_>,
    files: Files,
    x: &mut TiledMatrix<T>,
) -> Result<(), Failure> {
    let gathered = if world.size() > 1 { x.gather(world)? } else { None };
    let Some((file, format)) = files.output else { return Ok(()) };
    let x = gathered.as_ref().unwrap_or(x);
    let vector = files.rhs.as_ref().is_none_or(MatrixFile::is_vector);
    file.write(|out| linalg::internal::write_matrix(format, x, vector, out))
}
