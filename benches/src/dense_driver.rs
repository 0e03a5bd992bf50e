//! Whole factorisations by neardag, OpenBLAS and faer. Each reports all its runs but the first.

use std::ffi::c_int;
use std::time::Instant;

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt::factor as llt;
use faer::linalg::lu::partial_pivoting::factor as lu;
use faer::linalg::qr::no_pivoting::factor as qr;
use faer::{MatMut, Par};
use neardag::Runtime;
use neardag_linalg::system::{Method, Source, System, tile_for};
use neardag_linalg::{Backend, Complex, Kernels, Sample, Scalar};

use crate::Result;
use crate::driver_common::{peak_bytes, report};

#[derive(Clone, Copy)]
struct DenseCase {
    method: Method,
    sample: Sample,
    rows: usize,
    cols: usize,
}

pub(crate) fn run(
    driver: &str,
    workers: usize,
    [method, rows, cols, runs]: [&str; 4],
) -> Result<()> {
    let all = [Method::Cholesky, Method::Lu, Method::Qr];
    let method = all.into_iter().find(|known| known.name() == method).ok_or("an unknown method")?;
    let sample =
        if method == Method::Cholesky { Sample::PositiveDefinite(1) } else { Sample::General(1) };
    let problem = DenseCase { method, sample, rows: rows.parse()?, cols: cols.parse()? };
    let runs = runs.parse()?;
    match driver {
        "neardag" => match std::env::var("TYPE").as_deref() {
            Ok("s") => ours::<f32>(problem, workers, runs),
            Ok("c") => ours::<Complex<f32>>(problem, workers, runs),
            Ok("z") => ours::<Complex<f64>>(problem, workers, runs),
            _ => ours::<f64>(problem, workers, runs),
        },
        "faer" => {
            rayon::ThreadPoolBuilder::new().num_threads(workers).build_global()?;
            theirs(problem, runs, |a, stride| by_faer(problem, a, stride))
        }
        _ => {
            // SAFETY: OpenBLAS's initialiser only chooses kernels and starts its threads.
            let library = unsafe { libloading::Library::new("libopenblas.so.0") }?;
            theirs(problem, runs, |a, stride| by_openblas(&library, problem, a, stride))
        }
    }
}

/// Factors with neardag. In place of a kernel's time, it reports all ranks' peak memory beyond that
/// of an idle process.
fn ours<T: Scalar>(
    DenseCase { method, sample, rows, cols }: DenseCase,
    workers: usize,
    runs: usize,
) -> Result<()> {
    let rt = Runtime::builder().workers(workers).build()?;
    let world = rt.world()?;
    let automatic = tile_for::<T>(Some(method), [rows, cols, 1], workers * world.size());
    let tile = std::env::var("TILE").map_or(Ok(automatic), |tile| tile.parse())?;
    let mut system = System::new(Source::Sample(sample), rows, cols, tile);
    // The ranks talk once first, so that their connections count as an idle process's memory.
    world.all_gather(0)?;
    let idle = peak_bytes()?;
    system.method = Some(method);
    for run in 0..=runs {
        let mut stats = rt.stats();
        let mut bytes = Ok(0.0);
        let solution = neardag_linalg::internal::solve_watched(
            &system,
            &world,
            Kernels::<T>::new(Backend::Auto, tile)?,
            &mut |attempt| {
                let before = rt.stats();
                let outcome = attempt();
                stats = rt.stats().since(&before);
                bytes = peak_bytes();
                outcome
            },
        )?;
        let is_right = solution.residual < 16.0;
        if !is_right {
            return Err("a wrong solution".into());
        }
        let bytes = world.all_gather(bytes? - idle)?.into_iter().sum();
        if (run > 0 || runs == 0) && world.rank() == 0 {
            report(solution.seconds, bytes, &stats.tasks_per_worker);
        }
    }
    Ok(())
}

/// Times another library's `factor`, which returns the order of the rows. Checks the last entry of
/// the factors' product, or for QR the last column's length.
fn theirs(
    problem: DenseCase,
    runs: usize,
    factor: impl Fn(&mut [f64], usize) -> Result<Vec<usize>>,
) -> Result<()> {
    let DenseCase { method, sample, rows, cols } = problem;
    // The matrix is in a neardag buffer, so that it has huge pages as neardag's has. The stride
    // puts its columns in different cache sets.
    let stride = rows + 8;
    let entry = |row, col| sample.entry::<f64>(rows, row, col);
    let mut a = Runtime::builder().workers(1).build()?.buffer::<f64>(stride * cols)?;
    for run in 0..=runs {
        for (column, col) in a.chunks_mut(stride).zip(0..) {
            for (value, row) in column.iter_mut().zip(0..rows) {
                *value = entry(row, col);
            }
        }
        let start = Instant::now();
        let order = factor(&mut a, stride)?;
        let seconds = start.elapsed().as_secs_f64();
        let last = cols - 1;
        let at = |row: usize, col: usize| a[col * stride + row];
        let (found, expected): (f64, f64) = match method {
            Method::Lu => (
                (0..last).map(|k| at(last, k) * at(k, last)).sum::<f64>() + at(last, last),
                entry(order[last], last),
            ),
            Method::Qr => (
                (0..cols).map(|k| at(k, last).powi(2)).sum(),
                (0..rows).map(|k| entry(k, last).powi(2)).sum(),
            ),
            _ if std::env::var_os("UPPER").is_some() => {
                ((0..cols).map(|k| at(k, last).powi(2)).sum(), entry(last, last))
            }
            _ => ((0..cols).map(|k| at(last, k).powi(2)).sum(), entry(last, last)),
        };
        let is_triangular = at(last, last) != entry(last, last);
        let is_right = is_triangular && (found - expected).abs() < 1e-8;
        if !is_right {
            return Err("a wrong factor".into());
        }
        if run > 0 {
            report(seconds, 0.0, &[]);
        }
    }
    Ok(())
}

