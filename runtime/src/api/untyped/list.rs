//! Lists of untyped accesses, as each kind of task takes them.

use std::fmt;

use neardag_topology::WorkerId;
use smallvec::SmallVec;

use super::access::{Access, Datum, IS_ABSENT, IS_UNBOUND, LocalAccess, UNUSUAL, Value, View};
use crate::api::ranks::access::SharedAccess;
use crate::engines::device::access::{DeviceAccess, HostAccessor};
use crate::engines::device::queue::{Memory, Slice};
use crate::engines::ranks::shared_use::ResolvedSlots;
use crate::graph::access::{self, Binder, Lend};
use crate::graph::expansion::handles::{Aliases, Expandable};
use crate::kernel::access::{AccessList, Visitor};

/// What a list keeps its accesses in. It is public only to be named by sealed traits.
pub trait Storage: Send + Sync + Clone + 'static {
    type Value: Value;
    /// Whether an access may be absent.
    const HAS_GAPS: bool = false;

    fn accesses(&self) -> &[LocalAccess<Self::Value>];
    fn accesses_mut(&mut self) -> &mut [LocalAccess<Self::Value>];
}

impl<V: Value, const N: usize> Storage for [LocalAccess<V>; N] {
    type Value = V;

    #[inline(always)]
    fn accesses(&self) -> &[LocalAccess<V>] {
        self
    }

    #[inline(always)]
    fn accesses_mut(&mut self) -> &mut [LocalAccess<V>] {
        self
    }
}

/// A task's accesses, of which as many are in line as leave room for a body in the task's block.
pub(super) type TaskStorage<V> = SmallVec<[LocalAccess<V>; 4]>;

impl<V: Value> Storage for TaskStorage<V> {
    type Value = V;

    #[inline(always)]
    fn accesses(&self) -> &[LocalAccess<V>] {
        self
    }

    #[inline(always)]
    fn accesses_mut(&mut self) -> &mut [LocalAccess<V>] {
        self
    }
}

/// The accesses of a task that runs on this rank.
#[derive(Clone, Debug)]
pub struct LocalList<S>(pub(super) S);

impl<V: Value, const N: usize> LocalList<[LocalAccess<V>; N]> {
    /// A list whose length the compiler knows.
    ///
    /// # Safety
    /// UT1, and no access may be absent.
    #[inline(always)]
    pub unsafe fn of_array(accesses: [LocalAccess<V>; N]) -> Self {
        Self(accesses)
    }
}

#[inline(always)]
fn any_has<V>(accesses: &[LocalAccess<V>], flags: u64) -> bool {
    accesses.iter().fold(0, |all, access| all | access.word) & flags != 0
}

impl<S: Storage> AccessList for LocalList<S> {
    #[inline(always)]
    fn each_access(&self, visitor: &mut impl Visitor) {
        for access in self.0.accesses() {
            if !S::HAS_GAPS || access.word & IS_ABSENT == 0 {
                visitor.visit(access.used());
            }
        }
    }
}

impl<'t, S: Storage> Lend<'t> for LocalList<S> {
    type View = Granted<'t, S::Value>;

    #[inline(always)]
    unsafe fn view(&'t self, worker: WorkerId) -> Self::View {
        Granted { accesses: self.0.accesses(), worker }
    }
}

impl<S: Storage> access::Access<'static> for LocalList<S> {
    #[inline(always)]
    fn bind(&mut self, Binder(graph): Binder<'_>) {
        if any_has(self.0.accesses(), IS_UNBOUND) {
            self.0.accesses_mut().iter_mut().for_each(|access| access.bind_to_lane(graph));
        }
    }
}

impl<V: Value, const N: usize> SharedAccess<'static> for LocalList<[LocalAccess<V>; N]> {
    type Local = Self;

    #[inline(always)]
    fn localise(self, _: &mut ResolvedSlots<'_>) -> Self {
        self
    }
}

impl<V: Value> Expandable<'static> for LocalList<TaskStorage<V>> {
    type Handles<'e> = Vec<Datum<V>>;

    fn handles<'e>(&self, aliases: &mut Aliases<'_>) -> Self::Handles<'e> {
        self.0.iter().zip(&mut aliases.0).map(|(access, &alias)| access.aliased(alias)).collect()
    }
}

impl<V: Value> DeviceAccess<'static> for LocalList<TaskStorage<V>> {
    type Slices<'t> = Vec<Slice<'t, u8>>;

    fn each_accessor(&self, visit: &mut dyn FnMut(HostAccessor)) {
        for access in &self.0 {
            assert!(access.suits_a_device(), "a device takes only reads and writes of bytes");
            visit(HostAccessor::STRIDED);
        }
    }

    fn slices<'t>(&self, next: &mut dyn FnMut() -> Memory) -> Self::Slices<'t> {
        self.0.iter().map(|_| Slice::new(next())).collect()
    }
}

/// The accesses of a task that may name shared data.
pub struct AccessVec<V>(Vec<Access<V>>);

impl<V: Value> AccessVec<V> {
    /// # Safety
    /// UT1, and no access may be absent.
    pub unsafe fn new(accesses: Vec<Access<V>>) -> Self {
        Self(accesses)
    }
}

impl<V> Clone for AccessVec<V> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<V> fmt::Debug for AccessVec<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl<V: Value> AccessList for AccessVec<V> {
    #[inline]
    fn each_access(&self, visitor: &mut impl Visitor) {
        self.0.each_access(visitor);
    }
}

impl<V: Value> SharedAccess<'static> for AccessVec<V> {
    type Local = LocalList<TaskStorage<V>>;

    #[inline]
    fn localise(self, slots: &mut ResolvedSlots<'_>) -> Self::Local {
        localise_all(&self.0, slots)
    }
}

#[inline(always)]
pub(super) fn localise_all<V: Value>(
    accesses: &[Access<V>],
    slots: &mut ResolvedSlots<'_>,
) -> LocalList<TaskStorage<V>> {
    let mut few = [LocalAccess::ABSENT; 4];
    if accesses.len() > few.len() {
        return LocalList(accesses.iter().map(|access| access.localise(slots)).collect());
    }
    for (place, access) in few.iter_mut().zip(accesses) {
        *place = access.localise(slots);
    }
    LocalList(SmallVec::from_buf_and_len(few, accesses.len()))
}

/// The accesses of a task that is running, or of the submitter's own use of a datum (V1).
pub struct Granted<'t, V> {
    pub(super) accesses: &'t [LocalAccess<V>],
    pub(super) worker: WorkerId,
}

impl<'t, V: Value> Granted<'t, V> {
    /// The accesses, in order.
    #[inline(always)]
    pub fn accesses(self) -> &'t [LocalAccess<V>] {
        self.accesses
    }

    /// The view of each access; or `None` unless all are to bytes that have no tag, and are no reduction's.
    #[inline(always)]
    pub fn plain_views(self) -> Option<impl Iterator<Item = *mut [u8]>> {
        if any_has(self.accesses, UNUSUAL) {
            return None;
        }
        // SAFETY: V1 held when `self` was made.
        Some(self.accesses.iter().map(|access| unsafe { access.plain_view() }))
    }

    /// The view of any one access.
    #[inline]
    pub fn view(self, index: usize) -> View<V> {
        // SAFETY: V1 held when `self` was made.
        unsafe { self.accesses[index].view(self.worker) }
    }
}

impl<V> Clone for Granted<'_, V> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<V> Copy for Granted<'_, V> {}

impl<V> fmt::Debug for Granted<'_, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.accesses.fmt(f)
    }
}
