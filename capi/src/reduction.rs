//! Declares reductions, and makes their private copies.
//!
//! F6. A private copy's descriptor describes the copy's own blocks. Blocks start as zeros, and `blocks_for` gives
//!     enough of them.

use std::borrow::{Borrow, BorrowMut};
use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;

use neardag::internal::untyped::{Descriptor, MOST_LANES, Shape, Strided, Typed};
use neardag::ranks::Shareable;
use neardag::{AnyData, AnyReduction, Submit};

use crate::datum::Form;
use crate::enter::with_scope;
use crate::object::Object;
use crate::state::ScopeState;
use crate::status::{Result, call_back, check_reserved, misuse, required, store_result};
use crate::table::{Entry, ONLY_READ, Reduction, TypedReduction};
use crate::types::{neardag_data, neardag_scope};

/// Adds `from` to `into`, on any thread. It must be associative and commutative.
pub type neardag_merge = Option<
    unsafe extern "C" fn(
        into: *mut c_void,
        from: *const c_void,
        bytes: usize,
        context: *mut c_void,
    ),
>;

/// How a reduction's private copies start, merge and end. Zero is the default of every field but `merge`. The
/// functions are called on any thread, and see an array with no gaps.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct neardag_reducer {
    /// Adds one copy to another, or to the target.
    pub merge: neardag_merge,
    /// As many bytes as the target has, which each copy starts as; or NULL for zeros, or for an empty object.
    pub identity: *const c_void,
    /// This is then called for each new copy.
    pub start: Option<unsafe extern "C" fn(copy: *mut c_void, bytes: usize, context: *mut c_void)>,
    /// This frees what a copy holds. It is only for a local target that is no object.
    pub finish: Option<unsafe extern "C" fn(copy: *mut c_void, bytes: usize, context: *mut c_void)>,
    /// What the functions are given. It must last until the scope ends.
    pub context: *mut c_void,
    /// If it is not zero, tasks add to so many copies in turn, up to 65,536. The result is then the same, bit for bit, on any number of workers.
    pub lanes: usize,
    /// Room for later releases, which must be zeros.
    pub reserved: [u64; 4],
}

/// The program's functions.
#[derive(Clone, Copy)]
struct Functions(neardag_reducer);

// SAFETY: F1; the header says that the functions are called on any thread. The identity is read only by `declare`.
unsafe impl Send for Functions {}
// SAFETY: F1; the header says that the functions are called on any thread.
unsafe impl Sync for Functions {}

impl Functions {
    fn start(&self, copy: *mut c_void, bytes: usize) {
        if let Some(start) = self.0.start {
            // SAFETY: F1; the callers give a new copy.
            call_back(|| unsafe { start(copy, bytes, self.0.context) });
        }
    }

    fn merge(&self, into: *mut c_void, from: *const c_void, bytes: usize) {
        if let Some(merge) = self.0.merge {
            // SAFETY: F1; the callers give two values of the target's size.
            call_back(|| unsafe { merge(into, from, bytes, self.0.context) });
        }
    }

    fn merge_bytes(&self, into: &mut Strided, from: &Strided) {
        let from = from.packed();
        let merge = |into: &mut [u8]| {
            self.merge(into.as_mut_ptr().cast(), from.as_ptr().cast(), from.len())
        };
        if let Some(bytes) =
            // SAFETY: the runtime's ST1; the reference gives the right to change the bytes.
            unsafe { Strided::contiguous(std::ptr::from_mut(into)).map(|bytes| &mut *bytes) }
        {
            return merge(bytes);
        }
        let mut packed = blocks_for(from.len());
        // SAFETY: F6; the blocks are for this many bytes, and nothing else borrows them.
        let bytes =
            unsafe { std::slice::from_raw_parts_mut(packed.as_mut_ptr().cast(), from.len()) };
        into.gather(0, bytes);
        merge(bytes);
        into.scatter(bytes);
    }
}

/// Copies are made of these, so as to be aligned as scratch is. They may hold padding.
#[derive(Clone, Copy)]
#[repr(C, align(128))]
struct Block(MaybeUninit<[u8; 128]>);

const ZEROS: Block = Block(MaybeUninit::zeroed());

fn blocks_for(bytes: usize) -> Vec<Block> {
    vec![ZEROS; bytes.div_ceil(size_of::<Block>())]
}

/// A private copy of bytes or of an array.
struct PrivateCopy {
    _blocks: Vec<Block>,
    descriptor: Descriptor,
    functions: Functions,
}

impl PrivateCopy {
    fn new(identity: &[Block], shape: Shape, functions: Functions) -> Self {
        let mut blocks = identity.to_vec();
        let descriptor = Descriptor { first: blocks.as_mut_ptr().cast(), layout: shape.packed() };
        functions.start(descriptor.first.cast(), shape.bytes());
        Self { _blocks: blocks, descriptor, functions }
    }
}

impl Drop for PrivateCopy {
    fn drop(&mut self) {
        let Descriptor { first, layout } = self.descriptor;
        if let neardag_reducer { finish: Some(finish), context, .. } = self.functions.0 {
            // SAFETY: F1; this is the only call for the copy.
            call_back(|| unsafe { finish(first.cast(), layout.shape.bytes(), context) });
        }
    }
}

