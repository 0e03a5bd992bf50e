//! Decides who runs a call, and passes LAPACK's pivots and `info` in and out.

use std::ffi::{CStr, c_int};
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use neardag::Runtime;
use neardag_linalg::Home;
use neardag_linalg::in_place::InPlace;

use crate::call::Call;
use crate::execute::{Failure, Work};
use crate::locate::{Located, locate, locate_on_grid};
use crate::next;
use crate::process::Process;
use crate::routine::{Interface, Pointer, Routine, Type};
use crate::settings::settings;

/// One exported function.
#[derive(Debug)]
pub struct Symbol {
    /// The routine's name, which ends in a zero.
    name: &'static str,
    interface: Interface,
    routine: Routine,
    of_type: Type,
    /// The next library's function, once it has been looked up. Threads that race store the same.
    next: AtomicPtr<std::ffi::c_void>,
}

impl Symbol {
    /// `name` must end in a zero.
    pub const fn new(
        name: &'static str,
        interface: Interface,
        routine: Routine,
        of_type: Type,
    ) -> Self {
        Self { name, interface, routine, of_type, next: AtomicPtr::new(std::ptr::null_mut()) }
    }

    fn routine_name(&self) -> &'static str {
        self.name.trim_end_matches(['_', '\0'])
    }

    /// Runs a call, or else returns the next library's function to pass it to.
    ///
    /// # Safety
    /// A1 must hold for the arguments.
    pub unsafe fn serve(&self, arguments: &[Pointer]) -> Option<Pointer> {
        if let Some(process) = Process::current() {
            // SAFETY: the caller's promise.
            let has_run = unsafe { self.try_to_run(process, arguments) }.is_some();
            if settings().reports {
                process.count(self.routine_name(), has_run);
            }
            if has_run {
                return None;
            }
        }
        if self.next.load(Relaxed).is_null() {
            let name = CStr::from_bytes_with_nul(self.name.as_bytes()).expect("it ends in a zero");
            let found = next::symbol(name).unwrap_or_else(|| {
                self.stop(&"no other library has this routine; link the program to one")
            });
            self.next.store(found.as_ptr(), Relaxed);
        }
        Some(self.next.load(Relaxed))
    }

    /// The interface has no way to report this, and the program must not go on with its matrices.
    fn stop(&self, cause: &dyn std::fmt::Display) -> ! {
        eprintln!("neardag: {} has failed: {cause}", self.routine_name());
        std::process::abort()
    }

    /// `None` if the call is the next library's.
    unsafe fn try_to_run(&self, process: &Process, arguments: &[Pointer]) -> Option<()> {
        // SAFETY: A1 holds for the arguments.
        let call = &unsafe { Call::read(self.interface, self.routine, self.of_type, arguments) }?;
        if call.is_empty()
            || call.order() < settings().least_order(self.routine)
            || next::has_long_integers()
            || next::is_in_a_task()
        {
            return None;
        }
        let located =
            if self.interface == Interface::Lapack { locate(call) } else { locate_on_grid(call) }?;
        let runtime = located
            .context
            .map_or_else(|| process.local_runtime(), |context| context.runtime(process))?;
        // SAFETY: A1 holds for the arguments, from which `call` was read.
        unsafe { self.run(call, located, &runtime) }
    }

    unsafe fn run(
        &self,
        call: &Call,
        Located { context, storages, pivots, work_len }: Located,
        runtime: &Runtime,
    ) -> Option<()> {
        let world = context.map(|_| runtime.world().unwrap_or_else(|cause| self.stop(&cause)));
        let in_place = InPlace::new(world.as_ref().map_or(Home::from(runtime), Home::from));
        let in_place = settings().tile.map_or(in_place, |tile| in_place.tile(tile));
        let takes_pivots = matches!(self.routine, Routine::Getrs | Routine::Getri);
        // SAFETY: A1.
        let swaps = if takes_pivots { unsafe { pivots.read(context) }? } else { Vec::new() };
        let work = Work { call, in_place, storages, swaps, is_on_copies: context.is_some() };
        // SAFETY: A1.
        let outcome = match unsafe { work.run(self.of_type) } {
            Ok(outcome) => outcome,
            Err(Failure::Declined) => return None,
            Err(Failure::Fatal(cause)) => self.stop(&cause),
        };
        // SAFETY: A1.
        unsafe {
            if !outcome.swaps.is_empty() {
                pivots.own.iter().for_each(|&(row, place)| {
                    place.write((outcome.swaps[row] + pivots.first_row) as c_int)
                });
            }
            if let Some(info) = call.info.as_mut() {
                *info = outcome.info as c_int;
            }
            if self.routine == Routine::Getri {
                write_length(call.work.0, self.of_type, work_len);
            }
        }
        Some(())
    }
}

/// Writes a length in the first value of a work array, as LAPACK does.
unsafe fn write_length(work: Pointer, of_type: Type, length: usize) {
    // SAFETY: A1.
    unsafe {
        match of_type {
            Type::S => work.cast::<f32>().write(length as f32),
            Type::D => work.cast::<f64>().write(length as f64),
            Type::C => work.cast::<[f32; 2]>().write([length as f32, 0.0]),
            Type::Z => work.cast::<[f64; 2]>().write([length as f64, 0.0]),
        }
    }
}
