//! The progress engine: it takes the commands of every shared scope and the network's events, and
//! gives each to its scope.
//!
//! Ranks are numbered within the world here.
#![forbid(unsafe_code)]

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use neardag_comm::protocol::{Frame, Message, ScopeId};
use neardag_comm::{Body, Event, Network, Rank};
use rustc_hash::{FxHashMap, FxHashSet};

use super::absences::Absences;
use super::clocks::{self, ClockComparison};
use super::command::{Command, Opening, ScopeCommand};
use super::copy_job::Copied;
use super::handover::{COMMANDS_PER_ROUND, RoundOutcome};
use super::in_flight::InFlight;
use super::open_scope::OpenScope;
use super::options::Options;
use super::resources::Resources;
use super::{acting, read_ahead, receiving, sending};
use crate::observers::stall;

/// A round takes at most this many events, so that they do not starve the commands.
const EVENTS_PER_ROUND: usize = 2 * COMMANDS_PER_ROUND;

/// How often a scope in which nothing finishes is checked for being stuck for good.
const IDLE_CHECK: Duration = Duration::from_millis(500);

pub(super) struct ProgressEngine {
    rank: Rank,
    options: Options,
    resources: Resources,
    scopes: FxHashMap<ScopeId, WatchedScope>,
    /// By group, the generation of the next scope that will be opened here.
    next_generations: FxHashMap<u64, u64>,
    /// The frames of scopes that have not been opened here yet. Their senders' credit bounds them.
    early_frames: HashMap<ScopeId, Vec<ReceivedFrame>>,
    absences: Absences,
    /// The ranks that have been told that this one is leaving.
    told_goodbye: FxHashSet<Rank>,
    /// The ranks that have answered a goodbye, or said their own.
    answered_goodbye: FxHashSet<Rank>,
    clock_comparison: Option<ClockComparison>,
}

struct WatchedScope {
    scope: OpenScope,
    last_advance: Advance,
}

/// When a scope was last seen to have finished more tasks.
struct Advance {
    tasks_finished: u64,
    seen_at: Instant,
    /// Whether a stall since then has been reported.
    is_stall_reported: bool,
}

impl Advance {
    fn now(tasks_finished: u64) -> Self {
        Self { tasks_finished, seen_at: Instant::now(), is_stall_reported: false }
    }
}

struct ReceivedFrame {
    from: Rank,
    frame: Frame,
    body: Body,
}

impl ProgressEngine {
    pub(super) fn new(rank: Rank, options: Options, resources: Resources) -> Self {
        Self {
            rank,
            absences: Absences::new(options.peer_timeout),
            options,
            resources,
            scopes: FxHashMap::default(),
            next_generations: FxHashMap::default(),
            early_frames: HashMap::new(),
            told_goodbye: FxHashSet::default(),
            answered_goodbye: FxHashSet::default(),
            clock_comparison: None,
        }
    }

    /// Starts to compare this rank's clock with a peer's, for the trace.
    pub(super) fn compare_clock_with(&mut self, peer: Rank) {
        self.clock_comparison = Some(ClockComparison::new(peer, clocks::now()));
        self.network().send(peer, Message::WhatTime {}, None);
    }

    fn hear_time(&mut self, from: Rank, ns: u64) {
        let Some(comparison) = self.clock_comparison.as_mut().filter(|own| own.peer == from) else {
            return;
        };
        let offset = comparison.hear(ns, clocks::now());
        if let Some(tracer) = &self.resources.tracer {
            tracer.set_clock_offset(offset);
        }
        if !comparison.is_done() {
            self.send_unless_parting(from, Message::WhatTime {});
        }
    }

    /// Nothing may follow a goodbye, from either side.
    fn send_unless_parting(&mut self, peer: Rank, message: Message) {
        if !self.told_goodbye.contains(&peer) && !self.absences.has_left(peer) {
            self.network().send(peer, message, None);
        }
    }

    pub(super) fn network(&mut self) -> &mut Network<InFlight> {
        &mut self.resources.network
    }

