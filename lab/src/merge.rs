//! Joins the traces of a job's ranks into one.

use std::path::Path;

use neardag::trace::{Activity, Home, Trace};

use crate::{Error, read_trace};

/// As [`read_trace`]; but rank 0's trace of a job is joined with the other ranks'
/// traces, which lie in the same folder.
///
/// # Errors
/// As [`read_trace`], and if another rank's trace is missing, or is of a job of another size.
pub fn read_job_trace(path: impl AsRef<Path>) -> Result<Trace, Error> {
    let mut traces = vec![read_trace(&path)?];
    let ranks = if traces[0].rank == 0 { traces[0].ranks } else { 1 };
    for rank in 1..ranks {
        let file = Trace::file_of_rank(path.as_ref(), rank);
        let trace = read_trace(&file)?;
        if (trace.rank, trace.ranks) != (rank, ranks) {
            return Err(Error::Input(format!(
                "{}: this is not the trace of rank {rank} of {ranks}",
                file.display()
            )));
        }
        traces.push(trace);
    }
    let began = traces.iter().map(|trace| trace.began_ns).min().unwrap_or(0);
    let mut job = traces.remove(0);
    shift(&mut job, began, &Trace::default());
    for mut trace in traces {
        shift(&mut trace, began, &job);
        job.zones += trace.zones;
        job.dropped += trace.dropped;
        job.workers.append(&mut trace.workers);
        job.names.append(&mut trace.names);
        job.tasks.append(&mut trace.tasks);
        job.spans.append(&mut trace.spans);
    }
    if job.zones > usize::from(u16::MAX) {
        return Err(Error::Input(format!(
            "the ranks have {} zones, and a report takes {}",
            job.zones,
            u16::MAX
        )));
    }
    job.spans.sort_by_cached_key(|span| span.start_ns);
    Ok(job)
}

/// Counts a trace's time from `began`, and numbers its parts after those of `before`.
fn shift(trace: &mut Trace, began: u64, before: &Trace) {
    let later = trace.began_ns.saturating_sub(began).min(1 << 60);
    let workers = before.workers.len() as u32;
    let names = before.names.len() as u32;
    let ids = before.tasks.len() as u32;
    for worker in &mut trace.workers {
        worker.rank = trace.rank;
        worker.zone += before.zones;
    }
    for task in &mut trace.tasks {
        task.worker += workers;
        task.name += names;
        task.start_ns += later;
        task.end_ns += later;
        for id in &mut task.after {
            *id += ids;
        }
        for touch in &mut task.data {
            // Interleaving over one rank's zones cannot be told among all the job's.
            touch.home = match touch.home {
                Home::Zone(zone) => Home::Zone(zone.wrapping_add(before.zones as u16)),
                _ if trace.ranks > 1 => Home::Unknown,
                home => home,
            };
        }
    }
    for span in &mut trace.spans {
        span.start_ns += later;
        span.end_ns += later;
        span.worker = span.worker.map(|w| w + workers);
        if let Activity::Submit(submission) = &mut span.activity {
            submission.tasks = submission.tasks.start + ids..submission.tasks.end + ids;
            submission.awaits = submission.awaits.map(|id| id + ids);
        }
    }
}
