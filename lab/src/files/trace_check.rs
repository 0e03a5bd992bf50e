//! Checks that a trace from a file has all that it names, so that nothing which uses it need check.

use neardag::policy::internal::MOST_ZONES;
use neardag::trace::{Activity, Crossing, Home, Span, Submission, TaskRun, Touch, Trace};

/// How many of each thing a trace has.
struct Counts {
    ranks: usize,
    workers: usize,
    zones: usize,
    tasks: usize,
    crossings: usize,
    /// Data are numbered without large gaps, and arrays are sized by their numbers.
    data: usize,
}

/// The first thing that is wrong with the trace.
pub(super) fn fault(trace: &Trace) -> Option<String> {
    if let Some(fault) = workers_fault(trace) {
        return Some(fault);
    }
    let accesses = trace.tasks.iter().map(|task| task.data.len());
    let accesses = accesses.chain(trace.crossings().map(|(_, crossing)| crossing.data.len()));
    let counts = Counts {
        ranks: trace.merged_ranks(),
        workers: trace.workers.len(),
        zones: trace.zones,
        tasks: trace.tasks.len(),
        crossings: trace.crossings().count(),
        data: accesses.sum::<usize>().max(1 << 23),
    };
    if let Some(id) = (0..counts.tasks).find(|&id| !counts.fits_task(id, &trace.tasks[id])) {
        return Some(format!(
            "task {id} names a worker, zone, datum or task that the trace does not have"
        ));
    }
    let fits =
        trace.spans.iter().all(|span| counts.fits_span(span)) && counts.fits_all_submissions(trace);
    if !fits {
        return Some("an event names a task or a worker that the trace does not have".into());
    }
    (!are_in_turn(trace))
        .then(|| "the transfers and agreements are not numbered in submission order".into())
}

fn workers_fault(trace: &Trace) -> Option<String> {
    let mut ranks: Vec<_> = trace
        .workers
        .iter()
        .filter(|site| !site.device && !site.borrowed)
        .map(|site| site.rank)
        .collect();
    ranks.sort_unstable();
    ranks.dedup();
    let most_zones = MOST_ZONES.saturating_mul(ranks.len());
    if ranks.is_empty()
        || trace.zones > most_zones
        || trace.workers.iter().any(|site| site.zone >= trace.zones)
    {
        return Some(format!(
            "the trace must have workers, on up to {MOST_ZONES} zones that it has"
        ));
    }
    let lacks_a_rank = trace.workers.iter().any(|site| site.rank >= ranks.len());
    lacks_a_rank.then(|| "one of the trace's ranks has no workers".into())
}

/// Whether the crossings count up from zero, and their places among the tasks never go back.
fn are_in_turn(trace: &Trace) -> bool {
    let mut places: Vec<_> =
        trace.crossings().map(|(_, own)| (own.number, own.after_tasks)).collect();
    places.sort_unstable();
    places.iter().zip(0..).all(|(&(number, _), due)| number == due)
        && places.is_sorted_by_key(|&(_, tasks)| tasks)
}

fn is_below(number: Option<u32>, count: usize) -> bool {
    number.is_none_or(|number| (number as usize) < count)
}

impl Counts {
    fn fits_task(&self, id: usize, task: &TaskRun) -> bool {
        let fits = |touch: &Touch| {
            (touch.datum as usize) < self.data
                && !matches!(touch.home, Home::Zone(zone) if usize::from(zone) >= self.zones)
        };
        is_below(Some(task.worker), self.workers)
            && task.data.iter().all(fits)
            && is_below(task.parent, id)
            && is_below(task.held_by, self.tasks)
    }

    fn fits_span(&self, span: &Span) -> bool {
        let fits_activity = match &span.activity {
            Activity::Submit(submission) => self.fits_submission(submission),
            Activity::NestedWait(wait) => {
                self.fits_submission(&wait.submission)
                    && wait.scope_start <= wait.submission.tasks.start
            }
            Activity::Fork(fork) => is_below(fork.stolen.map(|half| half.worker), self.workers),
            _ => true,
        };
        fits_activity
            && is_below(span.worker, self.workers)
            && span.rank < self.ranks
            && span.crossing.as_deref().is_none_or(|crossing| self.fits_crossing(crossing))
    }

    fn fits_crossing(&self, crossing: &Crossing) -> bool {
        crossing.after_tasks as usize <= self.tasks
            && is_below(crossing.consumer, self.tasks)
            && crossing.data.iter().all(|&datum| (datum as usize) < self.data)
    }

    fn fits_submission(&self, submission: &Submission) -> bool {
        submission.tasks.end as usize <= self.tasks
            && submission.crossings.end as usize <= self.crossings
            && is_below(submission.awaits, self.tasks)
            && is_below(submission.awaits_crossing, self.crossings)
    }

    /// Nothing is submitted twice, or is in two scopes.
    fn fits_all_submissions(&self, trace: &Trace) -> bool {
        let [mut tasks, mut crossings, mut in_nested_scopes] = [0; 3];
        for span in &trace.spans {
            let submission = match &span.activity {
                Activity::Submit(submission) => submission,
                Activity::NestedWait(wait) => {
                    if wait.submission.last {
                        in_nested_scopes += (wait.scope_start..wait.submission.tasks.end).len();
                    }
                    &wait.submission
                }
                _ => continue,
            };
            tasks += submission.tasks.len();
            crossings += submission.crossings.len();
        }
        tasks.max(in_nested_scopes) <= self.tasks && crossings <= self.crossings
    }
}