    /// Whether the network joins small messages to one peer into one.
    pub(super) fn merges_messages(&self) -> bool {
        self.options.tuning.merge_bytes != Some(0)
    }

    pub(super) fn resources(&self) -> &Resources {
        &self.resources
    }

    /// Carries out and removes the `commands`, and then handles some of the network's events.
    pub(super) fn round(&mut self, commands: &mut Vec<ScopeCommand>) -> RoundOutcome {
        let Some(devices) = self.resources.direct.as_ref().map(|paths| Arc::clone(&paths.devices))
        else {
            return self.drive(commands);
        };
        let mut outcome = RoundOutcome::Idle;
        devices.within(&mut || outcome = self.drive(commands));
        outcome
    }

    fn drive(&mut self, commands: &mut Vec<ScopeCommand>) -> RoundOutcome {
        let mut is_busy = !commands.is_empty();
        if is_busy {
            for ScopeCommand { scope, command } in commands.drain(..) {
                self.handle_command(scope, command);
            }
            self.act();
        }
        is_busy |= self.network().progress();
        is_busy |= self.handle_events();
        if self.resources.read_ahead.has_waiting() && self.pull_ahead() {
            is_busy = true;
            self.handle_events();
        }
        self.network().flush();
        if is_busy { RoundOutcome::Busy } else { RoundOutcome::Idle }
    }

    /// Handles some of the network's events, and returns whether there were any.
    #[inline]
    fn handle_events(&mut self) -> bool {
        let mut were_any = false;
        for handled in 1..=EVENTS_PER_ROUND {
            let Some(event) = self.network().next_event() else { break };
            were_any = true;
            self.handle_event(event);
            // Acting is inside the loop since it may complete a transfer at once, which is an event.
            if handled == EVENTS_PER_ROUND || !self.network().has_events() {
                self.act();
            }
        }
        were_any
    }

    /// Does the pulls whose turn has come, and returns whether there were any.
    fn pull_ahead(&mut self) -> bool {
        let resources = &mut self.resources;
        let is_worker_asleep = resources.services.team.machine.sleep.asleep() > 0;
        resources.read_ahead.renew(is_worker_asleep, Instant::now());
        let mut were_any = false;
        while let Some(waiting) = resources.read_ahead.take() {
            let watched = self.scopes.get_mut(&waiting.scope);
            let watched = watched.expect("a transfer task keeps its scope open");
            receiving::pull(&mut watched.scope, waiting, resources);
            were_any = true;
        }
        // A pull that cannot begin finishes its task here, with no event.
        self.act();
        were_any
    }

    /// Does what every scope's exchange has decided, and wakes workers for the tasks that become ready.
    fn act(&mut self) {
        loop {
            for watched in self.scopes.values_mut() {
                acting::act(&mut watched.scope, &mut self.resources);
            }
            if self.resources.released.is_empty() {
                return self.resources.announce();
            }
            while let Some(token) = self.resources.released.pop() {
                self.handle_command(token.scope(), Command::Start(token));
            }
        }
    }

    fn handle_command(&mut self, id: ScopeId, command: Command) {
        let resources = &mut self.resources;
        let scope = self.scopes.get_mut(&id).map(|watched| &mut watched.scope);
        match (command, scope) {
            (Command::Open(opening), _) => self.open(id, *opening),
            (Command::Copied(copied), scope) => match (*copied, scope) {
                (Copied::Pulled(pull), _) => resources.network.finish_pull(*pull),
                (Copied::Packed { version, bytes }, Some(scope)) => {
                    sending::packed(scope, version, bytes, resources);
                }
                (Copied::Unpacked { ticket, zone, filled }, Some(scope)) => {
                    scope.in_flight -= 1;
                    receiving::finish(scope, ticket, filled, zone, resources);
                }
                (_, None) => unreachable!("a transfer task keeps its scope open"),
            },
            // Only a failure can come after its scope has closed.
            (_, None) => {}
            (Command::Audit { peer, hash, description }, Some(scope)) => {
                scope.exchange.handle_entry(peer, hash, description);
            }
            (Command::Share(share), Some(scope)) => {
                scope.exchange.handle_share(share.id, share.tag, share.description);
            }
            (Command::Stretch(stretch), Some(scope)) => acting::begin_stretch(scope, *stretch),
            (Command::Start(token), Some(scope)) => acting::start(scope, token, resources),
            (Command::Drained, Some(scope)) => {
                scope.notice_failure();
                scope.exchange.handle_drained();
            }
            (Command::Fail(failure), Some(scope)) => scope.exchange.handle_failure(*failure),
            (Command::Close(failure), Some(scope)) => {
                if let Some(failure) = failure {
                    scope.exchange.handle_failure(*failure);
                }
                acting::act(scope, resources);
                self.scopes.remove(&id);
                self.absences.note_closed(id);
            }
        }
    }

