//! The programs that the ranks run, and seeded random ones.

use neardag_comm::Rank;
use neardag_comm::protocol::{Datum, Need, Replicas, Request, mix};

/// A datum is one number. Each key has a size for the protocol's sake: small, or large.
pub(crate) fn bytes(datum: Datum) -> u64 {
    [16_000, 1 << 20][datum.key as usize % 2]
}

#[derive(Clone)]
pub(crate) enum Op {
    Task(Rank, Vec<Request>),
    Move(Request, Rank),
    Release(Datum),
    Broadcast(Request),
    Agree,
    /// This rank fails the scope.
    Fail(Rank),
    /// Every rank waits for a message that none sends.
    Stall,
}

pub(crate) fn program(seed: u64, ranks: u32, keys: u64, ops: usize) -> Vec<Op> {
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
            0..3 => Op::Agree,
            3..20 => Op::Move(request(changed, Need::Write), rank),
            20..40 => Op::Release(other.datum),
            40..46 => Op::Broadcast(request(changed, Need::Read(None))),
            46..50 => Op::Broadcast(request(read, Need::Read(None))),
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
pub(crate) fn run(requests: &[Request], mut value: impl FnMut(&Request, Option<u64>) -> u64) {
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

/// Tells a rank's `replicas` of an op.
pub(crate) fn submit(op: &Op, replicas: &mut Replicas) {
    match op {
        Op::Task(runner, requests) if replicas.concerns(*runner, requests) => {
            replicas.handle_task(*runner, requests)
        }
        Op::Move(request, to) => replicas.handle_move(request.datum, request.home, *to),
        Op::Release(datum) => replicas.handle_release(*datum),
        Op::Broadcast(request) => replicas.handle_broadcast(request.datum, request.home, None),
        Op::Task(..) | Op::Agree | Op::Fail(_) | Op::Stall => {}
    }
}
