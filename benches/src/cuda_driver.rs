//! The jobs that need a GPU: our side of each, and cuSOLVER by itself. Each uses the first CUDA device.

use std::ptr::null_mut;
use std::sync::Mutex;
use std::time::Instant;

use cudarc::cusolver::sys as solver;
use cudarc::driver::sys as driver;
use neardag::device::{Cuda, Error, Queue, Slice};
use neardag::{Builder, Runtime};
use neardag_linalg::system::tile_for_devices;
use neardag_linalg::{self as linalg, Backend, Kernels, Offload, TiledMatrix};

use crate::Result;
use crate::driver_common::{check_factor, original, report};

/// Each Cholesky is timed this often, after a first run that loads the libraries' kernels.
const RUNS: usize = 2;

pub(crate) fn run(workers: usize, job: &[&str]) -> Result<()> {
    let builder = Runtime::builder().workers(workers).device("cuda:0");
    match job {
        ["name"] => println!("{}", Cuda::list()?[0].name),
        ["chain", tasks] => chain(&builder.build()?, tasks.parse()?)?,
        ["cusolver", order] => cusolver(order.parse()?)?,
        [start @ ("host" | "resident" | "quarter"), order] => {
            cholesky(builder, start, order.parse()?)?
        }
        _ => return Err(format!("unknown job {job:?}").into()),
    }
    Ok(())
}

/// Reports the seconds for each of a chain of device tasks that launch nothing.
fn chain(rt: &Runtime, tasks: u32) -> Result<()> {
    for _ in 0..5 {
        let start = Instant::now();
        rt.scope(|s| {
            let x = s.scratch::<u8>(1);
            for _ in 0..tasks {
                s.task("empty").device().submit(x.write(), |_, _| Ok::<_, Error>(()));
            }
        })?;
        report(start.elapsed().as_secs_f64() / f64::from(tasks), 0.0, &[]);
    }
    Ok(())
}

/// Factors a matrix that starts and ends on the `host`; or does so with room for a `quarter` of it; or is
/// `resident` on the device while the clock runs.
fn cholesky(builder: Builder, start: &str, order: usize) -> Result<()> {
    let rt = if start == "quarter" {
        builder.device_memory(2 * (order * order) as u64)
    } else {
        builder
    }
    .build()?;
    let tile = tile_for_devices::<f64>(&rt, 1, None, [order, order, 1]);
    let kernels = Kernels::new(Backend::Auto, tile)?.on_device(&rt, tile, Offload::All)?;
    for run in 0..=RUNS {
        let mut a = TiledMatrix::from_fn(&rt, order, order, tile, |i, j| original(i, j, order))?;
        let moments = Mutex::new(vec![Instant::now()]);
        rt.scope(|s| {
            let a = a.lend(s);
            // A task that has the whole triangle, and notes when the device has come to it.
            let stop_watch = || {
                let lower = (0..a.tile_rows()).flat_map(|i| (0..=i).map(move |j| (i, j)));
                let tiles: Vec<_> = lower.map(|(i, j)| a.tile(i, j).write()).collect();
                s.task("clock").device().submit(
                    tiles,
                    |queue: &Queue<'_>, tiles: Vec<Slice<'_, f64>>| {
                        queue.read(tiles[0], &mut [0.0])?;
                        moments.lock().expect("nothing panics under it").push(Instant::now());
                        Ok::<_, Error>(())
                    },
                );
            };
            if start != "resident" {
                return linalg::cholesky(kernels, &a);
            }
            stop_watch();
            linalg::cholesky(kernels, &a).map(|()| stop_watch())
        })??;
        let took = match moments.into_inner()?[..] {
            [_, began, ended] => ended - began,
            ref others => others[0].elapsed(),
        };
        check_factor(order, |i, j| a[(i, j)])?;
        if run > 0 {
            report(took.as_secs_f64(), 0.0, &[]);
        }
    }
    Ok(())
}

fn check<C: PartialEq + std::fmt::Debug>(code: C, success: C) -> Result<()> {
    if code == success { Ok(()) } else { Err(format!("{code:?}").into()) }
}

/// Factors with one call of cuSOLVER. It reports the seconds with both copies, and in place of a kernel's time, the
/// seconds without them.
fn cusolver(order: usize) -> Result<()> {
    Cuda::list()?;
    let in_driver = |code| check(code, driver::CUresult::CUDA_SUCCESS);
    let in_solver = |code| check(code, solver::cusolverStatus_t::CUSOLVER_STATUS_SUCCESS);
    let lower = solver::cublasFillMode_t::CUBLAS_FILL_MODE_LOWER;
    let n = order.try_into()?;
    let bytes = order * order * size_of::<f64>();
    let mut a = vec![0.0; order * order];
    let mut context = null_mut();
    let mut stream = null_mut();
    let mut handle = null_mut();
    let [mut matrix, mut work, mut info] = [0; 3];
    let mut work_len = 0;
    // SAFETY: the driver has started; each call gets handles that earlier ones have made, and memory of the
    // sizes that it is told. The process's end frees them all.
    unsafe {
        in_driver(driver::cuDevicePrimaryCtxRetain(&mut context, 0))?;
        in_driver(driver::cuCtxSetCurrent(context))?;
        in_driver(driver::cuStreamCreate(&mut stream, 0))?;
        in_solver(solver::cusolverDnCreate(&mut handle))?;
        in_solver(solver::cusolverDnSetStream(handle, stream.cast()))?;
        in_driver(driver::cuMemAlloc_v2(&mut matrix, bytes))?;
        in_solver(solver::cusolverDnDpotrf_bufferSize(
            handle,
            lower,
            n,
            matrix as _,
            n,
            &mut work_len,
        ))?;
        in_driver(driver::cuMemAlloc_v2(&mut work, work_len.max(1) as usize * size_of::<f64>()))?;
        in_driver(driver::cuMemAlloc_v2(&mut info, size_of::<i32>()))?;
        for run in 0..=RUNS {
            for (col, column) in a.chunks_mut(order).enumerate() {
                column
                    .iter_mut()
                    .enumerate()
                    .for_each(|(row, value)| *value = original(row, col, order));
            }
            let start = Instant::now();
            in_driver(driver::cuMemcpyHtoD_v2(matrix, a.as_ptr().cast(), bytes))?;
            in_driver(driver::cuCtxSynchronize())?;
            let uploaded = Instant::now();
            in_solver(solver::cusolverDnDpotrf(
                handle,
                lower,
                n,
                matrix as _,
                n,
                work as _,
                work_len,
                info as _,
            ))?;
            in_driver(driver::cuStreamSynchronize(stream))?;
            let factoring = uploaded.elapsed();
            in_driver(driver::cuMemcpyDtoH_v2(a.as_mut_ptr().cast(), matrix, bytes))?;
            let seconds = start.elapsed().as_secs_f64();
            check_factor(order, |i, j| a[i + j * order])?;
            if run > 0 {
                report(seconds, factoring.as_secs_f64(), &[]);
            }
        }
    }
    Ok(())
}