    /// Gives ranks up, and tells every peer if that is news. So each survivor comes to know what any other does.
    fn give_up(&mut self, ranks: &[Rank]) {
        if self.absences.give_up(ranks) {
            for peer in Vec::from_iter(self.resources.network.connected()) {
                self.tell_of_given_up(peer);
            }
        }
    }

    fn tell_of_given_up(&mut self, peer: Rank) {
        let ranks = self.absences.given_up().iter().copied().collect();
        self.send_unless_parting(peer, Message::GivenUp { ranks });
    }

    fn hear_of_given_up(&mut self, from: Rank, ranks: &[Rank]) {
        // A rank that was only cut off takes the others for lost, and must not be believed.
        if !self.absences.given_up().contains(&from) {
            self.give_up(ranks);
            self.fail_scopes_with_absent_members();
        }
        if self.absences.given_up().len() > ranks.len() {
            self.tell_of_given_up(from);
        }
    }

    fn open(&mut self, id: ScopeId, mut opening: Opening) {
        let given_up = std::mem::take(&mut opening.given_up);
        self.give_up(&given_up);
        let scope = OpenScope::new(id, opening);
        for neighbour in scope.neighbours() {
            self.network().watch(neighbour);
            if !given_up.is_empty() {
                self.tell_of_given_up(neighbour);
            }
        }
        self.scopes.insert(id, WatchedScope { scope, last_advance: Advance::now(0) });
        self.next_generations.insert(id.group, id.generation + 1);
        for received in self.early_frames.remove(&id).unwrap_or_default() {
            self.deliver(id, received);
        }
        self.fail_scopes_with_absent_members();
    }

    fn handle_event(&mut self, event: Event<InFlight>) {
        match event {
            Event::Message(from, Message::Scope { id, frame }, body) => {
                self.deliver(id, ReceivedFrame { from, frame, body });
            }
            Event::Message(from, Message::WhatTime {}, body) => {
                self.network().decline(body);
                self.send_unless_parting(from, Message::Time { ns: clocks::now() });
            }
            Event::Message(from, Message::Time { ns }, body) => {
                self.network().decline(body);
                self.hear_time(from, ns);
            }
            Event::Message(from, Message::GivenUp { ranks }, body) => {
                self.network().decline(body);
                self.hear_of_given_up(from, &ranks);
            }
            Event::LauncherEnded => {
                self.absences.note_launcher_ended();
                self.fail_scopes_with_absent_members();
            }
            Event::Message(from, message, body) => {
                self.network().decline(body);
                self.answered_goodbye.insert(from);
                if let Message::Bye { opened } = message {
                    self.network().send(from, Message::Farewell {}, None);
                    self.absences.note_left(from, opened);
                    self.fail_scopes_with_absent_members();
                }
            }
            Event::Complete { buffer: done, whole } => {
                // Only a relay, or a total after a failure, can outlast its scope. Any other has a task that keeps it open.
                if let Some(watched) = self.scopes.get_mut(&done.scope) {
                    acting::complete(&mut watched.scope, done, whole, &mut self.resources);
                }
            }
            Event::Lost { peer, cause, was_heard } => {
                if was_heard {
                    self.absences.note_lost(peer, cause);
                } else {
                    self.absences.note_unreached(peer, cause);
                }
                self.fail_scopes_with_absent_members();
                self.act();
            }
        }
    }

