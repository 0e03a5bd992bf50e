//! The protocols with no I/O: many ranks in one thread, under seeded delay and reordering.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;

use neardag_comm::Rank;
use neardag_comm::protocol::{
    Action, AuditEntry, Datum, EARLY_BYTES, Exchange, Failure, FailureKind, Frame, Message, Need,
    Outgoing, Region, Replicas, Request, ScopeId, Step, TransferKind, mix,
};

/// A datum is one number. Each key has a size for the protocol's sake: small, or large.
fn bytes(datum: Datum) -> u64 {
    [16_000, 1 << 20][datum.key as usize % 2]
}

#[derive(Clone)]
enum Op {
    Task(Rank, Vec<Request>),
    Move(Request, Rank),
    Release(Datum),
    Checkpoint,
}

fn program(seed: u64, ranks: u32, keys: u64, ops: usize) -> Vec<Op> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let request = |key: u64, need| Request {
        datum: Datum { collection: 0, key },
        home: (key * 7 % u64::from(ranks)) as Rank,
        need,
    };
    let op = |_| {
        // The first keys are read far more often, and so by many ranks.
        let read = rng.u64(..keys / 2).min(rng.u64(..4));
        let changed = rng.u64(4..keys);
        let rank = rng.u32(..ranks);
        let changed = if rng.u8(..200) == 0 { (read + 1) % 4 } else { changed };
        let other = request(4 + (changed + 1) % (keys - 4), Need::Read(None));
        match rng.u16(..1000) {
            0..3 => Op::Checkpoint,
            3..20 => Op::Move(request(changed, Need::Write), rank),
            20..40 => Op::Release(other.datum),
            kind => {
                let change =
                    request(changed, if kind % 4 == 0 { Need::Reduce(0) } else { Need::Write });
                let mut requests = vec![request(read, Need::Read(None)), change];
                if other.datum != change.datum {
                    requests.push(other);
                }
                Op::Task(rank, requests)
            }
        }
    };
    (0..ops).map(op).collect()
}

