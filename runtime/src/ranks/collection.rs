//! Collections of shared data, and the handles that name one datum on every rank.
#![forbid(unsafe_code)]

use std::fmt;
use std::marker::PhantomData;
use std::ops::Range;

use neardag_comm::Rank;
use neardag_comm::protocol::{Datum, Need, Region, Request, mix};

use super::access::Claim;
use super::steps::{Kind, Part, hash_text};
use super::{Shareable, SharedRead, SharedScope, SharedWrite};
use crate::scope::held::Held;
use crate::task::block::Spec;
use crate::{Error, ErrorKind, Payload, Plain};

/// A region, with the size of its values.
#[derive(Clone, Copy)]
pub(super) struct Slice(pub(super) Region, pub(super) usize);

impl Slice {
    pub(super) fn bytes(self) -> usize {
        self.0.len * self.0.runs * self.1
    }

    /// Where its last run ends, in the bytes of the whole.
    pub(super) fn end_bytes(self) -> usize {
        (self.0.start + self.0.runs.saturating_sub(1) * self.0.stride + self.0.len)
            .saturating_mul(self.1)
    }

    /// Copies the region out of the bytes of the whole.
    pub(super) fn gather(self, whole: &[u8], into: &mut [u8]) {
        for (index, into) in into.chunks_mut((self.0.len * self.1).max(1)).enumerate() {
            into.copy_from_slice(self.run(whole, index));
        }
    }

    /// One of its runs, in the bytes of the whole.
    pub(super) fn run(self, whole: &[u8], index: usize) -> &[u8] {
        let Self(Region { start, len, stride, .. }, size) = self;
        &whole[(start + index * stride) * size..][..len * size]
    }
}

type ByKey<'s> = dyn Fn(u64) -> usize + Sync + 's;

/// Shared data of one type, each with a key and an owner; see [`SharedScope::slices`].
pub struct Collection<'s, T: ?Sized> {
    scope: SharedScope<'s, 's>,
    index: u32,
    owner: Held<ByKey<'s>>,
    len: Held<ByKey<'s>>,
    kind: PhantomData<fn(*mut T) -> *mut T>,
}

/// A shared datum of the scope `'s`. It is a small `Copy` value, which any rank can make.
pub struct Shared<'s, T: ?Sized> {
    datum: Datum,
    home: Rank,
    len: usize,
    invariant: PhantomData<Invariant<'s, T>>,
}

type Invariant<'s, T> = fn(&'s (), *mut T) -> (&'s (), *mut T);

impl<'s> SharedScope<'s, '_> {
    /// A collection of slices, which start as zeros. `owner` gives each key's rank in the group,
    /// and `len` its number of values. `name` is for messages.
    ///
    /// Every rank must make the same collections in the same order, with the same functions.
    pub fn slices<T: Plain>(
        self,
        name: &str,
        owner: impl Fn(u64) -> usize + Send + Sync + 's,
        len: impl Fn(u64) -> usize + Send + Sync + 's,
    ) -> Collection<'s, [T]> {
        self.collection(name, owner, len, |scope, len| scope.scratch::<T>(len).slot())
    }

    /// As [`slices`](Self::slices), for values that start as their default, and whose size can change.
    pub fn values<T: Payload + Default + Sync + 'static>(
        self,
        name: &str,
        owner: impl Fn(u64) -> usize + Send + Sync + 's,
    ) -> Collection<'s, T> {
        self.collection(name, owner, |_| 0, |scope, _| scope.own(T::default()).slot())
    }

    fn collection<T: ?Sized + Shareable>(
        self,
        name: &str,
        owner: impl Fn(u64) -> usize + Send + Sync + 's,
        len: impl Fn(u64) -> usize + Send + Sync + 's,
        make: super::steps::Make,
    ) -> Collection<'s, T> {
        let mut kinds = self.state.kinds.borrow_mut();
        let hash = mix(hash_text(name), T::CODEC.value_bytes.unwrap_or(0) as u64);
        kinds.push(Kind { name: name.into(), hash, codec: T::CODEC, make });
        let owner = self.local.hold(owner).map(|owner| owner as &ByKey<'s>);
        let len = self.local.hold(len).map(|len| len as &ByKey<'s>);
        Collection {
            scope: self.narrowed(),
            index: kinds.len() as u32 - 1,
            owner,
            len,
            kind: PhantomData,
        }
    }
}

