//! Runs a program on many ranks in one thread, under seeded delay and reordering.

use std::collections::{BTreeSet, HashMap, VecDeque};

use neardag_comm::Rank;
use neardag_comm::protocol::{
    Action, Datum, Exchange, Failure, FailureKind, Members, Message, Need, Outgoing, Replicas,
    Request, ScopeId, Step, TransferId, TransferKind, mix,
};

use crate::program::{self, Op, bytes, run};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Part {
    Master,
    Replica,
    Private,
    Partial,
}

/// A rank that submits ahead within a window, and carries its steps out in order.
pub(crate) struct Process {
    replicas: Replicas,
    exchange: Exchange<u64, String>,
    next_op: usize,
    steps: VecDeque<Queued>,
    tickets: u64,
    pub(crate) values: HashMap<(Datum, Part), u64>,
    /// By ticket, what has arrived, or is to be sent.
    transferred: HashMap<u64, u64>,
    awaited: Option<u64>,
    ended: bool,
    pub(crate) failure: Option<Failure>,
    /// The number of agreements so far.
    epoch: u32,
    /// By the ticket of a merge that has started, the sum of the totals that have come.
    gathered: HashMap<u64, u64>,
    /// The merge that waits for totals, if one does.
    gathering: Option<u64>,
    pub(crate) traffic: Traffic,
}

/// The messages that one rank has sent and received.
#[derive(Default)]
pub(crate) struct Traffic {
    pub(crate) peers: BTreeSet<Rank>,
    pub(crate) sent: usize,
    pub(crate) received: usize,
}

/// A step that has been submitted.
#[derive(Clone, Copy)]
struct Queued {
    ticket: u64,
    step: Step,
    /// The index of the op that caused the step.
    op: usize,
    epoch: u32,
}

/// A message on its way.
struct InFlight {
    from: Rank,
    to: Rank,
    message: Vec<u8>,
    /// The datum that is the message's body.
    value: u64,
    /// The size that the body is said to have.
    bytes: u64,
}

pub(crate) struct Job<'p> {
    program: &'p [Op],
    /// An op that a rank wrongly leaves out.
    skipped: Option<(usize, Rank)>,
    pub(crate) processes: Vec<Process>,
    wire: Vec<InFlight>,
    rng: fastrand::Rng,
    pub(crate) relayed: usize,
    idling: Idling,
}

/// When a rank with nothing to do starts the search for a deadlock.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Idling {
    /// At once, which is the harder case for the search.
    AtOnce,
    /// When no rank has anything to do, as if messages were much faster than the runtime's idle timer.
    WhenAllAreIdle,
}

pub(crate) const SCOPE: ScopeId = ScopeId { group: 0, generation: 0 };

fn contributor(collect: &Queued) -> TransferId {
    let Step::Collect { peer, count, .. } = collect.step else { unreachable!() };
    (peer, count)
}

