//! Notices that nothing has finished for long, and says which tasks run and which wait.
//!
//! The blocks of another thread's scope are read here, under the lock of `ScopeState::blocks`.
#![forbid(unsafe_code)]

use std::sync::Arc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashSet;

use crate::graph::services::Services;
use crate::kernel::scope_state::ScopeState;
use crate::kernel::task::Flags;
use crate::support::error::{Origin, catch};
use crate::support::sync::lock;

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
    pub(crate) fn report(&self, services: &Services, report: String) {
        services.team.warnings.add(report.clone());
        if let Some(hook) = &self.on_stall {
            // A panic there has nowhere to go, and the report stands among the warnings.
            _ = catch(|| hook(&report));
        }
    }
}

/// The watchdog thread: reports each stall once, until the runtime is dropped.
pub(crate) fn watch(services: &Services, patience: &Patience) {
    let mut seen = progress(services);
    let mut since = Some(Instant::now());
    while !services.caller_slot.is_shut() {
        std::thread::park_timeout(patience.stall_after / 4);
        let now = progress(services);
        if now != seen || services.team.dispatcher.executors().any(|own| own.reports_stalls()) {
            seen = now;
            since = Some(Instant::now());
        } else if since.take_if(|since| since.elapsed() >= patience.stall_after).is_some() {
            let lines = describe_tasks(services).join("; ");
            if !lines.is_empty() && progress(services) == seen {
                let time = patience.stall_after;
                patience.report(services, format!("nothing has finished for {time:?}: {lines}"));
            }
        }
    }
}

/// A number that grows when a task starts or is returned, and when a scope gets its first task.
fn progress(services: &Services) -> u64 {
    let started: u64 = services.team.counters.iter().map(|counters| counters.tasks()).sum();
    let scopes = lock(&services.scope_states);
    let returned = scopes.iter().map(|scope| scope.returns.count() + u64::from(scope.has_tasks()));
    started + returned.sum::<u64>()
}

/// What the runtime's unfinished tasks are doing, a clause for each state. The list is empty if there
/// are none of the program's.
pub(crate) fn describe_tasks(services: &Services) -> Vec<String> {
    let mut census = Census::default();
    let mut is_unattended = false;
    let scopes = lock(&services.scope_states).clone();
    for scope in scopes.iter().filter(|scope| scope.has_tasks()) {
        census.add(services, scope);
        is_unattended |= !scope.is_nested() && !scope.has_waiter();
    }
    let Census { running, oldest_waiting: waiting, waiting_count } = census;
    let mut lines = Vec::new();
    if !running.is_empty() {
        lines.push(format!("running: {}", list(&running, running.len())));
    } else if is_unattended && services.caller_slot.is_any_lent() {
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

/// The program's unfinished tasks, but for those that are queued.
#[derive(Default)]
struct Census {
    running: Vec<Origin>,
    oldest_waiting: Vec<Origin>,
    waiting_count: usize,
}

impl Census {
    fn add(&mut self, services: &Services, scope: &ScopeState) {
        let blocks = lock(&scope.blocks);
        // What the workers run is read under the lock, so that those blocks cannot be reused.
        let counters = services.team.counters.iter();
        let running: FxHashSet<_> = counters.map(|counters| counters.running().addr()).collect();
        let mut waiting = Vec::new();
        for node in blocks.iter() {
            if running.contains(&node.address()) {
                self.running.push(node.as_task().origin());
            } else if node.edges.is_waiting() && !node.as_task().has(Flags::INTERNAL) {
                waiting.push(node.as_task());
            }
        }
        waiting.sort_by_cached_key(|task| task.node.serial.get());
        self.oldest_waiting.extend(waiting.iter().take(MOST_NAMED).map(|task| task.origin()));
        self.waiting_count += waiting.len();
    }
}

/// The first few of `count` tasks.
fn list(tasks: &[Origin], count: usize) -> String {
    let named: Vec<_> = tasks.iter().take(MOST_NAMED).map(Origin::to_string).collect();
    match count - named.len() {
        0 => named.join(", "),
        more => format!("{} and {more} more", named.join(", ")),
    }
}
