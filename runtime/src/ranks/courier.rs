//! The courier serves every shared scope: it takes their commands, and the network's events.
#![forbid(unsafe_code)]

use std::collections::HashMap;
use std::time::{Duration, Instant};

use neardag_comm::protocol::{self, Failure, FailureKind, Frame, Message, ScopeId};
use neardag_comm::{Body, Event, Network, Rank};

use rustc_hash::{FxHashMap, FxHashSet};

use super::load::Load;
use super::mailbox::Command;
use super::options::Options;
use super::session::{Office, Session};
use crate::arena::Stable;
use crate::core::Core;

/// Commands and events are taken in turn, so many at a time, so that neither starves the other.
const CHUNK: usize = 256;
const EVENTS_PER_ROUND: usize = 2 * CHUNK;

/// A rank that we never reached may have left in good order, or be lost to all. Its neighbours know
/// which, and have this long to say so.
const HEARSAY: Duration = Duration::from_secs(5);

/// How often a scope in which nothing finishes is checked for being stuck for good.
const IDLE_CHECK: Duration = Duration::from_millis(500);

pub(super) struct Courier {
    core: Stable<Core>,
    rank: Rank,
    options: Options,
    office: Office,
    commands: Vec<(ScopeId, Command)>,
    sessions: FxHashMap<ScopeId, Session>,
    /// By group, the generation of the next scope that will be opened here.
    opened: FxHashMap<u64, u64>,
    /// The frames of scopes that have not been opened here yet. Their senders' credit bounds them.
    early: HashMap<ScopeId, Vec<(Rank, Frame, Body)>>,
    /// The ranks that are lost, and why; and those that have left, with their groups' next scopes.
    lost: FxHashMap<Rank, String>,
    left: FxHashMap<Rank, Vec<ScopeId>>,
    /// The ranks that could not be reached in the first place, and why.
    unreached: FxHashMap<Rank, String>,
    /// By scope, since when it has had such a member.
    doubts: FxHashMap<ScopeId, Instant>,
    /// The ranks that have been told that we are leaving, and those that have answered.
    told: FxHashSet<Rank>,
    answered: FxHashSet<Rank>,
}

impl Courier {
    pub(super) fn new(core: Stable<Core>, rank: Rank, options: Options, office: Office) -> Self {
        let (commands, sessions, opened, early, lost, left) = Default::default();
        let (unreached, doubts, told, answered) = Default::default();
        Self {
            core,
            rank,
            options,
            office,
            commands,
            sessions,
            opened,
            early,
            lost,
            left,
            unreached,
            doubts,
            told,
            answered,
        }
    }

    pub(super) fn network(&mut self) -> &mut Network<Load> {
        &mut self.office.network
    }

    pub(super) fn merges(&self) -> bool {
        self.options.tuning.merge_bytes != Some(0)
    }

    pub(super) fn data_sent(&self) -> u64 {
        self.office.data_sent
    }

    /// Takes some commands, and then some events. Returns whether anything happened.
    pub(super) fn round(&mut self) -> bool {
        let mut commands = std::mem::take(&mut self.commands);
        self.office.mailbox.take(CHUNK, &mut commands);
        let mut busy = !commands.is_empty();
        commands.drain(..).for_each(|(scope, command)| self.obey(scope, command));
        self.commands = commands;
        busy.then(|| self.act());
        busy |= self.office.network.progress();
        // Acting on an event may complete a transfer at once.
        let mut room = EVENTS_PER_ROUND;
        while room > 0
            && let Some(event) = self.office.network.next_event()
        {
            (busy, room) = (true, room - 1);
            self.handle(event);
            (room == 0 || !self.office.network.has_events()).then(|| self.act());
        }
        self.office.network.flush();
        busy
    }

    pub(super) fn close(mut self) {
        for (_, _, body) in std::mem::take(&mut self.early).into_values().flatten() {
            self.office.network.decline(body);
        }
        self.office.network.close();
    }

    fn act(&mut self) {
        self.sessions.values_mut().for_each(|session| session.act(&mut self.office));
        self.office.activations.placed.drain(..).for_each(|placed| self.core.announce(placed));
    }

    fn obey(&mut self, id: ScopeId, command: Command) {
        if let Command::Open { rank, members, state, number } = command {
            protocol::neighbours(rank, members.len() as u32)
                .for_each(|peer| self.office.network.watch(members[peer as usize]));
            self.sessions.insert(id, Session::new(id, rank, members, state, number));
            self.opened.insert(id.group, id.generation + 1);
            for (from, frame, body) in self.early.remove(&id).into_iter().flatten() {
                self.deliver(id, from, frame, body);
            }
            return self.fail_those_with_absent_members();
        }
        // Only a failure can come after its scope has closed, since an errand keeps that open.
        let Some(session) = self.sessions.get_mut(&id) else { return };
        match command {
            Command::Entry { peer, hash, deed } => session.exchange.handle_entry(peer, hash, deed),
            Command::Errand(errand, purpose) => session.start(errand, purpose, &mut self.office),
            Command::Drained => session.drained(),
            Command::Fail(failure) => session.exchange.handle_failure(failure),
            Command::Close(failure) => {
                failure.into_iter().for_each(|failure| session.exchange.handle_failure(failure));
                session.act(&mut self.office);
                self.sessions.remove(&id);
                self.doubts.remove(&id);
            }
            Command::Open { .. } => {}
        }
    }

