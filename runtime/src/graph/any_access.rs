//! An access whose kind is chosen as the program runs.

use std::fmt;
use std::marker::PhantomData;

use neardag_topology::WorkerId;

use super::access::{Access, Commute, Lend, Read, Write};
use crate::kernel::access::{AccessList, Mode, Use, Visitor};
use crate::kernel::slot::SlotPtr;

/// A [`Read`], a [`Write`] or a [`Commute`], so that one list can mix them. Make it with `into`.
///
/// ```
/// use neardag::{AnyAccess, AnyView};
///
/// let mut a = 1;
/// let mut b = 2;
/// neardag::Runtime::new()?.scope(|s| {
///     let list: Vec<AnyAccess<_>> = vec![s.lend(&mut a).read().into(), s.lend(&mut b).write().into()];
///     s.submit(list, |views| views.for_each(|view| if let AnyView::Write(x) = view { *x = 0 }));
/// })?;
/// assert_eq!((a, b), (1, 0));
/// # Ok::<(), neardag::Error>(())
/// ```
pub struct AnyAccess<'s, T: ?Sized>(SlotPtr, u64, PhantomData<Write<'s, T>>);

/// The second word is the generation, and above it one of these. With no padding, it is cheap to move.
const READ: u64 = 0;
const WRITE: u64 = 1 << 32;
const COMMUTE: u64 = 2 << 32;

impl<T: ?Sized> AnyAccess<'_, T> {
    #[inline(always)]
    fn mode(self) -> Mode {
        if self.1 < WRITE {
            Mode::Read
        } else if self.1 < COMMUTE {
            Mode::Write
        } else {
            Mode::Commute
        }
    }
}

/// What a body gets for an [`AnyAccess`].
#[derive(Debug)]
pub enum AnyView<'t, T: ?Sized> {
    /// For a read.
    Read(&'t T),
    /// For any other access.
    Write(&'t mut T),
}

macro_rules! from {
    ($($name:ident $kind:ident)*) => {$(
        impl<'s, T: ?Sized> From<$name<'s, T>> for AnyAccess<'s, T> {
            #[inline]
            fn from(access: $name<'s, T>) -> Self {
                let Use { slot, generation, .. } = access.0.used(Mode::$name);
                Self(slot, $kind | u64::from(generation), PhantomData)
            }
        }
    )*};
}
from!(Read READ Write WRITE Commute COMMUTE);

impl<T: ?Sized> AccessList for AnyAccess<'_, T> {
    #[inline(always)]
    fn each_access(&self, visitor: &mut impl Visitor) {
        visitor.visit(Use { slot: self.0, generation: self.1 as u32, mode: self.mode() });
    }
}

impl<'t, T: ?Sized> Lend<'t> for AnyAccess<'_, T> {
    type View = AnyView<'t, T>;

    #[inline]
    unsafe fn view(&'t self, _: WorkerId) -> Self::View {
        // SAFETY: V1 and D3, as for the access that this was made from.
        unsafe {
            let value = self.0.pointer::<T>();
            if self.mode().writes() { AnyView::Write(&mut *value) } else { AnyView::Read(&*value) }
        }
    }
}

impl<'s, T: ?Sized + 's> Access<'s> for AnyAccess<'s, T> {}

impl<T: ?Sized> Clone for AnyAccess<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T: ?Sized> Copy for AnyAccess<'_, T> {}

impl<T: ?Sized> fmt::Debug for AnyAccess<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("AnyAccess").field(&self.mode()).finish()
    }
}
