//! What any body can ask of its call.

use neardag::internal::SanitizerRegion;
use neardag::internal::untyped::{Descriptor, Shape};

use super::context::{Context, Setting, context_of};
use super::views::array_of;
use crate::array::{neardag_array, neardag_matrix};
use crate::types::neardag_call;

unsafe fn find_array(
    call: &neardag_call,
    context: &Context<'_>,
    index: usize,
) -> Result<neardag_array, String> {
    if index >= call.count {
        return Err(format!("it asked for access {index}, but has {}", call.count));
    }
    // SAFETY: F1; a call has `count` views.
    let view = unsafe { *call.views.add(index) };
    let packed = |shape: Shape| {
        neardag_array::of(Descriptor { first: view.data.cast(), layout: shape.packed() })
    };
    match context.setting {
        Setting::Host(granted) | Setting::Deferred(granted, _)
            if granted.accesses()[index].is_narrowed() =>
        {
            Ok(packed(Shape::of_bytes(view.bytes)))
        }
        Setting::Host(granted) | Setting::Deferred(granted, _) => array_of(granted.view(index)),
        Setting::Device(_, shapes) | Setting::Expansion(_, _, shapes) => Ok(packed(shapes[index])),
    }
}

/// In a body: where the elements of one of its accesses are. Bytes with no shape have one dimension, and an absent neighbour is all zeros. On
/// a device, `data` is the driver's handle. If the task has no such access, the result is all zeros, and the task fails.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_array_of(
    call: *const neardag_call,
    index: usize,
) -> neardag_array {
    let _in_library = SanitizerRegion::in_library();
    // SAFETY: F1.
    let Some((call, context)) = (unsafe { context_of(call) }) else { return neardag_array::NONE };
    // SAFETY: F1.
    unsafe { find_array(call, context, index) }.unwrap_or_else(|fault| {
        context.note_fault(fault);
        neardag_array::NONE
    })
}

/// As `neardag_array_of`, for a matrix. It also fails the task if the array has three dimensions, or gaps within a column.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_matrix_of(
    call: *const neardag_call,
    index: usize,
) -> neardag_matrix {
    // SAFETY: F1.
    unsafe { neardag_array_of(call, index) }.as_matrix().unwrap_or_else(|| {
        let _in_library = SanitizerRegion::in_library();
        // SAFETY: F1.
        if let Some((_, context)) = unsafe { context_of(call) } {
            context.note_fault(format!(
                "it asked for access {index} as a matrix, which that is not; use neardag_array_of"
            ));
        }
        neardag_matrix { data: std::ptr::null_mut(), rows: 0, cols: 0, ld: 1 }
    })
}
