//! Splits a datum into parts, on which tasks run at the same time.

use std::ffi::c_int;
use std::ops::Range;

use neardag::Submit;
use neardag::internal::untyped::{self, Layout, Shape, Tile, Typed};

use crate::datum::{Cut, Datum, Form, Origin, Place};
use crate::enter::with_scope;
use crate::object::Object;
use crate::shapes;
use crate::state::ScopeState;
use crate::status::{Result, checked_slice, misuse, required};
use crate::types::{neardag_data, neardag_scope};

/// The size of a datum that can be split into ranges of bytes.
fn adjacent_bytes(datum: &Datum) -> Result<usize> {
    match datum.form {
        Form::Bytes(bytes) => Ok(bytes),
        Form::Array { shape, is_packed: true } => Ok(shape.bytes()),
        Form::Array { .. } => Err(misuse(
            "this array may have gaps; split it with neardag_split_matrix or neardag_split_array",
        )),
        Form::Object(_) => Err(misuse("an object cannot be split")),
    }
}

/// Gives the parts of a split their handles, and stores those at `into`.
unsafe fn store_parts(
    s: &ScopeState,
    (handle, whole): (neardag_data, &Datum),
    cut: Cut,
    made: Vec<untyped::Datum<Object>>,
    described: impl Iterator<Item = (Form, Place)>,
    into: *mut [neardag_data],
) {
    let part = |(data, (form, place))| Datum {
        data,
        form,
        origin: Origin::Part(place),
        is_const: whole.is_const,
    };
    let mut table = s.table.borrow_mut();
    let handles = table.add_parts((handle, cut), made.into_iter().zip(described).map(part));
    // SAFETY: F1.
    unsafe {
        into.cast::<neardag_data>()
            .copy_from_nonoverlapping(handles.as_ptr(), handles.len().min(into.len()))
    };
}

/// The part that has some bytes of a `whole` with no gaps.
fn part_of_bytes(whole: Place, bytes: Range<usize>) -> (Form, Place) {
    let layout = Shape::of_bytes(bytes.len()).packed();
    (Form::Bytes(bytes.len()), Place { offset: whole.offset + bytes.start, layout, ..whole })
}

/// Splits a datum into `count` parts of `part_bytes`, of which the last may be shorter. Tasks on
/// different parts run at the same time, and the whole can still be used. For a shared datum every rank must call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_split(
    scope: *mut neardag_scope,
    data: neardag_data,
    part_bytes: usize,
    parts: *mut neardag_data,
    count: usize,
) -> c_int {
    with_scope(scope, "neardag_split", |s| {
        let whole = s.datum(data)?;
        let bytes = adjacent_bytes(&whole)?;
        let parts = checked_slice(parts, count, "the array of parts")?;
        if part_bytes == 0 || bytes.div_ceil(part_bytes) != count {
            return Err(misuse(format!("{bytes} bytes do not make {count} parts of {part_bytes}")));
        }
        let ranges = (0..bytes)
            .step_by(part_bytes)
            .map(|start| start..bytes.min(start.saturating_add(part_bytes)));
        let described = ranges.map(|range| part_of_bytes(whole.place(data), range));
        // SAFETY: F1, and the bytes are adjacent.
        unsafe {
            store_parts(
                s,
                (data, &whole),
                Cut::Every(part_bytes),
                s.any.split_every(whole.data, part_bytes),
                described,
                parts,
            )
        };
        Ok(())
    })
}

