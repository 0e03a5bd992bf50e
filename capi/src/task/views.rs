//! Turns the runtime's views into C's.
//!
//! F10. A `View` comes from an access that is granted, and is used only while that lasts.

use neardag::internal::untyped::{Descriptor, Strided, View};

use crate::array::neardag_array;
use crate::object::Object;
use crate::shapes;
use crate::types::neardag_view;

pub(super) const NO_VIEW: neardag_view = neardag_view { data: std::ptr::null_mut(), bytes: 0 };

#[inline(always)]
pub(super) fn view_of_bytes(bytes: *mut [u8]) -> neardag_view {
    neardag_view { data: bytes.cast(), bytes: bytes.len() }
}

/// What a body finds in its call. The error is for an object that could not be made.
#[inline]
pub(super) fn view_of(view: View<Object>) -> Result<neardag_view, String> {
    // SAFETY: F10 gives the runtime's ST1, and keeps an object alive.
    unsafe {
        Ok(match view {
            View::Bytes(bytes, _) => match Strided::descriptor(bytes) {
                Some(Descriptor { first, layout }) => {
                    neardag_view { data: first.cast(), bytes: layout.shape.bytes() }
                }
                None => Strided::contiguous(bytes).map_or(NO_VIEW, view_of_bytes),
            },
            View::Value(object) => {
                neardag_view { data: (*object).address()?, bytes: (*object).of_type.view_bytes() }
            }
            View::Absent => NO_VIEW,
        })
    }
}

/// Where a view's elements are. The error is as for [`view_of`].
pub(crate) fn array_of(view: View<Object>) -> Result<neardag_array, String> {
    match view {
        View::Bytes(bytes, tag) => {
            // SAFETY: F10 gives the runtime's ST1.
            let (is_described, mut located) =
                unsafe { (Strided::descriptor(bytes).is_some(), Strided::locate(bytes)) };
            if let Some(shape) = shapes::shape_of(tag).filter(|_| !is_described) {
                if shape.bytes() != located.layout.shape.bytes() {
                    return Err("an array's collection has given two shapes for it".into());
                }
                located.layout = shape.packed();
            }
            Ok(neardag_array::of(located))
        }
        View::Value(_) => {
            let neardag_view { data, bytes } = view_of(view)?;
            Ok(neardag_array { data, element_bytes: bytes, extents: [1; 3], strides: [1; 3] })
        }
        View::Absent => Ok(neardag_array::NONE),
    }
}
