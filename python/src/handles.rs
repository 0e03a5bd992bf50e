//! The runtime's untyped handles, as this binding has them.
#![forbid(unsafe_code)]

use neardag::internal::untyped::{self, Lent, Strided, Typed, Value};
use neardag::{AnyData, AnyScope, Extent, Payload};

/// The type of the data that are not bytes. There are none: an object is known by its address.
pub(crate) struct NoValue;

pub(crate) type AnyOwnedScope<'a> = AnyScope<'a, 'static>;
pub(crate) type Datum = untyped::Datum<NoValue>;
pub(crate) type DatumAccess = untyped::Access<NoValue>;
pub(crate) type Granted<'t> = untyped::Granted<'t, NoValue>;

/// What is lent for a datum that only orders tasks.
pub(crate) const NO_MEMORY: Lent =
    Lent::Bytes(std::ptr::slice_from_raw_parts_mut(std::ptr::dangling_mut(), 0));

/// A datum, for the calls that any scope has.
pub(crate) fn bytes_of(datum: Datum) -> AnyData<'static, Strided> {
    let Typed::Bytes(data) = datum.typed() else { unreachable!("all data are bytes") };
    data
}

impl Payload for NoValue {
    fn extents(&self, _: &mut dyn FnMut(Extent)) {}

    fn pack(&self, _: &mut Vec<u8>) {}

    fn unpack(_: &mut &[u8]) -> Option<Self> {
        Some(Self)
    }
}

impl Value for NoValue {
    fn create(_: usize) -> Self {
        Self
    }
}
