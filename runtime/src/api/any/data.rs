//! Handles of either kind, local or shared, and the trait that lets a routine take both.
#![forbid(unsafe_code)]

use std::fmt;

use crate::api::ranks::access::SharedAccess;
use crate::api::ranks::handle::{Shared, SharedCommute, SharedRead, SharedWrite};
use crate::api::ranks::reduce::SharedReduce;
use crate::engines::ranks::codec::Shareable;
use crate::engines::ranks::shared_use::{ResolvedSlots, SharedDatum};
use crate::graph::access::{Commute, Read, Write};
use crate::graph::handle::Data;
use crate::graph::operator::Reducible;
use crate::graph::reduction::Reduce;
use crate::kernel::access::{AccessList, Mode, Use, Visitor};

/// Names a datum of type `T` in the scope `'s`: a [`Data`], a [`Shared`] or an [`AnyData`].
///
/// A routine that takes `impl Handle` and an [`impl Submit`](crate::Submit) runs on one rank or many.
/// Each method is as [`Data`]'s of that name. This trait is sealed.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a handle to a datum of `{T}`",
    note = "a handle comes from `lend`, `scratch`, `own`, `split` or a collection's `get`; lend a vector as `&mut x[..]` to get one to a slice"
)]
pub trait Handle<'s, T: ?Sized + 's>: FromAny<'s, T> + Copy + Send + Sync + 's {
    /// What [`read`](Self::read) gives.
    type Read: SharedAccess<'s, Local = Read<'s, T>> + Copy;
    /// What [`write`](Self::write) gives.
    type Write: SharedAccess<'s, Local = Write<'s, T>> + Copy;
    /// What [`commute`](Self::commute) gives.
    type Commute: SharedAccess<'s, Local = Commute<'s, T>> + Copy;
    /// What [`reduce`](Self::reduce) gives.
    type Reduce: SharedAccess<'s, Local = Reduce<'s, T>> + Copy;

    /// An access that gives the body `&T`.
    fn read(self) -> Self::Read;

    /// An access that gives the body `&mut T`.
    fn write(self) -> Self::Write;

    /// An access that gives the body `&mut T`, in any order among consecutive such tasks.
    fn commute(self) -> Self::Commute;

    /// An access that gives the body a private `&mut T` to add to.
    fn reduce<O: 'static>(self, operator: O) -> Self::Reduce
    where
        T: Reducible<O>;

    /// As [`reduce`](Self::reduce), with the same result on any number of workers.
    fn reduce_in_lanes<O: 'static>(self, operator: O, lanes: usize) -> Self::Reduce
    where
        T: Reducible<O>;

    /// The handle as a type that can be of either kind.
    fn any(self) -> AnyData<'s, T>;
}

/// This trait is public only to seal [`Handle`]. Its `impl`s have the same bounds as `Handle`'s, or else a program
/// could implement `Handle` for a `T` of its own that is not `Send` and `Sync`.
pub trait FromAny<'s, T: ?Sized> {
    /// # Panics
    /// If `any` is of another kind.
    fn from_any(any: AnyData<'s, T>) -> Self;
}

/// A handle whose kind is chosen as the program runs.
pub enum AnyData<'s, T: ?Sized> {
    /// A datum of this rank's own.
    Local(Data<'s, T>),
    /// A datum that every rank can name.
    Shared(Shared<'s, T>),
}

/// An [`AnyData`] without its type.
#[derive(Clone, Copy)]
pub(crate) enum Target {
    /// A write of the datum.
    Local(Use),
    Shared(SharedDatum),
}

impl<'s, T: ?Sized> AnyData<'s, T> {
    /// The handle, if it is a local one.
    pub fn local(self) -> Option<Data<'s, T>> {
        if let Self::Local(data) = self { Some(data) } else { None }
    }

    /// The handle, if it is a shared one.
    pub fn shared(self) -> Option<Shared<'s, T>> {
        if let Self::Shared(data) = self { Some(data) } else { None }
    }

    #[inline]
    pub(crate) fn target(self) -> Target {
        match self {
            Self::Local(data) => Target::Local(data.used(Mode::Write)),
            Self::Shared(data) => Target::Shared(data.target),
        }
    }

    /// `target` must be a `T` of the scope `'s`.
    #[inline]
    pub(crate) fn of(target: Target) -> Self {
        match target {
            Target::Local(used) => Self::Local(Data::of(used)),
            Target::Shared(target) => Self::Shared(Shared::new(target)),
        }
    }
}

impl<T: ?Sized> Clone for AnyData<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T: ?Sized> Copy for AnyData<'_, T> {}

