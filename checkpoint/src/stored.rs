//! The two kinds of datum that can be saved, and how each becomes bytes and comes back.

use std::any::type_name;

use neardag::internal::untyped::Strided;
use neardag::internal::{as_bytes, as_bytes_mut};
use neardag::ranks::Shareable;
use neardag::{AnyData, AnyScope, Data, Payload, Plain, Submit};

use crate::error::Fault;
use crate::source::Source;

/// What a checkpoint can hold: a slice of [`Plain`] values, or a [`Payload`]. This trait is sealed.
#[diagnostic::on_unimplemented(
    message = "a datum of `{Self}` cannot be saved",
    note = "save a slice of `Plain` values, or implement `neardag::Payload` for a type that borrows nothing"
)]
pub trait Storable: Shareable + Sealed {}
impl<T: Plain> Storable for [T] {}
impl<T: Payload + Sync + 'static> Storable for T {}
#[doc(hidden)]
impl Storable for Strided {}

/// How a type's data are saved and restored. This trait is public only to seal [`Storable`].
pub trait Sealed {
    /// What holds a datum's bytes until they have been written.
    type Snapshot: ?Sized + AsRef<[u8]> + Send + Sync + 'static;

    /// The type's name in a manifest.
    fn name() -> String {
        name_of::<Self>()
    }
    /// The size that a datum's bytes must have, if it has only one.
    fn fixed_bytes<'s>(s: AnyScope<'_, 's>, datum: AnyData<'s, Self>) -> Option<usize>;
    /// A datum of the scope's own, which counts against its budget.
    fn new_snapshot<'s>(s: AnyScope<'_, 's>, datum: AnyData<'s, Self>) -> Data<'s, Self::Snapshot>;
    fn fill(&self, snapshot: &mut Self::Snapshot);
    /// Whether [`load`](Self::load) would succeed.
    fn check(source: &Source) -> Result<(), Fault>;
    fn load(&mut self, source: &Source) -> Result<(), Fault>;
}

impl<T: Plain> Sealed for [T] {
    type Snapshot = [u8];

    fn fixed_bytes<'s>(s: AnyScope<'_, 's>, datum: AnyData<'s, Self>) -> Option<usize> {
        Some(s.length(datum) * size_of::<T>())
    }

    fn new_snapshot<'s>(s: AnyScope<'_, 's>, datum: AnyData<'s, Self>) -> Data<'s, [u8]> {
        s.scratch(s.length(datum) * size_of::<T>())
    }

    fn fill(&self, snapshot: &mut [u8]) {
        snapshot.copy_from_slice(as_bytes(self));
    }

    fn check(source: &Source) -> Result<(), Fault> {
        source.check()
    }

    fn load(&mut self, source: &Source) -> Result<(), Fault> {
        source.read_into(as_bytes_mut(self))
    }
}

/// The bytes of another language's array, in packed order.
impl Sealed for Strided {
    type Snapshot = [u8];

    fn name() -> String {
        name_of::<[u8]>()
    }

    fn fixed_bytes<'s>(s: AnyScope<'_, 's>, datum: AnyData<'s, Self>) -> Option<usize> {
        Some(s.bytes_in(datum))
    }

    fn new_snapshot<'s>(s: AnyScope<'_, 's>, datum: AnyData<'s, Self>) -> Data<'s, [u8]> {
        s.scratch(s.bytes_in(datum))
    }

    fn fill(&self, snapshot: &mut [u8]) {
        self.gather(0, snapshot);
    }

    fn check(source: &Source) -> Result<(), Fault> {
        source.check()
    }

    fn load(&mut self, source: &Source) -> Result<(), Fault> {
        self.overwrite(|bytes| source.read_into(bytes))
    }
}

impl<T: Payload + Sync + 'static> Sealed for T {
    type Snapshot = Vec<u8>;

    fn fixed_bytes<'s>(_: AnyScope<'_, 's>, _: AnyData<'s, Self>) -> Option<usize> {
        None
    }

    fn new_snapshot<'s>(s: AnyScope<'_, 's>, _: AnyData<'s, Self>) -> Data<'s, Vec<u8>> {
        s.own_default()
    }

    fn fill(&self, snapshot: &mut Vec<u8>) {
        snapshot.reserve(self.heap_bytes() + size_of::<T>());
        self.pack(snapshot);
    }

    fn check(source: &Source) -> Result<(), Fault> {
        unpack::<T>(source).map(drop)
    }

    fn load(&mut self, source: &Source) -> Result<(), Fault> {
        unpack(source).map(|value| *self = value)
    }
}

fn unpack<T: Payload>(source: &Source) -> Result<T, Fault> {
    let bytes = source.read()?;
    let mut rest = &bytes[..];
    let value = T::unpack(&mut rest).filter(|_| rest.is_empty());
    value.ok_or_else(|| {
        source.fault(format!(
            "{} is not a {} as the program packs one now",
            source.name,
            name_of::<T>()
        ))
    })
}

/// A type's name without its modules or spaces, which change with the compiler and as a program is rearranged.
fn name_of<T: ?Sized>() -> String {
    let is_in_path = |c: char| c.is_alphanumeric() || "_:".contains(c);
    let paths = type_name::<T>().split_inclusive(|c| !is_in_path(c));
    paths.filter_map(|path| path.rsplit("::").next()).collect::<String>().replace(' ', "")
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_type_s_name_has_no_modules() {
        assert_eq!(super::name_of::<Vec<(String, [f64; 2])>>(), "Vec<(String,[f64;2])>");
        assert_eq!(super::name_of::<[u8]>(), "[u8]");
    }
}
