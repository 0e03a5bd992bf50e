//! Turns shared data into bytes and back, with their type erased.
//!
//! S1. A codec is given only slots whose pointer is to the codec's own type. Its caller's task may
//!     read those slots, and may write the ones that are changed (D2, D3).
//! S2. The pointer of a `Decoded` is into its own storage, whose bytes stay where they are when it moves.

use std::borrow::Cow;
use std::ptr::slice_from_raw_parts_mut;
use std::sync::Arc;

use neardag_topology::ZoneId;

use super::receive_buffer::ReceiveBuffer;
use crate::graph::relations::Cut;
use crate::graph::split;
use crate::graph::state::Graph;
use crate::graph::strided;
use crate::kernel::access::Use;
use crate::kernel::slot::{AnyPointer, Contents, SlotPtr};
use crate::memory::payload::{Extent, Payload};
use crate::memory::strided::Strided;
use crate::support::boxed::Boxed;
use crate::support::error::Error;
use crate::support::plain::{Plain, as_bytes};

/// Every buffer of a shared datum has this alignment.
const ALIGNMENT: usize = 128;

/// What can cross ranks: a slice of [`Plain`] values, or a [`Payload`]. This trait is sealed.
#[diagnostic::on_unimplemented(
    message = "a datum of `{Self}` cannot cross ranks",
    note = "share a slice of `Plain` values, or implement `neardag::Payload` for a type that borrows nothing"
)]
pub trait Shareable: Sealed + Send + Sync + 'static {}
impl<T: Payload + Sync + 'static> Shareable for T {}
impl<T: Plain> Shareable for [T] {}
#[doc(hidden)]
impl Shareable for Strided {}

/// Gives a type's codec. This trait is public only to seal [`Shareable`].
pub trait Sealed {
    const CODEC: &'static Codec;

    /// Takes the value of `from`. Returns false, and does nothing, if the two are slices of
    /// different lengths.
    fn assign(&mut self, from: &mut Self) -> bool;

    /// Where the value is, and its size.
    fn extent(&self) -> Extent {
        Extent::of_value(self)
    }
}

/// A value that has come as bytes.
pub(super) struct Decoded {
    pub(super) pointer: AnyPointer,
    _storage: Storage,
}

#[expect(dead_code, reason = "the storage is only kept alive")]
enum Storage {
    Value(Box<dyn Send>),
    Buffer(Arc<ReceiveBuffer>),
    Heap(Vec<u8>),
}

impl Decoded {
    /// Room on the heap for a plain datum of `len` bytes; `None` if no such datum has that size.
    pub(super) fn zeroed(codec: &PlainCodec, len: usize) -> Option<Self> {
        // An allocation that asks for this alignment takes several times as long.
        let mut heap = vec![0; len + ALIGNMENT];
        let start = heap.as_mut_ptr();
        let pointer =
            (codec.point)(start.wrapping_add(start.addr().wrapping_neg() % ALIGNMENT), len)?;
        Some(Self { pointer, _storage: Storage::Heap(heap) })
    }
}

// SAFETY: S2; and the storage is `Send`.
unsafe impl Send for Decoded {}

impl Contents for Decoded {
    fn prepare(&mut self, _: ZoneId) -> Result<AnyPointer, Error> {
        Ok(self.pointer)
    }
}

/// The functions for one type of shared data. It is public only to be named by a sealed trait.
#[expect(missing_debug_implementations, reason = "no program can name it")]
pub struct Codec {
    /// For a slice, the size of a value.
    pub(super) value_bytes: Option<usize>,
    /// `None` if turning a datum into bytes, or back, runs users' code.
    pub(super) plain: Option<PlainCodec>,
    /// Gives a datum's bytes. A plain datum's are borrowed unless it has gaps, and may be used only while S1 holds.
    pub(super) encode: unsafe fn(SlotPtr) -> Cow<'static, [u8]>,
    /// Gives `None` if the bytes are no value of the type. A slice stays in the buffer, and may be
    /// written only if nothing else holds the buffer.
    pub(super) decode: fn(Arc<ReceiveBuffer>) -> Option<Decoded>,
    /// [`Sealed::assign`], into the first slot from the second.
    pub(super) assign: unsafe fn(SlotPtr, SlotPtr) -> bool,
    /// For a slice, splits it.
    pub(super) split: Option<SplitSlice>,
    /// Whether the type is [`Strided`].
    is_strided: bool,
}

impl Codec {
    /// A plain datum whose bytes are not adjacent, and which `encode` would therefore copy.
    ///
    /// # Safety
    /// S1, for as long as the result is used.
    #[inline]
    pub(super) unsafe fn with_gaps<'a>(&self, slot: SlotPtr) -> Option<&'a Strided> {
        if !self.is_strided {
            return None;
        }
        // SAFETY: S1.
        unsafe {
            let datum = slot.pointer::<Strided>();
            if Strided::contiguous(datum).is_none() { Some(&*datum) } else { None }
        }
    }
}

/// The functions for data that are nothing but their bytes.
pub(super) struct PlainCodec {
    /// The size of every such datum, unless they are slices.
    pub(super) fixed_bytes: Option<u64>,
    /// Where the bytes of a slot's datum are. They may be used only while S1 holds.
    pub(super) bytes: unsafe fn(SlotPtr) -> *mut [u8],
    /// A pointer to the datum that so many bytes at this aligned address are, if they are one.
    point: fn(*mut u8, usize) -> Option<AnyPointer>,
}