/// Runs a task. `value` gives an access's value, and first replaces it if it is passed a new one.
fn run(requests: &[Request], mut value: impl FnMut(&Request, Option<u64>) -> u64) {
    let inputs = requests
        .iter()
        .filter(|r| r.need == Need::Read(None))
        .fold(1, |hash, r| mix(hash, value(r, None)));
    for request in requests.iter().filter(|r| r.need != Need::Read(None)) {
        let old = value(request, None);
        value(
            request,
            Some(if request.need == Need::Write {
                mix(old, inputs)
            } else {
                old.wrapping_add(inputs)
            }),
        );
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Part {
    Master,
    Replica,
    Private,
    Partial,
}

/// A rank that submits ahead within a window, and carries its steps out in order.
struct Process {
    replicas: Replicas,
    exchange: Exchange<u64, String>,
    next_op: usize,
    steps: VecDeque<(u64, Step, usize)>,
    tickets: u64,
    values: HashMap<(Datum, Part), u64>,
    /// By ticket, what has arrived, or is to be sent.
    transferred: HashMap<u64, u64>,
    awaited: Option<u64>,
    ended: bool,
    failure: Option<Failure>,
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

struct Job<'p> {
    program: &'p [Op],
    /// An op that a rank wrongly leaves out.
    skipped: Option<(usize, Rank)>,
    processes: Vec<Process>,
    wire: Vec<InFlight>,
    rng: fastrand::Rng,
    relayed: usize,
}

const SCOPE: ScopeId = ScopeId { group: 0, generation: 0 };

impl Job<'_> {
    fn submit(&mut self, rank: Rank) {
        let process = &mut self.processes[rank as usize];
        let mut steps = Vec::new();
        let index = process.next_op;
        process.next_op += 1;
        match self.program.get(index) {
            _ if self.skipped == Some((index, rank)) => {}
            Some(Op::Task(runner, requests)) if process.replicas.concerns(*runner, requests) => {
                process.replicas.handle_task(*runner, requests)
            }
            Some(Op::Task(..) | Op::Checkpoint) => {}
            Some(Op::Move(request, to)) => {
                process.replicas.handle_move(request.datum, request.home, *to)
            }
            Some(Op::Release(datum)) => process.replicas.handle_release(*datum),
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
                Step::Expire { peer, datum, .. } => peer.map(|peer| (peer, mix(1, datum.key))),
                Step::Contribute { peer, datum, .. } => Some((peer, mix(2, datum.key))),
                _ => None,
            };
            if let Some((peer, hash)) = entry {
                process.exchange.handle_entry(peer, hash as u32, format!("op {index},"));
            }
            process.steps.push_back((process.tickets, step, index));
        }
        if matches!(self.program.get(index), None | Some(Op::Checkpoint)) {
            process.tickets += 1;
            process.exchange.handle_checkpoint(process.tickets, index == self.program.len());
            process.awaited = Some(process.tickets);
        }
    }

    /// Carries out the oldest step, unless it waits for data. Returns whether a step was carried out.
    fn step(&mut self, rank: Rank) -> bool {
        let Process { steps, values, transferred, exchange, .. } =
            &mut self.processes[rank as usize];
        let Some(&(ticket, step, index)) = steps.front() else { return false };
        match step {
            Step::Send { peer, count, datum, kind } => {
                let value = match kind {
                    TransferKind::Replica(_) => *values.entry((datum, Part::Master)).or_default(),
                    TransferKind::Moved => values.remove(&(datum, Part::Master)).unwrap_or(0),
                    TransferKind::Written => values.remove(&(datum, Part::Private)).unwrap(),
                    TransferKind::Partial(_) => values.remove(&(datum, Part::Partial)).unwrap(),
                };
                transferred.insert(ticket, value);
                let version = u128::from(kind.tag(datum)) << 64 | u128::from(value);
                exchange.handle_ready(Outgoing {
                    ticket,
                    destination: (peer, count),
                    tag: kind.tag(datum) as u32,
                    version,
                    bytes: bytes(datum),
                    eager: true,
                });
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
        if !moved {
            self.processes[rank as usize].exchange.handle_idle();
        }
        self.act(rank) || moved
    }

    fn run(program: &[Op], ranks: u32, seed: u64, skipped: Option<(usize, Rank)>) -> Job<'_> {
        let members: Arc<[Rank]> = (0..ranks).collect();
        let process = |rank| Process {
            replicas: Replicas::new(rank),
            exchange: Exchange::new(rank, Arc::clone(&members)),
            next_op: 0,
            steps: VecDeque::new(),
            tickets: 0,
            values: HashMap::new(),
            transferred: HashMap::new(),
            awaited: None,
            ended: false,
            failure: None,
        };
        let processes = (0..ranks).map(process).collect();
        let rng = fastrand::Rng::with_seed(seed);
        let mut job = Job { program, skipped, processes, wire: Vec::new(), rng, relayed: 0 };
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
                assert!(skipped.is_some() && stalls < 10, "seed {seed}: a hang");
            }
            job.rng.shuffle(&mut job.wire);
            for InFlight { from, to, message, value, bytes } in
                job.wire.split_off(job.wire.len() / 2)
            {
                let Some(Message::Scope { frame, .. }) = Message::decode(&message) else {
                    panic!("{message:?}")
                };
                assert!(message.len() < 2000);
                job.processes[to as usize].exchange.handle_frame(from, frame, value, bytes);
            }
        }
        job
    }
}

#[test]
fn random_graphs_give_the_sequential_result_on_up_to_1024_ranks() {
    for (ranks, keys, ops, seeds) in
        [(2, 8, 600, 20), (5, 12, 600, 20), (64, 200, 2000, 3), (1024, 3000, 4000, 1)]
    {
        let mut relayed = 0;
        for seed in 0..seeds {
            let program = program(seed, ranks, keys, ops);
            let mut expected = BTreeMap::new();
            for op in &program {
                let Op::Task(_, requests) = op else { continue };
                run(requests, |request, new| {
                    let value = expected.entry((request.datum, request.home)).or_default();
                    *value = new.unwrap_or(*value);
                    *value
                });
            }
            let job = Job::run(&program, ranks, seed, None);
            assert_eq!(job.processes.iter().find_map(|process| process.failure.as_ref()), None);
            for ((datum, home), value) in expected {
                assert_eq!(
                    job.processes[home as usize].values.get(&(datum, Part::Master)).unwrap_or(&0),
                    &value,
                    "{ranks} ranks, seed {seed}"
                );
            }
            relayed += job.relayed;
        }
        assert!(ranks < 64 || relayed > 0);
    }
}