/// Factors `a` with faer, and returns the order of the rows.
fn by_faer(
    DenseCase { method, rows, cols, .. }: DenseCase,
    a: &mut [f64],
    stride: usize,
) -> Result<Vec<usize>> {
    let a = MatMut::from_column_major_slice_with_stride_mut(a, rows, cols, stride);
    let par = Par::rayon(0);
    let mut order = vec![0; rows];
    let mut back = vec![0; rows];
    let block = qr::recommended_block_size::<f64>(rows, cols);
    let mut scratch = MemBuffer::new(match method {
        Method::Lu => lu::lu_in_place_scratch::<usize, f64>(rows, cols, par, Default::default()),
        Method::Qr => qr::qr_in_place_scratch::<f64>(rows, cols, block, par, Default::default()),
        _ => llt::cholesky_in_place_scratch::<f64>(rows, par, Default::default()),
    });
    let stack = MemStack::new(&mut scratch);
    match method {
        Method::Lu => _ = lu::lu_in_place(a, &mut order, &mut back, par, stack, Default::default()),
        Method::Qr => {
            _ = qr::qr_in_place(
                a,
                faer::Mat::zeros(block, cols).as_mut(),
                par,
                stack,
                Default::default(),
            )
        }
        _ => _ = llt::cholesky_in_place(a, Default::default(), par, stack, Default::default())?,
    }
    Ok(order)
}

/// Factors `a` with OpenBLAS, and returns the order of the rows.
///
/// Cholesky takes the lower triangle or, with `UPPER` set, the upper. QR is `dgeqrf` or, with
/// `BLOCK` set, `dgeqrt`.
fn by_openblas(
    library: &libloading::Library,
    problem: DenseCase,
    a: &mut [f64],
    stride: usize,
) -> Result<Vec<usize>> {
    type Int<'a> = &'a c_int;
    type Potrf = unsafe extern "C" fn(&u8, Int, *mut f64, Int, &mut c_int);
    type Getrf = unsafe extern "C" fn(Int, Int, *mut f64, Int, *mut c_int, &mut c_int);
    type Geqrf = unsafe extern "C" fn(Int, Int, *mut f64, Int, *mut f64, *mut f64, Int, &mut c_int);
    type Geqrt =
        unsafe extern "C" fn(Int, Int, Int, *mut f64, Int, *mut f64, Int, *mut f64, &mut c_int);
    let [m, n, lda] = [problem.rows, problem.cols, stride].map(|size| size as c_int);
    let a = a.as_mut_ptr();
    let mut info = 0;
    let block = std::env::var("BLOCK").ok().map(|block| block.parse::<c_int>()).transpose()?;
    let room = n * block.unwrap_or(0).max(256);
    let mut swaps = vec![0; problem.cols];
    let [mut factors, mut work] = [(); 2].map(|()| vec![0.0; room as usize]);
    let factors = factors.as_mut_ptr();
    let work = work.as_mut_ptr();
    let triangle = if std::env::var_os("UPPER").is_some() { b'U' } else { b'L' };
    // SAFETY: these are LAPACK's signatures, and every array has the size that it asks for.
    unsafe {
        match (problem.method, block) {
            (Method::Lu, _) => {
                library.get::<Getrf>(b"dgetrf_")?(&m, &n, a, &lda, swaps.as_mut_ptr(), &mut info)
            }
            (Method::Qr, None) => {
                library.get::<Geqrf>(b"dgeqrf_")?(&m, &n, a, &lda, factors, work, &room, &mut info)
            }
            (Method::Qr, Some(block)) => library.get::<Geqrt>(b"dgeqrt_")?(
                &m, &n, &block, a, &lda, factors, &block, work, &mut info,
            ),
            _ => library.get::<Potrf>(b"dpotrf_")?(&triangle, &n, a, &lda, &mut info),
        }
    }
    let mut order: Vec<_> = (0..problem.rows).collect();
    // LAPACK counts rows from 1, and only LU fills `swaps`.
    for (row, &other) in swaps.iter().enumerate() {
        if other > 0 {
            order.swap(row, other as usize - 1);
        }
    }
    Ok(order)
}
