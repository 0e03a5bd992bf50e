//! Tournament pivoting: each group of tiles proposes the rows that partial pivoting would choose among
//! its own, and the proposals meet along a tree until one is left.

use std::collections::BTreeMap;

use neardag::AnyData;

use crate::kernels::RowSwaps;
use crate::kernels::view::{View, ViewMut};
use crate::payload::RowPayload;
use crate::site::RowPayloads;
use crate::task::TaskSpec;
use crate::update::critical_priority;
use crate::{Error, Kernels, Scalar, Tiles, tree};

/// Chooses the pivot rows of step `k`, and gives the payload that will hold their swaps.
pub(super) fn choose<'s, T: Scalar>(
    kernels: Kernels<T>,
    a: &Tiles<'s, T>,
    k: usize,
    payloads: RowPayloads<'s, T>,
) -> AnyData<'s, RowPayload<T>> {
    let layout = a.layout;
    // The payload of each group that has proposed rows, by the group's first row of tiles.
    let mut proposals = BTreeMap::new();
    let spec = |i| TaskSpec {
        writes: Vec::new(),
        ..a.spec("tournament", critical_priority(layout.steps(), k), (i, k))
    };
    for tree::TileGroup { rows, is_leaf, .. } in tree::groups(k..a.tile_rows(), a.grid.rows) {
        let own = *proposals
            .entry(rows[0])
            .or_insert_with(|| payloads.get(rows[0], a.owner((rows[0], k))));
        if rows.iter().all(|&i| !a.owns((i, k))) {
            continue;
        }
        if is_leaf {
            a.site.submit_on_tiles(
                TaskSpec { reads: a.column(&rows, k), payloads: vec![own], ..spec(rows[0]) },
                move |mut views| {
                    let tiles: Vec<_> = rows
                        .iter()
                        .zip(views.reads)
                        .map(|(&i, tile)| layout.view((i, k), tile))
                        .collect();
                    *views.payloads[0] = best(
                        kernels,
                        &tiles,
                        rows.iter().flat_map(|&i| layout.rows_of(i)).collect(),
                    );
                },
            );
        } else {
            a.site.submit_on_tiles(
                TaskSpec { payloads: rows.iter().map(|i| proposals[i]).collect(), ..spec(rows[0]) },
                move |mut views| {
                    let all: Vec<_> =
                        views.payloads.iter_mut().map(|payload| std::mem::take(*payload)).collect();
                    let tiles: Vec<_> = all
                        .iter()
                        .map(|payload| View::of(&payload.values, payload.rows.len()))
                        .collect();
                    *views.payloads[0] = best(
                        kernels,
                        &tiles,
                        all.iter().flat_map(|payload| payload.rows.clone()).collect(),
                    );
                },
            );
        }
    }
    if a.owns((k, k)) {
        a.site.submit_on_tiles(
            TaskSpec { payloads: vec![proposals[&k]], ..spec(k) },
            move |mut views| {
                *views.payloads[0] = RowPayload {
                    rows: as_swaps(&views.payloads[0].rows, k * layout.tile),
                    values: Vec::new(),
                };
            },
        );
    }
    proposals[&k]
}

/// The rows that partial pivoting chooses among those of `tiles`, whose numbers are `rows`.
fn best<T: Scalar>(kernels: Kernels<T>, tiles: &[View<'_, T>], rows: Vec<usize>) -> RowPayload<T> {
    let columns = (0..tiles[0].cols).flat_map(|col| tiles.iter().map(move |tile| tile.column(col)));
    let original = columns.collect::<Vec<_>>().concat();
    let swaps =
        kernels.lu(ViewMut::of(&mut original.clone(), rows.len()), RowSwaps::PartialPivoting).swaps;
    let mut order: Vec<_> = (0..rows.len()).collect();
    for (place, &other) in swaps.iter().enumerate() {
        order.swap(place, other);
    }
    order.truncate(swaps.len());
    let values =
        original.chunks(rows.len()).flat_map(|column| order.iter().map(|&row| column[row]));
    RowPayload { values: values.collect(), rows: order.iter().map(|&row| rows[row]).collect() }
}

/// The swaps that bring `rows`, in order, to the row `first` and the rows after it.
fn as_swaps(rows: &[usize], first: usize) -> Vec<usize> {
    let mut swaps: Vec<usize> = Vec::new();
    for &row in rows {
        // An earlier swap may have moved the row.
        let follow = |now, (&other, place)| if now == place { other } else { now };
        swaps.push(swaps.iter().zip(first..).fold(row, follow));
    }
    swaps
}

/// Factors the diagonal tile, once the pivot rows are in it.
pub(super) fn factor_diagonal<T: Scalar>(kernels: Kernels<T>, a: &Tiles<'_, T>, k: usize) {
    let layout = a.layout;
    if a.owns((k, k)) {
        a.site.try_submit_on_tiles(
            a.spec("getrf", critical_priority(layout.steps(), k), (k, k)),
            move |mut views| {
                let tile = layout.view_mut((k, k), views.writes[0]);
                match kernels.lu(tile, RowSwaps::None).zero_pivot {
                    Some(col) => Err(Error::Singular { col: k * layout.tile + col }),
                    None => Ok(()),
                }
            },
        );
    }
}