#[test]
fn a_datum_is_plain_only_on_its_owner_and_while_it_has_no_replica_or_contribution() {
    let datum = Datum { collection: 0, key: 0 };
    let other = Datum { collection: 0, key: 1 };
    let request = |need| [Request { datum, home: 0, need }];
    let region = Region { start: 0, len: 1, runs: 1, stride: 1 };
    let mut replicas = Replicas::new(0);
    assert!(replicas.is_plain_at_home(datum, 0));
    assert!(!replicas.is_plain_at_home(datum, 1));
    for (runner, need) in [
        (1, Need::Read(None)),
        (0, Need::Read(Some(region))),
        (1, Need::Reduce(0)),
        (0, Need::Reduce(0)),
    ] {
        replicas.handle_task(runner, &request(need));
        assert!(!replicas.is_plain_at_home(datum, 0), "{need:?} on rank {runner}");
        assert!(replicas.is_plain_at_home(other, 0));
        // A write drops the replicas, and merges the contributions.
        replicas.handle_task(0, &request(Need::Write));
        assert!(replicas.is_plain_at_home(datum, 0));
    }
    replicas.handle_move(datum, 0, 1);
    replicas.handle_move(other, 1, 0);
    assert!(!replicas.is_plain_at_home(datum, 0));
    assert!(replicas.is_plain_at_home(other, 1));
}

#[test]
fn a_datum_is_plain_exactly_when_a_read_and_a_write_of_it_only_run_the_task() {
    let program = program(1, 3, 8, 300);
    let state_after = |ops: &[Op]| {
        let mut replicas = Replicas::new(0);
        for op in ops {
            match op {
                Op::Task(runner, requests) => replicas.handle_task(*runner, requests),
                Op::Move(request, to) => replicas.handle_move(request.datum, request.home, *to),
                Op::Release(datum) => replicas.handle_release(*datum),
                Op::Checkpoint => {}
            }
        }
        replicas.take_steps(&mut Vec::new());
        replicas
    };
    let mut plain = 0;
    for (index, op) in program.iter().enumerate() {
        let Op::Task(_, requests) = op else { continue };
        for &Request { datum, home, .. } in requests {
            let mut replicas = state_after(&program[..index]);
            let is_plain = replicas.is_plain_at_home(datum, home);
            for need in [Need::Read(None), Need::Write] {
                replicas.handle_task(0, &[Request { datum, home, need }]);
            }
            let mut steps = Vec::new();
            replicas.take_steps(&mut steps);
            assert_eq!(is_plain, steps == [Step::Run; 2], "before op {index}: {steps:?}");
            plain += usize::from(is_plain);
        }
    }
    assert!(plain > 0);
}

#[test]
fn a_task_that_a_rank_wrongly_leaves_out_fails_every_rank() {
    for seed in 0..40 {
        let mut program = program(seed, 6, 12, 200);
        program.retain(|op| !matches!(op, Op::Move(..)));
        let writes_for_another = |(index, op): (usize, &Op)| match op {
            Op::Task(runner, requests)
                if requests[1].need == Need::Write && requests[1].home != *runner =>
            {
                Some((index, requests[1].home))
            }
            _ => None,
        };
        let skipped =
            program.iter().enumerate().skip(seed as usize * 3).find_map(writes_for_another);
        let job = Job::run(&program, 6, seed, skipped);
        assert!(
            job.processes.iter().all(|process| process
                .failure
                .as_ref()
                .is_some_and(|f| f.kind == FailureKind::Mismatch {})),
            "seed {seed}"
        );
    }
}

#[test]
fn damaged_messages_are_refused_and_frames_out_of_turn_fail_the_scope() {
    let data = |origin, count| Frame::Data { origin, count, tag: 0, beyond: Vec::new() };
    let whole = Message::Scope {
        id: SCOPE,
        frame: Frame::Progress {
            posted: 1,
            first: 2,
            entries: vec![AuditEntry { epoch: 3, hash: 4 }],
        },
    }
    .encode();
    assert!((0..whole.len()).all(|end| Message::decode(&whole[..end]).is_none()));
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..20_000 {
        let mut bytes = whole.clone();
        let mut exchange = Exchange::<(), String>::new(1, (0..3).collect());
        for _ in 0..3 {
            bytes[rng.usize(..whole.len())] = rng.u8(..) >> rng.u8(..8);
        }
        if let Some(Message::Scope { frame, .. }) = Message::decode(&bytes) {
            exchange.handle_frame(0, frame, (), 0);
            while exchange.poll().is_some() {}
        }
    }
    for (frames, fault) in [
        (vec![data(7, 0)], "out of turn"),
        (vec![Frame::Down { epoch: 0 }], "out of turn"),
        (vec![data(0, 0), data(0, 0)], "twice"),
        ((0..EARLY_BYTES / 1000).map(|count| data(0, count)).collect(), "beyond its credit"),
    ] {
        let mut exchange = Exchange::<(), String>::new(1, (0..3).collect());
        for frame in frames {
            exchange.handle_frame(0, frame, (), 1000);
        }
        assert!(
            std::iter::from_fn(|| exchange.poll())
                .any(|action| matches!(action, Action::Fail(f) if f.text.contains(fault))),
            "{fault}"
        );
    }
}
