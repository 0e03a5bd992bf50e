//! The access lists that a device body can take, and the slices that it gets for them.

use super::queue::{Memory, Slice};
use crate::graph::access::{Access, Read, Write};
use crate::kernel::access::for_each_tuple;
use crate::kernel::slot::SlotPtr;
use crate::memory::strided::Strided;
use crate::support::plain::Plain;

/// Gets the host's bytes of a datum whose type it knows. It is public only to be named by a sealed trait.
#[derive(Clone, Copy, Debug)]
pub struct HostAccessor(unsafe fn(SlotPtr) -> *mut Strided);

impl HostAccessor {
    // SAFETY: D3, as the caller of `bytes_in` promises.
    pub(crate) const STRIDED: Self = Self(|slot| unsafe { slot.pointer() });

    fn of<T: Plain>() -> Self {
        Self(|slot| {
            // SAFETY: D3, as the caller of `bytes_in` promises.
            let values = unsafe { slot.pointer::<[T]>() };
            Strided::of_bytes(std::ptr::slice_from_raw_parts_mut(
                values.cast(),
                values.len() * size_of::<T>(),
            ))
        })
    }

    /// # Safety
    /// `slot` must be the slot of the access that gave this accessor, and the caller must be ordered
    /// after the slot's last writer (D3).
    pub(super) unsafe fn bytes_in(self, slot: SlotPtr) -> *mut Strided {
        // SAFETY: the caller's promise.
        unsafe { self.0(slot) }
    }
}

/// What a task with a device body touches: reads and writes of slices of [`Plain`] values, in lists
/// as for [`Access`]. This trait is sealed.
pub trait DeviceAccess<'s>: Access<'s> {
    /// A [`Slice`] for each access, in the list's shape.
    type Slices<'t>;

    /// Visits an accessor for each access, in the order of `each_use`.
    #[doc(hidden)]
    fn each_accessor(&self, visit: &mut dyn FnMut(HostAccessor));

    /// Makes the slices from what `next` gives for each access, in the order of `each_use`.
    #[doc(hidden)]
    fn slices<'t>(&self, next: &mut dyn FnMut() -> Memory) -> Self::Slices<'t>;
}

macro_rules! single {
    ($($name:ident)*) => {$(
        impl<'s, T: Plain> DeviceAccess<'s> for $name<'s, [T]> {
            type Slices<'t> = Slice<'t, T>;

            fn each_accessor(&self, visit: &mut dyn FnMut(HostAccessor)) {
                visit(HostAccessor::of::<T>());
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

            fn each_accessor(&self, visit: &mut dyn FnMut(HostAccessor)) {
                $(self.$i.each_accessor(visit);)*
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

            fn each_accessor(&self, visit: &mut dyn FnMut(HostAccessor)) {
                for access in self.iter() {
                    access.each_accessor(visit);
                }
            }

            fn slices<'t>(&self, next: &mut dyn FnMut() -> Memory) -> Self::Slices<'t> {
                let $this = self;
                let $one = |access: &A| access.slices(next);
                $make
            }
        }
    };
}
collection!([A; N], [const N: usize], [A::Slices<'t>; N], |list, one| list.each_ref().map(one));
collection!(Option<A>, [], Option<A::Slices<'t>>, |list, one| list.as_ref().map(one));
collection!(Vec<A>, [], Vec<A::Slices<'t>>, |list, one| list.iter().map(one).collect());
