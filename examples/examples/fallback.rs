//! A library's failure, handled in a section: shift a matrix until it is positive definite.
#![forbid(unsafe_code)]

use neardag_linalg::{Backend, Error, Kernels, TiledMatrix, cholesky};

const ORDER: usize = 64;
const TILE: usize = 16;

fn main() -> Result<(), Error> {
    let rt = neardag::Runtime::new()?;
    let mut a = TiledMatrix::zeros(&rt, ORDER, ORDER, TILE)?;
    let kernels = Kernels::new(Backend::Auto, TILE)?;
    let shift = rt.scope(|s| {
        let a = a.lend(s);
        let mut shift = 0.25;
        loop {
            // Minus one everywhere, plus the shift on the diagonal.
            for (i, j) in (0..a.tile_rows()).flat_map(|i| (0..=i).map(move |j| (i, j))) {
                s.recover(a.tile(i, j));
                s.submit(a.tile(i, j).write(), move |tile| {
                    tile.fill(-1.0);
                    tile.iter_mut().step_by(TILE + 1).filter(|_| i == j).for_each(|x| *x += shift);
                });
            }
            match s.section(0, || cholesky(kernels, &a).expect("it is square")).wait() {
                Ok(()) => return Ok(shift),
                Err(error) => match error.downcast_ref() {
                    Some(Error::NotPositiveDefinite { row }) => {
                        println!("shift {shift}: no pivot in row {row}")
                    }
                    _ => return Err(error),
                },
            }
            shift *= 3.0;
        }
    })??;
    // The smallest eigenvalue is the shift less the order.
    assert!(shift > ORDER as f64 && shift / 3.0 < ORDER as f64);
    println!("shift {shift}: factored");
    Ok(())
}

#[test]
fn gives_the_right_answer() {
    main().unwrap();
}
