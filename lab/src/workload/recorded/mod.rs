//! Turns a trace into a workload, with what submitting and starting its tasks really cost.

mod costs;
mod crossings;
mod order;

use neardag::trace::Trace;

use self::order::Graphs;
use super::graph::{Recorded, RecordedRun, TaskGraph, Workload};
use crate::Error;
use crate::quantity::in_seconds;
use crate::run::{RunGraph, lacks_expansions};

impl Workload {
    /// The graph of a run, with its measured durations and costs. A trace that is merged from several ranks gives a
    /// workload of as many. In one rank's own trace, transfers take no time.
    ///
    /// # Errors
    /// If the trace has no tasks, or too many.
    pub fn from_trace(trace: &Trace) -> Result<Self, Error> {
        let graph = RunGraph::new(trace)?;
        let mut graphs = Graphs::new(&graph);
        if graphs.dags.iter().all(|dag| dag.tasks.is_empty()) {
            return Err(Error::Input("the trace has no tasks".into()));
        }
        let mut workers = vec![0; graphs.dags.len()];
        for site in trace.workers.iter().filter(|site| !site.device && !site.borrowed) {
            workers[site.rank] += 1;
        }
        let extent = trace.extent_ns();
        let default_window = (neardag::internal::WINDOW_PER_WORKER * workers[0]) as u64;
        let common = Recorded {
            run: RecordedRun {
                workers: trace.cpu_workers(),
                workers_per_rank: workers.into_iter().max().unwrap_or(1),
                ranks: trace.ranks,
                seconds: in_seconds(extent.end - extent.start),
                simulated: trace.simulated,
                dropped: trace.dropped,
            },
            lacks_inner_tasks: lacks_expansions(trace),
            window: Some(trace.window).filter(|&window| window != default_window && window > 0),
            uses_caller_slot: trace.submissions().any(|(span, _)| span.worker.is_some()),
            submit: Vec::new(),
            dispatch: 0.0,
        };
        let submit_times = costs::follow_submitters(&graph, &mut graphs);
        let costs = submit_times.into_iter().zip(costs::dispatch_times(&graph));
        let finish = |(dag, (submit, dispatch))| {
            TaskGraph { recorded: Some(Recorded { submit, dispatch, ..common.clone() }), ..dag }
                .finish()
        };
        let mut ranks: Vec<_> = graphs.dags.into_iter().zip(costs).map(finish).collect();
        if ranks.len() == 1 {
            return Ok(ranks.remove(0));
        }
        Ok(TaskGraph { recorded: Some(common), ranks, ..TaskGraph::default() }.finish())
    }
}