impl<T: ?Sized> fmt::Debug for AnyData<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local(data) => data.fmt(f),
            Self::Shared(data) => data.fmt(f),
        }
    }
}

/// An access from an [`AnyData`].
#[derive(Clone, Copy, Debug)]
pub enum LocalOrShared<L, S> {
    /// To a datum of this rank's own.
    Local(L),
    /// To a shared datum.
    Shared(S),
}

impl<L: AccessList, S: AccessList> AccessList for LocalOrShared<L, S> {
    #[inline(always)]
    fn each_access(&self, visitor: &mut impl Visitor) {
        match self {
            Self::Local(access) => access.each_access(visitor),
            Self::Shared(access) => access.each_access(visitor),
        }
    }
}

impl<'s, L: SharedAccess<'s>, S: SharedAccess<'s, Local = L::Local>> SharedAccess<'s>
    for LocalOrShared<L, S>
{
    type Local = <L as SharedAccess<'s>>::Local;

    #[inline(always)]
    fn localise(self, slots: &mut ResolvedSlots<'_>) -> L::Local {
        match self {
            LocalOrShared::Local(access) => access.localise(slots),
            LocalOrShared::Shared(access) => access.localise(slots),
        }
    }
}

/// The methods of [`Handle`] that give accesses. `$forward!` calls one on `self`.
macro_rules! accesses {
    ($forward:ident) => {
        #[inline(always)]
        fn read(self) -> Self::Read {
            $forward!(self.read())
        }

        #[inline(always)]
        fn write(self) -> Self::Write {
            $forward!(self.write())
        }

        #[inline(always)]
        fn commute(self) -> Self::Commute {
            $forward!(self.commute())
        }

        #[inline(always)]
        fn reduce<O: 'static>(self, operator: O) -> Self::Reduce
        where
            T: Reducible<O>,
        {
            $forward!(self.reduce(operator))
        }

        #[inline(always)]
        #[track_caller]
        fn reduce_in_lanes<O: 'static>(self, operator: O, lanes: usize) -> Self::Reduce
        where
            T: Reducible<O>,
        {
            $forward!(self.reduce_in_lanes(operator, lanes))
        }
    };
}

macro_rules! to_own_method {
    ($call:expr) => {
        $call
    };
}

macro_rules! to_either_kind {
    ($handle:ident.$method:ident($($argument:ident),*)) => {
        match $handle {
            AnyData::Local(data) => LocalOrShared::Local(data.$method($($argument),*)),
            AnyData::Shared(data) => LocalOrShared::Shared(data.$method($($argument),*)),
        }
    };
}

impl<'s, T: ?Sized + Send + Sync + 's> Handle<'s, T> for Data<'s, T> {
    type Read = Read<'s, T>;
    type Write = Write<'s, T>;
    type Commute = Commute<'s, T>;
    type Reduce = Reduce<'s, T>;

    accesses!(to_own_method);

    #[inline]
    fn any(self) -> AnyData<'s, T> {
        AnyData::Local(self)
    }
}

impl<'s, T: ?Sized + Shareable> Handle<'s, T> for Shared<'s, T> {
    type Read = SharedRead<'s, T>;
    type Write = SharedWrite<'s, T>;
    type Commute = SharedCommute<'s, T>;
    type Reduce = SharedReduce<'s, T>;

    accesses!(to_own_method);

    #[inline]
    fn any(self) -> AnyData<'s, T> {
        AnyData::Shared(self)
    }
}

impl<'s, T: ?Sized + Shareable> Handle<'s, T> for AnyData<'s, T> {
    type Read = LocalOrShared<Read<'s, T>, SharedRead<'s, T>>;
    type Write = LocalOrShared<Write<'s, T>, SharedWrite<'s, T>>;
    type Commute = LocalOrShared<Commute<'s, T>, SharedCommute<'s, T>>;
    type Reduce = LocalOrShared<Reduce<'s, T>, SharedReduce<'s, T>>;

    accesses!(to_either_kind);

    #[inline]
    fn any(self) -> Self {
        self
    }
}

impl<'s, T: ?Sized + Send + Sync + 's> FromAny<'s, T> for Data<'s, T> {
    fn from_any(any: AnyData<'s, T>) -> Self {
        any.local().expect("a local datum's parts are local")
    }
}

impl<'s, T: ?Sized + Shareable> FromAny<'s, T> for Shared<'s, T> {
    fn from_any(any: AnyData<'s, T>) -> Self {
        any.shared().expect("a shared datum's parts are shared")
    }
}

impl<'s, T: ?Sized + Shareable> FromAny<'s, T> for AnyData<'s, T> {
    fn from_any(any: Self) -> Self {
        any
    }
}
