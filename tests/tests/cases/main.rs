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

/// A runtime whose only worker is this thread, so that no task starts before it waits. On a new runtime,
/// the pool thread can still take a task while it is being asked to leave.
fn opener_alone() -> neardag::Runtime {
    let rt = neardag_tests::runtime(1);
    let opener = std::thread::current().id();
    let has_left = |_| {
        let mut ran_on = None;
        let note = |ran_on: &mut _| *ran_on = Some(std::thread::current().id());
        rt.scope(|s| s.submit(s.lend(&mut ran_on).write(), note)).unwrap();
        ran_on == Some(opener)
    };
    assert!((0..2).any(has_left), "the pool thread may take one task, but not two");
    rt
}
