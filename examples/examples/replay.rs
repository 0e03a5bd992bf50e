//! Record and replay: smooth a line until it stops changing.
#![forbid(unsafe_code)]

const PARTS: usize = 8;
const PART: usize = 8;

fn main() -> Result<(), neardag::Error> {
    let rt = neardag::Runtime::new()?;
    let mut line = [0.0_f64; PARTS * PART];
    let mut change = 0.0_f64;
    let sweeps = rt.scope(|s| {
        let rows = [s.lend(&mut line[..]), s.scratch(PARTS * PART)].map(|row| s.split(row, PART));
        let change = s.lend(&mut change);
        let largest = s.reduction(change, || 0.0, |a, b| *a = a.max(*b));
        let two_sweeps = s.record(|r| {
            r.submit(change.write(), |change, _| *change = 0.0);
            for (old, new) in [(&rows[0], &rows[1]), (&rows[1], &rows[0])] {
                for p in 0..PARTS {
                    let sides =
                        [p.wrapping_sub(1), p + 1].map(|q| old.get(q).map(|part| part.read()));
                    let accesses = (sides, old[p].read(), new[p].write(), largest.reduce());
                    r.submit(accesses, |([left, right], old, new, largest), _| {
                        // The ends are held at 0 and 1.
                        let left = left.map_or(0.0, |l| l[PART - 1]);
                        let right = right.map_or(1.0, |r| r[0]);
                        for i in 0..PART {
                            let before = old.get(i.wrapping_sub(1)).unwrap_or(&left);
                            new[i] = (before + old.get(i + 1).unwrap_or(&right)) / 2.0;
                            *largest = largest.max((new[i] - old[i]).abs());
                        }
                    });
                }
            }
        });
        loop {
            s.replay(&two_sweeps, 100);
            if s.inspect(change, |&change| change < 1e-10)? {
                return Ok(2 * two_sweeps.iterations());
            }
        }
    })??;
    let straight = |i: usize| (i + 1) as f64 / (PARTS * PART + 1) as f64;
    assert!(line.iter().enumerate().all(|(i, y)| (y - straight(i)).abs() < 1e-6));
    println!("a straight line after {sweeps} sweeps");
    Ok(())
}

#[test]
fn gives_the_right_answer() {
    main().unwrap();
}
