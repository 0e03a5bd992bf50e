//! Factorisations: on tiles beside the task runtimes, and beside OpenBLAS, faer and ScaLAPACK.

use neardag_linalg::system::Method;

use crate::contender::{Contender, Timing, alternate, best_of_families};
use crate::table::{Row, Series, Table};
use crate::{Options, Result};

/// A contender with its workers and job.
pub(crate) struct Entry<'a> {
    contender: &'a Contender,
    workers: usize,
    job: String,
    remark: String,
}

/// The median of the runs that one start of a driver has reported.
pub(crate) fn median_run(mut runs: Vec<Timing>) -> Result<Timing> {
    runs.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
    let middle = runs.len() / 2;
    Ok(runs.into_iter().nth(middle).ok_or("a driver printed nothing")?)
}

/// Adds a row for the best entry of each family. The first entry is ours.
pub(crate) fn compare(
    options: &Options,
    table: &mut Table,
    measure: &str,
    operations: f64,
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
            contender: &(entries[index].contender.name() + &entries[index].remark),
            figure: seconds[index].map(|seconds| operations / 1e9 / seconds).show(" GFLOP/s"),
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
                remark: remark.into(),
            });
        }
    }
    compare(
        options,
        table,
        "Cholesky, order 2048, tile 32",
        Method::Cholesky.operations::<f64>(2048, 2048),
        &entries,
    )
}

const ORDER: usize = 4096;

pub(crate) fn entry<'a>(
    contender: &'a Contender,
    workers: usize,
    job: &str,
    remark: &str,
) -> Entry<'a> {
    Entry { contender, workers, job: job.into(), remark: remark.into() }
}

pub(crate) fn factorisations(options: &Options, table: &mut Table) -> Result<()> {
    use Method::{Cholesky, Lu, Qr};
    let openblas = |family| {
        Contender::built_in(family, "openblas")
            .map(|c| c.with("OPENBLAS_NUM_THREADS", options.workers))
    };
    let ours = Contender::built_in("neardag", "neardag")?;
    let faer = Contender::built_in("faer, threaded", "faer")?;
    let usual = openblas("OpenBLAS, threaded")?;
    let upper = openblas("OpenBLAS, threaded")?.with("UPPER", 1);
    let recursive = openblas("OpenBLAS, threaded, by dgeqrt")?.with("BLOCK", 128);
    let mut runtimes = Contender::all(options)?;
    runtimes.retain(|peer| {
        peer.family.contains("OpenMP") && !peer.setting.is_empty() || peer.setting == "lws"
    });
    for (name, method, rows, cols) in [
        ("Cholesky", Cholesky, ORDER, ORDER),
        ("LU", Lu, ORDER, ORDER),
        ("QR", Qr, ORDER, ORDER),
        ("QR", Qr, 100_000, 256),
    ] {
        let job = format!("factor {} {rows} {cols} 1", method.name());
        let workers = options.workers;
        let mut entries = vec![entry(&ours, workers, &job, ""), entry(&usual, workers, &job, "")];
        match method {
            Cholesky => entries.push(entry(&upper, workers, &job, " (upper)")),
            Qr => entries.push(entry(&recursive, workers, &job, "")),
            _ => {}
        }
        entries.push(entry(&faer, workers, &job, ""));
        // The other task runtimes have drivers only for Cholesky.
        if method == Cholesky {
            for runtime in &runtimes {
                for tile in [256, 512] {
                    let job = format!("cholesky {ORDER} {tile} right 1");
                    entries.push(entry(runtime, workers, &job, &format!(", tile {tile}")));
                }
            }
        }
        compare(
            options,
            table,
            &format!("{name}, {rows} × {cols}"),
            method.operations::<f64>(rows, cols),
            &entries,
        )?;
    }
    Ok(())
}

pub(crate) fn two_ranks(options: &Options, table: &mut Table) -> Result<()> {
    let ours = Contender::built_in("neardag", "neardag")?.on_two_ranks();
    let alone = Contender::built_in("neardag, in one process", "neardag")?;
    let scalapack = Contender::peer(options, "ScaLAPACK", "scalapack").on_two_ranks();
    for (name, method) in [("Cholesky", Method::Cholesky), ("LU", Method::Lu)] {
        let job = format!("factor {} {ORDER} {ORDER} 1", method.name());
        let mut entries = vec![entry(&ours, 1, &job, ""), entry(&alone, 2, &job, "")];
        // ScaLAPACK's driver takes the grid's rows where other drivers take their workers.
        for (rows, block) in [(1, 64), (1, 128), (1, 192), (1, 256), (2, 128)] {
            let job = format!("{} {ORDER} {block} 1", method.name());
            entries.push(entry(
                &scalapack,
                rows,
                &job,
                &format!(", block {block}, {rows} × {}", 2 / rows),
            ));
        }
        compare(
            options,
            table,
            &format!("{name} on 2 ranks"),
            method.operations::<f64>(ORDER, ORDER),
            &entries,
        )?;
    }
    for (contender, workers) in [(&alone, 2), (&ours, 1)] {
        let measure = if workers == 1 {
            "peak memory over the matrix's, 2 ranks"
        } else {
            "peak memory over the matrix's, 1 rank"
        };
        for method in [Method::Cholesky, Method::Lu, Method::Qr] {
            let run =
                contender.run(workers, &format!("factor {} {ORDER} {ORDER} 0", method.name()))?;
            // In place of a kernel's time, the driver has given the peak bytes.
            let figure = format!("{:.2}×", median_run(run)?.kernel_ns / (8 * ORDER * ORDER) as f64);
            table.add(Row {
                measure,
                contender: &format!("neardag, {}", method.name()),
                figure,
                ..Row::default()
            });
        }
    }
    Ok(())
}
