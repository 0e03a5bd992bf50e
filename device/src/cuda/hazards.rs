//! Remembers, for each allocation, the marks after its last write and its reads since (G3).
//!
//! There is one table for the process, since a copy between devices uses allocations of two, and all
//! devices share one address space. Callers never give conflicting uses of an allocation at the same
//! time, so it does no harm that asking and noting are separate steps.
#![forbid(unsafe_code)]

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::driver::Context;
use super::lane::Mark;
use crate::backend::{AllocationUse, Handle};

struct Allocation {
    context: Context,
    written: Option<Arc<Mark>>,
    /// At most one for each lane.
    read: Vec<Arc<Mark>>,
}

/// By address.
fn table() -> MutexGuard<'static, FxHashMap<usize, Allocation>> {
    static TABLE: Mutex<FxHashMap<usize, Allocation>> =
        Mutex::new(FxHashMap::with_hasher(FxBuildHasher));
    TABLE.lock().unwrap_or_else(PoisonError::into_inner)
}

fn address(memory: Handle) -> usize {
    memory.0.addr().get()
}

/// Enters an allocation that the driver has just made.
pub(super) fn add(memory: Handle, context: Context) {
    table().insert(address(memory), Allocation { context, written: None, read: Vec::new() });
}

/// Forgets an allocation that is about to go back to the driver.
pub(super) fn remove(memory: Handle) {
    let removed = table().remove(&address(memory));
    // Dropping the last mark of a lane calls the driver, which is better done unlocked.
    drop(removed);
}

pub(super) fn context_of(memory: Handle) -> Option<Context> {
    table().get(&address(memory)).map(|allocation| allocation.context)
}

/// The marks that must be reached before these uses.
pub(super) fn conflicts(uses: &[AllocationUse]) -> Vec<Arc<Mark>> {
    let table = table();
    let mut marks = Vec::new();
    for used in uses {
        let Some(allocation) = table.get(&address(used.memory)) else { continue };
        marks.extend(allocation.written.clone());
        if used.writes {
            marks.extend_from_slice(&allocation.read);
        }
    }
    marks
}

/// Notes that these uses end at `mark`. They must have waited for their [`conflicts`].
pub(super) fn note(uses: &[AllocationUse], mark: &Arc<Mark>) {
    let mut table = table();
    for used in uses {
        let Some(allocation) = table.get_mut(&address(used.memory)) else { continue };
        if used.writes {
            allocation.read.clear();
            allocation.written = Some(Arc::clone(mark));
        } else {
            allocation.read.retain(|earlier| earlier.lane != mark.lane);
            allocation.read.push(Arc::clone(mark));
        }
    }
}
