//! Routines on a caller's array. LAPACK's own tests, which run through the drop-in libraries, have the usual cases.

use neardag::Runtime;
use neardag_linalg::Op;
use neardag_linalg::in_place::{InPlace, Storage};

#[test]
fn a_pivot_whose_reciprocal_overflows_or_vanishes_spoils_no_unknown() {
    let rt = Runtime::builder().workers(2).build().unwrap();
    let in_place = InPlace::new(&rt).tile(48);
    let order = 100;
    let odd = 60;
    for (pivot, right, expected) in [(1e-310, 1e-310, 1.0), (f64::INFINITY, 1.0, 0.0)] {
        for sides in [1, 3, 50] {
            let mut a = vec![0.0; order * order];
            a.iter_mut().step_by(order + 1).for_each(|value| *value = 4.0);
            a[odd * (order + 1)] = pivot;
            let columns = |at_odd: f64, elsewhere| -> Vec<_> {
                let entry = |index| if index % order == odd { at_odd } else { elsewhere };
                (0..order * sides).map(entry).collect()
            };
            let mut b = columns(right, 1.0);
            let [of_a, of_b] =
                [order, sides].map(|cols| Storage::column_major((order, cols), order));
            let swaps = in_place.lu(&mut of_a.of_mut(&mut a).unwrap()).unwrap().swaps;
            let factors = (Op::Plain, of_a.of(&a).unwrap());
            in_place.lu_solve(factors, &swaps, &mut of_b.of_mut(&mut b).unwrap()).unwrap();
            assert_eq!(b, columns(expected, 0.25), "{pivot} with {sides} sides");
        }
    }
}
