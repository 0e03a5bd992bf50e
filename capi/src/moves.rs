//! Says where shared data are to be: their copies, and their owners.

use std::ffi::c_int;

use neardag::internal::untyped::Typed;
use neardag::{AnyData, Submit};

use crate::datum::with_typed;
use crate::enter::with_scope;
use crate::object::Object;
use crate::state::ScopeState;
use crate::status::{Result, misuse, slice, store_result};
use crate::types::{NEARDAG_READ, neardag_access, neardag_data, neardag_scope};

/// What `neardag_rebalance` found and did. It is the same on every rank.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct neardag_balance {
    /// How many data have moved.
    pub moved: usize,
    /// The busiest rank's time over the mean of all ranks, as it was measured.
    pub imbalance_before: f64,
    /// The busiest rank's time over the mean, from the measured times but with the data where they are now.
    pub imbalance_after: f64,
    /// Room for later releases, which is set to zeros.
    pub reserved: [u64; 4],
}

/// Sends a datum or a region to one rank, or else to all.
fn send_ahead(s: &ScopeState, data: neardag_data, rank: Option<usize>) -> Result {
    let read = s.table.borrow().access(&neardag_access { data, mode: NEARDAG_READ })?;
    s.now_or_recorded(move |to| to.send_ahead(read, rank));
    Ok(())
}

/// Sends every rank a shared datum or a region, along a tree, ahead of the tasks that read it. Every rank must call it. It can be recorded.
#[unsafe(no_mangle)]
pub extern "C" fn neardag_broadcast(scope: *mut neardag_scope, data: neardag_data) -> c_int {
    with_scope(scope, "neardag_broadcast", |s| send_ahead(s, data, None))
}

/// As `neardag_broadcast`, to one rank.
#[unsafe(no_mangle)]
pub extern "C" fn neardag_copy_to(
    scope: *mut neardag_scope,
    data: neardag_data,
    rank: c_int,
) -> c_int {
    with_scope(scope, "neardag_copy_to", |s| send_ahead(s, data, Some(s.checked_rank(rank)?)))
}

/// Frees the other ranks' copies of a shared datum, each after its last use. Otherwise they stay until it changes.
#[unsafe(no_mangle)]
pub extern "C" fn neardag_release(scope: *mut neardag_scope, data: neardag_data) -> c_int {
    with_scope(scope, "neardag_release", |s| {
        with_typed!(s.shared_datum(data)?.data, |data| s.any.release(data));
        Ok(())
    })
}

/// Gives the rank that owns a datum now. A local datum's is this rank.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_owner(
    scope: *mut neardag_scope,
    data: neardag_data,
    rank: *mut c_int,
) -> c_int {
    let owner =
        |s: &ScopeState| Ok(with_typed!(s.datum(data)?.data, |data| s.any.owner(data)) as c_int);
    // SAFETY: F1.
    with_scope(scope, "neardag_owner", |s| unsafe { store_result(rank, || owner(s)) })
}

fn move_to(s: &ScopeState, data: neardag_data, rank: c_int, is_for_good: bool) -> Result {
    s.check_not_recording()?;
    let datum = s.datum(data)?.data;
    let rank = s.checked_rank(rank)?;
    if is_for_good {
        s.homes.borrow_mut().remove(&data);
    } else {
        let owner = with_typed!(datum, |datum| s.any.owner(datum));
        s.homes.borrow_mut().entry(data).or_insert(owner);
    }
    s.any.move_untyped(datum, rank, is_for_good);
    Ok(())
}

/// Makes `rank` a shared datum's owner, and so the one that runs its writers. It goes back when it is discarded or the scope ends; until then,
/// memory that was lent for it is out of date. Every rank must call it.
#[unsafe(no_mangle)]
pub extern "C" fn neardag_move_to(
    scope: *mut neardag_scope,
    data: neardag_data,
    rank: c_int,
) -> c_int {
    with_scope(scope, "neardag_move_to", |s| move_to(s, data, rank, false))
}

/// As `neardag_move_to`, but the datum does not go back, and the old owner's copy is freed. Memory that was lent for it keeps the version that left.
#[unsafe(no_mangle)]
pub extern "C" fn neardag_move_for_good(
    scope: *mut neardag_scope,
    data: neardag_data,
    rank: c_int,
) -> c_int {
    with_scope(scope, "neardag_move_for_good", |s| move_to(s, data, rank, true))
}

/// A list of data, with the runtime's type for them.
pub(crate) enum TypedList {
    Bytes(Vec<AnyData<'static, neardag::internal::untyped::Strided>>),
    Objects(Vec<AnyData<'static, Object>>),
}

impl TypedList {
    pub(crate) fn of(s: &ScopeState, handles: &[neardag_data]) -> Result<Self> {
        let mut bytes = Vec::new();
        let mut objects = Vec::new();
        for &handle in handles {
            match s.datum(handle)?.data.typed() {
                Typed::Bytes(data) => bytes.push(data),
                Typed::Value(data) => objects.push(data),
            }
        }
        match (bytes.is_empty(), objects.is_empty()) {
            (_, true) => Ok(Self::Bytes(bytes)),
            (true, _) => Ok(Self::Objects(objects)),
            _ => Err(misuse("one list cannot have both objects and other data")),
        }
    }
}

/// Has the time of each task that writes one of `data` added up from now on, for `neardag_rebalance`. Every rank must call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_time_tasks(
    scope: *mut neardag_scope,
    data: *const neardag_data,
    count: usize,
) -> c_int {
    with_scope(scope, "neardag_time_tasks", |s| {
        // SAFETY: F1.
        match TypedList::of(s, unsafe { slice(data, count, "the array of data") }?)? {
            TypedList::Bytes(list) => s.any.time_tasks(&list),
            TypedList::Objects(list) => s.any.time_tasks(&list),
        }
        Ok(())
    })
}

/// Waits for the tasks that write `data`, and moves those for good so that the ranks would have taken equally long. Each rank gets
/// one run of the list. Every rank must call it, with the same list. `balance` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_rebalance(
    scope: *mut neardag_scope,
    data: *const neardag_data,
    count: usize,
    balance: *mut neardag_balance,
) -> c_int {
    with_scope(scope, "neardag_rebalance", |s| {
        s.check_not_recording()?;
        // SAFETY: F1.
        let neardag::Balance { moved, imbalance_before, imbalance_after, .. } =
            match TypedList::of(s, unsafe { slice(data, count, "the array of data") }?)? {
                TypedList::Bytes(list) => s.any.rebalance(&list),
                TypedList::Objects(list) => s.any.rebalance(&list),
            }?;
        if !balance.is_null() {
            // SAFETY: F1.
            unsafe {
                balance.write(neardag_balance {
                    moved: moved.len(),
                    imbalance_before,
                    imbalance_after,
                    reserved: [0; 4],
                })
            };
        }
        Ok(())
    })
}
