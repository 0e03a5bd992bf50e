//! What the progress engine's open scopes all use: the network, buffers, and the way back to the workers.
#![forbid(unsafe_code)]

use std::sync::Arc;

use neardag_comm::Network;
use neardag_schedulers::{Placed, Task as _};
use neardag_topology::ZoneId;

use super::command::Commands;
use super::copy_job::CopyJob;
use super::copy_queue::CopyQueue;
use super::direct::DirectPaths;
use super::fill::{self, NearbyDatum};
use super::in_flight::{InFlight, WaitingPull};
use super::options::ReceiveNear;
use super::read_ahead::ReadAhead;
use super::receive_buffer::{ReceiveBuffer, ReceiveBufferCache};
use super::statistics::Statistics;
use super::transfer_task::TransferToken;
use crate::graph::services::Services;
use crate::kernel::executor::Releaser;
use crate::kernel::task::{ExecutorId, Flags};
use crate::kernel::token::Token;
use crate::observers::trace::tracer::Tracer;
use crate::support::arena::Stable;
use crate::support::error::Error;

pub(super) struct Resources {
    pub(super) services: Stable<Services>,
    pub(super) network: Network<InFlight>,
    /// Declared after the network, which must be dropped first (Q1).
    pub(super) buffers: ReceiveBufferCache,
    pub(super) read_ahead: ReadAhead<WaitingPull>,
    pub(super) receive_near: ReceiveNear,
    pub(super) nic_zone: Option<ZoneId>,
    pub(super) direct: Option<DirectPaths>,
    /// The executor of transfer tasks.
    pub(super) mailbox: ExecutorId,
    pub(super) commands: Arc<Commands>,
    pub(super) copies: Arc<CopyQueue>,
    /// The transfer tasks that others have made ready, and that the engine has yet to start.
    pub(super) released: Vec<TransferToken>,
    /// Where ready tasks have been queued with no worker woken yet. Each place is listed once, so that
    /// all the tasks that go there share one wake-up.
    pub(super) unannounced: Vec<Placed>,
    /// How many sends with data the network has been given for peers to which each takes a system call.
    pub(super) slow_sends: u64,
    pub(super) statistics: Arc<Statistics>,
    pub(super) tracer: Option<Arc<Tracer>>,
}

impl Resources {
    /// Shows the network's statistics and warnings to the other threads.
    pub(super) fn publish(&mut self) {
        self.statistics.set_peers(self.network.stats());
        for warning in self.network.take_warnings() {
            self.services.team.warnings.add(warning);
        }
    }

    /// The time by the trace's clock, or zero if there is no trace.
    pub(super) fn trace_time(&self) -> u64 {
        self.tracer.as_ref().map_or(0, |tracer| tracer.now())
    }

    pub(super) fn queue_copy(&self, job: CopyJob) {
        self.copies.push(job, &self.services.team);
    }

    /// The zone for a receive whose consumer also uses the `nearby` data.
    pub(super) fn receive_zone(&self, nearby: &[NearbyDatum]) -> ZoneId {
        fill::choose_zone(&self.services.team, self.receive_near, self.nic_zone, nearby)
    }

    pub(super) fn receive_buffer(
        &mut self,
        zone: ZoneId,
        bytes: usize,
    ) -> Result<ReceiveBuffer, Error> {
        self.buffers.take(&self.services.team.zones, &mut self.network, zone, bytes)
    }

    /// Finishes a transfer task, and sends on the tasks that it makes ready. For a receive,
    /// `arrival_zone` is where the datum now is. [`announce`](Self::announce) must follow.
    pub(super) fn finish(&mut self, token: TransferToken, arrival_zone: Option<ZoneId>) {
        token.finish(|ready| self.dispatch(ready, arrival_zone));
    }

    fn dispatch(&mut self, token: Token, arrival_zone: Option<ZoneId>) {
        let team = &self.services.team;
        let executor = token.task().executor();
        if executor == Some(self.mailbox) {
            return self.released.push(TransferToken::new(token, self.mailbox));
        }
        let mut near = None;
        if executor.is_none()
            && let Some(arrival_zone) = arrival_zone
        {
            // The task goes to the datum that has arrived, unless its other data say better.
            let zone = token.best_zone().unwrap_or(team.machine.costs.nearest(arrival_zone));
            if !token.task().has(Flags::INTERNAL) {
                self.statistics.count_activation(zone);
            }
            near = team.machine.crew.workers_of(zone).next();
        }
        if let Some(placed) = team.dispatcher.dispatch_quietly(token, Releaser::Engine, near)
            && !self.unannounced.contains(&placed)
        {
            self.unannounced.push(placed);
        }
    }

    /// Wakes workers for the tasks that [`finish`](Self::finish) has queued.
    pub(super) fn announce(&mut self) {
        for placed in self.unannounced.drain(..) {
            self.services.team.dispatcher.announce(placed);
        }
    }
}