    /// Gives a frame to its scope; or keeps it, if that scope has yet to be opened here.
    fn deliver(&mut self, id: ScopeId, received: ReceivedFrame) {
        if let Some(WatchedScope { scope, .. }) = self.scopes.get_mut(&id)
            && let Some(from) = scope.members.in_group(received.from)
        {
            let bytes = received.body.bytes() as u64;
            scope.exchange.handle_frame(from, received.frame, received.body, bytes);
        } else if id.generation >= self.next_generations.get(&id.group).copied().unwrap_or(0) {
            self.early_frames.entry(id).or_default().push(received);
        } else {
            self.network().decline(received.body);
        }
    }

    fn fail_scopes_with_absent_members(&mut self) {
        for (&id, WatchedScope { scope, .. }) in &mut self.scopes {
            if let Some(failure) = self.absences.failure_of(id, scope) {
                scope.exchange.handle_failure(failure);
            }
        }
    }

    /// Says goodbye to each peer that has not been told, and returns whether all have answered. An
    /// answer shows that the peer has had every earlier message too.
    pub(super) fn say_goodbye(&mut self) -> bool {
        let is_done =
            |peer: &Rank| self.absences.has_left(*peer) && self.told_goodbye.contains(peer);
        let peers: Vec<_> =
            self.resources.network.connected().filter(|peer| !is_done(peer)).collect();
        let generations = self.next_generations.iter();
        let opened: Vec<_> =
            generations.map(|(&group, &generation)| ScopeId { group, generation }).collect();
        for &peer in &peers {
            if self.told_goodbye.insert(peer) {
                self.network().send(peer, Message::Bye { opened: opened.clone() }, None);
            }
        }
        peers.iter().all(|peer| self.answered_goodbye.contains(peer))
    }

    pub(super) fn close(mut self) {
        for received in std::mem::take(&mut self.early_frames).into_values().flatten() {
            self.network().decline(received.body);
        }
        self.resources.network.close();
    }

    /// Looks for the faults that only the passing of time shows, and returns how soon to look again.
    pub(super) fn check_timers(&mut self) -> Duration {
        if self.absences.has_doubts() {
            self.fail_scopes_with_absent_members();
        }
        self.check_for_stalls();
        self.act();
        if self.scopes.is_empty() {
            Duration::MAX
        } else if self.resources.read_ahead.has_waiting() {
            read_ahead::LONGEST_WAIT
        } else {
            IDLE_CHECK.min(self.options.patience.stall_after / 4)
        }
    }

    /// For each scope in which nothing has finished for long, looks for a deadlock among the ranks, and
    /// reports the stall once.
    fn check_for_stalls(&mut self) {
        if self.scopes.is_empty() {
            return;
        }
        let patience = &self.options.patience;
        let services = &self.resources.services;
        // A replay that has no transfers shows only in the workers' counts.
        let tasks_started: u64 = services.team.counters.iter().map(|own| own.tasks()).sum();
        for WatchedScope { scope, last_advance } in self.scopes.values_mut() {
            let tasks_finished = scope.tasks_finished() + tasks_started;
            if tasks_finished != last_advance.tasks_finished {
                *last_advance = Advance::now(tasks_finished);
                continue;
            }
            let stalled_for = last_advance.seen_at.elapsed();
            // The queue is looked at last, since a worker posts its last command before it sleeps.
            if stalled_for >= IDLE_CHECK
                && scope.is_idle(&self.resources)
                && self.resources.commands.is_empty()
            {
                scope.exchange.handle_idle();
            }
            if last_advance.is_stall_reported || stalled_for < patience.stall_after {
                continue;
            }
            let mut lines = scope.describe_waits();
            lines.extend(stall::describe_tasks(services));
            if !lines.is_empty() {
                last_advance.is_stall_reported = true;
                let report = format!(
                    "nothing has finished on rank {} for {:?}: {}",
                    self.rank,
                    patience.stall_after,
                    lines.join("; ")
                );
                patience.report(services, report);
            }
        }
    }
}
