//! Reads from a trace what the runtime cost, and where the submitters waited.

use neardag::trace::{Activity, Span, Submission};

use super::order::Graphs;
use crate::quantity::in_seconds;
use crate::run::{Piece, RunGraph, rank_of, submissions_in_order};
use crate::workload::graph::{Awaited, Role, SyncPoint};

/// Gives each rank's graph its sync points. Returns, by rank and task, the time to submit it.
pub(super) fn follow_submitters(graph: &RunGraph<'_>, graphs: &mut Graphs) -> Vec<Vec<f64>> {
    let mut times: Vec<_> = graphs.dags.iter().map(|dag| vec![0.0; dag.tasks.len()]).collect();
    for bursts in submissions_in_order(graph.trace).chunk_by(|a, b| a.0.rank == b.0.rank) {
        let rank = bursts[0].0.rank;
        let mut sync_points = follow(graph, graphs, bursts, &mut times[rank]);
        let dag = &mut graphs.dags[rank];
        sync_points.sort_by_cached_key(|sync_point| u64::from(sync_point.before));
        sync_points.retain(|sync_point| {
            let next = dag.tasks.get(sync_point.before as usize);
            next.is_some_and(|spec| !spec.is_implied && spec.parent.is_none())
        });
        dag.sync_points = sync_points;
    }
    // An expanding task's time goes to the tasks that it submits.
    let tasks = &graph.trace.tasks;
    let mut inner_counts = vec![0_u32; tasks.len()];
    for parent in tasks.iter().filter_map(|task| task.parent) {
        inner_counts[parent as usize] += 1;
    }
    for (task, nodes) in tasks.iter().zip(&graph.tasks) {
        let rank = rank_of(graph.trace, task);
        if let Some((parent, place)) = task.parent.zip(graphs.place(rank, nodes.entry)) {
            let first_part = graph.nodes[parent as usize];
            times[rank][place as usize] = in_seconds(first_part.end - first_part.start)
                / f64::from(inner_counts[parent as usize]);
        }
    }
    times
}

/// Fills in the `times` of one rank's submitter, and returns where it waited.
///
/// Scopes that were open at the same time are submitted one after the other, with no wait.
fn follow(
    graph: &RunGraph<'_>,
    graphs: &Graphs,
    bursts: &[(&Span, &Submission)],
    times: &mut [f64],
) -> Vec<SyncPoint> {
    let rank = bursts[0].0.rank;
    let specs = &graphs.dags[rank].tasks;
    let mut sync_points = Vec::new();
    let mut wait =
        |before, awaits, ns| sync_points.push(SyncPoint { before, awaits, pause: in_seconds(ns) });
    // When the last scope's submitter began its last wait. A rank's first scope follows the start of the run.
    let mut closing = Some(graph.trace.extent_ns().start).filter(|_| graphs.dags.len() > 1);
    // When all the tasks so far had ended.
    let mut all_ended = 0;
    // The first task that the bursts so far have not submitted.
    let mut end = 0;
    for &(span, submission) in bursts {
        let tasks = submission.tasks.clone().map(|id| graph.tasks[id as usize].entry);
        let crossings = submission.crossings.clone().map(|number| graph.node_of_crossing(number));
        let places: Vec<_> =
            tasks.chain(crossings.clone()).filter_map(|node| graphs.place(rank, node)).collect();
        let first = places.iter().copied().min().unwrap_or(end);
        end = places.iter().map(|place| place + 1).max().unwrap_or(end);
        while specs
            .get(end as usize)
            .is_some_and(|spec| spec.is_implied && !matches!(spec.role, Role::Point(..)))
        {
            end += 1;
        }
        if let Some(closed) =
            closing.take().map(|at| at.max(all_ended)).filter(|&at| at <= span.start_ns)
        {
            wait(first, Awaited::All, span.start_ns - closed);
        }
        let took = span.end_ns - span.start_ns;
        if places.is_empty() && submission.missing == 0 {
            wait(first, Awaited::Nothing, took);
        }
        let awaited_task = submission.awaits.map(|id| graph.tasks[id as usize].last);
        let awaited = awaited_task
            .or(submission.awaits_crossing.map(|number| graph.node_of_crossing(number)));
        if let Some(task) =
            awaited.and_then(|node| graphs.place(rank, node)).filter(|&task| task < end)
        {
            wait(end, Awaited::Task(task), 0);
        }
        let each = in_seconds(took) / (places.len() as f64 + submission.missing as f64);
        for place in places {
            times[place as usize] = each;
        }
        let task_ends = submission.tasks.clone().map(|id| graph.trace.tasks[id as usize].end_ns);
        all_ended = task_ends
            .chain(crossings.map(|node| graph.nodes[node as usize].end))
            .fold(all_ended, u64::max);
        closing = submission.last.then_some(span.end_ns);
    }
    sync_points
}

/// A stretch of one worker's time. The order of the fields is the order of sorting.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Interval {
    worker: u32,
    start: u64,
    end: u64,
    is_in_task: bool,
    /// For the start of a task, when it became ready.
    ready: Option<u64>,
}

/// By rank, the mean seconds between a worker's tasks, where the second was ready when the first ended.
pub(super) fn dispatch_times(graph: &RunGraph<'_>) -> Vec<f64> {
    let trace = graph.trace;
    let mut intervals = Vec::new();
    for (index, node) in graph.nodes.iter().enumerate() {
        if let Piece::Part { worker, .. } = node.piece {
            let ready = (index < trace.tasks.len()).then(|| graph.ready_times(index).ready());
            intervals.push(Interval {
                worker,
                start: node.start,
                end: node.end,
                is_in_task: true,
                ready,
            });
        }
    }
    for span in trace.spans.iter().filter(|span| {
        matches!(span.activity, Activity::Sleep | Activity::Submit(_) | Activity::Poll)
    }) {
        intervals.extend(span.worker.map(|worker| Interval {
            worker,
            start: span.start_ns,
            end: span.end_ns,
            is_in_task: false,
            ready: None,
        }));
    }
    intervals.sort_unstable();
    // By rank, the sum of the gaps and their number.
    let mut gaps = vec![(0.0, 0.0); trace.merged_ranks()];
    for (first, second) in intervals.iter().zip(intervals.iter().skip(1)) {
        if first.worker == second.worker
            && first.is_in_task
            && second.ready.is_some_and(|ready| ready <= first.end)
            && let Some(gap) = second.start.checked_sub(first.end)
        {
            let (sum, count) = &mut gaps[trace.workers[first.worker as usize].rank];
            *sum += in_seconds(gap);
            *count += 1.0;
        }
    }
    gaps.into_iter().map(|(sum, count)| sum / f64::max(count, 1.0)).collect()
}
