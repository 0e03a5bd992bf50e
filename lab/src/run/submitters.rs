//! Adds when each task was submitted, and what its submitter had waited for by then.

use std::ops::Range;

use neardag::trace::{CrossingKind, Span, Submission, Trace};

use super::graph::{Draft, Piece};

/// A trace's bursts of submission, rank by rank in submission order.
pub(crate) fn in_order(trace: &Trace) -> Vec<(&Span, &Submission)> {
    let mut all: Vec<_> = trace.submissions().collect();
    all.sort_by_key(|(span, Submission { tasks, crossings, .. })| {
        (span.rank, tasks.start, tasks.end, crossings.start, span.start_ns)
    });
    all
}

pub(super) fn link(draft: &mut Draft<'_>) {
    let trace = draft.graph.trace;
    set_times(draft);
    for bursts in in_order(trace).chunk_by(|a, b| a.0.rank == b.0.rank) {
        link_rank(draft, bursts);
    }
}

/// Tasks are taken to be submitted at an even pace within each burst, and within each expanding task.
fn set_times(draft: &mut Draft<'_>) {
    let trace = draft.graph.trace;
    let mut spread = |ids: Range<u32>, others: u64, time: Range<u64>, free_since: u64| {
        let pace = (time.end - time.start) as f64 / (ids.len() as f64 + others as f64);
        for (id, nth) in ids.zip(1..) {
            let task = &mut draft.graph.tasks[id as usize];
            task.submitter_free = free_since;
            task.submitted = time.start + (pace * f64::from(nth)) as u64;
        }
    };
    // By rank, since when the submitter has not had to wait for a task, another rank or a scope's end.
    let mut free_since = vec![None; trace.merged_ranks()];
    for (span, submission) in trace.submissions() {
        let since = *free_since[span.rank].get_or_insert(span.start_ns);
        spread(submission.tasks.clone(), submission.missing, span.start_ns..span.end_ns, since);
        if waits(submission) {
            free_since[span.rank] = None;
        }
    }
    let mut first = 0;
    for siblings in trace.tasks.chunk_by(|a, b| a.parent == b.parent) {
        let ids = first..first + siblings.len() as u32;
        first = ids.end;
        if let Some(parent) = siblings[0].parent.map(|id| &trace.tasks[id as usize]) {
            spread(ids, 0, parent.start_ns..parent.end_ns, parent.start_ns);
        }
    }
}

/// Whether a burst ends in a wait for something particular, and not just for room.
fn waits(submission: &Submission) -> bool {
    submission.last || submission.awaits.is_some() || submission.awaits_crossing.is_some()
}

/// Puts a gate after each wait of one rank's submitter. The gate follows what was awaited, and all later tasks follow it.
fn link_rank(draft: &mut Draft<'_>, bursts: &[(&Span, &Submission)]) {
    let trace = draft.graph.trace;
    // The newest gate, and the first task that follows it.
    let mut gate: Option<(u32, u32)> = None;
    // The first task and the first crossing of the present scope.
    let mut scope_start = (bursts[0].1.tasks.start, bursts[0].1.crossings.start);
    let mut last_wait: Option<&Submission> = None;
    for &(span, submission) in bursts {
        if let Some(wait) = last_wait.take() {
            let new = draft.add(Piece::Gate, span.start_ns, span.start_ns);
            let (ids, numbers) = if wait.last {
                let (first_id, first_turn) = scope_start;
                scope_start = (first_id.max(wait.tasks.end), first_turn.max(wait.crossings.end));
                (first_id..wait.tasks.end, first_turn..wait.crossings.end)
            } else {
                (0..0, 0..0)
            };
            draft.wait_for_tasks(new, ids.chain(wait.awaits));
            let crossings = numbers
                .chain(wait.awaits_crossing)
                .map(|number| draft.graph.node_of_crossing(number));
            draft.edges.extend(crossings.chain(gate.map(|(old, _)| old)).map(|node| (new, node)));
            gate = Some((new, submission.tasks.start));
        }
        if let Some((gate, first_id)) = gate {
            for id in submission.tasks.clone() {
                let follows_already = trace.tasks[id as usize].after.last() >= Some(&first_id);
                if !follows_already {
                    draft.edges.push((draft.graph.tasks[id as usize].entry, gate));
                }
            }
        }
        for number in submission.crossings.clone() {
            let node = draft.graph.node_of_crossing(number);
            draft.edges.extend(gate.map(|(gate, _)| (node, gate)));
            let (_, crossing) = draft.graph.crossings[number as usize];
            if crossing.kind == CrossingKind::End {
                draft.wait_for_tasks(node, scope_start.0..crossing.after_tasks);
                scope_start.0 = scope_start.0.max(crossing.after_tasks);
            }
        }
        last_wait = waits(submission).then_some(submission);
    }
}
