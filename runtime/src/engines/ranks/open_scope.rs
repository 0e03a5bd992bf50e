//! The progress engine's state for one shared scope. `acting` drives it, through `sending` and `receiving`.
#![forbid(unsafe_code)]

use std::sync::Weak;

use neardag_comm::protocol::{
    Exchange, Frame, Members, Message, ScopeId, Ticket, Tickets, TreePlace, Waiting,
};
use neardag_comm::{Body, Rank};
use neardag_topology::ZoneId;
use rustc_hash::FxHashMap;

use super::command::Opening;
use super::description::TransferDescription;
use super::failure;
use super::in_flight::{Direction, InFlight, SendInFlight};
use super::operation::Operation;
use super::resources::Resources;
use super::started::{Started, StartedTask};
use super::tracing::TracedScope;
use crate::kernel::scope_state::ScopeState;
use crate::support::arena::Stable;
use crate::support::error::Error;

/// A stall report names this many waiting transfer tasks.
const NAMED_IN_STALL: usize = 8;

/// The packed form of a version that unfinished sends have.
pub(super) enum Packed {
    /// A copy job is making it, for these sends.
    Awaited(Tickets),
    Made(Weak<Vec<u8>>),
}

/// Ranks are numbered within the scope's group here, unless they are called world ranks.
pub(super) struct OpenScope {
    pub(super) id: ScopeId,
    pub(super) rank: Rank,
    pub(super) members: Members,
    pub(super) state: Stable<ScopeState>,
    /// Tells this scope from the others that `state` serves.
    pub(super) scope_number: u64,
    pub(super) exchange: Exchange<Body, TransferDescription>,
    pub(super) started: Started,
    /// How many of the scope's sends and receives the network, or a copy job, holds.
    pub(super) in_flight: usize,
    /// How many of the scope's agreements have been passed.
    agreements: u64,
    /// By version, so that a version is packed once.
    pub(super) packed: FxHashMap<u128, Packed>,
}

impl OpenScope {
    pub(super) fn new(
        id: ScopeId,
        Opening { rank, members, state, scope_number, .. }: Opening,
    ) -> Self {
        Self {
            id,
            rank,
            state,
            scope_number,
            exchange: Exchange::new(rank, members.clone()),
            members,
            started: Started::default(),
            in_flight: 0,
            agreements: 0,
            packed: FxHashMap::default(),
        }
    }

    #[inline]
    pub(super) fn world_rank(&self, rank: Rank) -> Rank {
        self.members.in_world(rank)
    }

    /// The world's ranks that are next to this one in the group's tree, and so are this one's to watch.
    pub(super) fn neighbours(&self) -> impl Iterator<Item = Rank> {
        TreePlace::new(self.rank, self.members.size())
            .neighbours()
            .map(|peer| self.world_rank(peer))
    }

    /// Fails the scope here, and on every other rank.
    #[cold]
    pub(super) fn fail(&mut self, error: Error) {
        self.exchange.handle_failure(failure::from_error(&error, self.world_rank(self.rank)));
        self.state.failures.fail_scope(self.scope_number, error);
    }

    /// Tells the exchange if the scope has failed, since `Command::Fail` may still be on its way.
    #[inline]
    pub(super) fn notice_failure(&mut self) {
        if self.state.failures.has_failed()
            && let Err(error) = self.state.failures.check()
        {
            self.fail(error);
        }
    }

    /// Counts memory that the network is about to be given.
    #[inline]
    pub(super) fn put_in_flight(&mut self, direction: Direction) -> InFlight {
        self.in_flight += 1;
        InFlight { scope: self.id, direction }
    }

    /// `None` unless a trace is being recorded.
    #[inline]
    pub(super) fn traced<'a>(&'a self, resources: &'a Resources) -> Option<TracedScope<'a>> {
        let tracer = resources.tracer.as_deref()?;
        Some(TracedScope {
            tracer,
            id: self.id,
            rank: self.rank,
            members: &self.members,
            state: &self.state,
        })
    }

    #[inline]
    pub(super) fn send_data(
        &mut self,
        to: Rank,
        frame: Frame,
        send: SendInFlight,
        resources: &mut Resources,
    ) {
        let to = self.world_rank(to);
        resources.slow_sends += u64::from(resources.network.sends_slowly(to));
        let in_flight = self.put_in_flight(Direction::Send(send));
        resources.network.send(to, Message::Scope { id: self.id, frame }, Some(in_flight));
    }

    /// Finishes a transfer task. For a receive, `arrival_zone` is where the datum now is.
    pub(super) fn finish(
        &mut self,
        ticket: Ticket,
        arrival_zone: Option<ZoneId>,
        resources: &mut Resources,
    ) {
        if let Some(traced) = self.traced(resources) {
            traced.finished(self.started.get(ticket), self.agreements);
        }
        let StartedTask { token, send_buffer, .. } = self.started.remove(ticket);
        // The bytes may be the datum's own, which the next writer is about to change.
        drop(send_buffer);
        if token.operation().description().is_none() {
            self.agreements += u64::from(matches!(token.operation(), Operation::Agree { .. }));
            // Whoever waits for an agreement may look at the statistics next.
            resources.publish();
        }
        resources.finish(token, arrival_zone);
    }

    /// Whether only a message can give the scope anything to do: no data are on their way, and the
    /// submitter, the workers and the other executors all wait.
    pub(super) fn is_idle(&self, resources: &Resources) -> bool {
        let team = &resources.services.team;
        self.in_flight == 0
            && team.is_everyone_parked()
            && self.state.is_waiter_parked()
            && team.outside.is_empty()
            && team.dispatcher.are_others_idle(resources.mailbox)
    }

    /// A count that grows as the scope's tasks finish. A replay's blocks come back only after many
    /// iterations, so its transfers count too.
    pub(super) fn tasks_finished(&self) -> u64 {
        self.state.returns.count() + self.started.finished()
    }

    /// What waits for which rank, oldest first. The list is empty if nothing waits for another rank.
    pub(super) fn describe_waits(&self) -> Vec<String> {
        let mut waits: Vec<_> = self.exchange.waiting().collect();
        waits.sort_by_cached_key(|&(ticket, _)| self.started.get(ticket).token.serial());
        let named = waits.iter().take(NAMED_IN_STALL);
        let mut lines: Vec<_> =
            named.map(|&(ticket, waiting)| self.describe_wait(ticket, waiting)).collect();
        if waits.len() > NAMED_IN_STALL {
            lines.push(format!("and {} more", waits.len() - NAMED_IN_STALL));
        }
        lines
    }

    fn describe_wait(&self, ticket: Ticket, waiting: Waiting) -> String {
        let description = self.started.get(ticket).token.operation().description();
        let task = description.map(TransferDescription::to_string).unwrap_or_default();
        match waiting {
            Waiting::ToReceive(peer) => {
                format!("{task}, waits for that from rank {}", self.world_rank(peer))
            }
            Waiting::ToSend(peer) => {
                format!("{task}, has not been submitted on rank {}", self.world_rank(peer))
            }
            Waiting::ToAgree(peer) => {
                format!("a result or the scope's end waits for rank {}", self.world_rank(peer))
            }
        }
    }
}
