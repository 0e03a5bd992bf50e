//! The model of caches, on a machine whose cores have 1 MiB each and whose L3s have 8 MiB.

use neardag_schedulers::internal::{Caches, Touch, TouchedDatum};
use neardag_schedulers::{Crew, Level, Warmth, WorkerId};
use neardag_topology::Topology;

const QUARTER: u64 = 1 << 18;

struct Machine(Caches);

impl Machine {
    fn new() -> Self {
        let topology = Topology::synthetic("l3:2(size=8388608) l2:2(size=1048576) core:1 pu:2");
        Self(Caches::new(&Crew::new(topology.unwrap().into(), 4)))
    }

    fn visit(&self, worker: usize, touch: &mut Touch, bytes: u64, writes: bool) -> Option<Level> {
        let mut visitor = self.0.visitor(WorkerId(worker));
        let visited = visitor.visit(TouchedDatum { touch: *touch, bytes, writes });
        visitor.finish();
        *touch = visited.touch;
        visited.hit
    }

    /// A new datum that `worker` has written.
    fn written(&self, worker: usize, bytes: u64) -> Touch {
        let mut touch = Touch::default();
        assert_eq!(self.visit(worker, &mut touch, bytes, true), None);
        touch
    }

    fn level(&self, touch: Touch) -> Option<Level> {
        self.0.find(touch).map(|warmth| warmth.level)
    }
}

#[test]
fn a_datum_leaves_its_core_and_then_its_l3_as_they_fill() {
    let machine = Machine::new();
    let datum = machine.written(0, QUARTER);
    machine.written(2, 100 * QUARTER);
    machine.written(1, 8 * QUARTER);
    machine.written(0, 2 * QUARTER);
    assert_eq!(machine.level(datum), Some(Level::Core));
    machine.written(0, QUARTER);
    assert_eq!(machine.level(datum), Some(Level::L3));
    machine.written(1, 20 * QUARTER);
    assert_eq!(machine.level(datum), None);
}

#[test]
fn a_working_set_that_fits_stays_warm_and_a_larger_one_does_not() {
    for (count, hit) in [(3, Some(Level::Core)), (16, Some(Level::L3)), (40, None)] {
        let machine = Machine::new();
        let mut data: Vec<_> = (0..count).map(|_| machine.written(0, QUARTER)).collect();
        for round in 0..100 {
            for datum in &mut data {
                assert_eq!(machine.visit(0, datum, QUARTER, round % 2 == 0), hit, "{count}");
            }
        }
    }
}

#[test]
fn hits_do_not_let_a_cache_hold_more_than_it_has_room_for() {
    let machine = Machine::new();
    let mut data = Vec::new();
    // Every datum is touched again before the next one comes in.
    for _ in 0..64 {
        data.push(machine.written(0, QUARTER));
        for datum in &mut data {
            machine.visit(0, datum, QUARTER, true);
        }
    }
    assert!(data.iter().filter(|&&datum| machine.level(datum).is_some()).count() <= 32);
}

#[test]
fn a_reader_leaves_a_warm_datum_with_its_writer() {
    let machine = Machine::new();
    let mut datum = machine.written(0, QUARTER);
    assert_eq!(machine.visit(1, &mut datum, QUARTER, false), Some(Level::L3));
    assert_eq!(machine.visit(2, &mut datum, QUARTER, false), None);
    assert_eq!(machine.0.find(datum), Some(Warmth::new(WorkerId(0), Level::Core)));
    machine.written(0, 40 * QUARTER);
    machine.visit(2, &mut datum, QUARTER, false);
    assert_eq!(machine.0.find(datum), Some(Warmth::new(WorkerId(2), Level::Core)));
    assert_eq!(datum.writer(), Some(WorkerId(0)));
}

#[test]
fn a_task_is_warm_where_half_of_its_bytes_or_most_of_its_weight_are() {
    let machine = Machine::new();
    let [a, b, far] = [0, 1, 2].map(|worker| machine.written(worker, QUARTER));
    let warmest = |data: &[(Touch, bool)]| {
        let datum = |&(touch, writes): &_| TouchedDatum { touch, bytes: QUARTER, writes };
        let warmth = machine.0.warmest(&Vec::from_iter(data.iter().map(datum)));
        warmth.map(|warmth| (warmth.worker.0, warmth.level))
    };
    assert_eq!(warmest(&[(a, false), (a, false), (far, true)]), Some((2, Level::Core)));
    assert_eq!(warmest(&[(a, false), (far, false), (b, false)]), Some((1, Level::L3)));
    let cold = Touch::default();
    assert_eq!(warmest(&[(a, false), (cold, true)]), Some((0, Level::Core)));
    assert_eq!(warmest(&[(a, false), (cold, false), (cold, true)]), None);
}
