//! The data that a scope owns, and the end of any datum.

use std::ffi::{c_int, c_void};
use std::sync::Weak;

use neardag::Submit;
use neardag::internal::untyped::Descriptor;

use crate::array::neardag_array;
use crate::datum::{Datum, Form, Origin, with_typed};
use crate::enter::with_scope;
use crate::loans::Guard;
use crate::object::{Object, ObjectType, neardag_object_type};
use crate::runtime::lock;
use crate::state::ScopeState;
use crate::status::{Failure, NEARDAG_NO_MEMORY, Result, misuse, required, store_result};
use crate::table::{Entry, TypedReduction};
use crate::types::{neardag_data, neardag_scope};

/// A huge page. More would be a mistake for a size.
const LARGEST_ALIGNMENT: usize = 1 << 30;

/// Makes zeroed bytes that the scope owns, and allocates when their first writer starts. They are aligned to 128 bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_scratch(
    scope: *mut neardag_scope,
    bytes: usize,
    data: *mut neardag_data,
) -> c_int {
    // SAFETY: F1.
    with_scope(scope, "neardag_scratch", |s| unsafe {
        store_result(data, || {
            Ok(s.add_datum(Datum::new(s.any.scratch_bytes(bytes, 1), Form::Bytes(bytes))))
        })
    })
}

/// As `neardag_scratch`, at a multiple of `alignment`: a power of two, up to 1 GiB.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_scratch_aligned(
    scope: *mut neardag_scope,
    bytes: usize,
    alignment: usize,
    data: *mut neardag_data,
) -> c_int {
    let make = |s: &ScopeState| {
        if !alignment.is_power_of_two() || alignment > LARGEST_ALIGNMENT {
            return Err(misuse(format!(
                "the alignment must be a power of two up to {LARGEST_ALIGNMENT}, and not {alignment}"
            )));
        }
        Ok(s.add_datum(Datum::new(s.any.scratch_bytes(bytes, alignment), Form::Bytes(bytes))))
    };
    // SAFETY: F1.
    with_scope(scope, "neardag_scratch_aligned", |s| unsafe { store_result(data, || make(s)) })
}

/// As `neardag_scratch`, for an array with no gaps. Only the `element_bytes` and the `extents` of `shape` count.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_scratch_array(
    scope: *mut neardag_scope,
    shape: *const neardag_array,
    data: *mut neardag_data,
) -> c_int {
    // SAFETY: F1.
    with_scope(scope, "neardag_scratch_array", |s| unsafe {
        let shape = required(shape, "the shape")?.shape()?;
        store_result(data, || {
            Ok(s.add_datum(Datum::new(
                s.any.scratch_array(shape),
                Form::Array { shape, is_packed: true },
            )))
        })
    })
}

/// Gives the scope an object, or has it create one if `object` is NULL. The scope measures it after each write, and destroys it
/// as it would free scratch; or at once, if the call is refused for anything but its type. Until its first write, at least
/// `expected_bytes` count against the budget.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_own(
    scope: *mut neardag_scope,
    of_type: *const neardag_object_type,
    object: *mut c_void,
    expected_bytes: u64,
    data: *mut neardag_data,
) -> c_int {
    let given = {
        let _in_library = neardag::internal::SanitizerRegion::in_library();
        // SAFETY: F1.
        unsafe { ObjectType::register(of_type) }.map(|of_type| Object { pointer: object, of_type })
    };
    let own = move |s: &ScopeState| {
        let given = given?;
        let of_type = given.of_type;
        let object = if given.pointer.is_null() { Object::new(of_type) } else { given };
        object.address().map_err(|cause| Failure::new(NEARDAG_NO_MEMORY, cause))?;
        Ok(s.add_datum(Datum::new(s.any.own_value(object, expected_bytes), Form::Object(of_type))))
    };
    // SAFETY: F1.
    with_scope(scope, "neardag_own", move |s| unsafe { store_result(data, move || own(s)) })
}

/// Gives the shape of a datum, a region or a reduction, with no pointer and as if it had no gaps. Bytes have one dimension, and an
/// object is one element.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_shape(
    scope: *mut neardag_scope,
    data: neardag_data,
    shape: *mut neardag_array,
) -> c_int {
    with_scope(scope, "neardag_shape", |s| {
        let layout = s.table.borrow().form(data)?.shape().packed();
        // SAFETY: F1.
        unsafe {
            store_result(shape, || {
                Ok(neardag_array::of(Descriptor { first: std::ptr::null_mut(), layout }))
            })
        }
    })
}

/// Ends a handle. Returns the guard of the memory that was lent for it, if any was.
#[inline(always)]
fn discard(s: &ScopeState, handle: neardag_data) -> Result<Weak<Guard>> {
    // Memory that was lent for a datum which has moved is to hold its final version.
    let home = s.homes.borrow_mut().remove(&handle);
    if let Some(home) = home {
        s.check_not_recording()?;
        s.any.move_untyped(s.datum(handle)?.data, home, false);
    }
    let mut table = s.table.borrow_mut();
    let loan = match table.get(handle.id)? {
        Entry::Datum(Datum { origin: Origin::Part(_), .. }) => {
            return Err(misuse(
                "a part cannot be discarded; discard the whole datum, or unsplit it",
            ));
        }
        Entry::Datum(datum) => {
            let data = datum.data;
            let loan = if let Origin::Lent(loan) = datum.origin { Some(loan) } else { None };
            table.remove(handle.id);
            drop(table);
            with_typed!(data, |data| s.any.discard(data));
            if data.is_shared() { s.shared_loans.borrow_mut().remove(&handle) } else { loan }
        }
        Entry::Collection(_) => {
            // Finding a key's datum calls the program's functions, which F4 forbids under a mutable borrow.
            drop(table);
            s.check_not_recording()?;
            let datum = s.table.borrow().datum(handle)?;
            s.table.borrow_mut().remove_parts(handle);
            with_typed!(datum.data, |data| s.any.discard(data));
            s.shared_loans.borrow_mut().remove(&handle)
        }
        Entry::Region(..) => {
            table.remove_region(handle.id);
            None
        }
        &Entry::Reduction(reduction) => {
            table.remove(handle.id);
            drop(table);
            match reduction.typed {
                TypedReduction::Bytes(reduction) => s.any.discard_reduction(reduction),
                TypedReduction::Object(reduction) => s.any.discard_reduction(reduction),
            }
            None
        }
        _ => return Err(misuse("only a datum, a region or a reduction can be discarded")),
    };
    let Some(loan) = loan else { return Ok(Weak::new()) };
    s.has_ended_a_loan.set(true);
    Ok(lock(&s.loans).end(loan))
}

/// Ends the handle of a whole datum, a region or a reduction, and does not wait. What the scope owns is freed after its last
/// task. Lent memory can be lent again, which waits for its tasks; before it is freed, other than by `neardag_free`, those
/// must have ended. For shared data every rank must call it, and a collection's key then names a new datum.
#[unsafe(no_mangle)]
pub extern "C" fn neardag_discard(scope: *mut neardag_scope, data: neardag_data) -> c_int {
    with_scope(scope, "neardag_discard", |s| discard(s, data).map(drop))
}

/// As `neardag_discard`, but it waits for the tasks on lent memory, even in a scope that has failed. The program can then use or free that.
#[unsafe(no_mangle)]
pub extern "C" fn neardag_take_back(scope: *mut neardag_scope, data: neardag_data) -> c_int {
    with_scope(scope, "neardag_take_back", |s| {
        let guard = discard(s, data)?;
        Ok(s.any.wait_until(&|| guard.strong_count() == 0)?)
    })
}
