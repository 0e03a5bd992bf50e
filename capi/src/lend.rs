//! Lends the program's memory to a scope.

use std::ffi::{c_int, c_void};
use std::sync::Arc;

use neardag::Submit;
use neardag::internal::untyped::{Footprint, Lent};

use crate::array::neardag_array;
use crate::datum::{Datum, Form, Origin, with_typed};
use crate::enter::{claim, with_scope};
use crate::loans::{Guard, Intent, Loan};
use crate::runtime::lock;
use crate::state::ScopeState;
use crate::status::{Result, checked_slice, misuse, required, store_result};
use crate::types::{neardag_data, neardag_scope};

fn lent_bytes(memory: *const c_void, bytes: usize) -> Result<Lent> {
    checked_slice(memory.cast::<u8>(), bytes, "the memory").map(Lent::Bytes)
}

fn lent_array(array: &neardag_array) -> Result<Lent> {
    array.descriptor().map(Lent::Array)
}

/// Checks a loan as the borrow checker would, and records it.
fn register(s: &ScopeState, lent: Lent, intent: Intent) -> Result<(Loan, Arc<Guard>)> {
    let footprint = match &lent {
        Lent::Bytes(bytes) => Footprint::of_bytes(bytes.addr(), bytes.len()),
        Lent::Array(descriptor) => descriptor.footprint(),
    };
    let loan = Loan { footprint, intent };
    claim(s, &loan)?;
    Ok((loan, lock(&s.loans).add(loan)?))
}

/// The body of the exported function `name`, which lends what `describe` gives as a local datum.
unsafe fn lend(
    scope: *mut neardag_scope,
    name: &'static str,
    intent: Intent,
    data: *mut neardag_data,
    describe: &dyn Fn() -> Result<Lent>,
) -> c_int {
    let add = |s: &ScopeState| {
        let lent = describe()?;
        let (loan, guard) = register(s, lent, intent)?;
        let form = match lent {
            Lent::Bytes(bytes) => Form::Bytes(bytes.len()),
            Lent::Array(array) => {
                Form::Array { shape: array.layout.shape, is_packed: array.layout.is_contiguous() }
            }
        };
        // SAFETY: F1; no loan overlaps the memory unless both only read it, and the table gives a const loan only reads.
        let data = unsafe { s.any.lend_untyped(lent, guard) };
        Ok(s.add_datum(Datum {
            data,
            form,
            origin: Origin::Lent(loan),
            is_const: intent == Intent::Read,
        }))
    };
    // SAFETY: F1.
    with_scope(scope, name, |s| unsafe { store_result(data, || add(s)) })
}

/// Lends memory to the scope's tasks. Until the scope ends or the datum is taken back, the program must not touch it,
/// except as `neardag_acquire` and `neardag_wait_all` allow; nor lend it to a scope that another thread runs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_lend(
    scope: *mut neardag_scope,
    memory: *mut c_void,
    bytes: usize,
    data: *mut neardag_data,
) -> c_int {
    // SAFETY: F1.
    unsafe { lend(scope, "neardag_lend", Intent::Write, data, &|| lent_bytes(memory, bytes)) }
}

/// Lends memory that tasks can only read. Such loans may overlap.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_lend_const(
    scope: *mut neardag_scope,
    memory: *const c_void,
    bytes: usize,
    data: *mut neardag_data,
) -> c_int {
    // SAFETY: F1.
    unsafe { lend(scope, "neardag_lend_const", Intent::Read, data, &|| lent_bytes(memory, bytes)) }
}

/// As `neardag_lend`, for a block of a column-major matrix whose leading dimension is `ld` elements. Only the block's own
/// elements are lent, so other blocks can be too. A body gets it from `neardag_matrix_of`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_lend_matrix(
    scope: *mut neardag_scope,
    first: *mut c_void,
    rows: usize,
    cols: usize,
    ld: usize,
    element_bytes: usize,
    data: *mut neardag_data,
) -> c_int {
    let describe =
        || lent_array(&neardag_array::of_matrix(first, [rows, cols, ld], element_bytes)?);
    // SAFETY: F1.
    unsafe { lend(scope, "neardag_lend_matrix", Intent::Write, data, &describe) }
}

