//! What involves all of 1,024 ranks costs each of them little. Every count includes the scope's end.

use neardag_comm::Rank;
use neardag_comm::protocol::{Datum, FailureKind, Need, Request};

use crate::job::{Idling, Job, Part};
use crate::program::Op;

const RANKS: u32 = 1024;
const MOST_PEERS: usize = 24;
const MOST_MESSAGES: usize = 2 * RANKS.ilog2() as usize + 4;

/// A small datum, which may leave before its receive has started; and a large one, which may not.
const DATA: [Datum; 2] = [Datum { collection: 0, key: 0 }, Datum { collection: 0, key: 1 }];

/// Runs a program, and checks what each rank sent and received.
fn run_within_limits<'p>(name: &str, program: &'p [Op]) -> Job<'p> {
    let job = Job::run(program, RANKS, 1, None, Idling::WhenAllAreIdle);
    let traffic = || job.processes.iter().map(|process| &process.traffic);
    let peers = traffic().map(|traffic| traffic.peers.len()).max().unwrap();
    let sent = traffic().map(|traffic| traffic.sent).max().unwrap();
    let received = traffic().map(|traffic| traffic.received).max().unwrap();
    println!("{name}: at most {peers} peers, {sent} messages sent and {received} received");
    assert!(peers <= MOST_PEERS && sent.max(received) <= MOST_MESSAGES, "{name}");
    job
}

fn contributions(datum: Datum, home: Rank) -> impl Iterator<Item = Op> {
    (0..RANKS).map(move |rank| Op::Task(rank, vec![Request { datum, home, need: Need::Reduce(0) }]))
}

fn has_failed_everywhere(job: &Job<'_>, kind: &FailureKind) -> bool {
    job.processes.iter().all(|process| process.failure.as_ref().is_some_and(|f| f.kind == *kind))
}

#[test]
fn an_all_reduce() {
    for (datum, home) in [(DATA[0], 0), (DATA[1], 0), (DATA[0], 517)] {
        let read = Request { datum, home, need: Need::Read(None) };
        let readers = (0..RANKS).map(|rank| Op::Task(rank, vec![read]));
        let program: Vec<_> =
            contributions(datum, home).chain([Op::Broadcast(read)]).chain(readers).collect();
        let job = run_within_limits("all-reduce", &program);
        // Each task without inputs contributes 1.
        assert_eq!(job.processes[home as usize].values[&(datum, Part::Master)], u64::from(RANKS));
    }
}

#[test]
fn inspect_and_all_gather() {
    for (datum, home) in [(DATA[0], 0), (DATA[1], 517)] {
        let inspect = [Op::Broadcast(Request { datum, home, need: Need::Read(None) }), Op::Agree];
        run_within_limits("inspect", &inspect);
    }
    // `all_gather` is a reduction into a list on rank 0, which every rank then inspects.
    let list = Request { datum: DATA[0], home: 0, need: Need::Read(None) };
    let inspect = [Op::Broadcast(list), Op::Agree];
    run_within_limits(
        "all_gather",
        &contributions(list.datum, 0).chain(inspect).collect::<Vec<_>>(),
    );
}

#[test]
fn a_scopes_end() {
    let job = run_within_limits("a scope's end", &[]);
    assert!(job.processes.iter().all(|process| process.failure.is_none()));
}

#[test]
fn a_stall() {
    let job = run_within_limits("a stall", &[Op::Stall]);
    assert!(has_failed_everywhere(&job, &FailureKind::Mismatch {}));
}

#[test]
fn a_failure_on_one_rank_or_on_all() {
    for program in [vec![Op::Fail(700)], (0..RANKS).map(Op::Fail).collect()] {
        let job = run_within_limits("a failure", &program);
        assert!(has_failed_everywhere(&job, &FailureKind::Lost {}));
    }
}
