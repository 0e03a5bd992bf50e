//! Chooses zones for data whose placement is `auto`, once the scope has seen which are used together.

use std::cell::RefCell;
use std::sync::Arc;

use neardag_schedulers::internal::{AccessSample, Learner, PlacementState};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::graph::family;
use crate::kernel::access::Use;
use crate::kernel::observer::{Observer, ScopeEvent, ScopeObserver};
use crate::kernel::scope_state::ScopeState;
use crate::kernel::task::{Flags, TaskPtr};
use crate::memory::zones::Zones;
use crate::support::arena::Stable;

/// Installed on a machine with several zones.
pub(crate) struct PlacementLearning(pub(crate) Arc<Zones>);

impl Observer for PlacementLearning {
    fn for_scope(self: Arc<Self>, _: Stable<ScopeState>) -> Option<Box<dyn ScopeObserver>> {
        Some(Box::new(OnScope { zones: Arc::clone(&self.0), samples: RefCell::default() }))
    }
}

struct OnScope {
    zones: Arc<Zones>,
    samples: RefCell<AffinitySamples>,
}

#[derive(Default)]
struct AffinitySamples {
    learner: Learner,
    /// The provisional data that the learner has seen, by their id there.
    seen: FxHashMap<usize, Use>,
}

impl ScopeObserver for OnScope {
    fn notice(&self, event: &ScopeEvent) {
        let samples = &mut *self.samples.borrow_mut();
        match *event {
            ScopeEvent::DatumAdded(slot) => {
                samples.learner.enter(&self.zones.dealer, slot.place(), slot.bytes());
            }
            ScopeEvent::TaskMade(task) => samples.learn(&self.zones, task),
            // A single pass, such as a start-up step, may show only some of the pattern.
            ScopeEvent::ReplayMade { iterations: 2.., .. } | ScopeEvent::WaitBegins { .. } => {
                samples.place(&self.zones);
            }
            ScopeEvent::Drained => *samples = AffinitySamples::default(),
            _ => {}
        }
    }

    fn wants_tasks(&self) -> bool {
        self.samples.borrow().learner.is_watching()
    }
}

impl AffinitySamples {
    /// Learns from a task that is about to be sealed.
    fn learn(&mut self, zones: &Zones, task: TaskPtr) {
        if !self.learner.is_watching() || task.has(Flags::INTERNAL | Flags::EXTERNAL) {
            return;
        }
        let mut data = SmallVec::<[_; 8]>::new();
        let mut sight = |used| {
            let used = family::subject(used);
            let id = used.slot.address();
            let place = used.slot.place();
            if place.state() == PlacementState::Provisional {
                self.seen.insert(id, used);
            }
            data.push(AccessSample {
                id,
                bytes: used.slot.bytes(),
                writes: used.mode.writes(),
                place,
            });
        };
        // SAFETY: T1 and T2; `TaskMade` comes while the submitter owns the filled task.
        unsafe { task.each_use(&mut sight) };
        let has_seen_enough = self.learner.observe(&zones.dealer, &mut data);
        if has_seen_enough {
            self.place(zones);
        }
    }

    /// Places the data that have been seen together. Pages that exist are moved by the kernel,
    /// which is safe even while a task uses them.
    fn place(&mut self, zones: &Zones) {
        for (id, zone) in self.learner.divide(&zones.dealer) {
            // The datum may have been discarded or split, or have migrated, since it was seen.
            if let Some(used) = self.seen.remove(&id)
                && !used.is_stale()
                && used.slot.place().state() == PlacementState::Provisional
            {
                used.slot.set_place(zones.relocate(
                    used.slot.extent(),
                    zone,
                    PlacementState::Movable,
                ));
            }
        }
    }
}
