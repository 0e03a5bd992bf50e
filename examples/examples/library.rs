//! A small library that is written once, and used in a local, a shared and an owned scope, and in a recording.
#![forbid(unsafe_code)]

use neardag::{AnyData, Error, Handle, Runtime, Submit, Sum};

/// `y += factor * x`, for vectors in parts.
fn axpy<'s, H: Handle<'s, [i64]>>(s: impl Submit<'s>, factor: i64, x: &[H], y: &[H]) {
    for (x, y) in x.iter().zip(y) {
        s.task("axpy").submit((x.read(), y.write()), move |(x, y)| {
            y.iter_mut().zip(x).for_each(|(y, x)| *y += factor * x);
        });
    }
}

/// `total += x . y`.
fn dot<'s, H: Handle<'s, [i64]>>(
    s: impl Submit<'s>,
    x: &[H],
    y: &[H],
    total: impl Handle<'s, i64>,
) {
    for (x, y) in x.iter().zip(y) {
        s.task("dot").submit((x.read(), y.read(), total.reduce(Sum)), |(x, y, total)| {
            *total += x.iter().zip(y).map(|(x, y)| x * y).sum::<i64>();
        });
    }
}

/// `y += x`, and then `total += |y - 3x|^2`, for which it needs a temporary vector.
fn advance<'s, H: Handle<'s, [i64]>>(
    s: impl Submit<'s>,
    x: &[H],
    y: &[H],
    total: impl Handle<'s, i64>,
) {
    axpy(s, 1, x, y);
    let distance: Vec<H> = x.iter().map(|&part| s.scratch_like(part)).collect();
    axpy(s, 1, y, &distance);
    axpy(s, -3, x, &distance);
    dot(s, &distance, &distance, total);
    distance.into_iter().for_each(|part| s.discard(part));
}

const PARTS: usize = 6;
const PART_LEN: usize = 100;
const STEPS: u64 = 5;

type Parts<'s> = Vec<AnyData<'s, [i64]>>;

/// Makes `x = 0, 1, 2, ...` and `y = 0`, spread over the scope's ranks, and a total.
fn problem<'s>(s: impl Submit<'s>) -> ([Parts<'s>; 2], AnyData<'s, i64>) {
    let vector = || Vec::from_iter((0..PARTS).map(|k| s.scratch_on::<i64>(k % s.size(), PART_LEN)));
    let x = vector();
    for (part, first) in x.iter().zip((0..).step_by(PART_LEN)) {
        s.submit(part.write(), move |part| part.iter_mut().zip(first..).for_each(|(x, i)| *x = i));
    }
    ([x, vector()], s.own_default_on::<i64>(0))
}

fn run<'s>(s: impl Submit<'s>) -> Result<i64, Error> {
    let ([x, y], total) = problem(s);
    (0..STEPS).for_each(|_| advance(s, &x, &y, total));
    s.inspect(total, |total| *total)
}

fn record_and_replay<'s>(s: impl Submit<'s>) -> Result<i64, Error> {
    let ([x, y], total) = problem(s);
    s.replay(&s.record(|r| advance(r, &x, &y, total)), STEPS);
    s.inspect(total, |total| *total)
}

fn main() -> Result<(), Error> {
    let squares: i64 = (0..(PARTS * PART_LEN) as i64).map(|x| x * x).sum();
    let expected: i64 = (1..=STEPS as i64).map(|step| (step - 3).pow(2) * squares).sum();

    let rt = Runtime::new()?;
    let world = rt.world()?;
    assert_eq!(rt.scope(|s| run(s))??, expected, "local");
    assert_eq!(world.scope(|s| run(s))??, expected, "shared");
    assert_eq!(run(&rt.owned_scope()?)?, expected, "owned");
    assert_eq!(rt.scope(|s| record_and_replay(s))??, expected, "recorded");
    assert_eq!(record_and_replay(&world.owned_scope()?)?, expected, "shared, owned and recorded");
    println!("rank {} of {}: {expected} in every kind of scope", world.rank(), world.size());
    Ok(())
}

#[test]
fn gives_the_right_answer() {
    main().unwrap();
}

#[test]
fn gives_it_on_three_ranks_too() {
    neardag_tests::job::on_ranks(3, |_| main().unwrap());
}
