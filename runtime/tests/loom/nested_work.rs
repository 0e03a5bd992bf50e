//! Models of nested work: the relaxed summary hides no work from a worker's last look, and no thief uses a
//! source that has ended. `workers::source_lists` has the argument.

use std::sync::Arc;

use loom::cell::Cell;

use crate::harness::{join_all, model, one_zone, search_until, share, spawn};
use crate::kernel::protocol::sleep::Sleep;
use crate::support::sync::AtomicBool;
use crate::support::sync::Ordering::Relaxed;
use crate::workers::source_lists::{Reach, SourceLists};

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
        self.lists.steal(THIEF, Reach::All, |_| false, steal).is_some()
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

/// The two lists share the count, and a word of marks.
#[test]
fn nested_work_is_not_missed_while_another_list_is_marked_and_unmarked() {
    model(3, || {
        let team = Team::new();
        let thief = spawn(&team, Team::sleep_until_there_is_work);
        let bystander =
            spawn(&team, |team| team.end_source(BYSTANDER, &team.open_source(BYSTANDER)));
        team.give_work(&team.open_source(OWNER));
        join_all([thief, bystander]);
    });
}

/// The thief may be unmarking the list just as the owner adds to it.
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

/// Lists for 512 workers, of which the `owners` have their own number as a source.
fn large_machine(owners: impl Iterator<Item = usize>) -> SourceLists<usize> {
    let lists = SourceLists::new(512);
    owners.for_each(|owner| lists.push(owner, owner));
    lists
}

/// The sources that one look by `thief` tries in vain.
fn tried(lists: &SourceLists<usize>, thief: usize, reach: Reach) -> Vec<usize> {
    let tried = std::cell::RefCell::new(Vec::new());
    let fail = |&source: &usize| {
        tried.borrow_mut().push(source);
        None::<()>
    };
    lists.steal(thief, reach, |_| false, fail);
    tried.into_inner()
}

/// Runs `body`, which has one thread and many steps.
fn alone(body: fn()) {
    let mut builder = loom::model::Builder::new();
    builder.max_branches = 100_000;
    builder.check(body);
}

#[test]
fn a_look_tries_a_few_lists_and_the_next_looks_try_the_rest() {
    alone(|| {
        let lists = large_machine((0..512).filter(|&owner| owner != 100));
        let looks: Vec<_> = (0..128).map(|_| tried(&lists, 100, Reach::Few)).collect();
        assert!(looks.iter().all(|look| look.len() == 4));
        assert!(looks.concat()[..511].iter().copied().eq((101..512).chain(0..100)));
        assert_eq!(tried(&lists, 100, Reach::All).len(), 511);
    });
}

#[test]
fn no_list_stays_marked_once_the_nested_work_has_ended() {
    alone(|| {
        let owners = [3, 63, 64, 200, 511];
        let lists = large_machine(owners.into_iter());
        assert_eq!(tried(&lists, 200, Reach::Few), [200, 511, 3, 63, 64]);
        owners.into_iter().for_each(|owner| lists.pop(owner));
        assert!(tried(&lists, 200, Reach::Few).is_empty());
        assert_eq!(lists.marked_count(), 0);
    });
}