/// As `neardag_lend_matrix`, for any block of an array of up to three dimensions. A body gets it from `neardag_array_of`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_lend_array(
    scope: *mut neardag_scope,
    array: *const neardag_array,
    data: *mut neardag_data,
) -> c_int {
    // SAFETY: F1.
    unsafe {
        lend(scope, "neardag_lend_array", Intent::Write, data, &|| {
            lent_array(required(array, "the array")?)
        })
    }
}

/// As `neardag_lend_array`, for a block that tasks can only read.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_lend_const_array(
    scope: *mut neardag_scope,
    array: *const neardag_array,
    data: *mut neardag_data,
) -> c_int {
    // SAFETY: F1.
    unsafe {
        lend(scope, "neardag_lend_const_array", Intent::Read, data, &|| {
            lent_array(required(array, "the array")?)
        })
    }
}

/// The body of the exported function `name`, which lends what `describe` gives for a shared datum of some form.
unsafe fn lend_shared(
    scope: *mut neardag_scope,
    name: &'static str,
    data: neardag_data,
    describe: &dyn Fn(Form) -> Result<Lent>,
) -> c_int {
    with_scope(scope, name, |s| {
        let datum = s.shared_datum(data)?;
        let name = || s.any.name_of_shared(datum.data);
        if matches!(datum.origin, Origin::Part(_)) || matches!(datum.form, Form::Object(_)) {
            return Err(misuse("this needs a whole shared datum that is no object"));
        }
        let owner = with_typed!(datum.data, |handle| s.any.owner(handle));
        if owner != s.any.rank() {
            return Err(misuse(format!("{} belongs to rank {owner}", name())));
        }
        let own = datum.form.shape();
        let lent = describe(datum.form)?;
        match (lent, datum.form) {
            (Lent::Bytes(bytes), _) if bytes.len() != own.bytes() => {
                return Err(misuse(format!(
                    "{} bytes are lent, but {} has {} bytes",
                    bytes.len(),
                    name(),
                    own.bytes()
                )));
            }
            (Lent::Array(_), Form::Bytes(_)) => return Err(misuse(NO_SHAPE)),
            (Lent::Array(array), _) if array.layout.shape != own => {
                let given = array.layout.shape;
                return Err(misuse(format!(
                    "{:?} elements of {} bytes are lent, but {} has {:?} of {}",
                    given.extents,
                    given.element_bytes,
                    name(),
                    own.extents,
                    own.element_bytes
                )));
            }
            _ => {}
        }
        let (loan, guard) = register(s, lent, Intent::Write)?;
        s.shared_loans.borrow_mut().insert(data, loan);
        // SAFETY: F1; no other loan overlaps the memory, and an array goes only to a datum of its shape.
        unsafe { s.any.lend_shared_untyped(datum.data, lent, guard) };
        Ok(())
    })
}

const NO_SHAPE: &str = "the datum has no shape; make its collection with neardag_collect_arrays";

/// Makes `memory` that of a shared datum that this rank owns, before any task has used it. It holds the final
/// version when the scope ends.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_lend_shared(
    scope: *mut neardag_scope,
    data: neardag_data,
    memory: *mut c_void,
    bytes: usize,
) -> c_int {
    // SAFETY: F1.
    unsafe { lend_shared(scope, "neardag_lend_shared", data, &|_| lent_bytes(memory, bytes)) }
}

/// As `neardag_lend_shared`, for a block of a column-major matrix whose leading dimension is `ld` elements. The datum's
/// collection gives the block's shape.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_lend_shared_matrix(
    scope: *mut neardag_scope,
    data: neardag_data,
    first: *mut c_void,
    ld: usize,
) -> c_int {
    let describe = |form| {
        let Form::Array { shape, .. } = form else { return Err(misuse(NO_SHAPE)) };
        lent_array(&neardag_array::of_matrix(
            first,
            [shape.extents[0], shape.extents[1], ld],
            shape.element_bytes,
        )?)
    };
    // SAFETY: F1.
    unsafe { lend_shared(scope, "neardag_lend_shared_matrix", data, &describe) }
}

/// As `neardag_lend_shared`, for any block of an array. It must have the shape that the datum's collection gives.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_lend_shared_array(
    scope: *mut neardag_scope,
    data: neardag_data,
    array: *const neardag_array,
) -> c_int {
    // SAFETY: F1.
    unsafe {
        lend_shared(scope, "neardag_lend_shared_array", data, &|_| {
            lent_array(required(array, "the array")?)
        })
    }
}
