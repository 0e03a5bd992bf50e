//! Notices that nothing has finished for long, and says which tasks run and which wait.
//!
//! The blocks of another thread's scope are read here, under the lock of their [`Blocks`].
//!
//! [`Blocks`]: crate::task::pool::Blocks
#![forbid(unsafe_code)]

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::core::Core;
use crate::error::{Origin, catch};
use crate::sync::lock;

/// A report names this many running tasks, and as many waiting ones.
const MOST_NAMED: usize = 8;

pub(crate) type StallHook = dyn Fn(&str) + Send + Sync;

/// When a stall is reported, and to whom.
#[derive(Clone)]
pub(crate) struct Patience {
    pub(crate) stall_after: Duration,
    pub(crate) on_stall: Option<Arc<StallHook>>,
}

impl Patience {
    /// Gives a report to the runtime's warnings and to the program's hook.
    pub(crate) fn report(&self, core: &Core, report: String) {
        core.warnings.add(report.clone());
        if let Some(hook) = &self.on_stall {
            // A panic there has nowhere to go, and the report stands among the warnings.
            _ = catch(|| hook(&report));
        }
    }
}

/// The watchdog thread: reports each stall once, until the runtime is dropped.
pub(crate) fn watch(core: &Core, patience: &Patience) {
    let mut seen = progress(core);
    let mut since = Some(Instant::now());
    while !core.seat.is_shut() {
        std::thread::park_timeout(patience.stall_after / 4);
        let now = progress(core);
        // While a shared scope is open the courier reports, since it knows what the ranks wait for.
        if now != seen || core.mailbox.get().is_some_and(|mailbox| mailbox.is_in_use()) {
            seen = now;
            since = Some(Instant::now());
        } else if since.take_if(|since| since.elapsed() >= patience.stall_after).is_some() {
            let lines = describe_tasks(core).join("; ");
            if !lines.is_empty() && progress(core) == seen {
                let time = patience.stall_after;
                patience.report(core, format!("nothing has finished for {time:?}: {lines}"));
            }
        }
    }
}

/// A number that grows when a task starts or is returned, and when a scope gets its first task.
fn progress(core: &Core) -> u64 {
    let started: u64 = core.counters.iter().map(|counters| counters.tasks()).sum();
    let scopes = lock(&core.scope_states);
    let returned = scopes.iter().map(|scope| scope.returns.count() + u64::from(scope.has_tasks()));
    started + returned.sum::<u64>()
}

/// What the runtime's unfinished tasks are doing, a clause for each state. It is empty if there
/// are none of the program's.
pub(crate) fn describe_tasks(core: &Core) -> Vec<String> {
    let mut running = Vec::new();
    let mut waiting = Vec::new();
    let mut waiting_count = 0;
    let mut is_unattended = false;
    let scopes = lock(&core.scope_states).clone();
    for scope in scopes.iter().filter(|scope| scope.has_tasks()) {
        let workers = core.counters.iter().map(|counters| counters.running().addr());
        let census = scope.blocks.census(workers, MOST_NAMED);
        is_unattended |= !scope.is_nested() && !scope.has_waiter();
        running.extend(census.running);
        waiting.extend(census.oldest_waiting);
        waiting_count += census.waiting;
    }
    let mut lines = Vec::new();
    if !running.is_empty() {
        lines.push(format!("running: {}", list(&running, running.len())));
    } else if is_unattended && core.seat.is_any_lent() {
        let advice = "tasks need not start until it does, unless `submitter_works` is false";
        lines.push(format!(
            "no task is running, and the submitter is not waiting in neardag: {advice}"
        ));
    }
    if waiting_count > 0 {
        lines.push(format!("waiting for earlier tasks: {}", list(&waiting, waiting_count)));
    }
    lines
}

/// The first few of `count` tasks.
fn list(tasks: &[Origin], count: usize) -> String {
    let named: Vec<_> = tasks.iter().take(MOST_NAMED).map(Origin::to_string).collect();
    match count - named.len() {
        0 => named.join(", "),
        more => format!("{} and {more} more", named.join(", ")),
    }
}
