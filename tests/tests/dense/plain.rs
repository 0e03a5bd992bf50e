//! Whole matrices with plain loops, which share no code with what they judge.

use neardag::ranks::Group;
use neardag_linalg::{Complex, Op, Scalar, TiledMatrix};

pub(crate) type Value = Complex<f64>;

#[derive(Clone)]
pub(crate) struct Plain {
    pub(crate) rows: usize,
    pub(crate) cols: usize,
    values: Vec<Value>,
}

impl Plain {
    pub(crate) fn new(rows: usize, cols: usize, entry: impl Fn(usize, usize) -> Value) -> Self {
        Self {
            rows,
            cols,
            values: (0..rows * cols).map(|at| entry(at % rows, at / rows)).collect(),
        }
    }

    pub(crate) fn identity(order: usize) -> Self {
        Self::new(order, order, |i, j| f64::from(i == j).into())
    }

    /// Every rank's entries.
    pub(crate) fn of<T: Scalar>(group: &Group<'_>, matrix: &TiledMatrix<T>) -> Self {
        let rows = matrix.rows();
        let cols = matrix.cols();
        let mut own = vec![T::default(); rows * cols];
        matrix.to_column_major(&mut own, rows).unwrap();
        let all = group.all_gather(own).unwrap();
        Self::new(rows, cols, |i, j| all.iter().map(|own| own[j * rows + i].to_complex()).sum())
    }

    pub(crate) fn at(&self, i: usize, j: usize) -> Value {
        self.values[j * self.rows + i]
    }

    pub(crate) fn map(&self, entry: impl Fn(usize, usize, Value) -> Value) -> Self {
        Self::new(self.rows, self.cols, |i, j| entry(i, j, self.at(i, j)))
    }

    /// The top left corner, with zeros where `keep` does not hold.
    pub(crate) fn part(
        &self,
        rows: usize,
        cols: usize,
        keep: impl Fn(usize, usize) -> bool,
    ) -> Self {
        Self::new(rows, cols, |i, j| if keep(i, j) { self.at(i, j) } else { 0.0.into() })
    }

    pub(crate) fn op(&self, op: Op) -> Self {
        match op {
            Op::Plain => self.clone(),
            Op::Transposed => Self::new(self.cols, self.rows, |i, j| self.at(j, i)),
            Op::Adjoint => Self::new(self.cols, self.rows, |i, j| self.at(j, i).conj()),
        }
    }

    pub(crate) fn times(&self, other: &Self) -> Self {
        assert_eq!(self.cols, other.rows);
        Self::new(self.rows, other.cols, |i, j| {
            (0..self.cols).map(|k| self.at(i, k) * other.at(k, j)).sum()
        })
    }

    pub(crate) fn sizes(&self) -> impl Iterator<Item = f64> {
        self.values.iter().map(|value| value.norm())
    }

    /// The 1-norm, or NaN if an entry is.
    pub(crate) fn norm(&self) -> f64 {
        let sums = self
            .values
            .chunks(self.rows)
            .map(|column| column.iter().map(|value| value.norm()).sum());
        sums.max_by(f64::total_cmp).unwrap()
    }

    /// Checks LAPACK's ratio `‖self − other‖ / (n ε scale)`, for which its own tests allow 30.
    #[track_caller]
    pub(crate) fn assert_near<T: Scalar>(&self, other: &Self, scale: f64) {
        assert_eq!((self.rows, self.cols), (other.rows, other.cols));
        let error = self.map(|i, j, value| value - other.at(i, j)).norm();
        let ratio = error / (self.rows.max(self.cols) as f64 * T::EPSILON * scale);
        assert!(error == 0.0 || ratio < 10.0, "the ratio is {ratio}");
    }
}