type SplitSlice = unsafe fn(&Graph, Use, Cut) -> Vec<SlotPtr>;

/// # Safety
/// S1, for two different slots.
unsafe fn assign<T: ?Sized + Sealed>(into: SlotPtr, from: SlotPtr) -> bool {
    // SAFETY: the caller's promise.
    unsafe { (*into.pointer::<T>()).assign(&mut *from.pointer::<T>()) }
}

impl<T: Payload + 'static> Sealed for T {
    const CODEC: &'static Codec = &Codec {
        value_bytes: None,
        plain: if T::PLAIN.is_some() && align_of::<T>() <= ALIGNMENT {
            Some(PlainCodec {
                fixed_bytes: Some(size_of::<T>() as u64),
                bytes: |slot| {
                    // SAFETY: S1.
                    slice_from_raw_parts_mut(unsafe { slot.pointer::<T>() }.cast(), size_of::<T>())
                },
                point: |start, len| {
                    (len == size_of::<T>()).then(|| AnyPointer::new(start.cast::<T>()))
                },
            })
        } else {
            None
        },
        encode: |slot| {
            if T::PLAIN.is_some() {
                // SAFETY: S1; a `Plain` value has no padding.
                return unsafe {
                    std::slice::from_raw_parts(slot.pointer::<T>().cast::<u8>(), size_of::<T>())
                }
                .into();
            }
            let mut bytes = Vec::new();
            // SAFETY: S1.
            unsafe { &*slot.pointer::<T>() }.pack(&mut bytes);
            bytes.into()
        },
        decode: |buffer| {
            let mut unread = &buffer[..];
            let value = Boxed::new(T::unpack(&mut unread).filter(|_| unread.is_empty())?);
            let pointer = AnyPointer::new(value.as_raw());
            Some(Decoded { pointer, _storage: Storage::Value(Box::new(value)) })
        },
        assign: assign::<T>,
        split: None,
        is_strided: false,
    };

    fn assign(&mut self, from: &mut Self) -> bool {
        std::mem::swap(self, from);
        true
    }
}

fn point_to_slice<T: Plain>(start: *mut u8, bytes: usize) -> Option<AnyPointer> {
    const {
        assert!(size_of::<T>() > 0 && align_of::<T>() <= ALIGNMENT, "buffers cannot hold this type")
    };
    if !bytes.is_multiple_of(size_of::<T>()) {
        return None;
    }
    // An empty buffer need not be aligned for `T`.
    let start = if bytes == 0 { std::ptr::dangling_mut() } else { start.cast::<T>() };
    Some(AnyPointer::new(slice_from_raw_parts_mut(start, bytes / size_of::<T>())))
}

impl<T: Plain> Sealed for [T] {
    const CODEC: &'static Codec = &Codec {
        value_bytes: Some(size_of::<T>()),
        plain: Some(PlainCodec {
            fixed_bytes: None,
            bytes: |slot| {
                // SAFETY: S1.
                let values = unsafe { slot.pointer::<[T]>() };
                slice_from_raw_parts_mut(values.cast(), values.len() * size_of::<T>())
            },
            point: point_to_slice::<T>,
        }),
        // SAFETY: S1.
        encode: |slot| as_bytes(unsafe { &*slot.pointer::<[T]>() }).into(),
        decode: |buffer| {
            let pointer = point_to_slice::<T>(buffer.start(), buffer.len())?;
            Some(Decoded { pointer, _storage: Storage::Buffer(buffer) })
        },
        assign: assign::<[T]>,
        split: Some(split::split_slice::<T>),
        is_strided: false,
    };

    fn assign(&mut self, from: &mut Self) -> bool {
        if self.len() != from.len() {
            return false;
        }
        self.copy_from_slice(from);
        true
    }
}

/// To the protocols it is a slice of bytes. Only a master copy, or a part of one, can have gaps.
impl Sealed for Strided {
    const CODEC: &'static Codec = &Codec {
        value_bytes: Some(1),
        plain: Some(PlainCodec {
            fixed_bytes: None,
            bytes: |slot| {
                // SAFETY: S1.
                unsafe { Self::contiguous(slot.pointer()) }.expect("a replica has no gaps")
            },
            point: point_to_strided,
        }),
        // SAFETY: S1.
        encode: |slot| unsafe { &*slot.pointer::<Self>() }.packed(),
        decode: |buffer| {
            let pointer = point_to_strided(buffer.start(), buffer.len())?;
            Some(Decoded { pointer, _storage: Storage::Buffer(buffer) })
        },
        assign: assign::<Self>,
        split: Some(strided::split),
        is_strided: true,
    };

    fn assign(&mut self, from: &mut Self) -> bool {
        if self.bytes() != from.bytes() {
            return false;
        }
        self.scatter(&from.packed());
        true
    }

    fn extent(&self) -> Extent {
        // SAFETY: ST1.
        Extent::new(unsafe { Self::locate(self) }.first, self.bytes())
    }
}

fn point_to_strided(start: *mut u8, bytes: usize) -> Option<AnyPointer> {
    Some(AnyPointer::new(Strided::of_bytes(slice_from_raw_parts_mut(start, bytes))))
}
