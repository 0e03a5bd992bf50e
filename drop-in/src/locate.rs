//! Finds this process's part of a call's matrices and pivots, and checks what the arguments alone do not show.

use std::ffi::c_int;

use neardag_linalg::in_place::Storage;

use crate::blacs::Context;
use crate::call::{ArrayLayout, Call, Matrix};
use crate::routine::Routine;

/// Where this process keeps its part of a call's pivots.
pub(crate) struct PivotArray {
    /// The number of pivots in all.
    count: usize,
    /// The number that stands for the matrix's first row.
    pub(crate) first_row: usize,
    /// Each row whose pivot this process has, and the place of that.
    pub(crate) own: Vec<(usize, *mut c_int)>,
}

/// A call's matrices, as this process has them.
pub(crate) struct Located {
    /// The grid, if it has several processes.
    pub(crate) context: Option<Context>,
    pub(crate) storages: Vec<Storage>,
    pub(crate) pivots: PivotArray,
    /// The least length of `getri`'s work array.
    pub(crate) work_len: usize,
}

impl PivotArray {
    /// All the swaps, from zero; or `None` if one is with a row before the matrix.
    pub(crate) unsafe fn read(&self, context: Option<Context>) -> Option<Vec<usize>> {
        let mut all = vec![0; self.count];
        // Each column of a grid has all the pivots, so only the first gives its own.
        if context.is_none_or(|context| context.rank % context.cols == 0) {
            // SAFETY: A1.
            self.own.iter().for_each(|&(row, place)| all[row] = unsafe { place.read() });
        }
        if let Some(context) = context {
            context.add_up(&mut all);
        }
        all.into_iter()
            .map(|other| usize::try_from(other).ok()?.checked_sub(self.first_row))
            .collect()
    }
}

fn pivot_count(call: &Call) -> usize {
    call.matrices[0]
        .filter(|_| !call.pivots.is_null())
        .map_or(0, |matrix| matrix.size.0.min(matrix.size.1))
}

/// Whether `getri` has been given work arrays of these lengths. A query for their lengths has not.
fn has_work(call: &Call, least: [usize; 2]) -> bool {
    call.routine != Routine::Getri
        || call
            .work
            .1
            .into_iter()
            .zip(least)
            .all(|(given, least)| usize::try_from(given).is_ok_and(|given| given >= least))
}

pub(crate) fn locate(call: &Call) -> Option<Located> {
    let storage = |Matrix { size, place, .. }| match place {
        ArrayLayout::Leading(leading) => Some(Storage::column_major(size, leading)),
        ArrayLayout::Described(_) => None,
    };
    let count = pivot_count(call);
    let own = (0..count).map(|row| (row, call.pivots.wrapping_add(row))).collect();
    let storages = call.matrices().map(storage).collect::<Option<_>>()?;
    has_work(call, [count, 0]).then_some(Located {
        context: None,
        storages,
        pivots: PivotArray { count, first_row: 1, own },
        work_len: count,
    })
}

/// Finds where a call's matrices lie on their grid. Gives `None` on every process of the grid, or on none.
pub(crate) fn locate_on_grid(call: &Call) -> Option<Located> {
    let described = |matrix: Matrix| {
        if let ArrayLayout::Described(descriptor) = matrix.place {
            Some((descriptor, matrix.size))
        } else {
            None
        }
    };
    let all: Vec<_> = call.matrices().map(described).collect::<Option<_>>()?;
    let (first, size) = all[0];
    let context = Context::of(first.context)
        .filter(|_| all.iter().all(|own| own.0.context == first.context))?;
    let is_pblas = call.info.is_null();
    let suits_a_solve = all[1..].iter().all(|own| own.0.suits_a_solve_with(first, context.rows));
    let is_aligned = first.suits_a_factorisation() && suits_a_solve;
    if !is_pblas && !is_aligned {
        return None;
    }

    // What follows depends on this process's own arrays.
    let Context { rank, .. } = context;
    let storages: Option<Vec<_>> =
        all.iter().map(|(own, size)| own.storage(*size, context.grid(), rank)).collect();
    let distribution = first.distribution(context.grid());
    let [own_rows, own_cols] = distribution.local_part(rank, size);
    let work_len = own_rows.len() * first.block.1;
    let is_in_order = storages.is_some() && has_work(call, [work_len, own_cols.len()]);
    let several = Some(context).filter(|context| context.rows * context.cols > 1);
    if !several.map_or(is_in_order, |context| context.all(is_in_order)) {
        return None;
    }
    let count = pivot_count(call);
    let own = distribution
        .own_rows(rank, count)
        .zip(own_rows.map(|index| call.pivots.wrapping_add(index)))
        .collect();
    Some(Located {
        context: several,
        storages: storages?,
        pivots: PivotArray { count, first_row: first.start.0 + 1, own },
        work_len,
    })
}
