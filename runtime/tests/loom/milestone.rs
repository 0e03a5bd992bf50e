//! The columns of a series: waiting for a neighbour and for the next launch, and being counted.

use loom::cell::Cell;
use loom::sync::atomic::{AtomicU32, Ordering::Relaxed};

use crate::harness::{join_all, model, share, spawn};
use crate::kernel::protocol::milestone::{Entered, Link, Lobby, Milestone, Tally};

#[test]
fn each_waiter_goes_on_exactly_once_and_after_the_point_that_it_needs() {
    struct Neighbour {
        done: Milestone,
        output: Cell<u32>,
        links: [Link; 2],
        runs: [Cell<u32>; 2],
    }
    impl Neighbour {
        fn run(&self, waiter: usize) {
            assert_eq!(self.output.get(), 7);
            self.runs[waiter].set(self.runs[waiter].get() + 1);
        }

        fn examine(&self, waiter: usize) {
            if !self.done.wait(2, waiter, &self.links[waiter]) {
                self.run(waiter);
            }
        }

        fn finish(&self, launches: u32) {
            let mut waiters = self.done.raise(launches);
            while let Some(waiter) = waiters.first() {
                waiters.advance(&self.links[waiter]);
                self.examine(waiter);
            }
        }
    }
    model(3, || {
        let shared = share(Neighbour {
            done: Milestone::new(),
            output: Cell::new(0),
            links: [Link::new(), Link::new()],
            runs: [Cell::new(0), Cell::new(0)],
        });
        let waiters = [0, 1].map(|waiter| spawn(&shared, move |shared| shared.examine(waiter)));
        shared.finish(1);
        shared.output.set(7);
        shared.finish(2);
        join_all(waiters);
        assert_eq!(shared.runs.each_ref().map(Cell::get), [1, 1]);
    });
}

/// A series of two columns, as `Series::examine` and `ColumnJob::relay` drive it. A point or a relay runs where it
/// is found ready, and the first of a list of relays carries the others.
struct Series {
    opened: Milestone,
    shares: Vec<Share>,
    links: [Link; 2],
    /// The submitter writes this before it opens the launch.
    launches: [Cell<bool>; 2],
    finished: [Cell<u32>; 2],
}

struct Share {
    lobby: Lobby,
    relay_link: Link,
    relays_under_way: AtomicU32,
}

impl Series {
    fn new(shares: usize) -> Self {
        let share = |_| Share {
            lobby: Lobby::new(),
            relay_link: Link::new(),
            relays_under_way: AtomicU32::new(0),
        };
        Self {
            opened: Milestone::new(),
            shares: (0..shares).map(share).collect(),
            links: [Link::new(), Link::new()],
            launches: [Cell::new(false), Cell::new(false)],
            finished: [Cell::new(0), Cell::new(0)],
        }
    }

    fn examine(&self, column: usize) {
        let share = column % self.shares.len();
        loop {
            let number = self.finished[column].get();
            if !self.opened.has_reached(number + 1) {
                match self.shares[share].lobby.enter(number, column, &self.links[column]) {
                    Entered::First => return self.start_relay(share, number),
                    Entered::Behind => return,
                    Entered::TurnedAway => {}
                }
            }
            assert!(self.launches[number as usize].get());
            self.finished[column].set(number + 1);
        }
    }

    fn start_relay(&self, index: usize, number: u32) {
        let share = &self.shares[index];
        assert_eq!(share.relays_under_way.fetch_add(1, Relaxed), 0);
        if !self.opened.wait(number + 1, index, &share.relay_link) {
            let _ = share.relay_link.take();
            self.relay(index);
        }
    }

    fn relay(&self, index: usize) {
        let share = &self.shares[index];
        assert_eq!(share.relays_under_way.fetch_sub(1, Relaxed), 1);
        if let Some(carried) = share.relay_link.take().first() {
            self.relay(carried);
        }
        let mut waiters = share.lobby.empty();
        while let Some(column) = waiters.first() {
            waiters.advance(&self.links[column]);
            self.examine(column);
        }
    }

    fn open(&self, number: u32) {
        self.launches[number as usize].set(true);
        if let Some(first) = self.opened.raise(number + 1).first() {
            self.relay(first);
        }
    }
}

#[test]
fn every_column_runs_every_launch_that_opens_however_slow_it_is_to_enter_its_lobby() {
    for (shares, launches) in [(1, 1), (1, 2), (2, 1)] {
        model(3, move || {
            let shared = share(Series::new(shares));
            let columns = [0, 1].map(|column| spawn(&shared, move |shared| shared.examine(column)));
            (0..launches).for_each(|number| shared.open(number));
            join_all(columns);
            assert_eq!(shared.finished.each_ref().map(Cell::get), [launches; 2]);
        });
    }
}

#[test]
fn just_the_last_member_of_a_tally_hears_so_and_sees_what_the_others_did() {
    model(3, || {
        let shared = share((Tally::new(), [(); 3].map(|()| Cell::new(false)), Cell::new(0)));
        let arrive = |(tally, done, lasts): &(Tally, [Cell<bool>; 3], Cell<u32>), member: usize| {
            done[member].set(true);
            if tally.arrive(3) {
                assert!(done.iter().all(Cell::get));
                lasts.set(lasts.get() + 1);
            }
        };
        let others = [1, 2].map(|member| spawn(&shared, move |shared| arrive(shared, member)));
        arrive(&shared, 0);
        join_all(others);
        assert_eq!(shared.2.get(), 1);
        assert!(shared.0.arrive(1), "the tally starts again from zero");
    });
}
