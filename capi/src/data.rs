//! A scope's own data: loans, scratch, parts and reductions. To the runtime, all are slices of bytes.

use std::borrow::{Borrow, BorrowMut};
use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::sync::Arc;

use neardag::{Buffer, Data};

use crate::buffer;
use crate::runtime::Context;
use crate::scope::{Scope, neardag_scope, within};
use crate::status::{Result, array, call_back, give, misuse};
use crate::table::Entry;

/// A datum, a region of one, or a reduction. It is a plain value, which only its own scope knows.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct neardag_data {
    /// Private.
    pub id: u64,
    /// Private.
    pub key: u64,
}

/// Adds `from` to `into`, on any thread. It must be associative and commutative.
pub type neardag_merge = Option<
    unsafe extern "C" fn(
        into: *mut c_void,
        from: *const c_void,
        bytes: usize,
        context: *mut c_void,
    ),
>;

/// The memory that has been lent to a scope.
#[derive(Default)]
pub(crate) struct Loans {
    /// By start, the end of each range that tasks can write, and of each run that they can only read.
    ranges: [BTreeMap<usize, usize>; 2],
    buffers: BTreeMap<usize, Arc<Buffer<u8>>>,
}

fn overlap(ranges: &BTreeMap<usize, usize>, start: usize, end: usize) -> Option<(usize, usize)> {
    ranges.range(..end).next_back().map(|(&from, &to)| (from, to)).filter(|&(_, to)| to > start)
}

impl Loans {
    pub(crate) fn conflict(&self, start: usize, bytes: usize, writes: bool) -> bool {
        let overlaps = |ranges| overlap(ranges, start, start.saturating_add(bytes)).is_some();
        bytes > 0 && self.ranges[..1 + usize::from(writes)].iter().any(overlaps)
    }

    pub(crate) fn add(
        &mut self,
        memory: *const c_void,
        bytes: usize,
        writable: bool,
    ) -> Result<*mut [u8]> {
        let slice = array(memory.cast::<u8>(), bytes, "the memory")?;
        let mut start = memory.addr();
        let mut end = memory.addr().saturating_add(bytes);
        if bytes == 0 {
            return Ok(slice);
        }
        if let Some((left, buffer)) = buffer::around(start) {
            if bytes > left {
                return Err(misuse(format!(
                    "{bytes} bytes are lent where their buffer has {left}"
                )));
            }
            self.buffers.insert(Arc::as_ptr(&buffer).addr(), buffer);
        }
        let ranges = &mut self.ranges[usize::from(!writable)];
        while let Some((from, to)) = overlap(ranges, start, end) {
            ranges.remove(&from);
            (start, end) = (start.min(from), end.max(to));
        }
        ranges.insert(start, end);
        Ok(slice)
    }
}

/// A reduction's private copy, aligned for any C type.
#[derive(Clone)]
struct Private(Vec<u128>, usize);

impl Borrow<[u8]> for Private {
    fn borrow(&self) -> &[u8] {
        // SAFETY: the words hold at least that many bytes.
        unsafe { std::slice::from_raw_parts(self.0.as_ptr().cast(), self.1) }
    }
}

impl BorrowMut<[u8]> for Private {
    fn borrow_mut(&mut self) -> &mut [u8] {
        // SAFETY: as above.
        unsafe { std::slice::from_raw_parts_mut(self.0.as_mut_ptr().cast(), self.1) }
    }
}

impl Scope {
    fn add_local(
        &self,
        data: Data<'static, [u8]>,
        bytes: usize,
        within: Option<(u64, usize)>,
    ) -> neardag_data {
        neardag_data {
            id: self.add(Entry::Local { data, bytes, parts: Vec::new(), within }),
            key: 0,
        }
    }

