//! Cholesky factorisations: on small tiles beside the task runtimes, and beside OpenBLAS's own.

use crate::contender::{Contender, Timing, alternate, best_of_families};
use crate::table::{Row, Series, Table};
use crate::{Options, Result};

/// A contender with its workers and job.
struct Entry<'a> {
    contender: &'a Contender,
    workers: usize,
    job: String,
    remark: &'a str,
}

/// The median run of one turn.
pub(crate) fn median_run(mut runs: Vec<Timing>) -> Result<Timing> {
    runs.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
    let middle = runs.len() / 2;
    Ok(runs.into_iter().nth(middle).ok_or("a driver printed nothing")?)
}

/// Adds a row for the best entry of each family. The first entry is ours.
fn compare(
    options: &Options,
    table: &mut Table,
    measure: &str,
    order: f64,
    entries: &[Entry<'_>],
) -> Result<()> {
    let turns = alternate(options, entries, |e| median_run(e.contender.run(e.workers, &e.job)?))?;
    let seconds: Vec<Series> =
        turns.iter().map(|turns| turns.iter().map(|t| t.seconds).collect()).collect();
    let families: Vec<_> = entries.iter().map(|entry| entry.contender.family).collect();
    for index in best_of_families(&families, &seconds) {
        let counted = turns[index].iter().filter(|turn| turn.tasks_per_worker.len() > 1);
        table.add(Row {
            measure,
            contender: &(entries[index].contender.name() + entries[index].remark),
            figure: seconds[index].map(|seconds| order.powi(3) / 3e9 / seconds).show(" GFLOP/s"),
            lead: (index > 0).then(|| seconds[index].over(&seconds[0])),
            least_share: counted.map(Timing::least_share).min_by(f64::total_cmp),
        });
    }
    Ok(())
}

pub(crate) fn small_tiles(options: &Options, table: &mut Table) -> Result<()> {
    let mut contenders = Contender::all(options)?;
    contenders.push(Contender::peer(options, "a plain loop on one core", "plain"));
    let mut entries = Vec::new();
    for contender in &contenders {
        let workers = if contender.family.contains("plain") { 1 } else { options.workers };
        let one_order = ["neardag", "rayon"].iter().any(|name| contender.family.starts_with(name));
        let orders = [("left", ""), ("right", ", right-looking")];
        for (order, remark) in orders.into_iter().take(if one_order { 1 } else { 2 }) {
            entries.push(Entry {
                contender,
                workers,
                job: format!("cholesky 2048 32 {order} 3"),
                remark,
            });
        }
    }
    compare(options, table, "Cholesky, order 2048, tile 32", 2048.0, &entries)
}

pub(crate) fn dpotrf(options: &Options, table: &mut Table) -> Result<()> {
    let openblas = || {
        let contender = Contender::built_in("OpenBLAS dpotrf, threaded", "openblas");
        contender.map(|contender| contender.with("OPENBLAS_NUM_THREADS", options.workers))
    };
    let contenders = [
        (Contender::built_in("neardag", "neardag")?, ""),
        (openblas()?, " (lower)"),
        (openblas()?.with("UPPER", 1), " (upper)"),
    ];
    let entries = contenders.each_ref().map(|(contender, remark)| Entry {
        contender,
        workers: options.workers,
        job: "dpotrf 4096 3".into(),
        remark,
    });
    compare(options, table, "Cholesky, order 4096", 4096.0, &entries)
}
