//! Models of nested work: relaxed hints hide no work from a worker's last look, and no thief uses a
//! source that has ended. `workers::source_lists` has the argument.

use std::sync::Arc;

use loom::cell::Cell;

use crate::harness::{join_all, model, one_zone, search_until, share, spawn};
use crate::kernel::protocol::sleep::Sleep;
use crate::support::sync::AtomicBool;
use crate::support::sync::Ordering::Relaxed;
use crate::workers::source_lists::SourceLists;

const THIEF: usize = 0;
const OWNER: usize = 1;
const BYSTANDER: usize = 2;

struct Source {
    /// Relaxed, and so as weak as any queue can be.
    has_work: AtomicBool,
    is_alive: Cell<bool>,
}

struct Team {
    lists: SourceLists<Arc<Source>>,
    sleep: Sleep,
}

impl Team {
    fn new() -> Arc<Self> {
        share(Self { lists: SourceLists::new(3), sleep: one_zone(3) })
    }

    fn open_source(&self, worker: usize) -> Arc<Source> {
        let source = share(Source { has_work: AtomicBool::new(false), is_alive: Cell::new(true) });
        self.lists.push(worker, Arc::clone(&source));
        source
    }

    fn end_source(&self, worker: usize, source: &Source) {
        self.lists.pop(worker);
        source.is_alive.set(false);
    }

    fn give_work(&self, source: &Source) {
        source.has_work.store(true, Relaxed);
        self.sleep.notify(OWNER);
    }

    /// Whether the thief finds work.
    fn look(&self) -> bool {
        let steal = |source: &Arc<Source>| {
            assert!(source.is_alive.get());
            source.has_work.load(Relaxed).then_some(())
        };
        self.lists.steal(THIEF, |_| false, steal).is_some()
    }

    fn sleep_until_there_is_work(&self) {
        search_until(&self.sleep, THIEF, || self.look());
    }
}

#[test]
fn the_first_nested_work_of_a_runtime_is_not_missed_by_a_worker_that_falls_asleep() {
    model(5, || {
        let team = Team::new();
        let thief = spawn(&team, Team::sleep_until_there_is_work);
        team.give_work(&team.open_source(OWNER));
        thief.join().unwrap();
    });
}

/// The owner may find the flag set already, and so not write it.
#[test]
fn nested_work_is_not_missed_when_another_worker_has_set_the_flag() {
    model(3, || {
        let team = Team::new();
        let thief = spawn(&team, Team::sleep_until_there_is_work);
        let bystander = spawn(&team, |team| drop(team.open_source(BYSTANDER)));
        team.give_work(&team.open_source(OWNER));
        join_all([thief, bystander]);
    });
}

#[test]
fn nested_work_is_not_missed_in_a_list_that_has_just_been_empty() {
    model(4, || {
        let team = Team::new();
        let thief = spawn(&team, Team::sleep_until_there_is_work);
        team.end_source(OWNER, &team.open_source(OWNER));
        team.give_work(&team.open_source(OWNER));
        thief.join().unwrap();
    });
}

#[test]
fn a_thief_never_uses_a_source_that_has_been_removed() {
    model(5, || {
        let team = Team::new();
        let outer = team.open_source(OWNER);
        let thief = spawn(&team, |team| assert!(!team.look()));
        team.end_source(OWNER, &team.open_source(OWNER));
        team.end_source(OWNER, &outer);
        thief.join().unwrap();
    });
}
