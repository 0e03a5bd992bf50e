//! Makes a whole matrix of the triangle that a file stores.

use num_complex::Complex;

use crate::shape::{Add, Shape};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Symmetry {
    General,
    Symmetric,
    Skew,
    Hermitian,
}

/// Adds the mirror image of each entry, and holds the entries to the declared symmetry.
pub(crate) struct Mirror {
    pub(crate) symmetry: Symmetry,
    /// Whether the stored triangle is the lower one, or `None` before the first entry off the
    /// diagonal.
    lower: Option<bool>,
}

impl Mirror {
    pub(crate) fn new(symmetry: Symmetry, shape: Shape) -> Result<Self, String> {
        if symmetry != Symmetry::General && shape.rows != shape.cols {
            return Err(format!("a symmetric matrix cannot be {} x {}", shape.rows, shape.cols));
        }
        Ok(Self { symmetry, lower: None })
    }

    /// Gives `add` an entry, and then its mirror image if it has one.
    pub(crate) fn add(
        &mut self,
        row: usize,
        col: usize,
        value: Complex<f64>,
        add: &mut Add,
    ) -> Result<(), String> {
        let image = match self.symmetry {
            Symmetry::Skew if row == col && value != Complex::ZERO => {
                return Err(format!(
                    "the diagonal has {} in row {}, but that of a skew-symmetric matrix is zero",
                    if value.im == 0.0 { value.re.to_string() } else { value.to_string() },
                    row + 1
                ));
            }
            _ if row == col => None,
            Symmetry::General => None,
            Symmetry::Symmetric => Some(value),
            Symmetry::Skew => Some(-value),
            Symmetry::Hermitian => Some(value.conj()),
        };
        add(row, col, value);
        if let Some(image) = image {
            // With both triangles present, mirroring would silently double the entries.
            if *self.lower.get_or_insert(row > col) != (row > col) {
                return Err("the file has entries on both sides of the diagonal, but a symmetric \
                            one stores one triangle; if it holds the whole matrix, call it \
                            \"general\" in Matrix Market, or type U in Harwell-Boeing"
                    .into());
            }
            add(col, row, image);
        }
        Ok(())
    }
}
