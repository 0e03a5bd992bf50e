//! What `libneardag_lapack.so` and `libneardag_scalapack.so` share. Nothing here is promised but their symbols.
//!
//! An exported function has `call` read its arguments. If they are in order and large enough, `execute` runs the routine
//! on the caller's arrays. Otherwise the function of that name in the `next` library gets them, unchanged.
//!
//! A1. The caller keeps the routine's terms: each argument points to what its documentation says, in 32-bit integers, and
//!     the entries that are written are no other matrix's.

mod blacs;
mod call;
mod descriptor;
mod execute;
mod locate;
mod next;
mod process;
mod routine;
mod serve;
mod settings;

pub use crate::routine::{Interface, Pointer, Routine, Type};
pub use crate::serve::Symbol;

/// Defines the exported functions of one interface.
#[macro_export]
macro_rules! export {
    ($interface:ident; $($routine:ident $arguments:tt: $($type:ident $name:ident),*;)*) => {
        $($($crate::export!(@one $interface $routine $type $name $arguments);)*)*
    };
    (@one $interface:ident $routine:ident $type:ident $name:ident ($($argument:ident)*)) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $crate::Pointer),*) {
            static SYMBOL: $crate::Symbol = $crate::Symbol::new(
                concat!(stringify!($name), "\0"),
                $crate::Interface::$interface,
                $crate::Routine::$routine,
                $crate::Type::$type,
            );
            // Fortran passes the length of each flag last. No routine has more than four, and C's ABI ignores any that are spare.
            type Next = unsafe extern "C" fn($($argument: $crate::Pointer,)* usize, usize, usize, usize);
            // SAFETY: A1; and the next library's function of this name has the same arguments.
            unsafe {
                if let Some(next) = SYMBOL.serve(&[$($argument),*]) {
                    std::mem::transmute::<$crate::Pointer, Next>(next)($($argument,)* 1, 1, 1, 1);
                }
            }
        }
    };
}
