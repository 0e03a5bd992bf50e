//! Where simulated data lie. Every decision is made by the runtime's own placement code.

use std::sync::Arc;

use neardag::Placement;
use neardag::policy::placement::{Dealer, Layout, Learner, Place, Sighting, Tenure, Votes};
use neardag::policy::{Costs, SMALLEST_LOCATED_BYTES, ZoneId};
use neardag::trace::Home;
use smallvec::SmallVec;

use super::model::Model;
use super::token::World;
use crate::workload::Access;

pub(super) struct Data {
    pub(super) world: Arc<World>,
    pub(super) dealer: Dealer,
    learner: Learner,
    votes: Vec<Votes>,
    pub(super) migrations: u64,
}

impl Data {
    /// Allocates each datum as a buffer, in the order of their numbers, and lends them all.
    pub(super) fn new(model: &Model, placement: Placement) -> Self {
        let (parts, dealer) = (model.parts(), Dealer::new(&model.crew, placement));
        let only_zone = model.crew.topology().zones().len() == 1;
        let mut sizes = vec![0; parts.data];
        for access in parts.accesses.items() {
            sizes[access.datum as usize] = access.bytes.max(sizes[access.datum as usize]);
        }
        let allocate = |&bytes: &u64| {
            let placed = only_zone || bytes >= SMALLEST_LOCATED_BYTES;
            match placed.then(|| dealer.layout(bytes, None, None)) {
                None => Place::UNKNOWN,
                Some(Layout::Whole(zone, tenure)) => Place::on(zone, tenure),
                Some(Layout::Blocks(_) | Layout::Interleaved) => Place::nowhere(Tenure::Spread),
                Some(Layout::Untouched) => Place::nowhere(Tenure::Untouched),
            }
        };
        let mut places: Vec<_> = sizes.iter().map(allocate).collect();
        let awaiting = (0..places.len()).filter(|&d| places[d].tenure() == Tenure::AwaitingBlock);
        let (awaiting, weights): (Vec<_>, Vec<_>) =
            awaiting.map(|datum| (datum, sizes[datum])).unzip();
        for (datum, zone) in awaiting.into_iter().zip(dealer.in_runs(&weights)) {
            places[datum] = Place::on(zone, Tenure::Fixed);
        }
        let mut learner = Learner::default();
        places.iter().zip(&sizes).for_each(|(&place, &bytes)| learner.enter(&dealer, place, bytes));
        let world = World {
            workload: model.workload.clone(),
            costs: Costs::new(&model.crew),
            places: places.iter().map(|place| place.0.into()).collect(),
            submitted: 0.into(),
            only_zone,
        };
        Self {
            world: Arc::new(world),
            dealer,
            learner,
            votes: vec![Votes::default(); parts.data],
            migrations: 0,
        }
    }

    /// Shows a task that is being submitted to the learner.
    pub(super) fn observe(&mut self, accesses: &[Access]) {
        if !self.learner.is_watching() {
            return;
        }
        let sighting = |&Access { datum, writes, bytes }: &Access| Sighting {
            id: datum as usize,
            bytes,
            writes,
            place: self.world.place(datum),
        };
        let mut task: SmallVec<[_; 8]> = accesses.iter().map(sighting).collect();
        if self.learner.observe(&self.dealer, &mut task) {
            self.place_learned();
        }
    }

    /// The buffers are taken to be untouched still, so that this moves no bytes.
    pub(super) fn place_learned(&mut self) {
        for (datum, zone) in self.learner.divide(&self.dealer) {
            if self.world.place(datum as u32).tenure() == Tenure::Provisional {
                self.world.set_place(datum as u32, Place::on(zone, Tenure::Movable));
            }
        }
    }

    /// Where a task that starts on `zone` finds a datum; and where it first fetches it from, if
    /// the datum migrates.
    pub(super) fn visit(&mut self, access: &Access, zone: ZoneId) -> (Home, Option<ZoneId>) {
        let place = self.world.place(access.datum);
        if access.writes && place.follows(zone, &mut self.votes[access.datum as usize]) {
            self.world.set_place(access.datum, Place::on(zone, Tenure::Movable));
            self.migrations += u64::from(place.zone().is_some());
            return (Home::Zone(zone.0 as u16), place.zone());
        }
        let spread =
            if place.tenure() == Tenure::Spread { Home::Interleaved } else { Home::Unknown };
        (place.zone().map_or(spread, |zone| Home::Zone(zone.0 as u16)), None)
    }
}
