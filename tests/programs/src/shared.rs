//! Random programs over shared data, and what they give run in order.

use neardag::ranks::Group;
use neardag_tests::fuse::Fuse;

const KEYS: u64 = 7;

#[derive(Clone, Copy)]
enum Op {
    /// Writes two data from a third and from every third value of a fourth, perhaps on a given rank.
    Mix([u64; 4], Option<usize>),
    Reduce([u64; 2]),
    Move(u64, usize),
    Release(u64),
    Copy(u64, usize),
    Broadcast(u64),
    Inspect(u64),
}

/// From a few words to a size that goes by rendezvous.
fn len(key: u64) -> usize {
    [3, 30, 3000][key as usize % 3]
}

fn fold(values: impl Iterator<Item = u64>) -> u64 {
    values.fold(1, |hash, value| hash.wrapping_mul(31).wrapping_add(value))
}

fn mix(a: &mut [u64], b: &mut [u64], seed: u64) {
    a.iter_mut().zip(1..).for_each(|(a, i)| *a = fold([*a, seed, i, b[0]].into_iter()));
    b[0] ^= a[1];
}

fn program(seed: u64, ranks: usize) -> Vec<Op> {
    let mut chance = fastrand::Rng::with_seed(seed);
    let op = |_| {
        let mut keys: Vec<_> = (0..KEYS).collect();
        let rank = chance.usize(..ranks);
        chance.shuffle(&mut keys);
        match chance.u8(..17) {
            0..8 => Op::Mix([keys[0], keys[1], keys[2], keys[3]], chance.bool().then_some(rank)),
            8..12 => Op::Reduce([keys[0], keys[1]]),
            12 => Op::Move(keys[0], rank),
            13 => Op::Release(keys[0]),
            14 => Op::Copy(keys[0], rank),
            15 => Op::Broadcast(keys[0]),
            _ => Op::Inspect(keys[0]),
        }
    };
    (0..80).map(op).collect()
}

fn in_order(program: &[Op]) -> (Vec<Vec<u64>>, Vec<u64>) {
    let mut data: Vec<_> = (0..KEYS).map(|key| vec![key; len(key)]).collect();
    let mut seen = Vec::new();
    for op in program {
        let of = |key: u64, step| fold(data[key as usize].iter().step_by(step).copied());
        match *op {
            Op::Mix([a, b, c, d], _) => {
                let seed = of(c, 1) ^ of(d, 3);
                let [a, b] = data.get_disjoint_mut([a as usize, b as usize]).unwrap();
                mix(a, b, seed);
            }
            Op::Reduce([into, from]) => {
                data[into as usize][2] = data[into as usize][2].wrapping_add(of(from, 1))
            }
            Op::Inspect(key) => seen.push(of(key, 1)),
            _ => {}
        }
    }
    (data, seen)
}

/// Panics if the scope succeeds with a wrong result.
pub fn check(group: &Group<'_>, seed: u64, fuse: &Fuse) -> Result<(), neardag::Error> {
    let program = program(seed, group.size());
    let ranks = group.size();
    let own = (0..KEYS).filter(|&key| key as usize % ranks == group.rank());
    let mut own: Vec<_> = own.map(|key| (key, vec![key; len(key)])).collect();
    let mut seen = Vec::new();
    group.scope(|s| {
        let scope = s.local().keep(s.local().canceller());
        let x = s.slices::<u64>("x", move |key| key as usize % ranks, len);
        own.iter_mut().for_each(|(key, values)| x.lend(*key, values));
        let add = |a: &mut [u64], b: &[u64]| {
            a.iter_mut().zip(b).for_each(|(a, b)| *a = a.wrapping_add(*b))
        };
        let sums: Vec<_> =
            (0..KEYS).map(|key| s.reduction(x.get(key), move || vec![0; len(key)], add)).collect();
        for op in &program {
            match *op {
                Op::Mix([a, b, c, d], rank) => {
                    let task = match rank {
                        Some(rank) => s.task("mix").on_rank(rank),
                        None => s.task("mix"),
                    };
                    let access = (
                        x.get(a).write(),
                        x.get(b).write(),
                        x.get(c).read(),
                        x.get(d).read_runs(0..1, len(d) / 3, 3),
                    );
                    if task.concerns(&access) {
                        task.submit(access, move |(a, b, c, d)| {
                            fuse.burn(scope);
                            mix(a, b, fold(c.iter().copied()) ^ fold(d.iter().copied()))
                        });
                    }
                }
                Op::Reduce([into, from]) => {
                    s.submit((sums[into as usize].reduce(), x.get(from).read()), |(sum, from)| {
                        sum[2] = sum[2].wrapping_add(fold(from.iter().copied()));
                    })
                }
                Op::Move(key, rank) => s.move_to(x.get(key), rank),
                Op::Release(key) => s.release(x.get(key)),
                Op::Copy(key, rank) => s.copy_to(x.get(key).read(), rank),
                Op::Broadcast(key) => s.broadcast(x.get(key).read()),
                Op::Inspect(key) if key % 2 == 0 => {
                    seen.push(s.inspect(x.get(key), |x| fold(x.iter().copied()))?)
                }
                Op::Inspect(key) => seen.push(fold(s.fetch(x.get(key)).wait()?.into_iter())),
            }
        }
        Ok::<_, neardag::Error>(())
    })??;
    let (data, expected) = in_order(&program);
    assert!(
        seen == expected && own.iter().all(|(key, values)| *values == data[*key as usize]),
        "seed {seed}"
    );
    Ok(())
}
