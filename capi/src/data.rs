//! A scope's own data: loans, scratch, parts and reductions. To the runtime, all are slices of bytes.

use std::borrow::{Borrow, BorrowMut};
use std::ffi::{c_int, c_void};

use neardag::{Data, Submit};

use crate::loans::Intent;
use crate::runtime::UserPointer;
use crate::scope::{ScopeState, Writable, neardag_scope, with_scope};
use crate::status::{Result, call_back, checked_slice, misuse, store_result};
use crate::table::{Entry, PartOf};
use crate::types::neardag_data;

/// Adds `from` to `into`, on any thread. It must be associative and commutative.
pub type neardag_merge = Option<
    unsafe extern "C" fn(
        into: *mut c_void,
        from: *const c_void,
        bytes: usize,
        context: *mut c_void,
    ),
>;

/// A reduction's private copy, aligned for any C type.
#[derive(Clone)]
struct ReductionCopy {
    words: Vec<u128>,
    bytes: usize,
}

impl ReductionCopy {
    /// A copy of `bytes` bytes at `identity`, or zeros if that is null.
    unsafe fn new(identity: *const c_void, bytes: usize) -> Result<Self> {
        let len = bytes.div_ceil(size_of::<u128>());
        let mut words = Vec::<u128>::new();
        words
            .try_reserve_exact(len)
            .map_err(|_| misuse(format!("a reduction cannot have {bytes} bytes")))?;
        words.resize(len, 0);
        if !identity.is_null() {
            let to = words.as_mut_ptr().cast::<u8>();
            // SAFETY: F1; the identity may have padding, so it is copied without being read.
            unsafe { to.copy_from_nonoverlapping(identity.cast(), bytes) };
        }
        Ok(Self { words, bytes })
    }
}

impl Borrow<[u8]> for ReductionCopy {
    fn borrow(&self) -> &[u8] {
        // SAFETY: `new` made the words hold at least `bytes` bytes.
        unsafe { std::slice::from_raw_parts(self.words.as_ptr().cast(), self.bytes) }
    }
}

impl BorrowMut<[u8]> for ReductionCopy {
    fn borrow_mut(&mut self) -> &mut [u8] {
        // SAFETY: `new` made the words hold at least `bytes` bytes.
        unsafe { std::slice::from_raw_parts_mut(self.words.as_mut_ptr().cast(), self.bytes) }
    }
}

/// A datum of this rank's own that tasks can write.
struct LocalDatum {
    data: Data<'static, [u8]>,
    bytes: usize,
    part_of: Option<PartOf>,
}

impl ScopeState {
    /// Gives a local datum a handle.
    fn add_local(
        &self,
        data: Data<'static, [u8]>,
        bytes: usize,
        part_of: Option<PartOf>,
    ) -> neardag_data {
        let id = self.add(Entry::Local { data, bytes, parts: Vec::new(), part_of });
        neardag_data { id, key: 0 }
    }

    /// The local datum that a handle stands for. Any other handle is an error.
    fn local_datum(&self, handle: neardag_data) -> Result<LocalDatum> {
        match *self.table.borrow().get(handle.id)? {
            Entry::Local { data, bytes, part_of, .. } => Ok(LocalDatum { data, bytes, part_of }),
            _ => Err(misuse(
                "this needs a datum from neardag_lend, neardag_scratch or neardag_split",
            )),
        }
    }
}

/// Lends memory to the scope's tasks. Until the scope ends, the program must not touch it, nor lend
/// it to a scope of another thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_lend(
    scope: *mut neardag_scope,
    memory: *mut c_void,
    bytes: usize,
    data: *mut neardag_data,
) -> c_int {
    // SAFETY: F1 and F2; no other loan overlaps the memory.
    with_scope(scope, "neardag_lend", |s| unsafe {
        store_result(data, || {
            Ok(s.add_local(
                s.local.lend(&mut *s.register_loan(memory, bytes, Intent::Write)?),
                bytes,
                None,
            ))
        })
    })
}

/// Lends memory that tasks can only read. Such loans may overlap, so lend its parts in place of splitting it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_lend_const(
    scope: *mut neardag_scope,
    memory: *const c_void,
    bytes: usize,
    data: *mut neardag_data,
) -> c_int {
    // SAFETY: F1 and F2; no loan that can be written overlaps the memory.
    with_scope(scope, "neardag_lend_const", |s| unsafe {
        store_result(data, || {
            let read = s.local.lend_const(&*s.register_loan(memory, bytes, Intent::Read)?);
            Ok(neardag_data { id: s.add(Entry::ReadOnly(read)), key: 0 })
        })
    })
}

