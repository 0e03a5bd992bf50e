//! How each feature's time and memory grow, from a usual size to ten times that.

mod case;
mod files;
mod ranks;
mod tasks;

use std::time::Instant;

use neardag::Runtime;

use self::case::Case;
use crate::contender::{Contender, alternate};
use crate::dense::median_run;
use crate::driver_common::{peak_bytes, report};
use crate::table::{Row, Series, Table};
use crate::{Options, Result};

const MIB: f64 = (1 << 20) as f64;

fn cases() -> impl Iterator<Item = Case> {
    tasks::CASES.into_iter().chain(files::CASES).chain(ranks::CASES)
}

pub(crate) fn measure(options: &Options, table: &mut Table) -> Result<()> {
    for (index, case) in cases().enumerate() {
        let mut contender =
            Contender::built_in("neardag", "neardag")?.with("POCL_DEVICES", "pthread pthread");
        let mut workers = options.workers;
        if ranks::CASES.iter().any(|shared| shared.name == case.name) {
            contender = contender.on_two_ranks();
            workers = 1;
        }
        let run =
            |size: &usize| median_run(contender.run(workers, &format!("growth {index} {size}"))?);
        let runs = alternate(options, &[case.usual_size, 10 * case.usual_size], run)?;
        let [usual_ms, large_ms] =
            [0, 1].map(|size| Series::from_iter(runs[size].iter().map(|run| 1e3 * run.seconds)));
        let [usual_mib, large_mib] =
            [0, 1].map(|size| Series::from_iter(runs[size].iter().map(|run| run.kernel_ns / MIB)));
        table.add(Row {
            measure: &format!("{} {}, and 10× as many", case.usual_size, case.name),
            contender: contender.family,
            figure: format!(
                "{:.0} ms, {}; {:.0} MiB, then {:.0}",
                usual_ms.median(),
                large_ms.over(&usual_ms).show("×"),
                usual_mib.median(),
                large_mib.median()
            ),
            ..Row::default()
        });
    }
    Ok(())
}

/// Runs one case. In place of a kernel's time, it reports the process's peak resident bytes.
pub(crate) fn run(workers: usize, index: usize, size: usize) -> Result<()> {
    let case = cases().nth(index).ok_or("there is no such case")?;
    let start = Instant::now();
    (case.run)(Runtime::builder().workers(workers), size)?;
    report(start.elapsed().as_secs_f64(), peak_bytes()?, &[]);
    Ok(())
}
