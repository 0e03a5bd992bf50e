//! Notices a table that may be something other than the rows of its matrix.

use super::cells::BLANKS;
use super::layout::TableLayout;
use super::row::Row;
use crate::shape::Shape;
use crate::triplet_sizes::{DeclaredSizes, as_index};
use crate::{InputFormat, ReadError};

/// A table with a larger index than this is not taken for triplets: no dense matrix has such an
/// order.
const LARGEST_INDEX: usize = 1 << 24;

/// The share of its rows and columns, in percent, in which a list of triplets has an entry. A matrix
/// that can be solved has one in each. The margin is a guess, for a few empty rows in least squares.
const USED_PERCENT: usize = 90;

/// What the rows of a table have shown.
#[derive(Default)]
pub(super) struct Lookalike {
    /// The first two values, if the first row is two numbers in digits alone.
    first_pair: Option<[usize; 2]>,
    /// What the first row declares, if it is the size line of a list.
    sizes: Option<DeclaredSizes>,
    /// Which of the first four columns have a value that can be no row or column.
    has_non_index: [bool; 4],
    /// Whether a row has shown that the table is no list with its rows and columns first.
    ruled_out: bool,
    rows: Indices,
    cols: Indices,
    /// The first two values of the last row.
    previous: Option<[usize; 2]>,
    /// Whether the index pairs fail to rise strictly when they are ordered by row.
    unsorted_by_row: bool,
    /// Whether the index pairs fail to rise strictly when they are ordered by column.
    unsorted_by_col: bool,
}

/// The set of numbers in one column.
#[derive(Default)]
struct Indices {
    bits: Vec<u64>,
    distinct: usize,
    largest: usize,
}

impl Lookalike {
    pub(super) fn take(&mut self, row: Row) {
        for (found, &value) in self.has_non_index.iter_mut().zip(row.values) {
            *found = *found || as_index(value).is_none();
        }
        if row.index == 0 {
            self.sizes = DeclaredSizes::of(row);
        }
        let index = |col| as_index(*row.values.get(col)?).filter(|&index| index <= LARGEST_INDEX);
        let (Some(i), Some(j)) = (index(0), index(1)) else {
            self.ruled_out = true;
            return;
        };
        if row.index == 0 && row.leading_in_digits == 2 && row.values.len() == 2 {
            self.first_pair = Some([i, j]);
        }
        self.ruled_out |= !matches!(row.values.len(), 3 | 4);
        if self.ruled_out {
            return;
        }
        self.rows.insert(i);
        self.cols.insert(j);
        if let Some([last_i, last_j]) = self.previous.replace([i, j]) {
            self.unsorted_by_row |= [i, j] <= [last_i, last_j];
            self.unsorted_by_col |= [j, i] <= [last_j, last_i];
        }
    }

    /// Refuses a table that could be a list of triplets, or could start with its own sizes.
    pub(super) fn check(&self, layout: &TableLayout, shape: Shape) -> Result<(), ReadError> {
        let line = layout.first_line;
        let holds_indices = |col: usize| col < shape.cols && !self.has_non_index[col];
        let named = layout
            .index_columns
            .filter(|&[i, j]| matches!(shape.cols, 3 | 4) && holds_indices(i) && holds_indices(j));
        if named.is_some_and(|columns| columns != [0, 1]) {
            let cause = "by the header above this line, this could be a list of triplets in \
                         another order; if it is, put the row first, then the column, then the value";
            return Err(ReadError::on_line(line, cause).with_possible_formats(&[InputFormat::Csv]));
        }
        if named.is_some() || self.could_be_triplets(shape) {
            let cause = format!(
                "the first two columns look like the rows and columns of a matrix's entries, so \
                 this could be a list of triplets or a {} x {} table",
                shape.rows, shape.cols
            );
            let formats = &[InputFormat::Triplets, InputFormat::Csv];
            return Err(ReadError::on_line(line, cause).with_possible_formats(formats));
        }
        // Programs that write the sizes first separate by blanks; spreadsheets do neither.
        let has_blanks = layout.splitter.separator == BLANKS;
        if has_blanks && shape.rows > 2 && self.first_pair == Some([shape.rows - 1, 2]) {
            let cause = "this line could be the first row, or the sizes of the rows below it; if \
                         it has the sizes, remove it";
            return Err(ReadError::on_line(line, cause).with_possible_formats(&[InputFormat::Csv]));
        }
        Ok(())
    }

    fn could_be_triplets(&self, shape: Shape) -> bool {
        // Small square matrices of small whole numbers are too common to doubt.
        if self.ruled_out || shape.rows <= shape.cols {
            return false;
        }
        if let Some(DeclaredSizes { rows, cols, entries }) = self.sizes
            && entries + 1 == shape.rows
            && [rows, cols] == [self.rows.largest, self.cols.largest]
            && rows.min(cols) > 1
        {
            return true;
        }
        let base = if self.rows.has_zero() || self.cols.has_zero() { 0 } else { 1 };
        let rows = self.rows.largest + 1 - base;
        let cols = self.cols.largest + 1 - base;
        let is_filled = self.rows.distinct * 100 >= rows * USED_PERCENT
            && self.cols.distinct * 100 >= cols * USED_PERCENT;
        // Columns of categories repeat their pairs far more often than an assembled matrix does.
        let has_room = shape.rows <= rows * cols + 1;
        // A table of zeros and ones is doubted only if its pairs are sorted too.
        let is_sorted = !self.unsorted_by_row || !self.unsorted_by_col;
        let is_telling = is_sorted || rows.min(cols) > 2;
        rows.min(cols) > 1 && is_filled && has_room && is_telling
    }
}

impl Indices {
    fn insert(&mut self, index: usize) {
        let word = index / 64;
        let bit = 1 << (index % 64);
        if word >= self.bits.len() {
            self.bits.resize(word + 1, 0);
        }
        self.distinct += usize::from(self.bits[word] & bit == 0);
        self.bits[word] |= bit;
        self.largest = self.largest.max(index);
    }

    fn has_zero(&self) -> bool {
        self.bits.first().is_some_and(|word| word & 1 == 1)
    }
}
