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
use crate::workers::outside::Awaited;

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

/// Reports each stall once.
pub(crate) struct StallWatch {
    patience: Patience,
    seen: u64,
    /// Since when nothing has changed, unless that has been reported.
    since: Option<Instant>,
}

impl StallWatch {
    pub(crate) fn new(services: &Services, patience: Patience) -> Self {
        Self { patience, seen: progress(services), since: Some(Instant::now()) }
    }

    /// How often [`look`](Self::look) should be called.
    pub(crate) fn period(&self) -> Duration {
        self.patience.stall_after / 4
    }

    pub(crate) fn look(&mut self, services: &Services) {
        let time = self.patience.stall_after;
        let now = progress(services);
        if now != self.seen || services.team.dispatcher.executors().any(|own| own.reports_stalls())
        {
            self.seen = now;
            self.since = Some(Instant::now());
        } else if self.since.take_if(|since| since.elapsed() >= time).is_some() {
            let lines = describe_tasks(services).join("; ");
            if !lines.is_empty() && progress(services) == self.seen {
                self.patience
                    .report(services, format!("nothing has finished for {time:?}: {lines}"));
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
    let scopes = lock(&services.scope_states).clone();
    for scope in scopes.iter().filter(|scope| scope.has_tasks()) {
        census.add(services, scope);
    }
    let Census { running, oldest_waiting: waiting, waiting_count } = census;
    let mut lines = Vec::new();
    if !running.is_empty() {
        lines.push(format!("running: {}", list(&running, running.len())));
    }
    for group in services.team.outside.census().chunk_by(|(left, _), (right, _)| left == right) {
        let state = match group[0].0 {
            Awaited::Future => "waiting for a future",
            Awaited::Poll => "waiting for a poll",
            Awaited::BlockingThread => "on a blocking thread, or waiting for one",
            Awaited::Submitter => {
                "tied to the submitter's thread, which runs them only inside a wait"
            }
        };
        let tasks: Vec<_> = group.iter().map(|(_, origin)| origin.clone()).collect();
        lines.push(format!("{state}: {}", list(&tasks, tasks.len())));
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
