//! The access lists that a device body can take, and the slices that it gets for them.

use super::Slice;
use super::queue::Memory;
use crate::data::access::for_each_tuple;
use crate::data::slot::SlotPtr;
use crate::{Access, Plain, Read, Write};

/// Finds a datum's bytes on the host. It is public only to be named by a sealed trait.
#[derive(Clone, Copy, Debug)]
pub struct Locate(unsafe fn(SlotPtr) -> *mut [u8]);

impl Locate {
    fn of<T: Plain>() -> Self {
        Self(|slot| {
            // SAFETY: the promise of `in_slot`'s caller.
            let values = unsafe { slot.pointer::<[T]>() };
            std::ptr::slice_from_raw_parts_mut(values.cast(), values.len() * size_of::<T>())
        })
    }

    /// # Safety
    /// `slot` must be that of this access, and the caller ordered after its last writer (D3).
    pub(super) unsafe fn in_slot(self, slot: SlotPtr) -> *mut [u8] {
        // SAFETY: the caller's promise.
        unsafe { self.0(slot) }
    }
}

/// What a task with a device body touches: reads and writes of slices of [`Plain`] values, in lists
/// as for [`Access`]. This trait is sealed.
pub trait DeviceAccess<'s>: Access<'s> {
    /// A [`Slice`] for each access, in the list's shape.
    type Slices<'t>;

    /// This and the next go through the accesses in the same order as `each_use`.
    #[doc(hidden)]
    fn each_locate(&self, visit: &mut dyn FnMut(Locate));

    #[doc(hidden)]
    fn slices<'t>(&self, next: &mut dyn FnMut() -> Memory) -> Self::Slices<'t>;
}

macro_rules! single {
    ($($name:ident)*) => {$(
        impl<'s, T: Plain> DeviceAccess<'s> for $name<'s, [T]> {
            type Slices<'t> = Slice<'t, T>;

            fn each_locate(&self, visit: &mut dyn FnMut(Locate)) {
                visit(Locate::of::<T>());
            }

            fn slices<'t>(&self, next: &mut dyn FnMut() -> Memory) -> Slice<'t, T> {
                Slice::new(next())
            }
        }
    )*};
}
single!(Read Write);

macro_rules! tuple {
    ($($A:ident $i:tt)*) => {
        #[allow(unused_variables, clippy::unused_unit, reason = "the empty tuple")]
        impl<'s, $($A: DeviceAccess<'s>),*> DeviceAccess<'s> for ($($A,)*) {
            type Slices<'t> = ($($A::Slices<'t>,)*);

            fn each_locate(&self, visit: &mut dyn FnMut(Locate)) {
                $(self.$i.each_locate(visit);)*
            }

            fn slices<'t>(&self, next: &mut dyn FnMut() -> Memory) -> Self::Slices<'t> {
                ($(self.$i.slices(next),)*)
            }
        }
    };
}
for_each_tuple!(tuple);

macro_rules! collection {
    ($list:ty, [$($generics:tt)*], $slices:ty, |$this:ident, $one:ident| $make:expr) => {
        impl<'s, A: DeviceAccess<'s>, $($generics)*> DeviceAccess<'s> for $list {
            type Slices<'t> = $slices;

            fn each_locate(&self, visit: &mut dyn FnMut(Locate)) {
                self.iter().for_each(|access| access.each_locate(visit));
            }

            fn slices<'t>(&self, next: &mut dyn FnMut() -> Memory) -> Self::Slices<'t> {
                let ($this, $one) = (self, |access: &A| access.slices(next));
                $make
            }
        }
    };
}
collection!([A; N], [const N: usize], [A::Slices<'t>; N], |list, one| list.each_ref().map(one));
collection!(Option<A>, [], Option<A::Slices<'t>>, |list, one| list.as_ref().map(one));
collection!(Vec<A>, [], Vec<A::Slices<'t>>, |list, one| list.iter().map(one).collect());
