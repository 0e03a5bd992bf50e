//! Makes the compiler give one error, which says what to do, when a scope is used from a task or another thread.
//!
//! A scope is neither `Send` nor `Sync` because of its fields, and the compiler would report each of
//! those. An explicit implementation takes the place of that search, and its one condition never holds.
//!
//! SO1. `Witness` does not implement `UsedFromATask`, and no other crate can make it do so.

use super::any::scope::AnyScope;
use super::owned_scope::OwnedScope;
use super::ranks::record::SharedRecorder;
use super::ranks::scope::SharedScope;
use super::record::Recorder;
use super::scope::Scope;

/// No type implements this trait, and no other crate can name it.
#[diagnostic::on_unimplemented(
    message = "a scope cannot be used from inside a task, or from another thread",
    label = "a body that uses the scope",
    note = "a scope has one submitter. To submit from a task, open a nested scope there, with `rt.scope(|inner| ...)`",
    note = "to stop the scope from a task, capture `s.canceller()`; to use a value such as `s.rank()`, bind it outside the body"
)]
pub trait UsedFromATask {}

/// The type in a condition that never holds. Its lifetime keeps the compiler from rejecting the condition where it is
/// written.
#[derive(Debug)]
pub struct Witness<'any>(std::marker::PhantomData<&'any ()>);

macro_rules! never {
    ($([$($lifetime:lifetime),*] $auto:ident for $scope:ty;)*) => {$(
        // SAFETY: SO1, so the condition never holds.
        unsafe impl<$($lifetime),*> $auto for $scope where for<'any> Witness<'any>: UsedFromATask {}
    )*};
}

never! {
    ['s, 'env] Sync for Scope<'s, 'env>;
    ['s, 'env] Sync for Recorder<'s, 'env>;
    ['s] Sync for SharedRecorder<'s>;
    ['s, 'env] Send for SharedScope<'s, 'env>;
    ['s, 'env] Sync for SharedScope<'s, 'env>;
    ['a, 's] Send for AnyScope<'a, 's>;
    ['a, 's] Sync for AnyScope<'a, 's>;
    [] Sync for OwnedScope;
}
