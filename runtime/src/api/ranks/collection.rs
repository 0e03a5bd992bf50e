//! Collections of shared data.

use std::marker::PhantomData;

use neardag_comm::protocol::Datum;

use super::handle::{Shared, impl_handle};
use super::scope::SharedScope;
use crate::engines::ranks::calls;
use crate::engines::ranks::codec::Shareable;
use crate::engines::ranks::shared_graph::MakeMaster;
use crate::engines::ranks::shared_use::SharedDatum;
use crate::graph::data;
use crate::memory::payload::Payload;
use crate::support::held::Held;
use crate::support::plain::Plain;

/// Shared data of one type, each with a key and an owner; see [`SharedScope::slices`].
pub struct Collection<'s, T: ?Sized> {
    scope: SharedScope<'s, 's>,
    /// The collection's place among the scope's.
    number: u32,
    describe: Held<DescribeKey<'s>>,
    invariant: PhantomData<fn(*mut T) -> *mut T>,
}

/// Calls both of a collection's functions, so that a key costs one indirect call.
type DescribeKey<'s> = dyn Fn(u64) -> KeyDescription + Sync + 's;

struct KeyDescription {
    owner: usize,
    len: usize,
}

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
        self.collection(name, owner, len, data::scratch::<T>)
    }

    /// As [`slices`](Self::slices), for values that start as their default, and whose size can change.
    pub fn values<T: Payload + Default + Sync + 'static>(
        self,
        name: &str,
        owner: impl Fn(u64) -> usize + Send + Sync + 's,
    ) -> Collection<'s, T> {
        self.collection(name, owner, |_| 0, |graph, _| data::own_default::<T>(graph))
    }

    /// `make_master` must give a slot that holds a `T`.
    fn collection<T: ?Sized + Shareable>(
        self,
        name: &str,
        owner: impl Fn(u64) -> usize + Send + Sync + 's,
        len: impl Fn(u64) -> usize + Send + Sync + 's,
        make_master: MakeMaster,
    ) -> Collection<'s, T> {
        let describe =
            self.local.hold(move |key| KeyDescription { owner: owner(key), len: len(key) });
        Collection {
            scope: self.narrowed(),
            number: self.shared.add_collection(name, T::CODEC, make_master),
            describe: describe.map(|describe| describe as &DescribeKey<'s>),
            invariant: PhantomData,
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
    #[inline]
    pub fn get(self, key: u64) -> Shared<'s, T> {
        let KeyDescription { owner, len } = self.scope.local.graph.held.get(&self.describe)(key);
        let datum = Datum { collection: self.number, key };
        let home = self.scope.shared.checked_owner(datum, owner);
        Shared::new(SharedDatum { datum, home, len, part: None, scope: self.scope.shared.id })
    }

    /// Makes `value` the memory of a datum that this rank owns, before any task has used that. It
    /// holds the final version when the scope ends, wherever the datum has been meanwhile.
    ///
    /// Another's datum, a second loan or a slice of another length fails the scope.
    #[track_caller]
    pub fn lend(self, key: u64, value: &'s mut T) {
        let target = self.get(key).target;
        let SharedScope { local, shared } = self.scope;
        if calls::may_lend(local.graph, &shared, target, size_of_val(value)) {
            calls::set_master(&shared, target, local.lend(value).slot());
        }
    }
}

impl<T: ?Sized> PartialEq for Collection<'_, T> {
    fn eq(&self, other: &Self) -> bool {
        self.number == other.number
    }
}

impl_handle!(Collection);