impl Borrow<Strided> for PrivateCopy {
    fn borrow(&self) -> &Strided {
        // SAFETY: F6 gives the runtime's ST1; the descriptor and the blocks are borrowed with `self`.
        unsafe { &*Strided::described_by(&raw const self.descriptor) }
    }
}

impl BorrowMut<Strided> for PrivateCopy {
    fn borrow_mut(&mut self) -> &mut Strided {
        // SAFETY: F6 gives the runtime's ST1; the descriptor and the blocks are borrowed mutably with `self`.
        unsafe { &mut *Strided::described_by(&raw mut self.descriptor) }
    }
}

fn declare_typed<T: ?Sized + Shareable, P: BorrowMut<T> + Send + 'static>(
    s: &ScopeState,
    target: AnyData<'static, T>,
    lanes: usize,
    identity: impl Fn() -> P + Send + Sync + 'static,
    merge: impl Fn(&mut T, &T) + Send + Sync + 'static,
) -> AnyReduction<'static, T> {
    match lanes {
        0 => s.any.reduction(target, identity, merge),
        _ => s.any.deterministic_reduction(target, lanes, identity, merge),
    }
}

/// The blocks that each copy starts as.
unsafe fn identity_of(reducer: &neardag_reducer, bytes: usize) -> Result<Vec<Block>> {
    let count = bytes.div_ceil(size_of::<Block>());
    let mut blocks = Vec::new();
    blocks
        .try_reserve_exact(count)
        .map_err(|_| misuse(format!("a reduction cannot have {bytes} bytes")))?;
    blocks.resize(count, ZEROS);
    if !reducer.identity.is_null() {
        // SAFETY: F1; the identity may have padding, so it is copied without being read.
        unsafe {
            blocks
                .as_mut_ptr()
                .cast::<u8>()
                .copy_from_nonoverlapping(reducer.identity.cast(), bytes)
        };
    }
    Ok(blocks)
}

unsafe fn declare(
    s: &ScopeState,
    target: neardag_data,
    reducer: &neardag_reducer,
) -> Result<neardag_data> {
    let datum = s.datum(target)?;
    let functions = Functions(*reducer);
    let lanes = reducer.lanes;
    check_reserved(reducer.reserved, "the reducer")?;
    if reducer.merge.is_none() {
        return Err(misuse("merge is NULL"));
    }
    if datum.is_const {
        return Err(misuse(ONLY_READ));
    }
    if lanes > MOST_LANES {
        return Err(misuse(format!(
            "a reduction can have up to {MOST_LANES} lanes, and not {lanes}"
        )));
    }
    let typed = match (datum.data.typed(), datum.form) {
        (Typed::Value(data), Form::Object(of_type))
            if reducer.identity.is_null() && reducer.finish.is_none() =>
        {
            let identity = move || {
                let copy = Object::new(of_type);
                if let Ok(address) = copy.address() {
                    functions.start(address, of_type.view_bytes());
                }
                copy
            };
            let merge =
                move |into: &mut Object, from: &Object| match (into.address(), from.address()) {
                    (Ok(into), Ok(from)) => functions.merge(into, from, of_type.view_bytes()),
                    // The runtime makes this the scope's failure, and nothing is printed.
                    (Err(cause), _) | (_, Err(cause)) => std::panic::resume_unwind(Box::new(cause)),
                };
            TypedReduction::Object(declare_typed(s, data, lanes, identity, merge))
        }
        (Typed::Value(_), _) => {
            return Err(misuse(
                "an object's type makes and frees its copies, so `identity` and `finish` must be NULL",
            ));
        }
        (Typed::Bytes(AnyData::Shared(_)), _) if reducer.finish.is_some() => {
            return Err(misuse(
                "copies that hold memory cannot go between ranks as bytes; make the target an object",
            ));
        }
        (Typed::Bytes(data), form) => {
            let shape = form.shape();
            // SAFETY: F1.
            let first = unsafe { identity_of(reducer, shape.bytes()) }?;
            let identity = move || PrivateCopy::new(&first, shape, functions);
            TypedReduction::Bytes(declare_typed(s, data, lanes, identity, move |into, from| {
                functions.merge_bytes(into, from)
            }))
        }
    };
    Ok(neardag_data { id: s.add(Entry::Reduction(Reduction { typed, target })), key: 0 })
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
    let reducer = neardag_reducer {
        merge,
        identity,
        start: None,
        finish: None,
        context,
        lanes: 0,
        reserved: [0; 4],
    };
    // SAFETY: F1.
    with_scope(scope, "neardag_reduction", |s| unsafe {
        store_result(reduction, || declare(s, target, &reducer))
    })
}

/// As `neardag_reduction`, for one that is deterministic, or whose copies need more than their bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_reduction_with(
    scope: *mut neardag_scope,
    target: neardag_data,
    reducer: *const neardag_reducer,
    reduction: *mut neardag_data,
) -> c_int {
    // SAFETY: F1.
    with_scope(scope, "neardag_reduction_with", |s| unsafe {
        store_result(reduction, || declare(s, target, required(reducer, "the reducer")?))
    })
}