/// Makes zeroed bytes that the scope owns, and allocates when their first writer starts.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_scratch(
    scope: *mut neardag_scope,
    bytes: usize,
    data: *mut neardag_data,
) -> c_int {
    // SAFETY: F1.
    with_scope(scope, "neardag_scratch", |s| unsafe {
        store_result(data, || Ok(s.add_local(s.local.scratch(bytes), bytes, None)))
    })
}

/// Splits a datum into `count` parts of `part_bytes`, of which the last may be shorter. Tasks on
/// different parts run at the same time, and the whole can still be used.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_split(
    scope: *mut neardag_scope,
    data: neardag_data,
    part_bytes: usize,
    parts: *mut neardag_data,
    count: usize,
) -> c_int {
    with_scope(scope, "neardag_split", |s| {
        let LocalDatum { data: whole, bytes, part_of } = s.local_datum(data)?;
        let handles = checked_slice(parts, count, "the array of parts")?;
        if part_bytes == 0 || bytes.div_ceil(part_bytes) != count {
            return Err(misuse(format!("{bytes} bytes do not make {count} parts of {part_bytes}")));
        }
        let origin = part_of.unwrap_or(PartOf { root: data.id, offset: 0 });
        for (index, part) in s.local.split(whole, part_bytes).into_iter().enumerate().take(count) {
            let offset = index * part_bytes;
            let part_of = PartOf { offset: origin.offset + offset, ..origin };
            let handle = s.add_local(part, part_bytes.min(bytes - offset), Some(part_of));
            if let Some(parts) = s.table.borrow_mut().parts(data.id) {
                parts.push(handle.id);
            }
            // SAFETY: F1.
            unsafe { handles.cast::<neardag_data>().add(index).write(handle) };
        }
        Ok(())
    })
}

/// Ends the handles of a datum's parts. A loop that splits again and again needs this.
#[unsafe(no_mangle)]
pub extern "C" fn neardag_unsplit(scope: *mut neardag_scope, data: neardag_data) -> c_int {
    with_scope(scope, "neardag_unsplit", |s| {
        s.local.unsplit(s.local_datum(data)?.data);
        s.table.borrow_mut().remove_parts(data.id);
        Ok(())
    })
}

/// Ends the handle of a whole local datum, or of a region. Scratch is freed after its last task.
#[unsafe(no_mangle)]
pub extern "C" fn neardag_discard(scope: *mut neardag_scope, data: neardag_data) -> c_int {
    with_scope(scope, "neardag_discard", |s| {
        if !matches!(
            s.table.borrow().get(data.id)?,
            Entry::Local { part_of: None, .. } | Entry::ReadOnly(_) | Entry::Region(..)
        ) {
            return Err(misuse("only a whole local datum, or a region, can be discarded"));
        }
        let entry = s.table.borrow_mut().remove(data.id);
        match entry {
            Entry::Local { data, .. } => s.local.discard(data),
            Entry::ReadOnly(read) => s.local.discard_const(read),
            _ => {}
        }
        Ok(())
    })
}

/// Declares a reduction into a local or shared datum, for tasks to use with `NEARDAG_REDUCE`. Each worker adds to a
/// private copy, which starts as `identity`: as many bytes as the target has, or zeros if it is NULL. The
/// copies are merged into the target when that is next used. Every rank must declare a shared one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_reduction(
    scope: *mut neardag_scope,
    target: neardag_data,
    identity: *const c_void,
    merge: neardag_merge,
    context: *mut c_void,
    reduction: *mut neardag_data,
) -> c_int {
    let declare = |s: &ScopeState| {
        let merge = merge.ok_or_else(|| misuse("merge is NULL"))?;
        let context = UserPointer(context);
        let merge = move |into: &mut [u8], from: &[u8]| {
            // SAFETY: F1; both slices have the target's size.
            call_back(|| unsafe {
                merge(into.as_mut_ptr().cast(), from.as_ptr().cast(), into.len(), context.get())
            });
        };
        let Some(Writable { data, bytes }) = s.writable(target)? else {
            return Err(misuse(
                "this needs a datum from neardag_lend, neardag_scratch, neardag_split or neardag_get",
            ));
        };
        // SAFETY: F1; `identity` has as many bytes as the target.
        let first = unsafe { ReductionCopy::new(identity, bytes) }?;
        let entry = Entry::Reduction(s.any.reduction(data, move || first.clone(), merge), target);
        Ok(neardag_data { id: s.add(entry), key: 0 })
    };
    // SAFETY: F1.
    with_scope(scope, "neardag_reduction", |s| unsafe { store_result(reduction, || declare(s)) })
}
