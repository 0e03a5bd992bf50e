//! Makes the data that many ranks share.

use std::ffi::{c_char, c_int, c_void};

use neardag::Submit;
use neardag::internal::is_waiting;

use crate::array::neardag_array;
use crate::collection::{Collection, Contents};
use crate::datum::{Datum, Form};
use crate::enter::{declare_in_scope, innermost, with_scope};
use crate::lines::GivenLine;
use crate::object::{ObjectType, neardag_object_type};
use crate::state::ScopeState;
use crate::status::NEARDAG_OK;
use crate::status::{Result, misuse, store_result, text};
use crate::table::{Entry, Region};
use crate::types::{neardag_data, neardag_scope};

/// Shared data, each with a key and an owner.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct neardag_collection {
    /// Private.
    pub id: u64,
}

/// Gives the rank that owns a key.
pub type neardag_owner_of = Option<unsafe extern "C" fn(key: u64, context: *mut c_void) -> c_int>;
/// Gives the size of a key's datum.
pub type neardag_bytes_of = Option<unsafe extern "C" fn(key: u64, context: *mut c_void) -> usize>;
/// Sets the `element_bytes` and the `extents` of a key's array. The extents start as ones.
pub type neardag_shape_of =
    Option<unsafe extern "C" fn(key: u64, shape: *mut neardag_array, context: *mut c_void)>;

const NO_FUNCTION: &str = "a collection's function is NULL";

unsafe fn collect(
    s: &ScopeState,
    name: *const c_char,
    owner: neardag_owner_of,
    contents: Option<Contents>,
    context: *mut c_void,
) -> Result<neardag_collection> {
    let (owner, contents) = owner.zip(contents).ok_or_else(|| misuse(NO_FUNCTION))?;
    // SAFETY: F1.
    let name = unsafe { text(name) }.to_string();
    let data = s.any.collection(&name, matches!(contents, Contents::Objects(_)));
    let data = data.ok_or_else(|| {
        misuse("this needs a scope from neardag_run_shared or neardag_begin_shared")
    })?;
    // SAFETY: F1.
    let collection = unsafe { Collection::new(data, name, owner, contents, context, s.any.size()) };
    Ok(neardag_collection { id: s.add(Entry::Collection(Box::new(collection))) })
}

/// Makes a collection of data that start as zeros. Every rank must make the same ones in the same order, with functions that
/// always give the same answers. `name` is for messages, and `context` must last until the scope ends.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_collect(
    scope: *mut neardag_scope,
    name: *const c_char,
    owner: neardag_owner_of,
    bytes: neardag_bytes_of,
    context: *mut c_void,
    collection: *mut neardag_collection,
) -> c_int {
    // SAFETY: F1.
    declare_in_scope(scope, "neardag_collect", |s| unsafe {
        store_result(collection, || collect(s, name, owner, bytes.map(Contents::Bytes), context))
    })
}

/// As `neardag_collect`, for matrices or arrays. Each owner can lend a block of a larger array for one. Its elements
/// travel with no gaps, and so have none on another rank.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_collect_arrays(
    scope: *mut neardag_scope,
    name: *const c_char,
    owner: neardag_owner_of,
    shape: neardag_shape_of,
    context: *mut c_void,
    collection: *mut neardag_collection,
) -> c_int {
    // SAFETY: F1.
    declare_in_scope(scope, "neardag_collect_arrays", |s| unsafe {
        store_result(collection, || collect(s, name, owner, shape.map(Contents::Arrays), context))
    })
}

unsafe fn packable_type(of_type: *const neardag_object_type) -> Result<&'static ObjectType> {
    // SAFETY: F1.
    let of_type = unsafe { ObjectType::register(of_type) }?;
    of_type.check_packable().map(|()| of_type)
}

/// As `neardag_collect`, for objects, which start empty.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_collect_objects(
    scope: *mut neardag_scope,
    name: *const c_char,
    owner: neardag_owner_of,
    of_type: *const neardag_object_type,
    context: *mut c_void,
    collection: *mut neardag_collection,
) -> c_int {
    // SAFETY: F1.
    declare_in_scope(scope, "neardag_collect_objects", |s| unsafe {
        store_result(collection, || {
            collect(s, name, owner, Some(Contents::Objects(packable_type(of_type)?)), context)
        })
    })
}

#[inline(always)]
fn look_up(s: &ScopeState, collection: neardag_collection, key: u64) -> Result<neardag_data> {
    match s.table.borrow().get(collection.id)? {
        Entry::Collection(own) => own.with_key(key, |_| neardag_data { id: collection.id, key }),
        _ => Err(misuse("the handle is no collection")),
    }
}

/// Gives the datum of a key, on any rank. This takes no memory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_get(
    scope: *mut neardag_scope,
    collection: neardag_collection,
    key: u64,
    data: *mut neardag_data,
) -> c_int {
    // SAFETY: F1.
    unsafe {
        // Nearly every task of a shared scope is preceded by several of these calls.
        if let Some(s) = innermost(scope).filter(|s| !s.needs_general_path.get() && !data.is_null())
            && !is_waiting(s.local)
            && !s.local.has_failed()
            && let Ok(found) = look_up(s, collection, key)
        {
            GivenLine::take();
            data.write(found);
            return NEARDAG_OK;
        }
        with_scope(scope, "neardag_get", |s| store_result(data, || look_up(s, collection, key)))
    }
}

/// As `neardag_scratch`, for one datum that `rank` owns if the scope is shared. Every rank must call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_scratch_on(
    scope: *mut neardag_scope,
    rank: c_int,
    bytes: usize,
    data: *mut neardag_data,
) -> c_int {
    let make = |s: &ScopeState| {
        Ok(s.add_datum(Datum::new(
            s.any.scratch_bytes_on(s.checked_rank(rank)?, bytes),
            Form::Bytes(bytes),
        )))
    };
    // SAFETY: F1.
    with_scope(scope, "neardag_scratch_on", |s| unsafe { store_result(data, || make(s)) })
}

/// As `neardag_scratch_on`, for an empty object.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_own_on(
    scope: *mut neardag_scope,
    rank: c_int,
    of_type: *const neardag_object_type,
    data: *mut neardag_data,
) -> c_int {
    let make = |s: &ScopeState| {
        // SAFETY: F1.
        let of_type = unsafe { packable_type(of_type) }?;
        Ok(s.add_datum(Datum::new(
            s.any.own_value_on(s.checked_rank(rank)?, of_type.kind),
            Form::Object(of_type),
        )))
    };
    // SAFETY: F1.
    with_scope(scope, "neardag_own_on", |s| unsafe { store_result(data, || make(s)) })
}

/// Gives a handle for reading `runs` runs of `bytes` of a shared datum, the first at `start` and each `stride` after the last.
/// An array's bytes are counted as if it had no gaps. Only those runs travel, and a task gets them end to end. The handle lasts
/// until it is discarded; asking for the same runs again, of any key, takes no more memory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_region(
    scope: *mut neardag_scope,
    data: neardag_data,
    start: usize,
    bytes: usize,
    runs: usize,
    stride: usize,
    region: *mut neardag_data,
) -> c_int {
    let make = |s: &ScopeState| {
        let wanted = Region { within: data.id, start, bytes, runs, stride };
        s.table.borrow().read_of(&wanted, data.key)?;
        Ok(neardag_data { id: s.table.borrow_mut().add_region(wanted), key: data.key })
    };
    // SAFETY: F1.
    with_scope(scope, "neardag_region", |s| unsafe { store_result(region, || make(s)) })
}
