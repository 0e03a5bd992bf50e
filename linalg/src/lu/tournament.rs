//! Tournament pivoting: each group of tiles proposes the rows that partial pivoting would choose among
//! its own, and the proposals meet along a tree until one is left.

use std::collections::BTreeMap;

use crate::kernels::view::{View, ViewMut};
use crate::parcel::Parcel;
use crate::site::{Handle, Job, Parcels};
use crate::update::priority;
use crate::{Error, Kernels, Scalar, Tiles, tree};

/// Chooses the pivot rows of step `k`, and gives the parcel that will hold their swaps.
pub(super) fn choose<'s, T: Scalar>(
    kernels: Kernels<T>,
    a: &Tiles<'s, T>,
    k: usize,
    parcels: Parcels<'s, T>,
) -> Handle<'s, Parcel<T>> {
    let layout = a.layout;
    let mut proposals = BTreeMap::new();
    let job = |i| Job {
        writes: Vec::new(),
        ..a.job("tournament", priority(layout.steps(), k, true), (i, k))
    };
    for tree::Group { rows, is_leaf, .. } in tree::groups(k..a.tile_rows(), a.grid.rows) {
        let own = *proposals
            .entry(rows[0])
            .or_insert_with(|| parcels.get(rows[0], a.owner((rows[0], k))));
        if rows.iter().all(|&i| !a.owns((i, k))) {
            continue;
        }
        if is_leaf {
            a.site.submit(
                Job { reads: a.column(&rows, k), parcels: vec![own], ..job(rows[0]) },
                move |mut views| {
                    let tiles: Vec<_> = rows
                        .iter()
                        .zip(views.reads)
                        .map(|(&i, tile)| layout.view((i, k), tile))
                        .collect();
                    *views.parcels[0] = best(
                        kernels,
                        &tiles,
                        rows.iter().flat_map(|&i| layout.rows_of(i)).collect(),
                    );
                },
            );
        } else {
            a.site.submit(
                Job { parcels: rows.iter().map(|i| proposals[i]).collect(), ..job(rows[0]) },
                move |mut views| {
                    let all: Vec<_> =
                        views.parcels.iter_mut().map(|parcel| std::mem::take(*parcel)).collect();
                    let tiles: Vec<_> = all
                        .iter()
                        .map(|parcel| View::of(&parcel.values, parcel.rows.len()))
                        .collect();
                    *views.parcels[0] = best(
                        kernels,
                        &tiles,
                        all.iter().flat_map(|parcel| parcel.rows.clone()).collect(),
                    );
                },
            );
        }
    }
    if a.owns((k, k)) {
        a.site.submit(Job { parcels: vec![proposals[&k]], ..job(k) }, move |mut views| {
            *views.parcels[0] = Parcel {
                rows: as_swaps(&views.parcels[0].rows, k * layout.tile),
                values: Vec::new(),
            };
        });
    }
    proposals[&k]
}

/// The rows that partial pivoting chooses among those of `tiles`, whose numbers are `rows`.
fn best<T: Scalar>(kernels: Kernels<T>, tiles: &[View<'_, T>], rows: Vec<usize>) -> Parcel<T> {
    let columns = (0..tiles[0].cols).flat_map(|col| tiles.iter().map(move |tile| tile.column(col)));
    let original = columns.collect::<Vec<_>>().concat();
    let (swaps, _) = kernels.lu(ViewMut::of(&mut original.clone(), rows.len()), true);
    let mut order: Vec<_> = (0..rows.len()).collect();
    swaps.iter().enumerate().for_each(|(place, &other)| order.swap(place, other));
    order.truncate(swaps.len());
    let values =
        original.chunks(rows.len()).flat_map(|column| order.iter().map(|&row| column[row]));
    Parcel { values: values.collect(), rows: order.iter().map(|&row| rows[row]).collect() }
}

/// The swaps that bring `rows` to `first` and those after it.
fn as_swaps(rows: &[usize], first: usize) -> Vec<usize> {
    let mut swaps: Vec<usize> = Vec::new();
    for &row in rows {
        let follow = |now, (&other, place)| if now == place { other } else { now };
        swaps.push(swaps.iter().zip(first..).fold(row, follow));
    }
    swaps
}

/// Factors the diagonal tile, once the pivot rows are in it.
pub(super) fn factor_diagonal<T: Scalar>(kernels: Kernels<T>, a: &Tiles<'_, T>, k: usize) {
    let layout = a.layout;
    if a.owns((k, k)) {
        a.site.try_submit(
            a.job("getrf", priority(layout.steps(), k, true), (k, k)),
            move |mut views| {
                let (_, zero) = kernels.lu(layout.view_mut((k, k), views.writes[0]), false);
                zero.map_or(Ok(()), |col| Err(Error::Singular { col: k * layout.tile + col }))
            },
        );
    }
}
