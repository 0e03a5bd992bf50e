//! A program that uses rayon moves one loop to neardag: the one whose steps depend on each other.
//!
//! The two pools take turns, as each sleeps while it is idle. Inside a task use `rt.join` and
//! `rt.for_each_chunk` in place of rayon, so that only one pool is busy.
#![forbid(unsafe_code)]

use rayon::prelude::*;

const CHUNK: usize = 1 << 12;

fn smooth(chunk: &mut [u64], before: &[u64]) {
    chunk.iter_mut().zip(before).for_each(|(x, before)| *x = (*x + before) / 2);
}

fn main() -> Result<(), neardag::Error> {
    let mut x: Vec<u64> = (0..32 * CHUNK as u64).into_par_iter().map(|i| i * i % 1009).collect();
    let mut plain = x.clone();

    // Each chunk needs the one before it from the same sweep, so rayon could only run them in turn.
    // Here the sweeps overlap.
    neardag::Runtime::new()?.scope(|s| {
        let chunks = s.split(s.lend(&mut x[..]), CHUNK);
        for pair in (0..10).flat_map(|_| chunks.windows(2)) {
            s.submit((pair[1].write(), pair[0].read()), |(chunk, before)| smooth(chunk, before));
        }
    })?;
    let total: u64 = x.par_iter().sum();

    for k in (0..10).flat_map(|_| 1..32) {
        let (before, rest) = plain[(k - 1) * CHUNK..].split_at_mut(CHUNK);
        smooth(&mut rest[..CHUNK], before);
    }
    assert!(x == plain && total == plain.iter().sum());
    println!("the total is {total}");
    Ok(())
}

#[test]
fn gives_the_right_answer() {
    main().unwrap();
}
