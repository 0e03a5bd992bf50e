//! Turns C's array of accesses into a list of the runtime's.
#![forbid(unsafe_code)]

use neardag::ranks::{SharedRead, SharedReduce, SharedWrite};
use neardag::{AnyAccess, Reduce};

use super::{NEARDAG_COMMUTE, NEARDAG_READ, NEARDAG_REDUCE, NEARDAG_WRITE, neardag_access};
use crate::scope::Scope;
use crate::status::{Result, misuse};
use crate::table::Entry;

/// In each of these, just one member is there.
pub(crate) type Local = (Option<AnyAccess<'static, [u8]>>, Option<Reduce<'static, [u8]>>);
pub(crate) type Shared = (
    Option<AnyAccess<'static, [u8]>>,
    Option<SharedRead<'static, [u8]>>,
    Option<SharedWrite<'static, [u8]>>,
    Option<SharedReduce<'static, [u8]>>,
);

pub(crate) struct Accesses(Vec<(Option<Reduce<'static, [u8]>>, Shared)>);

fn one(s: &Scope, access: neardag_access) -> Result<(Option<Reduce<'static, [u8]>>, Shared)> {
    let datum = s.shared_datum(access.data)?.map(|(_, datum, _)| datum);
    let table = s.table.borrow();
    let mut reduce = None;
    let mut shared = (table.plain(&access).copied().flatten(), None, None, None);
    match (table.get(access.data.id)?, access.mode) {
        _ if shared.0.is_some() => {}
        (Entry::Reduction(reduction, _), NEARDAG_REDUCE) => reduce = Some(reduction.reduce()),
        (Entry::Collection(_), NEARDAG_READ) => shared.1 = datum.map(|datum| datum.read()),
        (Entry::Collection(_), NEARDAG_WRITE) => shared.2 = datum.map(|datum| datum.write()),
        (Entry::Region(collection, region), NEARDAG_READ) => {
            shared.1 = Some(region.of(collection.data.get(access.data.key)))
        }
        (Entry::SharedReduction(reduction, _), NEARDAG_REDUCE) => {
            shared.3 = Some(reduction.reduce())
        }
        (_, mode) if !(NEARDAG_READ..=NEARDAG_REDUCE).contains(&mode) => {
            return Err(misuse(format!("{mode} is no mode of access")));
        }
        (Entry::ReadOnly(_) | Entry::Region(..), _) => {
            return Err(misuse("a region, or memory from neardag_lend_const, can only be read"));
        }
        (Entry::Collection(_), NEARDAG_COMMUTE) => {
            return Err(misuse("accesses to shared data cannot commute"));
        }
        _ => {
            return Err(misuse(
                "NEARDAG_REDUCE goes with a reduction's handle, and any other mode with a datum's",
            ));
        }
    }
    Ok((reduce, shared))
}

impl Accesses {
    pub(super) fn new(s: &Scope, accesses: &[neardag_access]) -> Result<Self> {
        let checked = accesses.iter().enumerate().map(|(index, &access)| {
            one(s, access).map_err(|failure| failure.within(&format!("access {index}")))
        });
        checked.collect::<Result<_>>().map(Self)
    }

    pub(super) fn has_shared_data(&self) -> bool {
        self.0.iter().any(|(reduce, shared)| reduce.is_none() && shared.0.is_none())
    }

    pub(super) fn has_local_reduction(&self) -> bool {
        self.0.iter().any(|(reduce, _)| reduce.is_some())
    }

    pub(crate) fn local(self) -> Vec<Local> {
        self.0.into_iter().map(|(reduce, shared)| (shared.0, reduce)).collect()
    }

    pub(crate) fn shared(self) -> Vec<Shared> {
        self.0.into_iter().map(|(_, shared)| shared).collect()
    }
}
