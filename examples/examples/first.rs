//! Tasks in order, with their dependencies inferred from what they read and write.

fn main() -> Result<(), neardag::Error> {
    let rt = neardag::Runtime::new()?;
    let mut x = vec![0.0; 1000];
    let mut y = vec![0.0; 1000];
    let mut dot = 0.0;
    rt.scope(|s| {
        let x = s.lend(&mut x[..]);
        let y = s.lend(&mut y[..]);
        let dot = s.lend(&mut dot);
        // The first two tasks run at the same time, and the third waits for both.
        s.submit(x.write(), |x| x.fill(2.0));
        s.submit(y.write(), |y| y.fill(0.5));
        s.submit((x.read(), y.read(), dot.write()), |(x, y, dot)| {
            *dot = x.iter().zip(y).map(|(x, y)| x * y).sum();
        });
    })?;
    assert_eq!(dot, (0..1000).map(|_| 2.0 * 0.5).sum::<f64>());
    Ok(())
}

#[test]
fn gives_the_right_answer() {
    main().unwrap();
}