impl<'s, T: ?Sized + Shareable> Collection<'s, T> {
    /// The datum of a key. This costs nothing but the collection's functions.
    ///
    /// # Panics
    /// If its owner is no rank of the group; or in a destructor, once the ending scope has dropped
    /// the collection's functions.
    #[track_caller]
    pub fn get(self, key: u64) -> Shared<'s, T> {
        let held = &self.scope.local.graph.held;
        let home = self.scope.rank_of(held.get(&self.owner)(key));
        Shared {
            datum: Datum { collection: self.index, key },
            home,
            len: held.get(&self.len)(key),
            invariant: PhantomData,
        }
    }

    /// Makes `value` the memory of a datum that this rank owns, before any task has used that. It
    /// holds the final version when the scope ends, wherever the datum has been meanwhile.
    ///
    /// Another's datum, a second loan or a slice of another length fails the scope.
    #[track_caller]
    pub fn lend(self, key: u64, value: &'s mut T) {
        let (Shared { datum, home, len, .. }, SharedScope { local, state }) =
            (self.get(key), self.scope);
        let fault = if home != state.rank {
            format!("belongs to rank {home}")
        } else if state.slots.borrow().contains_key(&(datum, Part::Master))
            || state.owner(datum, home) != home
        {
            "is in use already".into()
        } else if let Some(size) = T::CODEC.value_bytes
            && Some(size_of_val(value)) != size.checked_mul(len)
        {
            format!("has {len} values, from a slice of {}", size_of_val(value) / size.max(1))
        } else {
            state.slots.borrow_mut().insert((datum, Part::Master), local.lend(value).slot());
            return;
        };
        let fault = format!(
            "lends {}[{key}], which {fault}",
            state.kinds.borrow()[self.index as usize].name
        );
        local.graph.fail(Error::of_task(ErrorKind::Misuse, Spec::of_call("lend").origin(), fault));
    }
}

impl<T: ?Sized> PartialEq for Collection<'_, T> {
    fn eq(&self, other: &Self) -> bool {
        self.index == other.index
    }
}

impl<'s, T: ?Sized> Shared<'s, T> {
    pub(super) fn claim(self, need: Need) -> Claim {
        Claim { request: Request { datum: self.datum, home: self.home, need }, len: self.len }
    }

    /// An access that gives the body `&T`.
    pub fn read(self) -> SharedRead<'s, T> {
        SharedRead(self, None)
    }

    /// An access that gives the body `&mut T`.
    pub fn write(self) -> SharedWrite<'s, T> {
        SharedWrite(self)
    }
}

impl<'s, T> Shared<'s, [T]> {
    /// An access that gives the body a copy of some values. Only those travel.
    ///
    /// # Panics
    /// If they are not all in the slice.
    #[track_caller]
    pub fn read_range(self, range: Range<usize>) -> SharedRead<'s, [T]> {
        self.read_runs(range, 1, 0)
    }

    /// As [`read_range`](Self::read_range), for `runs` ranges like `first`, each `stride` after the
    /// last. The body gets them end to end. A row of a column-major tile is `read_runs(i..i + 1, cols, rows)`.
    ///
    /// # Panics
    /// If they are not all in the slice.
    #[track_caller]
    pub fn read_runs(self, first: Range<usize>, runs: usize, stride: usize) -> SharedRead<'s, [T]> {
        let end =
            runs.saturating_sub(1).checked_mul(stride).and_then(|last| last.checked_add(first.end));
        let apart = runs <= 1 || stride >= first.len();
        assert!(
            first.start <= first.end && apart && end.is_some_and(|end| end <= self.len),
            "{runs} runs from {first:?}, {stride} apart, overlap or leave a slice of {}",
            self.len
        );
        SharedRead(self, Some(Region { start: first.start, len: first.len(), runs, stride }))
    }
}

macro_rules! handle {
    ($($name:ident),*) => {$(
        impl<T: ?Sized> Clone for $name<'_, T> {
            fn clone(&self) -> Self {
                *self
            }
        }

        impl<T: ?Sized> Copy for $name<'_, T> {}

        impl<T: ?Sized> fmt::Debug for $name<'_, T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }
    )*};
}
use super::{SharedReduce, SharedReduction};
handle!(Collection, Shared, SharedRead, SharedWrite, SharedReduce, SharedReduction);