    /// A datum of this rank's own that can be written, and its size.
    fn local_datum(&self, handle: neardag_data) -> Result<(Data<'static, [u8]>, usize)> {
        match *self.table.borrow().get(handle.id)? {
            Entry::Local { data, bytes, .. } => Ok((data, bytes)),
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
    // SAFETY: F1 and F2; no other loan overlaps it.
    within(scope, "neardag_lend", |s| unsafe {
        give(data, || {
            Ok(s.add_local(s.local.lend(&mut *s.borrow(memory, bytes, true)?), bytes, None))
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
    // SAFETY: F1 and F2; no loan that can be written overlaps it.
    within(scope, "neardag_lend_const", |s| unsafe {
        give(data, || {
            let read = s.local.lend_const(&*s.borrow(memory, bytes, false)?);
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
    within(scope, "neardag_scratch", |s| unsafe {
        give(data, || Ok(s.add_local(s.local.scratch(bytes), bytes, None)))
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
    within(scope, "neardag_split", |s| {
        let (whole, bytes) = s.local_datum(data)?;
        let handles = array(parts, count, "the array of parts")?;
        if part_bytes == 0 || bytes.div_ceil(part_bytes) != count {
            return Err(misuse(format!("{bytes} bytes do not make {count} parts of {part_bytes}")));
        }
        let (outermost, start) = match *s.table.borrow().get(data.id)? {
            Entry::Local { within: Some(within), .. } => within,
            _ => (data.id, 0),
        };
        for (index, part) in s.local.split(whole, part_bytes).into_iter().enumerate().take(count) {
            let offset = index * part_bytes;
            let handle = s.add_local(
                part,
                part_bytes.min(bytes - offset),
                Some((outermost, start + offset)),
            );
            s.table.borrow_mut().parts(data.id).into_iter().for_each(|parts| parts.push(handle.id));
            // SAFETY: F1.
            unsafe { handles.cast::<neardag_data>().add(index).write(handle) };
        }
        Ok(())
    })
}

/// Ends the handles of a datum's parts. A loop that splits again and again needs this.
#[unsafe(no_mangle)]
pub extern "C" fn neardag_unsplit(scope: *mut neardag_scope, data: neardag_data) -> c_int {
    within(scope, "neardag_unsplit", |s| {
        s.local.unsplit(s.local_datum(data)?.0);
        s.table.borrow_mut().remove_parts(data.id);
        Ok(())
    })
}

/// Ends the handle of a whole local datum, or of a region. Scratch is freed after its last task.
#[unsafe(no_mangle)]
pub extern "C" fn neardag_discard(scope: *mut neardag_scope, data: neardag_data) -> c_int {
    within(scope, "neardag_discard", |s| {
        if !matches!(
            s.table.borrow().get(data.id)?,
            Entry::Local { within: None, .. } | Entry::ReadOnly(_) | Entry::Region(..)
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
    let declare = |s: &Scope| {
        let merge = merge.ok_or_else(|| misuse("merge is NULL"))?;
        let context = Context(context);
        let merge = move |into: &mut [u8], from: &[u8]| {
            // SAFETY: F1; both have the target's size.
            call_back(|| unsafe {
                merge(into.as_mut_ptr().cast(), from.as_ptr().cast(), into.len(), context.get())
            });
        };
        let copier = |bytes: usize| {
            let mut first = Private(Vec::new(), bytes);
            first
                .0
                .try_reserve_exact(bytes.div_ceil(16))
                .map_err(|_| misuse(format!("a reduction cannot have {bytes} bytes")))?;
            first.0.resize(bytes.div_ceil(16), 0);
            if !identity.is_null() {
                // SAFETY: F1; it may have padding, so it is copied without being read.
                unsafe {
                    first
                        .0
                        .as_mut_ptr()
                        .cast::<u8>()
                        .copy_from_nonoverlapping(identity.cast(), bytes)
                };
            }
            Result::Ok(move || first.clone())
        };
        let entry = match s.shared_datum(target)? {
            Some((shared, datum, bytes)) => {
                Entry::SharedReduction(shared.reduction(datum, copier(bytes)?, merge), target)
            }
            None => s.local_datum(target).and_then(|(datum, bytes)| {
                Ok(Entry::Reduction(s.local.reduction(datum, copier(bytes)?, merge), target))
            })?,
        };
        Ok(neardag_data { id: s.add(entry), key: 0 })
    };
    // SAFETY: F1.
    within(scope, "neardag_reduction", |s| unsafe { give(reduction, || declare(s)) })
}
