//! Puts the times of a job's ranks on one clock.

use std::collections::BTreeMap;

use neardag::trace::{Activity, Trace};

use crate::pairs::{Pair, pairs};

/// No rank is moved by more than this, which is 36 years, so that no sum of times overflows.
const LONGEST_SHIFT_NS: i128 = 1 << 60;
/// How often the ranks are gone through to put every arrival after its departure.
const MOST_PASSES: usize = 64;

/// By rank, when its trace began by rank 0's clock, in nanoseconds from 1970.
pub(crate) fn beginnings(traces: &[Trace]) -> Vec<i128> {
    let mut aheads: Vec<i128> = Vec::new();
    for trace in traces {
        let ahead = trace.clock.and_then(|clock| {
            // Clocks that agree as far as can be told are those of one host, or are kept in step more closely than that.
            let differs = clock.ahead_ns.unsigned_abs() > clock.error_ns;
            Some(aheads.get(clock.peer)? + i128::from(if differs { clock.ahead_ns } else { 0 }))
        });
        aheads.push(ahead.unwrap_or(0));
    }
    traces.iter().zip(aheads).map(|(trace, ahead)| i128::from(trace.began_ns) - ahead).collect()
}

/// Counts the times of a merged trace, which count from each rank's own beginning, from the first of those.
pub(crate) fn align(job: &mut Trace, mut beginnings: Vec<i128>) {
    keep_causes_first(job, &mut beginnings);
    let first = beginnings.iter().copied().min().unwrap_or(0);
    job.began_ns = u64::try_from(first).unwrap_or(0);
    let later = |rank: usize| (beginnings[rank] - first).min(LONGEST_SHIFT_NS) as u64;
    for task in &mut job.tasks {
        let later = later(job.workers[task.worker as usize].rank);
        for time in [&mut task.start_ns, &mut task.end_ns].into_iter().chain(&mut task.deferred_ns)
        {
            *time += later;
        }
    }
    for span in &mut job.spans {
        let later = later(span.rank);
        span.start_ns += later;
        span.end_ns += later;
        match &mut span.activity {
            Activity::NestedWait(wait) => wait.since_ns += later,
            Activity::Fork(fork) => {
                fork.first_end_ns += later;
                if let Some(half) = &mut fork.stolen {
                    half.start_ns += later;
                    half.end_ns += later;
                }
            }
            _ => {}
        }
    }
    job.spans.sort_by_cached_key(|span| span.start_ns);
}

/// Moves ranks later, by as little as makes every datum arrive after it left. If clocks have drifted so that nothing
/// does, the beginnings stay as they are.
fn keep_causes_first(job: &Trace, beginnings: &mut Vec<i128>) {
    // By sender and receiver, by how much the receiver must have begun later.
    let mut leads = BTreeMap::new();
    for Pair { send: (sent, _), receive: (received, _) } in pairs(job.crossings()) {
        let lead = i128::from(sent.start_ns) - i128::from(received.start_ns);
        let most = leads.entry((sent.rank, received.rank)).or_insert(lead);
        *most = lead.max(*most);
    }
    let mut moved = beginnings.clone();
    for _ in 0..MOST_PASSES {
        let mut has_moved = false;
        for (&(from, to), lead) in &leads {
            has_moved |= moved[to] < moved[from] + lead;
            moved[to] = moved[to].max(moved[from] + lead);
        }
        if !has_moved {
            *beginnings = moved;
            return;
        }
    }
}