/// As `neardag_split`, into two `parts`, of which the first has `first_bytes`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_split_at(
    scope: *mut neardag_scope,
    data: neardag_data,
    first_bytes: usize,
    parts: *mut neardag_data,
) -> c_int {
    with_scope(scope, "neardag_split_at", |s| {
        let whole = s.datum(data)?;
        let bytes = adjacent_bytes(&whole)?;
        let parts = checked_slice(parts, 2, "the array of parts")?;
        if first_bytes > bytes {
            return Err(misuse(format!("{bytes} bytes cannot be split at {first_bytes}")));
        }
        let described = [0..first_bytes, first_bytes..bytes]
            .map(|range| part_of_bytes(whole.place(data), range));
        // SAFETY: F1, and the bytes are adjacent.
        unsafe {
            store_parts(
                s,
                (data, &whole),
                Cut::At(first_bytes),
                s.any.split_in_two(whole.data, first_bytes),
                described.into_iter(),
                parts,
            )
        };
        Ok(())
    })
}

unsafe fn split_into_blocks(
    s: &ScopeState,
    data: neardag_data,
    block: [usize; 3],
    parts: *mut neardag_data,
    count: usize,
) -> Result {
    let whole = s.datum(data)?;
    let Form::Array { shape, is_packed } = whole.form else {
        return Err(misuse(
            "the datum has no shape; lend it as a matrix or an array, or split it with neardag_split",
        ));
    };
    let parts = checked_slice(parts, count, "the array of parts")?;
    if block.contains(&0) || shape.tile_counts(block).iter().product::<usize>() != count {
        return Err(misuse(format!(
            "{:?} elements do not make {count} blocks of {block:?}",
            shape.extents
        )));
    }
    let mut tags = Vec::new();
    if whole.data.is_shared() {
        tags = shape.tiles(block).map(|tile| shapes::tag_of(tile.shape)).collect::<Result<_>>()?;
    }
    let place = whole.place(data);
    let describe = |Tile { corner, shape: own }| {
        let is_packed = is_packed && Layout { shape: own, ..shape.packed() }.is_contiguous();
        let offset = place.offset + place.layout.offset_of(corner);
        (
            Form::Array { shape: own, is_packed },
            Place { offset, layout: Layout { shape: own, ..place.layout }, ..place },
        )
    };
    // SAFETY: F1; the datum has that shape, and no shape's tag is zero.
    unsafe {
        let made = s.any.split_tiles(whole.data, shape, block, &tags);
        store_parts(
            s,
            (data, &whole),
            Cut::Blocks(block),
            made,
            shape.tiles(block).map(describe),
            parts,
        );
    }
    Ok(())
}

/// As `neardag_split`, for a matrix, into blocks of `rows` by `cols`. They come column by column, and the last of each row and
/// column may be smaller. Another rank is sent only the block that it reads; but one that writes a block is sent the whole.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_split_matrix(
    scope: *mut neardag_scope,
    data: neardag_data,
    rows: usize,
    cols: usize,
    parts: *mut neardag_data,
    count: usize,
) -> c_int {
    // SAFETY: F1.
    with_scope(scope, "neardag_split_matrix", |s| unsafe {
        split_into_blocks(s, data, [rows, cols, 1], parts, count)
    })
}

/// As `neardag_split_matrix`, into blocks whose three extents are `block`. The first dimension is the fastest.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_split_array(
    scope: *mut neardag_scope,
    data: neardag_data,
    block: *const usize,
    parts: *mut neardag_data,
    count: usize,
) -> c_int {
    // SAFETY: F1.
    with_scope(scope, "neardag_split_array", |s| unsafe {
        split_into_blocks(s, data, *required(block.cast(), "the block")?, parts, count)
    })
}

/// Ends the handles of a datum's parts. A loop that splits in ever new ways needs this, to stay in flat memory.
#[unsafe(no_mangle)]
pub extern "C" fn neardag_unsplit(scope: *mut neardag_scope, data: neardag_data) -> c_int {
    with_scope(scope, "neardag_unsplit", |s| {
        // A shared datum's splits end only with it.
        if let Typed::Bytes(whole) = s.datum(data)?.data.typed()
            && let Some(whole) = whole.local()
        {
            s.any.unsplit(whole);
        }
        s.table.borrow_mut().remove_parts(data);
        Ok(())
    })
}
