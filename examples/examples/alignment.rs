//! Aligns two sequences by Needleman and Wunsch's recurrence, in a wavefront of tiles.
//!
//! A tile takes the scores along its top and left edges, and leaves those along its bottom and right in
//! their place. That alone orders the tiles, so every anti-diagonal runs in parallel with no barrier.
#![forbid(unsafe_code)]

const TILE: usize = 256;
const GAP: i32 = -2;

/// `top` and `left` each start with the score at the corner.
fn align(a: &[u8], b: &[u8], top: &mut [i32], left: &mut [i32]) {
    left[0] = top[b.len()];
    for (x, left) in a.iter().zip(&mut left[1..]) {
        let mut diagonal = std::mem::replace(&mut top[0], *left);
        for (y, top) in b.iter().zip(&mut top[1..]) {
            *left = (diagonal + if x == y { 1 } else { -1 }).max(GAP + (*top).max(*left));
            diagonal = std::mem::replace(top, *left);
        }
    }
}

/// The scores of gaps alone, along each piece of a sequence.
fn edges(sequence: &[u8], piece: usize) -> Vec<Vec<i32>> {
    let edge = |(k, part): (usize, &[u8])| {
        (0..=part.len()).map(|i| GAP * (k * piece + i) as i32).collect()
    };
    sequence.chunks(piece).enumerate().map(edge).collect()
}

fn main() -> Result<(), neardag::Error> {
    let a: Vec<u8> = (0..3000_usize).map(|i| b"ACGT"[i * i / 7 % 4]).collect();
    let b: Vec<u8> = a
        .iter()
        .zip(0..)
        .filter(|(_, i)| i % 17 != 0)
        .map(|(&x, i)| if i % 29 == 0 { b'A' } else { x })
        .collect();
    let mut tops = edges(&b, TILE);
    let mut lefts = edges(&a, TILE);
    neardag::Runtime::new()?.scope(|s| {
        let tops: Vec<_> = tops.iter_mut().map(|top| s.lend(&mut top[..])).collect();
        for (a, left) in a.chunks(TILE).zip(&mut lefts) {
            let left = s.lend(&mut left[..]);
            for (b, top) in b.chunks(TILE).zip(&tops) {
                s.submit((top.write(), left.write()), move |(top, left)| align(a, b, top, left));
            }
        }
    })?;
    let score = tops.concat().pop();

    let mut whole = edges(&b, b.len()).concat();
    align(&a, &b, &mut whole, &mut edges(&a, a.len()).concat());
    assert_eq!(score, whole.pop());
    println!("the best alignment scores {}", score.unwrap_or(0));
    Ok(())
}

#[test]
fn gives_the_right_answer() {
    main().unwrap();
}
