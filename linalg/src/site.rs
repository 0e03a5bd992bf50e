//! The scope that matrices have been lent to, and the temporary data that routines keep there.
#![forbid(unsafe_code)]

use std::ops::ControlFlow;

use neardag::ranks::{Collection, SharedScope};
use neardag::{AnyData, AnyScope, Scope, Submit};

use crate::Scalar;
use crate::payload::RowPayload;

/// A scope of either kind that can borrow a matrix. Pass `&Scope` or `SharedScope`.
///
/// While a recording is open on the scope, that recording takes the routines' tasks.
#[derive(Clone, Copy, Debug)]
pub struct Site<'s> {
    /// This rank's side, which borrows what every rank has its own copy of.
    pub(crate) local: &'s Scope<'s, 's>,
    /// The side that makes collections, if the scope is shared.
    pub(crate) shared: Option<SharedScope<'s, 's>>,
}

impl<'s> From<&'s Scope<'s, '_>> for Site<'s> {
    fn from(s: &'s Scope<'s, '_>) -> Self {
        Self { local: s.narrowed(), shared: None }
    }
}

impl<'s> From<SharedScope<'s, '_>> for Site<'s> {
    fn from(s: SharedScope<'s, '_>) -> Self {
        Self { shared: Some(s.narrowed()), ..s.local().into() }
    }
}

impl<'s> Submit<'s> for Site<'s> {
    #[inline]
    fn any<'a>(self) -> AnyScope<'a, 's>
    where
        Self: 'a,
    {
        self.shared.map_or_else(|| self.local.any(), Submit::any)
    }
}

impl<'s> Site<'s> {
    /// Declares a set of payloads. Every rank must declare the same sets in the same order.
    pub(crate) fn payloads<T: Scalar>(self, name: &str) -> RowPayloads<'s, T> {
        let ranks = self.size() as u64;
        // A key's remainder is its owner; see `RowPayloads::get`.
        let shared = self.shared.map(|s| s.values(name, move |key| (key % ranks) as usize));
        RowPayloads { site: self, shared }
    }

    /// A throttle that lets a routine hold `bytes` of replicas and packed tiles, beyond what the
    /// scope holds now.
    pub(crate) fn memory_throttle(self, bytes: usize) -> MemoryThrottle<'s> {
        // Below this, waiting would cost more than the memory is worth.
        const LEAST_BYTES: usize = 4 << 20;
        let limit_bytes = self.local.memory().reserved_bytes + bytes.max(LEAST_BYTES) as u64;
        MemoryThrottle { scope: self.local, limit_bytes }
    }
}

/// Keeps a routine's submission from running so far ahead that its temporary data pile up.
pub(crate) struct MemoryThrottle<'s> {
    scope: &'s Scope<'s, 's>,
    limit_bytes: u64,
}

impl MemoryThrottle<'_> {
    /// Waits until the scope holds no more than the limit. Breaks if the scope has failed, since
    /// further tasks would only be skipped.
    pub(crate) fn wait(&self) -> ControlFlow<()> {
        self.scope.throttle(self.limit_bytes);
        if self.scope.has_failed() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }
}

/// A supply of payloads, which start empty.
#[derive(Clone, Copy)]
pub(crate) struct RowPayloads<'s, T: Scalar> {
    site: Site<'s>,
    /// In a shared scope, the collection that the payloads belong to.
    shared: Option<Collection<'s, RowPayload<T>>>,
}

impl<'s, T: Scalar> RowPayloads<'s, T> {
    /// A rank's payload of this number. In a local scope each call makes a new payload.
    pub(crate) fn get(self, number: usize, rank: usize) -> AnyData<'s, RowPayload<T>> {
        match self.shared {
            Some(all) => AnyData::Shared(all.get((number * self.site.size() + rank) as u64)),
            None => AnyData::Local(self.site.own_default()),
        }
    }
}
