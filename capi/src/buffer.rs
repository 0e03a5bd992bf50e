//! Buffers that are placed on zones.

use std::collections::BTreeMap;
use std::ffi::{c_char, c_int, c_void};
use std::sync::{Arc, Mutex};

use neardag::Buffer;

use crate::runtime::{find, lock, neardag_runtime};
use crate::status::{Failure, NEARDAG_CONFIG, give, guard, misuse, text};

/// A number of bytes, and their buffer.
type Held = (usize, Arc<Buffer<u8>>);

/// By address. A scope that has been lent some of one holds it too.
static BUFFERS: Mutex<BTreeMap<usize, Held>> = Mutex::new(BTreeMap::new());

/// The buffer that an address is in, if it is in one, and how many bytes are left there.
pub(crate) fn around(address: usize) -> Option<Held> {
    let all = lock(&BUFFERS);
    let (start, (bytes, buffer)) = all.range(..=address).next_back()?;
    (address < start + bytes).then(|| (start + bytes - address, Arc::clone(buffer)))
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
        // SAFETY: F1.
        let rt = find(runtime)?;
        let placement = unsafe { text(placement) };
        let bytes = bytes.max(1);
        let mut buffer = match &*placement {
            "" => rt.buffer::<u8>(bytes),
            name => rt.buffer_placed(
                bytes,
                name.parse().map_err(|cause| Failure::new(NEARDAG_CONFIG, cause))?,
            ),
        }?;
        let start = buffer.as_mut_ptr();
        lock(&BUFFERS).insert(start.addr(), (bytes, Arc::new(buffer)));
        Ok(start.cast())
    };
    // SAFETY: F1.
    guard(|| unsafe { give(memory, allocate) })
}

/// Frees what `neardag_allocate` gave, unless it is lent to a scope. NULL is ignored.
#[unsafe(no_mangle)]
pub extern "C" fn neardag_free(memory: *mut c_void) -> c_int {
    guard(|| {
        let mut all = lock(&BUFFERS);
        match all.get(&memory.addr()).map(|(_, buffer)| Arc::strong_count(buffer)) {
            None if memory.is_null() => {}
            None => {
                return Err(misuse("this memory is not from neardag_allocate, or has been freed"));
            }
            Some(1) if all.len() == 1 => *all = BTreeMap::new(),
            Some(1) => drop(all.remove(&memory.addr())),
            Some(_) => return Err(misuse("memory cannot be freed while it is lent to a scope")),
        }
        Ok(())
    })
}
