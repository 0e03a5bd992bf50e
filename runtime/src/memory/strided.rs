//! The type of a datum of bytes that need not be adjacent, such as a block of a caller's matrix.
//!
//! ST1. A pointer to a `Strided` has an address and a length. They are those of its bytes; or else the
//!      length is `DESCRIBED`, and the address is that of a `Descriptor` which outlives the pointer. A reference
//!      to a `Strided` is a reference of the same kind to those bytes, and to no others.

use std::borrow::Borrow;
use std::fmt;
use std::ops::Range;
use std::ptr::slice_from_raw_parts_mut;

use neardag_schedulers::internal::Place;
use neardag_topology::ZoneId;

use super::contents::Scratch;
use crate::kernel::slot::{AnyPointer, Contents};
use crate::support::boxed::Boxed;
use crate::support::error::Error;
use crate::support::footprint::Footprint;
use crate::support::layout::{Layout, Shape};

/// No slice of bytes has this length.
const DESCRIBED: usize = usize::MAX;

/// Bytes that may lie in several runs. Whatever copies or sends them has them in packed order.
#[repr(transparent)]
pub struct Strided([()]);

/// Where an array is.
#[derive(Clone, Copy, Debug)]
pub struct Descriptor {
    /// The first element.
    pub first: *mut u8,
    /// Where the others are.
    pub layout: Layout,
}

// SAFETY: ST1; a descriptor gives access only as a `Strided`, whose references exclude as a slice's do.
unsafe impl Send for Descriptor {}

impl Descriptor {
    /// The addresses of the elements.
    pub fn footprint(&self) -> Footprint {
        Footprint::new(self.first.addr(), &self.layout)
    }
}

impl Strided {
    /// A pointer to adjacent bytes.
    #[inline(always)]
    pub fn of_bytes(bytes: *mut [u8]) -> *mut Self {
        slice_from_raw_parts_mut(bytes.cast::<()>(), bytes.len()) as *mut Self
    }

    /// A pointer to what a descriptor describes.
    pub fn described_by(descriptor: *const Descriptor) -> *mut Self {
        slice_from_raw_parts_mut(descriptor.cast_mut().cast::<()>(), DESCRIBED) as *mut Self
    }

    /// The bytes of a pointer that came from [`of_bytes`](Self::of_bytes).
    #[inline(always)]
    pub(crate) fn undescribed(this: *mut Self) -> *mut [u8] {
        slice_from_raw_parts_mut(this.cast::<u8>(), (this as *mut [()]).len())
    }

    /// The descriptor, if there is one.
    ///
    /// # Safety
    /// ST1 must hold for the pointer.
    #[inline]
    pub unsafe fn descriptor(this: *const Self) -> Option<Descriptor> {
        if (this as *const [()]).len() != DESCRIBED {
            return None;
        }
        // SAFETY: ST1.
        Some(unsafe { *this.cast::<Descriptor>() })
    }

    /// Where the bytes are. Adjacent ones with no descriptor are an array of one dimension.
    ///
    /// # Safety
    /// ST1 must hold for the pointer.
    #[inline]
    pub unsafe fn locate(this: *const Self) -> Descriptor {
        let bytes = Self::undescribed(this.cast_mut());
        let plain =
            || Descriptor { first: bytes.cast(), layout: Shape::of_bytes(bytes.len()).packed() };
        // SAFETY: the caller's promise.
        unsafe { Self::descriptor(this) }.unwrap_or_else(plain)
    }

    /// The bytes, if they are adjacent.
    ///
    /// # Safety
    /// ST1 must hold for the pointer.
    #[inline]
    pub unsafe fn contiguous(this: *const Self) -> Option<*mut [u8]> {
        // SAFETY: the caller's promise.
        match unsafe { Self::descriptor(this) } {
            None => Some(Self::undescribed(this.cast_mut())),
            Some(Descriptor { first, layout }) if layout.is_contiguous() => {
                Some(slice_from_raw_parts_mut(first, layout.shape.bytes()))
            }
            Some(_) => None,
        }
    }

    /// The number of bytes.
    pub fn bytes(&self) -> usize {
        // SAFETY: ST1.
        unsafe { Self::locate(self) }.layout.shape.bytes()
    }

