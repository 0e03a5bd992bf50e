//! Situations that break task runtimes. A test's prefix is its case: `m` for the machine, `a` for
//! life inside an application, `g` for graphs, `b` for a library's limits, `w` for a wrong result, `e` for a wrong cause
//! and `t` for the lab.

mod application;
mod checkpoints;
mod compiler;
mod deferred;
#[path = "../model/dense_outline.rs"]
mod dense_outline;
mod expansion;
mod failure;
mod graphs;
mod inherited;
mod lab;
mod launches;
mod libraries;
mod machine;
mod memory;
mod misuse;
mod nesting;
mod numa;
mod owned;
mod policy;
mod reentry;
#[path = "../model/reports.rs"]
mod reports;
mod stalls;
mod surroundings;
mod tracing;

/// How often a test may try to get a task run by its scope's opener. The pool thread takes the task if it has yet
/// to leave a new runtime, or if a busy machine keeps the opener waiting for 20 ms.
const TRIES_FOR_THE_OPENER: usize = 10;

/// Whether this thread runs the task of a scope that it opens, in any of its tries.
fn opener_runs_a_task(rt: &neardag::Runtime) -> bool {
    let opener = std::thread::current().id();
    let runs_on_opener = |_| {
        let mut ran_on = None;
        let note = |ran_on: &mut _| *ran_on = Some(std::thread::current().id());
        rt.scope(|s| s.submit(s.lend(&mut ran_on).write(), note)).unwrap();
        ran_on == Some(opener)
    };
    (0..TRIES_FOR_THE_OPENER).any(runs_on_opener)
}

/// A runtime whose only worker is this thread, unless that stays away.
fn opener_alone() -> neardag::Runtime {
    let rt = neardag_tests::runtime(1);
    assert!(opener_runs_a_task(&rt), "the opener never runs its task");
    rt
}
