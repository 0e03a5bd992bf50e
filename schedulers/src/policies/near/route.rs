//! Decides to which worker or zone a ready task belongs.

use neardag_topology::{Crew, WorkerId, ZoneId};

use crate::Task;

/// Where a task belongs.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Destination {
    /// To the worker that it keeps from launch to launch.
    Home(WorkerId),
    /// To the worker that has left its data in a cache.
    Warm(WorkerId),
    /// To any worker of the zone where its data lie.
    Cold(ZoneId),
    /// Nowhere in particular.
    Light,
}

/// Where a worker is.
#[derive(Clone, Copy)]
struct Position {
    zone: ZoneId,
    /// The worker's place among those of its zone.
    place: usize,
}

pub(super) struct Router {
    /// Whether there are workers to choose between.
    has_several_workers: bool,
    /// Whether there are zones to choose between. If not, no task is cold.
    pub(super) has_several_zones: bool,
    /// By worker.
    positions: Vec<Position>,
    /// By zone.
    workers: Vec<Vec<WorkerId>>,
}

impl Router {
    pub(super) fn new(crew: &Crew) -> Self {
        let mut workers = vec![Vec::new(); crew.topology().zones().len()];
        let mut positions = Vec::new();
        for worker in crew.workers() {
            let zone = crew.zone(worker);
            positions.push(Position { zone, place: workers[zone.0].len() });
            workers[zone.0].push(worker);
        }
        Self {
            has_several_workers: positions.len() > 1,
            has_several_zones: crew.zones().len() > 1,
            positions,
            workers,
        }
    }

    #[inline]
    pub(super) fn zone_of(&self, worker: WorkerId) -> ZoneId {
        self.positions[worker.0].zone
    }

    #[inline]
    pub(super) fn workers_of(&self, zone: ZoneId) -> &[WorkerId] {
        &self.workers[zone.0]
    }

    #[inline]
    pub(super) fn best_zone(&self, task: &(impl Task + ?Sized)) -> Option<ZoneId> {
        if self.has_several_zones { task.best_zone() } else { None }
    }

    #[inline(always)]
    pub(super) fn route(&self, task: &(impl Task + ?Sized)) -> Destination {
        if let Some(home) = task.home() {
            return Destination::Home(if self.has_several_zones {
                self.home(task, home)
            } else {
                home
            });
        }
        if self.has_several_workers { self.route_by_data(task) } else { Destination::Light }
    }

    /// A task whose data lie on another zone than its `home` goes to the worker that has the same
    /// place in that zone. It thus still keeps one core, and homes that are even stay so.
    #[inline(never)]
    fn home(&self, task: &(impl Task + ?Sized), home: WorkerId) -> WorkerId {
        let position = self.positions[home.0];
        match task.best_zone() {
            Some(zone) if zone != position.zone => {
                let workers = self.workers_of(zone);
                workers[position.place % workers.len()]
            }
            _ => home,
        }
    }

    /// Data are warm outside their zone only after a steal. Following them there would make one
    /// steal's remote accesses last for good, so the zone then wins.
    #[inline]
    fn route_by_data(&self, task: &(impl Task + ?Sized)) -> Destination {
        let zone = self.best_zone(task);
        match task.warmth() {
            Some(warmth) if zone.is_none_or(|zone| zone == self.zone_of(warmth.worker)) => {
                Destination::Warm(warmth.worker)
            }
            _ => zone.map_or(Destination::Light, Destination::Cold),
        }
    }
}
