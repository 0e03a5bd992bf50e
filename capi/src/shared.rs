//! Data that many ranks share.

use std::ffi::{c_char, c_int, c_void};

use neardag::{AnyData, Submit};

use crate::collection::{Collection, Region, SharedDatum};
use crate::loans::Intent;
use crate::runtime::UserPointer;
use crate::scope::{ScopeState, neardag_scope, with_scope};
use crate::status::{Result, call_back, misuse, store_result, text};
use crate::table::Entry;
use crate::task::Recorded;
use crate::types::neardag_data;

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

const NOT_SHARED: &str = "this needs a whole shared datum";

impl ScopeState {
    /// The whole shared datum that a handle stands for. Any other handle is an error.
    fn expect_shared(&self, handle: neardag_data) -> Result<SharedDatum> {
        self.shared_datum(handle)?.ok_or_else(|| misuse(NOT_SHARED))
    }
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
    let make = |s: &ScopeState| {
        let (owner, bytes) =
            owner.zip(bytes).ok_or_else(|| misuse("a collection's function is NULL"))?;
        let context = UserPointer(context);
        // SAFETY: F1.
        let name = unsafe { text(name) };
        // SAFETY: F1.
        let owner = s.local.keep(move |key| call_back(|| unsafe { owner(key, context.get()) }));
        // SAFETY: F1.
        let bytes = s.local.keep(move |key| call_back(|| unsafe { bytes(key, context.get()) }));
        let data = s.shared()?.slices(&name, |key| owner(key) as usize, bytes);
        Ok(neardag_collection { id: s.add(Entry::Collection(Collection { data, owner, bytes })) })
    };
    // SAFETY: F1.
    with_scope(scope, "neardag_collect", |s| unsafe { store_result(collection, || make(s)) })
}

/// Gives the datum of a key, on any rank. This takes no memory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_get(
    scope: *mut neardag_scope,
    collection: neardag_collection,
    key: u64,
    data: *mut neardag_data,
) -> c_int {
    let handle = neardag_data { id: collection.id, key };
    let check = |s: &ScopeState| {
        let collection = s.collection(handle.id)?.ok_or_else(|| misuse(NOT_SHARED))?;
        s.check_owner(&collection, key).map(|()| handle)
    };
    // SAFETY: F1.
    with_scope(scope, "neardag_get", |s| unsafe { store_result(data, || check(s)) })
}

/// Makes `memory` that of a shared datum that this rank owns, before any task has used it. It holds the final
/// version when the scope ends.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_lend_shared(
    scope: *mut neardag_scope,
    data: neardag_data,
    memory: *mut c_void,
    bytes: usize,
) -> c_int {
    with_scope(scope, "neardag_lend_shared", |s| {
        let SharedDatum { collection, data: datum, bytes: datum_bytes } = s.expect_shared(data)?;
        let key = data.key;
        if s.any.owner(datum) != s.any.rank() {
            return Err(misuse(format!(
                "the datum of key {key} belongs to rank {}",
                s.any.owner(datum)
            )));
        }
        if bytes != datum_bytes {
            return Err(misuse(format!(
                "{bytes} bytes are lent, but the datum of key {key} has {datum_bytes} bytes"
            )));
        }
        let memory = s.register_loan(memory, bytes, Intent::Write)?;
        // SAFETY: F1 and F2; no other loan overlaps the memory.
        collection.data.lend(data.key, unsafe { &mut *memory });
        Ok(())
    })
}

/// Gives a handle for reading `runs` runs of `bytes` of a shared datum, the first at `start` and each `stride` after the last.
/// Only those travel, and a task gets them end to end. The handle lasts until it is discarded.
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
        let SharedDatum { collection, bytes: whole, .. } = s.expect_shared(data)?;
        let end = runs
            .saturating_sub(1)
            .saturating_mul(stride)
            .saturating_add(start)
            .saturating_add(bytes);
        if end > whole || runs > 1 && stride < bytes {
            return Err(misuse(format!(
                "{runs} runs of {bytes} bytes from {start}, {stride} apart, overlap or leave a datum of {whole}"
            )));
        }
        Ok(neardag_data {
            id: s.add(Entry::Region(collection, Region { start, bytes, runs, stride })),
            key: data.key,
        })
    };
    // SAFETY: F1.
    with_scope(scope, "neardag_region", |s| unsafe { store_result(region, || make(s)) })
}

/// Sends every rank a shared datum, along a tree, ahead of the tasks that read it. Every rank must call it. It can be recorded.
#[unsafe(no_mangle)]
pub extern "C" fn neardag_broadcast(scope: *mut neardag_scope, data: neardag_data) -> c_int {
    with_scope(scope, "neardag_broadcast", |s| {
        let data = AnyData::Shared(s.expect_shared(data)?.data);
        if s.is_recording.get() {
            s.recorded.borrow_mut().push(Recorded::Broadcast(data));
        } else {
            s.any.broadcast(data);
        }
        Ok(())
    })
}

/// Frees the other ranks' copies of a shared datum, each after its last use. Otherwise they stay until it changes.
#[unsafe(no_mangle)]
pub extern "C" fn neardag_release(scope: *mut neardag_scope, data: neardag_data) -> c_int {
    with_scope(scope, "neardag_release", |s| {
        s.any.release(s.expect_shared(data)?.data);
        Ok(())
    })
}