impl Job<'_> {
    fn submit(&mut self, rank: Rank) {
        let process = &mut self.processes[rank as usize];
        let mut steps = Vec::new();
        let index = process.next_op;
        process.next_op += 1;
        match self.program.get(index) {
            _ if self.skipped == Some((index, rank)) => {}
            Some(&Op::Fail(failing)) if failing == rank => {
                let failure =
                    Failure { rank, kind: FailureKind::Lost {}, text: "on purpose".into() };
                process.exchange.handle_failure(failure);
            }
            Some(Op::Stall) => process.awaited = Some(u64::MAX),
            Some(op) => program::submit(op, &mut process.replicas),
            None => process.replicas.handle_end(),
        }
        process.replicas.take_steps(&mut steps);
        for step in steps {
            process.tickets += 1;
            let entry = match step {
                Step::Send { peer, datum, kind, .. } => {
                    Some((peer, mix(kind.tag(datum), rank.into())))
                }
                Step::Receive { peer, datum, kind, count } => {
                    process.exchange.handle_receive(
                        process.tickets,
                        (peer, count),
                        kind.tag(datum) as u32,
                    );
                    Some((peer, mix(kind.tag(datum), peer.into())))
                }
                Step::Relay { peer, datum, region, .. } => {
                    Some((peer, mix(TransferKind::Replica(region).tag(datum), rank.into())))
                }
                Step::HandIn { owner, count, datum, .. } => {
                    process.exchange.handle_share(
                        (owner, count),
                        datum.key as u32,
                        format!("op {index},"),
                    );
                    None
                }
                Step::Expire { peer, datum, .. } => peer.map(|peer| (peer, mix(1, datum.key))),
                Step::Contribute { peer, datum, .. } => Some((peer, mix(2, datum.key))),
                _ => None,
            };
            if let Some((peer, hash)) = entry {
                process.exchange.handle_entry(peer, hash as u32, format!("op {index},"));
            }
            process.steps.push_back(Queued {
                ticket: process.tickets,
                step,
                op: index,
                epoch: process.epoch,
            });
        }
        if matches!(self.program.get(index), None | Some(Op::Agree)) {
            process.tickets += 1;
            process.exchange.handle_agreement(process.tickets, index == self.program.len());
            process.awaited = Some(process.tickets);
            process.epoch += 1;
        }
    }

    /// Carries out the oldest step, unless it waits for data. Returns whether a step was carried out.
    fn step(&mut self, rank: Rank) -> bool {
        let Process { steps, values, transferred, exchange, gathered, gathering, .. } =
            &mut self.processes[rank as usize];
        let Some(&Queued { ticket, step, op: index, epoch }) = steps.front() else { return false };
        let mut send = |destination, datum, kind: TransferKind, value: u64| {
            transferred.insert(ticket, value);
            let version = u128::from(kind.tag(datum)) << 64 | u128::from(value);
            let tag = kind.tag(datum) as u32;
            let bytes = bytes(datum);
            exchange.handle_ready(Outgoing {
                ticket,
                destination,
                tag,
                version,
                bytes,
                eager: true,
            });
        };
        match step {
            Step::Send { peer, count, datum, kind } => {
                let value = match kind {
                    TransferKind::Replica(_) => *values.entry((datum, Part::Master)).or_default(),
                    TransferKind::Moved => values.remove(&(datum, Part::Master)).unwrap_or(0),
                    TransferKind::Written => values.remove(&(datum, Part::Private)).unwrap(),
                    TransferKind::Partial(_) => values.remove(&(datum, Part::Partial)).unwrap(),
                };
                send((peer, count), datum, kind, value);
            }
            Step::Relay { peer, count, datum, region } => {
                let value = values[&(datum, Part::Replica)];
                send((peer, count), datum, TransferKind::Replica(region), value);
            }
            Step::Collect { .. } | Step::HandIn { .. } if gathering.is_some() => return false,
            Step::Collect { datum, .. } => {
                let is_of_merge = |queued: &Queued| {
                    queued.op == index
                        && matches!(queued.step, Step::Collect { datum: into, .. } if into == datum)
                };
                let Some(sum) = gathered.remove(&ticket) else {
                    let contributors: Vec<_> =
                        steps.iter().filter(|q| is_of_merge(q)).map(contributor).collect();
                    gathered.insert(ticket, 0);
                    *gathering = Some(ticket);
                    exchange.handle_merge(ticket, epoch, datum.key as u32, &contributors);
                    return true;
                };
                steps.retain(|queued| queued.ticket == ticket || !is_of_merge(queued));
                let own = values.entry((datum, Part::Master)).or_default();
                *own = own.wrapping_add(sum);
            }
            Step::HandIn { owner, count, datum, .. } => {
                let Some(sum) = gathered.remove(&ticket) else {
                    gathered.insert(ticket, 0);
                    *gathering = Some(ticket);
                    exchange.handle_gather(ticket, (owner, count));
                    return true;
                };
                let own = values.remove(&(datum, Part::Partial)).unwrap();
                transferred.insert(ticket, own.wrapping_add(sum));
                exchange.handle_total(ticket, (owner, count), datum.key as u32);
            }
            Step::Receive { datum, kind, .. } => {
                let Some(value) = transferred.remove(&ticket) else { return false };
                let part =
                    if let TransferKind::Replica(_) = kind { Part::Replica } else { Part::Master };
                let own = values.entry((datum, part)).or_default();
                *own = if let TransferKind::Partial(_) = kind {
                    own.wrapping_add(value)
                } else {
                    value
                };
            }
            Step::Expire { held: true, datum, .. } => {
                _ = values.remove(&(datum, Part::Replica)).unwrap()
            }
            Step::Borrow { datum } => {
                _ = values.insert((datum, Part::Private), values[&(datum, Part::Replica)])
            }
            Step::Merge { datum, .. } => {
                let partial = values.remove(&(datum, Part::Partial)).unwrap();
                let own = values.entry((datum, Part::Master)).or_default();
                *own = own.wrapping_add(partial);
            }
            Step::Run => {
                let Op::Task(_, requests) = &self.program[index] else { unreachable!() };
                run(requests, |&Request { datum, need, .. }, new| {
                    let away = if need == Need::Write { Part::Private } else { Part::Replica };
                    let part =
                        if values.contains_key(&(datum, away)) { away } else { Part::Master };
                    let value = values
                        .entry((
                            datum,
                            if let Need::Reduce(_) = need { Part::Partial } else { part },
                        ))
                        .or_default();
                    *value = new.unwrap_or(*value);
                    *value
                });
            }
            _ => {}
        }
        steps.pop_front();
        true
    }

    /// Takes a rank's actions, and returns whether there were any.
    fn act(&mut self, rank: Rank) -> bool {
        let mut acted = false;
        let process = &mut self.processes[rank as usize];
        let mut send = |to, frame, value, bytes| {
            process.traffic.peers.insert(to);
            process.traffic.sent += 1;
            let message = Message::Scope { id: SCOPE, frame }.encode();
            self.wire.push(InFlight { from: rank, to, message, value, bytes });
        };
        while let Some(action) = process.exchange.poll() {
            acted = true;
            match action {
                Action::SendFrame { to, frame } => send(to, frame, 0, 0),
                Action::SendData { to, frame, tickets, version } => {
                    let values: Vec<_> = tickets
                        .iter()
                        .map(|ticket| process.transferred.remove(ticket).unwrap())
                        .collect();
                    // Only what leaves early is measured, and that is small.
                    send(to, frame, values[0], 16_000);
                    if let Some(version) = version {
                        process.exchange.handle_sent(version);
                    }
                }
                Action::Receive { ticket, body, relays, .. } => {
                    self.relayed += relays.len();
                    for (to, frame) in relays {
                        send(to, frame, body, 16_000);
                    }
                    process.transferred.insert(ticket, body);
                }
                Action::ReceiveTotal { ticket, body, .. } => {
                    let sum = process.gathered.get_mut(&ticket).unwrap();
                    *sum = sum.wrapping_add(body);
                    process.exchange.handle_stored(ticket);
                }
                Action::Done(ticket) if process.gathering == Some(ticket) => {
                    process.gathering = None
                }
                Action::Done(ticket) if process.awaited == Some(ticket) => {
                    process.awaited = None;
                    process.ended = process.next_op > self.program.len();
                }
                Action::Fail(failure) => process.failure = Some(failure),
                Action::Done(_) | Action::Decline(_) => {}
            }
        }
        acted
    }

    /// Lets a rank go on for a while, and returns whether it did anything.
    fn turn(&mut self, rank: Rank) -> bool {
        let window = 1 + rank as usize % 5 * 20;
        let mut moved = false;
        for _ in 0..self.rng.usize(1..2000) {
            let process = &self.processes[rank as usize];
            let may_submit = process.awaited.is_none()
                && process.next_op <= self.program.len()
                && process.steps.len() < window;
            if process.failure.is_some() {
                break;
            }
            if may_submit {
                self.submit(rank);
            } else if !self.step(rank) {
                break;
            }
            moved = true;
        }
        let process = &mut self.processes[rank as usize];
        if process.next_op > self.program.len() && process.steps.is_empty() {
            process.exchange.handle_drained();
        }
        moved |= self.act(rank);
        if !moved && self.idling == Idling::AtOnce {
            self.processes[rank as usize].exchange.handle_idle();
        }
        self.act(rank) || moved
    }

    pub(crate) fn run(
        program: &[Op],
        ranks: u32,
        seed: u64,
        skipped: Option<(usize, Rank)>,
        idling: Idling,
    ) -> Job<'_> {
        let process = |rank| Process {
            replicas: Replicas::new(rank, ranks),
            exchange: Exchange::new(rank, Members::world(ranks)),
            next_op: 0,
            steps: VecDeque::new(),
            tickets: 0,
            values: HashMap::new(),
            transferred: HashMap::new(),
            awaited: None,
            ended: false,
            failure: None,
            epoch: 0,
            gathered: HashMap::new(),
            gathering: None,
            traffic: Traffic::default(),
        };
        let processes = (0..ranks).map(process).collect();
        let rng = fastrand::Rng::with_seed(seed);
        let mut job =
            Job { program, skipped, processes, wire: Vec::new(), rng, relayed: 0, idling };
        let mut stalls = 0;
        while !job.processes.iter().all(|process| process.ended || process.failure.is_some()) {
            // Each round, a third of the ranks dawdle, and half the messages are held back.
            let everyone = job.wire.is_empty();
            let turns: Vec<_> = (0..ranks).filter(|_| everyone || job.rng.u8(..3) > 0).collect();
            let mut moved = false;
            for rank in turns {
                moved |= job.turn(rank);
            }
            if !moved && everyone && job.wire.is_empty() {
                stalls += 1;
                let may_stall = skipped.is_some() || matches!(program, [Op::Stall]);
                assert!(may_stall && stalls < 100, "seed {seed}: a hang");
                for process in &mut job.processes {
                    process.exchange.handle_idle();
                }
            }
            job.rng.shuffle(&mut job.wire);
            for InFlight { from, to, message, value, bytes } in
                job.wire.split_off(job.wire.len() / 2)
            {
                let Some(Message::Scope { frame, .. }) = Message::decode(&message) else {
                    panic!("{message:?}")
                };
                assert!(message.len() < 4000);
                let process = &mut job.processes[to as usize];
                process.traffic.peers.insert(from);
                process.traffic.received += 1;
                process.exchange.handle_frame(from, frame, value, bytes);
            }
        }
        job
    }
}
