//! The protocols with no I/O: many ranks in one thread.

mod job;
mod program;
mod trees;

use std::collections::BTreeMap;

use neardag_comm::protocol::{
    Action, AuditEntry, Datum, EARLY_BYTES, Exchange, FailureKind, Frame, Members, Message, Need,
    Region, Replicas, Request, Step,
};

use crate::job::{Idling, Job, Part, SCOPE};
use crate::program::{Op, program, run};

#[test]
fn random_graphs_give_the_sequential_result_on_up_to_1024_ranks() {
    for (ranks, keys, ops, seeds) in [
        (2, 8, 600, 20),
        (5, 12, 600, 20),
        (7, 12, 600, 20),
        (64, 200, 2000, 3),
        (1024, 3000, 4000, 1),
    ] {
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
            let job = Job::run(&program, ranks, seed, None, Idling::AtOnce);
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
    let mut replicas = Replicas::new(0, 3);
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
        let mut replicas = Replicas::new(0, 3);
        ops.iter().for_each(|op| program::submit(op, &mut replicas));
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
        let job = Job::run(&program, 6, seed, skipped, Idling::AtOnce);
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
        let mut exchange = Exchange::<(), String>::new(1, Members::world(3));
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
        let mut exchange = Exchange::<(), String>::new(1, Members::world(3));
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
