//! Data that many ranks share.

use std::ffi::{c_char, c_int, c_void};

use neardag::ranks::{self, Shared, SharedRead, SharedScope};

use crate::data::neardag_data;
use crate::runtime::Context;
use crate::scope::{Scope, neardag_scope, within};
use crate::status::{Result, call_back, give, misuse, text};
use crate::table::Entry;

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

#[derive(Clone, Copy)]
pub(crate) struct Collection {
    pub(crate) data: ranks::Collection<'static, [u8]>,
    owner: &'static (dyn Fn(u64) -> c_int + Sync),
    bytes: &'static (dyn Fn(u64) -> usize + Sync),
}

#[derive(Clone, Copy)]
pub(crate) struct Region {
    start: usize,
    bytes: usize,
    runs: usize,
    stride: usize,
}

impl Region {
    pub(crate) fn of(self, datum: Shared<'static, [u8]>) -> SharedRead<'static, [u8]> {
        datum.read_runs(self.start..self.start + self.bytes, self.runs, self.stride)
    }
}

type Found = (SharedScope<'static, 'static>, Shared<'static, [u8]>, usize);

impl Scope {
    pub(crate) fn shared(&self) -> Result<SharedScope<'static, 'static>> {
        self.shared.ok_or_else(|| misuse("this needs a scope from neardag_run_shared"))
    }

    /// A whole shared datum and its size; or `None` for any other handle.
    pub(crate) fn shared_datum(&self, handle: neardag_data) -> Result<Option<Found>> {
        let Entry::Collection(collection) = *self.table.borrow().get(handle.id)? else {
            return Ok(None);
        };
        let shared = self.shared()?;
        let owner = (collection.owner)(handle.key);
        if !(0..shared.size() as c_int).contains(&owner) {
            return Err(misuse(format!(
                "key {} is given to rank {owner}, of {}",
                handle.key,
                shared.size()
            )));
        }
        Ok(Some((shared, collection.data.get(handle.key), (collection.bytes)(handle.key))))
    }

    fn expect_shared(&self, handle: neardag_data) -> Result<Found> {
        self.shared_datum(handle)?.ok_or_else(|| misuse("this needs a whole shared datum"))
    }

    fn collection(&self, handle: neardag_data) -> Result<Collection> {
        self.expect_shared(handle)?;
        let Entry::Collection(collection) = *self.table.borrow().get(handle.id)? else {
            unreachable!("it was just found")
        };
        Ok(collection)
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
    let make = |s: &Scope| {
        let (owner, bytes) =
            owner.zip(bytes).ok_or_else(|| misuse("a collection's function is NULL"))?;
        let context = Context(context);
        // SAFETY: F1.
        let (name, owner, bytes) = unsafe {
            (
                text(name),
                s.local.keep(move |key| call_back(|| owner(key, context.get()))),
                s.local.keep(move |key| call_back(|| bytes(key, context.get()))),
            )
        };
        let data = s.shared()?.slices(&name, |key| owner(key) as usize, bytes);
        Ok(neardag_collection { id: s.add(Entry::Collection(Collection { data, owner, bytes })) })
    };
    // SAFETY: F1.
    within(scope, "neardag_collect", |s| unsafe { give(collection, || make(s)) })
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
    // SAFETY: F1.
    within(scope, "neardag_get", |s| unsafe {
        give(data, || s.expect_shared(handle).map(|_| handle))
    })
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
    within(scope, "neardag_lend_shared", |s| {
        let (scope, datum, datum_bytes) = s.expect_shared(data)?;
        let key = data.key;
        if scope.owner(datum) != scope.rank() {
            return Err(misuse(format!(
                "the datum of key {key} belongs to rank {}",
                scope.owner(datum)
            )));
        }
        if bytes != datum_bytes {
            return Err(misuse(format!(
                "{bytes} bytes are lent, but the datum of key {key} has {datum_bytes} bytes"
            )));
        }
        let collection = s.collection(data)?;
        let memory = s.borrow(memory, bytes, true)?;
        // SAFETY: F1 and F2; no other loan overlaps it.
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
    let make = |s: &Scope| {
        let whole = s.expect_shared(data)?.2;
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
            id: s.add(Entry::Region(s.collection(data)?, Region { start, bytes, runs, stride })),
            key: data.key,
        })
    };
    // SAFETY: F1.
    within(scope, "neardag_region", |s| unsafe { give(region, || make(s)) })
}

/// Frees the other ranks' copies of a shared datum, each after its last use. Otherwise they stay until it changes.
#[unsafe(no_mangle)]
pub extern "C" fn neardag_release(scope: *mut neardag_scope, data: neardag_data) -> c_int {
    within(scope, "neardag_release", |s| {
        s.expect_shared(data).map(|(shared, datum, _)| shared.release(datum))
    })
}
