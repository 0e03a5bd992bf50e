//! Joins the traces of a job's ranks into one.

use std::collections::HashMap;
use std::path::Path;

use neardag::trace::{Activity, Home, Submission, Trace};

use crate::{Error, clocks, read_trace};

/// As [`read_trace`]; but rank 0's trace of a job is joined with the other ranks'
/// traces, which lie in the same folder. Their times are put on one clock.
///
/// # Errors
/// As [`read_trace`], and if another rank's trace is missing, or is of another run.
pub fn read_job_trace(path: impl AsRef<Path>) -> Result<Trace, Error> {
    with_other_ranks(path.as_ref(), read_trace(&path)?)
}

/// Whether other files have the rest of a trace's job.
pub(crate) fn leads_a_job(trace: &Trace) -> bool {
    trace.rank == 0 && trace.ranks > 1 && trace.merged_ranks() == 1
}

/// As [`read_job_trace`], for a file that has been read.
pub(crate) fn with_other_ranks(path: &Path, first: Trace) -> Result<Trace, Error> {
    let ranks = if leads_a_job(&first) { first.ranks } else { 1 };
    let run = first.run;
    let mut traces = vec![first];
    for rank in 1..ranks {
        let file = Trace::file_of_rank(path, rank);
        let trace = read_trace(&file)?;
        let fault = if (trace.rank, trace.ranks, trace.merged_ranks()) != (rank, ranks, 1) {
            format!("this is not the trace of rank {rank} of {ranks}")
        } else if trace.run != run {
            format!("this trace is from another run than {}", path.display())
        } else {
            traces.push(trace);
            continue;
        };
        return Err(Error::Input(format!("{}: {fault}", file.display())));
    }
    join(traces)
}

/// One trace of all these, which are those of a job's ranks in order.
pub(crate) fn join(mut traces: Vec<Trace>) -> Result<Trace, Error> {
    if traces.len() == 1 {
        return Ok(traces.remove(0));
    }
    let zones: usize = traces.iter().map(|trace| trace.zones).sum();
    if zones > i16::MAX as usize {
        let cause = format!("the ranks have {zones} zones, and one trace takes {}", i16::MAX);
        return Err(Error::Input(cause));
    }
    let beginnings = clocks::beginnings(&traces);
    let mut joined = Joined::default();
    for (rank, trace) in traces.into_iter().enumerate() {
        joined.append(trace, rank);
    }
    let mut job = joined.job.expect("a job has ranks");
    clocks::align(&mut job, beginnings);
    Ok(job)
}

#[derive(Default)]
struct Joined {
    job: Option<Trace>,
    /// Each name's index in the job's trace.
    names: HashMap<String, u32>,
    /// What the ranks so far have numbered.
    taken: Counts,
}

#[derive(Clone, Copy, Default)]
struct Counts {
    workers: u32,
    zones: usize,
    tasks: u32,
    crossings: u32,
    data: u32,
    launches: u32,
}

impl Joined {
    fn append(&mut self, mut trace: Trace, rank: usize) {
        let mut new_names = Vec::new();
        let index_of = |name: String| {
            let count = self.names.len() as u32;
            *self.names.entry(name).or_insert_with_key(|name| {
                new_names.push(name.clone());
                count
            })
        };
        let names: Vec<_> = trace.names.drain(..).map(index_of).collect();
        trace.names = new_names;
        for task in &mut trace.tasks {
            task.name = names[task.name as usize];
        }
        self.taken = renumber(&mut trace, rank, self.taken);
        let Some(job) = &mut self.job else {
            self.job = Some(trace);
            return;
        };
        job.zones += trace.zones;
        job.dropped = job.dropped.saturating_add(trace.dropped);
        job.workers.append(&mut trace.workers);
        job.names.append(&mut trace.names);
        job.tasks.append(&mut trace.tasks);
        job.spans.append(&mut trace.spans);
    }
}

/// Numbers a trace's parts after those that are `taken`, and returns what is taken then.
fn renumber(trace: &mut Trace, rank: usize, taken: Counts) -> Counts {
    let mut then = Counts {
        workers: taken.workers + trace.workers.len() as u32,
        zones: taken.zones + trace.zones,
        tasks: taken.tasks + trace.tasks.len() as u32,
        crossings: taken.crossings + trace.crossings().count() as u32,
        ..taken
    };
    let mut move_datum = |datum: &mut u32| {
        *datum = datum.saturating_add(taken.data);
        then.data = then.data.max(datum.saturating_add(1));
    };
    for worker in &mut trace.workers {
        worker.rank = rank;
        worker.zone += taken.zones;
    }
    for task in &mut trace.tasks {
        task.worker += taken.workers;
        for id in task.after.iter_mut().chain(&mut task.parent).chain(&mut task.held_by) {
            *id += taken.tasks;
        }
        if let Some(launch) = &mut task.launch {
            *launch = launch.saturating_add(taken.launches);
            then.launches = then.launches.max(launch.saturating_add(1));
        }
        for touch in &mut task.data {
            move_datum(&mut touch.datum);
            // Interleaving over one rank's zones cannot be told among all the job's.
            touch.home = match touch.home {
                Home::Zone(zone) => Home::Zone(zone + taken.zones as u16),
                _ => Home::Unknown,
            };
        }
    }
    for span in &mut trace.spans {
        span.rank = rank;
        span.worker = span.worker.map(|worker| worker + taken.workers);
        if let Some(crossing) = &mut span.crossing {
            crossing.number += taken.crossings;
            crossing.after_tasks += taken.tasks;
            crossing.consumer = crossing.consumer.map(|id| id + taken.tasks);
            crossing.data.iter_mut().for_each(&mut move_datum);
        }
        match &mut span.activity {
            Activity::Submit(submission) => renumber_submission(submission, taken),
            Activity::NestedWait(wait) => {
                renumber_submission(&mut wait.submission, taken);
                wait.scope_start += taken.tasks;
            }
            Activity::Fork(fork) => {
                fork.stolen.iter_mut().for_each(|half| half.worker += taken.workers)
            }
            _ => {}
        }
    }
    then
}

fn renumber_submission(submission: &mut Submission, Counts { tasks, crossings, .. }: Counts) {
    submission.tasks = submission.tasks.start + tasks..submission.tasks.end + tasks;
    submission.awaits = submission.awaits.map(|id| id + tasks);
    submission.crossings =
        submission.crossings.start + crossings..submission.crossings.end + crossings;
    submission.awaits_crossing = submission.awaits_crossing.map(|number| number + crossings);
}
