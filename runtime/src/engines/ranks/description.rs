//! How a transfer, or any other step between two ranks, is described in an error or a stall report.
#![forbid(unsafe_code)]

use std::fmt;
use std::sync::Arc;

use neardag_comm::protocol::{Datum, mix};

use crate::kernel::spec::Spec;
use crate::support::error::Origin;

/// How many kinds of step a scope remembers. A loop seldom has more.
const REMEMBERED_KINDS: usize = 32;

/// A hash that is the same on every rank.
pub(super) fn hash_text(text: &str) -> u64 {
    text.bytes().fold(0, |hash, byte| mix(hash, byte.into()))
}

/// What a task does with a datum that another rank has a part in.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Verb {
    Needs,
    NeedsRegion,
    NeedsContributions,
    Writes,
    Moves,
    Outdates,
    Contributes,
}

/// What the steps have in common that one place in the program causes on one collection.
struct StepKind {
    origin: Origin,
    verb: Verb,
    collection: u32,
    collection_name: Arc<str>,
    /// Of the task's name and the collection, for the audit.
    hash: u64,
}

#[derive(Clone)]
pub(super) struct TransferDescription {
    kind: Arc<StepKind>,
    key: u64,
}

impl TransferDescription {
    /// A hash of the task's name and of the datum's collection, which is the same on every rank.
    pub(super) fn hash(&self) -> u64 {
        self.kind.hash
    }

    /// The name of the datum's collection, and its key.
    pub(super) fn datum(&self) -> (Arc<str>, u64) {
        (Arc::clone(&self.kind.collection_name), self.key)
    }
}

impl fmt::Display for TransferDescription {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let StepKind { origin, verb, collection_name, .. } = &*self.kind;
        let verb = match verb {
            Verb::Needs => "needs",
            Verb::NeedsRegion => "needs a region of",
            Verb::NeedsContributions => "needs the contributions to",
            Verb::Writes => "writes",
            Verb::Moves => "moves",
            Verb::Outdates => "outdates a replica of",
            Verb::Contributes => "contributes to",
        };
        write!(f, "{origin}, which {verb} {collection_name}[{}]", self.key)
    }
}

/// Makes descriptions, mostly with no allocation.
#[derive(Default)]
pub(super) struct Describer {
    /// The oldest is replaced first.
    recent: Vec<Arc<StepKind>>,
    oldest: usize,
}

impl Describer {
    /// `collection` gives the name and the hash of the datum's collection.
    pub(super) fn describe(
        &mut self,
        spec: &Spec<'_>,
        verb: Verb,
        Datum { collection: number, key }: Datum,
        collection: impl FnOnce() -> (Arc<str>, u64),
    ) -> TransferDescription {
        let is_it = |kind: &&Arc<StepKind>| {
            kind.origin.location.is_same_word(spec.location)
                && (kind.verb, kind.collection) == (verb, number)
                && spec.has_name(&kind.origin.name)
        };
        if let Some(kind) = self.recent.iter().find(is_it) {
            return TransferDescription { kind: Arc::clone(kind), key };
        }
        let (collection_name, collection_hash) = collection();
        let hash = mix(collection_hash, hash_text(&spec.name));
        let origin = spec.origin();
        let kind = Arc::new(StepKind { origin, verb, collection: number, collection_name, hash });
        if self.recent.len() < REMEMBERED_KINDS {
            self.recent.push(Arc::clone(&kind));
        } else {
            self.recent[self.oldest] = Arc::clone(&kind);
            self.oldest = (self.oldest + 1) % REMEMBERED_KINDS;
        }
        TransferDescription { kind, key }
    }
}
