//! What a body can ask about beside its views, and the call of a body.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::ops::Range;

use neardag::CompletionFuture;
use neardag::device::Queue;
use neardag::internal::SanitizerRegion;
use neardag::internal::untyped::{Granted, Shape};

use super::views::{view_of, view_of_bytes};
use crate::object::Object;
use crate::status::Failure;
use crate::types::{neardag_call, neardag_data, neardag_scope, neardag_view};

pub(super) type Function = unsafe extern "C" fn(*const neardag_call) -> c_int;
/// How a body has ended. The error is boxed, so that the result fits in two registers.
pub(super) type Outcome = Result<(), Box<dyn std::error::Error + Send + Sync>>;

/// The completer that a deferred body has asked for: its number, and what it resolves.
pub(super) type Awaited = (usize, CompletionFuture<Result<(), String>>);

/// Where a body runs.
pub(super) enum Setting<'a> {
    Host(Granted<'a, Object>),
    /// On the host, for a body that may ask for a completer.
    Deferred(Granted<'a, Object>, &'a Cell<Option<Awaited>>),
    Device(&'a Queue<'a>, &'a [Shape]),
    Expansion(*mut neardag_scope, &'a [neardag_data], &'a [Shape]),
}

/// What `neardag_call::context` points to.
pub(super) struct Context<'a> {
    pub(super) setting: Setting<'a>,
    /// What the body has asked for and cannot have. It fails the task.
    #[expect(
        clippy::box_collection,
        reason = "every call sets and tests this, which is then one word"
    )]
    fault: Cell<Option<Box<String>>>,
}

impl Context<'_> {
    /// Fails the task once its body has returned.
    #[cold]
    pub(super) fn note_fault(&self, fault: String) {
        self.fault.set(self.fault.take().or(Some(Box::new(fault))));
    }
}

/// One call of a body, but for its views and its setting.
#[derive(Clone, Copy)]
pub(super) struct Invocation {
    pub(super) function: Function,
    pub(super) argument: *mut c_void,
    pub(super) iteration: u64,
    pub(super) point: *const usize,
}

/// So many views need no allocation.
const FEW_VIEWS: usize = 16;

/// What a body has returned, with its fault if it has one.
pub(super) struct Returned {
    pub(super) status: c_int,
    #[expect(clippy::box_collection, reason = "as in `Context`")]
    fault: Option<Box<String>>,
}

impl Returned {
    #[cold]
    fn refused(fault: String) -> Self {
        Self { status: 0, fault: Some(Box::new(fault)) }
    }

    pub(super) fn has_fault(&self) -> bool {
        self.fault.is_some()
    }

    #[inline(always)]
    pub(super) fn outcome(self) -> Outcome {
        if self.status == 0 && self.fault.is_none() { Ok(()) } else { self.failure() }
    }

    #[cold]
    #[inline(never)]
    fn failure(self) -> Outcome {
        Err(self.fault.map_or_else(|| Failure::of_callback(self.status), |fault| *fault).into())
    }
}

impl Invocation {
    /// Calls the body.
    ///
    /// # Safety
    /// F1 must hold for the function and its argument; and there must be a view for each access of the setting.
    #[inline(always)]
    pub(super) unsafe fn call(self, views: &[neardag_view], setting: Setting<'_>) -> Returned {
        let Self { function, argument, iteration, point } = self;
        let context = Context { setting, fault: Cell::new(None) };
        let call = neardag_call {
            views: views.as_ptr(),
            count: views.len(),
            argument,
            iteration,
            point,
            context: (&raw const context).cast(),
        };
        // SAFETY: the caller's promise.
        let status = unsafe { function(&call) };
        Returned { status, fault: context.fault.into_inner() }
    }

    /// Calls a body on the host. `ranges` are those of a launch's projections.
    ///
    /// # Safety
    /// As for [`call`](Self::call).
    #[inline(always)]
    pub(super) unsafe fn call_on_host<'a>(
        self,
        granted: Granted<'a, Object>,
        ranges: &[Range<usize>],
        setting: impl FnOnce(Granted<'a, Object>) -> Setting<'a>,
    ) -> Returned {
        let count = granted.accesses().len();
        let mut few = [MaybeUninit::uninit(); FEW_VIEWS];
        let mut many = Box::default();
        let views = few.get_mut(..count).unwrap_or_else(|| {
            many = Box::new_uninit_slice(count);
            &mut many
        });
        if let Some(plain) = granted.plain_views() {
            for (place, bytes) in views.iter_mut().zip(plain) {
                place.write(view_of_bytes(bytes));
            }
        } else if let Err(refused) = make_any_views(granted, ranges, views) {
            return refused;
        }
        // SAFETY: the caller's promise; either branch has filled all the views.
        unsafe {
            self.call(std::slice::from_raw_parts(views.as_ptr().cast(), count), setting(granted))
        }
    }
}

/// Fills a view for each access, of whatever kind it is.
#[inline(never)]
fn make_any_views(
    granted: Granted<'_, Object>,
    ranges: &[Range<usize>],
    views: &mut [MaybeUninit<neardag_view>],
) -> Result<(), Returned> {
    // Making a reduction's private copy calls the program back.
    let _in_library = SanitizerRegion::in_library();
    for (index, (place, access)) in views.iter_mut().zip(granted.accesses()).enumerate() {
        let mut view = view_of(granted.view(index)).map_err(Returned::refused)?;
        if access.is_narrowed() {
            let range = &ranges[index];
            if range.end > view.bytes {
                return Err(Returned::refused(format!(
                    "projection {index} takes the bytes {range:?} of a member that has {}",
                    view.bytes
                )));
            }
            view =
                neardag_view { data: view.data.wrapping_byte_add(range.start), bytes: range.len() };
        }
        place.write(view);
    }
    Ok(())
}

/// The context of a call that a body has been given, or of a copy of one.
pub(super) unsafe fn context_of<'a>(
    call: *const neardag_call,
) -> Option<(&'a neardag_call, &'a Context<'a>)> {
    // SAFETY: F1.
    unsafe {
        call.as_ref().and_then(|call| Some((call, call.context.cast::<Context<'_>>().as_ref()?)))
    }
}
