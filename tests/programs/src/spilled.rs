//! Random programs over more data than a runtime with a spill folder keeps in memory.

use fastrand::Rng;
use neardag::{Buffer, Runtime};

use crate::device::mix_on_cpu;

/// The number of data. Half are buffers that the scope borrows, and half are its scratch.
pub const DATA: usize = 64;

/// Buffers that a program has written, each with the value that all its elements must have.
pub type Written = Vec<(Buffer<u32>, u32)>;

/// Runs the program of this `seed` on data of `len` values, and checks its outcome. It calls `at_end` in the
/// scope, once all tasks have ended.
pub fn check(rt: &Runtime, seed: u64, len: usize, at_end: impl FnOnce()) -> Written {
    let mut buffers = Vec::from_iter((0..DATA / 2).map(|_| rt.buffer::<u32>(len).unwrap()));
    // Every value of a datum is the same, so one stands for all.
    let mut plain = [[0]; DATA];
    let mut rng = Rng::with_seed(seed);
    let outcome = rt.scope(|s| {
        let lent = buffers.iter_mut().map(|buffer| s.lend(&mut buffer[..]));
        let data: Vec<_> = lent.chain((0..DATA / 2).map(|_| s.scratch(len))).collect();
        for salt in 0..300 {
            let to = rng.usize(..DATA);
            let from = (to + rng.usize(1..DATA)) % DATA;
            s.submit((data[to].write(), data[from].read()), move |(to, from)| {
                mix_on_cpu(to, from, salt)
            });
            let source = plain[from];
            mix_on_cpu(&mut plain[to], &source, salt);
        }
        for (datum, [value]) in data.iter().zip(plain) {
            s.submit(datum.read(), move |values| assert!(values.iter().all(|&own| own == value)));
        }
        data.iter().for_each(|&datum| s.inspect(datum, |_| ()).unwrap());
        at_end();
    });
    outcome.unwrap_or_else(|error| panic!("seed {seed}: {error}"));
    buffers.into_iter().zip(plain.map(|[value]| value)).collect()
}