    fn handle(&mut self, event: Event<Load>) {
        match event {
            Event::Message(from, Message::Scope { id, frame }, body) => {
                self.deliver(id, from, frame, body)
            }
            Event::Message(from, message, body) => {
                self.office.network.decline(body);
                self.answered.insert(from);
                if let Message::Bye { opened } = message {
                    self.office.network.send(from, Message::Farewell {}, None);
                    self.left.insert(from, opened);
                    self.fail_those_with_absent_members();
                }
            }
            // With no session it was only being passed on, as any other load keeps its scope open.
            Event::Complete { buffer: cargo, whole } => {
                if let Some(session) = self.sessions.get_mut(&cargo.scope) {
                    session.complete(cargo, whole, &mut self.office);
                }
            }
            Event::Lost { peer, cause, was_heard } => {
                if was_heard { &mut self.lost } else { &mut self.unreached }.insert(peer, cause);
                self.fail_those_with_absent_members();
                self.act();
            }
        }
    }

    fn deliver(&mut self, id: ScopeId, from: Rank, frame: Frame, body: Body) {
        let is_to_come = id.generation >= self.opened.get(&id.group).copied().unwrap_or(0);
        match self
            .sessions
            .get_mut(&id)
            .and_then(|session| Some((*session.places.get(&from)?, session)))
        {
            Some((from, session)) => {
                let bytes = body.bytes() as u64;
                session.exchange.handle_frame(from, frame, body, bytes);
            }
            None if is_to_come => self.early.entry(id).or_default().push((from, frame, body)),
            None => self.office.network.decline(body),
        }
    }

    fn fail_those_with_absent_members(&mut self) {
        for (id, session) in &mut self.sessions {
            let has_left = |opened: &Vec<ScopeId>| {
                !opened.iter().any(|next| next.group == id.group && next.generation > id.generation)
            };
            let left = self.left.iter().filter(|(_, opened)| has_left(opened));
            let left = left.map(|(&rank, _)| {
                (rank, format!("rank {rank} has ended its runtime without opening this scope"))
            });
            let is_doubtful = self.unreached.keys().any(|rank| session.places.contains_key(rank));
            let doubted =
                is_doubtful.then(|| self.doubts.entry(*id).or_insert_with(Instant::now).elapsed());
            let is_certain = |&(&rank, _): &(&Rank, _)| {
                doubted >= Some(HEARSAY.min(self.options.peer_timeout)) || session.is_beside(rank)
            };
            let lost = self.lost.iter().chain(self.unreached.iter().filter(is_certain));
            let lost = lost.filter(|(rank, _)| !self.left.contains_key(rank));
            let lost = lost.map(|(&rank, cause)| (rank, format!("rank {rank} is lost: {cause}")));
            let is_member = |(rank, _): &(Rank, String)| session.places.contains_key(rank);
            if let Some((rank, text)) =
                lost.filter(is_member).min().or(left.filter(is_member).min())
            {
                session.exchange.handle_failure(Failure { rank, kind: FailureKind::Lost {}, text });
            }
        }
    }

    /// Says goodbye to whoever has not been told, and returns whether all have answered. An answer
    /// shows that they have had everything else too.
    pub(super) fn take_leave(&mut self) -> bool {
        let waiting: Vec<_> = self
            .office
            .network
            .connected()
            .filter(|peer| !self.left.contains_key(peer) || !self.told.contains(peer))
            .collect();
        let opened: Vec<_> =
            self.opened.iter().map(|(&group, &generation)| ScopeId { group, generation }).collect();
        for &peer in waiting.iter().filter(|&&peer| self.told.insert(peer)) {
            self.office.network.send(peer, Message::Bye { opened: opened.clone() }, None);
        }
        waiting.iter().all(|peer| self.answered.contains(peer))
    }

    /// Looks for what only the passing of time shows, and says when to look again.
    pub(super) fn look_for_trouble(&mut self) -> Duration {
        (!self.doubts.is_empty()).then(|| self.fail_those_with_absent_members());
        let next_look = self.look_for_stalls();
        self.act();
        next_look
    }

    /// Reports each scope in which nothing has finished for long.
    fn look_for_stalls(&mut self) -> Duration {
        let patience = self.options.patience.stall_after;
        for session in self.sessions.values_mut() {
            let (finished, (seen, since, reported)) = (session.tasks_finished(), session.progress);
            // In this order, since a worker posts its last command before it sleeps.
            if finished == seen
                && since.elapsed() >= IDLE_CHECK
                && session.is_idle()
                && self.office.mailbox.is_empty()
            {
                session.exchange.handle_idle();
            }
            if finished != seen {
                session.progress = (finished, Instant::now(), false);
            } else if !reported && since.elapsed() >= patience {
                let mut lines = session.stall_lines();
                lines.extend(crate::stall::describe_tasks(&self.core));
                session.progress.2 = !lines.is_empty();
                if !lines.is_empty() {
                    let report = format!(
                        "nothing has finished on rank {} for {patience:?}: {}",
                        self.rank,
                        lines.join("; ")
                    );
                    self.options.patience.report(&self.core, report);
                }
            }
        }
        if self.sessions.is_empty() { Duration::MAX } else { IDLE_CHECK.min(patience / 4) }
    }
}
