//! Cholesky with most of its matrix in a spill folder, beside the same in memory.

use std::time::Instant;

use neardag::Runtime;
use neardag_linalg::{self as linalg, Backend, Kernels, TiledMatrix, automatic_tile};

use crate::contender::{Contender, Timing, alternate};
use crate::dense::median_run;
use crate::driver_common::{check_factor, original, peak_bytes, report};
use crate::table::{Row, Series, Table};
use crate::{Options, Result};

const ORDER: usize = 8192;
const MIB: f64 = (1 << 20) as f64;

pub(crate) fn measure(options: &Options, table: &mut Table) -> Result<()> {
    let in_memory = Contender::built_in("in memory", "neardag")?;
    let spilled = Contender::built_in("with a budget of 128 MiB", "neardag")?
        .with("NEARDAG_SPILL_FOLDER", options.peers.display())
        .with("NEARDAG_MEMORY_BUDGET", 2 * ORDER * ORDER);
    let contenders = [in_memory, spilled];
    let job = format!("spill {ORDER}");
    let runs = alternate(options, &contenders, |own| median_run(own.run(options.workers, &job)?))?;
    let gflops = |runs: &Vec<_>| -> Series {
        runs.iter().map(|run: &Timing| (ORDER as f64).powi(3) / 3e9 / run.seconds).collect()
    };
    for (contender, own) in contenders.iter().zip(&runs) {
        let peaks: Series = own.iter().map(|run| run.kernel_ns / MIB).collect();
        let share = gflops(own).over(&gflops(&runs[0])).map(|share| 100.0 * share);
        table.add(Row {
            measure: "Cholesky of 512 MiB",
            contender: contender.family,
            figure: format!(
                "{}; {}; {} resident",
                gflops(own).show(" GFLOP/s"),
                share.show("%"),
                peaks.show(" MiB")
            ),
            ..Row::default()
        });
    }
    Ok(())
}

/// Makes and factors a matrix. In place of a kernel's time, it reports the process's peak resident bytes.
pub(crate) fn factor(rt: &Runtime, order: usize) -> Result<()> {
    let tile = automatic_tile(order, rt.workers());
    let kernels = Kernels::new(Backend::Auto, tile)?;
    let mut a = TiledMatrix::from_fn(rt, order, order, tile, |i, j| original(i, j, order))?;
    let start = Instant::now();
    rt.scope(|s| linalg::cholesky(kernels, &a.lend(s)))??;
    let seconds = start.elapsed().as_secs_f64();
    let peak = peak_bytes()?;
    check_factor(order, |i, j| a[(i, j)])?;
    report(seconds, peak, &[]);
    Ok(())
}
