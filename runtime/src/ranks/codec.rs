//! Turns shared data into bytes and back, with their type erased.
//!
//! S1. A codec is given only slots whose pointer is to its own type, by a caller whose task may
//!     read them or, where they are changed, write them (D2, D3).

use std::borrow::Cow;
use std::sync::Arc;

use super::pool::Landed;
use crate::data::contents::{Boxed, Contents};
use crate::data::slot::{AnyPointer, SlotPtr};
use crate::memory::plain::as_bytes;
use crate::numa::site::Site;
use crate::{Error, Payload, Plain};

/// What can cross ranks: a slice of [`Plain`] values, or a [`Payload`]. This trait is sealed.
pub trait Shareable: sealed::Sealed + Send + Sync + 'static {}
impl<T: Payload + Sync + 'static> Shareable for T {}
impl<T: Plain> Shareable for [T] {}

pub(super) mod sealed {
    pub trait Sealed {
        const CODEC: &'static super::Codec;

        /// Takes the other's value, and returns whether the two were of one size.
        fn assign(&mut self, from: &mut Self) -> bool;
    }
}
use sealed::Sealed;

/// A value that has come as bytes.
pub(super) struct Adopted {
    pub(super) pointer: AnyPointer,
    _owner: Owner,
}

#[expect(dead_code, reason = "it is only kept alive")]
enum Owner {
    Value(Box<dyn Send>),
    Buffer(Arc<Landed>),
}

// SAFETY: the pointer is into what the owner holds, which is `Send`.
unsafe impl Send for Adopted {}

impl Contents for Adopted {
    fn prepare(&mut self, _: &Site) -> Result<AnyPointer, Error> {
        Ok(self.pointer)
    }
}

/// It is public only to be named by a sealed trait.
#[expect(missing_debug_implementations, reason = "no program can name it")]
pub struct Codec {
    /// For a slice, the size of a value.
    pub(super) value_bytes: Option<usize>,
    /// A datum's bytes. They are borrowed for no longer than S1 holds.
    pub(super) bytes: unsafe fn(SlotPtr) -> Cow<'static, [u8]>,
    /// `None` if the bytes are no such value. A slice stays in the buffer, and may be written only
    /// if nothing else holds that.
    pub(super) adopt: fn(Arc<Landed>) -> Option<Adopted>,
    pub(super) assign: unsafe fn(SlotPtr, SlotPtr) -> bool,
}

/// # Safety
/// S1, for two different slots.
unsafe fn assign<T: ?Sized + Sealed>(into: SlotPtr, from: SlotPtr) -> bool {
    // SAFETY: the caller's promise.
    unsafe { (*into.pointer::<T>()).assign(&mut *from.pointer::<T>()) }
}

impl<T: Payload + 'static> Sealed for T {
    const CODEC: &'static Codec = &Codec {
        value_bytes: None,
        bytes: |slot| {
            let mut bytes = Vec::new();
            // SAFETY: S1.
            unsafe { &*slot.pointer::<T>() }.pack(&mut bytes);
            bytes.into()
        },
        adopt: |buffer| {
            let mut bytes = &buffer[..];
            let value = Boxed::new(T::unpack(&mut bytes).filter(|_| bytes.is_empty())?);
            Some(Adopted {
                pointer: AnyPointer::new(value.as_raw()),
                _owner: Owner::Value(Box::new(value)),
            })
        },
        assign: assign::<T>,
    };

    fn assign(&mut self, from: &mut Self) -> bool {
        std::mem::swap(self, from);
        true
    }
}

impl<T: Plain> Sealed for [T] {
    const CODEC: &'static Codec = &Codec {
        value_bytes: Some(size_of::<T>()),
        // SAFETY: S1.
        bytes: |slot| as_bytes(unsafe { &*slot.pointer::<[T]>() }).into(),
        adopt: |buffer| {
            const {
                assert!(
                    size_of::<T>() > 0 && align_of::<T>() <= 128,
                    "buffers cannot hold this type"
                )
            };
            let (start, len) = (buffer.start().cast::<T>(), buffer.len() / size_of::<T>());
            let start = if len == 0 { std::ptr::dangling_mut() } else { start };
            let pointer = AnyPointer::new(std::ptr::slice_from_raw_parts_mut(start, len));
            (buffer.len() == len * size_of::<T>())
                .then(|| Adopted { pointer, _owner: Owner::Buffer(buffer) })
        },
        assign: assign::<[T]>,
    };

    fn assign(&mut self, from: &mut Self) -> bool {
        (self.len() == from.len()).then(|| self.copy_from_slice(from)).is_some()
    }
}