    /// Fills `into` with the bytes from `start` on.
    ///
    /// # Panics
    /// If there are not so many.
    pub fn gather(&self, start: usize, into: &mut [u8]) {
        // SAFETY: ST1.
        let Descriptor { first, layout } = unsafe { Self::locate(self) };
        assert!(start + into.len() <= layout.shape.bytes(), "a copy reaches beyond its datum");
        layout.runs().each_stretch(start..start + into.len(), |offset, place: Range<usize>| {
            let into = &mut into[place];
            // SAFETY: ST1; the stretch is among the datum's bytes.
            unsafe { into.as_mut_ptr().copy_from_nonoverlapping(first.add(offset), into.len()) };
        });
    }

    /// Replaces all the bytes.
    ///
    /// # Panics
    /// If `from` has another length.
    pub fn scatter(&mut self, from: &[u8]) {
        // SAFETY: ST1.
        let Descriptor { first, layout } = unsafe { Self::locate(std::ptr::from_mut(self)) };
        assert!(from.len() == layout.shape.bytes(), "a copy has another size than its datum");
        layout.runs().each_stretch(0..from.len(), |offset, place| {
            // SAFETY: ST1; the stretch is among the datum's bytes.
            unsafe {
                first
                    .add(offset)
                    .copy_from_nonoverlapping(from[place.clone()].as_ptr(), place.len())
            };
        });
    }

    /// The bytes themselves if they are adjacent, and otherwise a copy.
    pub fn packed(&self) -> std::borrow::Cow<'_, [u8]> {
        // SAFETY: ST1.
        if let Some(bytes) = unsafe { Self::contiguous(self) } {
            // SAFETY: ST1.
            return unsafe { &*bytes }.into();
        }
        let mut copy = vec![0; self.bytes()];
        self.gather(0, &mut copy);
        copy.into()
    }

    /// Has `fill` write all the bytes: in place if they are adjacent, and otherwise by way of a buffer of zeros.
    pub fn overwrite<E>(&mut self, fill: impl FnOnce(&mut [u8]) -> Result<(), E>) -> Result<(), E> {
        // SAFETY: ST1.
        if let Some(bytes) = unsafe { Self::contiguous(std::ptr::from_mut(self)) } {
            // SAFETY: ST1.
            return fill(unsafe { &mut *bytes });
        }
        let mut buffer = vec![0; self.bytes()];
        fill(&mut buffer).map(|()| self.scatter(&buffer))
    }
}

impl fmt::Debug for Strided {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Strided({} bytes)", self.bytes())
    }
}

/// A copy of a [`Strided`].
#[derive(Debug)]
pub struct PackedCopy(pub Vec<u8>);

impl Borrow<Strided> for PackedCopy {
    fn borrow(&self) -> &Strided {
        // SAFETY: ST1.
        unsafe { &*Strided::of_bytes(std::ptr::from_ref(&self.0[..]).cast_mut()) }
    }
}

impl ToOwned for Strided {
    type Owned = PackedCopy;

    fn to_owned(&self) -> PackedCopy {
        PackedCopy(self.packed().into_owned())
    }
}

/// Scratch bytes as a [`Strided`].
pub(crate) struct StridedScratch {
    /// The memory, with room to spare for the alignment if that is more than a buffer's own.
    pub(crate) memory: Scratch<u8>,
    pub(crate) bytes: usize,
    pub(crate) alignment: usize,
    /// For an array.
    pub(crate) descriptor: Option<Boxed<Descriptor>>,
}

impl Contents for StridedScratch {
    fn prepare(&mut self, zone: ZoneId) -> Result<AnyPointer, Error> {
        // SAFETY: D3; scratch bytes give a pointer to a `[u8]`.
        let start = unsafe { self.memory.prepare(zone)?.get::<[u8]>() }.cast::<u8>();
        let first = start.wrapping_add(start.addr().wrapping_neg() & (self.alignment - 1));
        let Some(descriptor) = &self.descriptor else {
            return Ok(AnyPointer::new(Strided::of_bytes(slice_from_raw_parts_mut(
                first, self.bytes,
            ))));
        };
        // SAFETY: D2; whoever can reach the contents excludes every view.
        unsafe { (*descriptor.as_raw()).first = first };
        Ok(AnyPointer::new(Strided::described_by(descriptor.as_raw())))
    }

    fn extent(&self) -> Option<Range<usize>> {
        self.memory.extent()
    }

    fn first_place(&self) -> Option<Place> {
        self.memory.first_place()
    }

    fn renew(&mut self) {
        self.memory.renew();
    }

    fn release(&mut self) {
        self.memory.release();
    }
}
