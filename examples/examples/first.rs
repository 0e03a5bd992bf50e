//! Tasks in order, with their dependencies inferred from what they read and write.
#![forbid(unsafe_code)]

fn main() -> Result<(), neardag::Error> {
    let rt = neardag::Runtime::new()?;
    let (mut x, mut y) = (rt.buffer::<f64>(1 << 20)?, rt.buffer::<f64>(1 << 20)?);
    let mut dot = 0.0;
    rt.scope(|s| {
        let (x, y, dot) = (s.lend(&mut x[..]), s.lend(&mut y[..]), s.lend(&mut dot));
        // These two run at the same time, and the third waits for both.
        s.submit(x.write(), |x| x.fill(2.0));
        s.submit(y.write(), |y| y.fill(0.5));
        s.submit((x.read(), y.read(), dot.write()), |(x, y, dot)| {
            *dot = x.iter().zip(y).map(|(x, y)| x * y).sum();
        });
    })?;
    assert_eq!(dot, 1_048_576.0);
    println!("x · y = {dot}");
    Ok(())
}

#[test]
fn gives_the_right_answer() {
    main().unwrap();
}
