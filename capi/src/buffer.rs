//! Buffers that are placed on zones.

use std::collections::BTreeMap;
use std::ffi::{c_char, c_int, c_void};
use std::sync::{Arc, Mutex};

use neardag::Buffer;

use crate::runtime::{find, lock};
use crate::status::{Failure, NEARDAG_CONFIG, entry_point, misuse, store_result, text};
use crate::types::neardag_runtime;

/// A buffer, and the bytes from some address to its end.
#[derive(Clone)]
pub(crate) struct Remainder {
    /// Whatever holds a reference keeps the memory, even once the program has freed it.
    pub(crate) buffer: Arc<Buffer<u8>>,
    /// Whatever holds a reference makes `neardag_free` refuse the buffer.
    pub(crate) lent: Arc<()>,
    pub(crate) bytes: usize,
}

/// Every buffer that has not been freed, by its first address.
static BUFFERS: Mutex<BTreeMap<usize, Remainder>> = Mutex::new(BTreeMap::new());

/// The buffer that an address is in, if it is in one.
pub(crate) fn containing(address: usize) -> Option<Remainder> {
    let all = lock(&BUFFERS);
    let (start, whole) = all.range(..=address).next_back()?;
    let bytes = (start + whole.bytes).checked_sub(address).filter(|&bytes| bytes > 0)?;
    Some(Remainder { bytes, ..whole.clone() })
}

/// Allocates zeroed memory, aligned to 128 bytes, which may outlive the runtime. `placement` is NULL
/// for the runtime's own; or `auto`, `deal`, `blocks`, `interleave`, `first-touch`, `high-bandwidth` or `zone:N`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_allocate(
    runtime: *mut neardag_runtime,
    bytes: usize,
    placement: *const c_char,
    memory: *mut *mut c_void,
) -> c_int {
    let allocate = || {
        let rt = find(runtime)?;
        // SAFETY: F1.
        let placement = unsafe { text(placement) };
        // Even an empty buffer needs an address of its own, to be freed by.
        let bytes = bytes.max(1);
        let mut buffer = match &*placement {
            "" => rt.buffer::<u8>(bytes),
            name => rt.buffer_placed(
                bytes,
                name.parse().map_err(|cause| Failure::new(NEARDAG_CONFIG, cause))?,
            ),
        }?;
        let start = buffer.as_mut_ptr();
        lock(&BUFFERS).insert(
            start.addr(),
            Remainder { buffer: Arc::new(buffer), lent: Arc::default(), bytes },
        );
        Ok(start.cast())
    };
    // SAFETY: F1.
    entry_point(|| unsafe { store_result(memory, allocate) })
}

/// Frees what `neardag_allocate` gave, unless it is lent to a scope. Memory that has been discarded is
/// freed after its last task. NULL is ignored.
#[unsafe(no_mangle)]
pub extern "C" fn neardag_free(memory: *mut c_void) -> c_int {
    entry_point(|| {
        let mut all = lock(&BUFFERS);
        match all.get(&memory.addr()).map(|whole| Arc::strong_count(&whole.lent)) {
            None if memory.is_null() => {}
            None => {
                return Err(misuse("this memory is not from neardag_allocate, or has been freed"));
            }
            // An empty tree keeps its root, which leak checkers would report.
            Some(1) if all.len() == 1 => *all = BTreeMap::new(),
            Some(1) => drop(all.remove(&memory.addr())),
            Some(_) => return Err(misuse("memory cannot be freed while it is lent to a scope")),
        }
        Ok(())
    })
}
