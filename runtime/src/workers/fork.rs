//! The second half of a join, in the form that another worker can steal.
//!
//! J1. A `Fork` points to a `Half` on its owner's stack. The owner returns only after it has taken
//!     the fork back from its deque, or seen the half's latch set.

use std::cell::UnsafeCell;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::NonNull;
use std::thread;

use neardag_topology::WorkerId;

use crate::kernel::ancestry::Ancestry;
use crate::kernel::protocol::latch::Latch;
use crate::support::arena::Stable;
use crate::support::float_mode::FloatMode;

/// The start of every `Half`.
#[repr(C)]
pub(super) struct Header {
    pub(super) run: unsafe fn(NonNull<Header>),
    pub(super) ancestry: Ancestry,
    pub(super) owner: WorkerId,
    pub(super) float_mode: FloatMode,
    pub(super) latch: Latch,
}

#[repr(C)]
pub(super) struct Half<F, R> {
    pub(super) header: Header,
    closure: UnsafeCell<ManuallyDrop<F>>,
    /// Written before the latch is set.
    pub(super) result: UnsafeCell<MaybeUninit<thread::Result<R>>>,
}

/// The right to run the second half of a join.
pub(crate) struct Fork(pub(super) NonNull<Header>);

// SAFETY: J1, and `join` asks for a closure and a result that are `Send`.
unsafe impl Send for Fork {}

impl<F: FnOnce() -> R, R> Half<F, R> {
    #[inline(always)]
    pub(super) fn new(closure: F, owner: WorkerId, parent: Option<Stable<Ancestry>>) -> Self {
        Self {
            header: Header {
                run: Self::run_stolen,
                ancestry: Ancestry::under(parent),
                owner,
                float_mode: FloatMode::current(),
                latch: Latch::new(),
            },
            closure: UnsafeCell::new(ManuallyDrop::new(closure)),
            result: UnsafeCell::new(MaybeUninit::uninit()),
        }
    }

    /// # Safety
    /// Only the holder of the half's fork may call this, once.
    pub(super) unsafe fn take(&self) -> F {
        // SAFETY: the caller's promise.
        unsafe { ManuallyDrop::take(&mut *self.closure.get()) }
    }

    /// # Safety
    /// As for `take`, and `header` must start a `Self`.
    unsafe fn run_stolen(header: NonNull<Header>) {
        // SAFETY: J1, and the caller's promise.
        unsafe {
            let half = header.cast::<Self>().as_ref();
            (*half.result.get()).write(catch_unwind(AssertUnwindSafe(half.take())));
        }
    }
}
