//! What the program does to its process, and a library may not: it takes signals and sets a variable.
//!
//! P1. [`prepare`] is the first thing that `main` calls, so the process has one thread. Every later
//!     thread inherits that thread's blocked signals.
//! P2. Each pointer that is passed to the C library is to a live value of the type that it expects,
//!     and zeros are a valid value of each of those types.
#![allow(unsafe_code, reason = "this is the program's one leaf module")]

use std::ffi::{c_int, c_void};
use std::mem::zeroed;
use std::ptr::{null, null_mut};

use neardag_support::WholeFile;

/// The signals by which a user, a terminal or a batch system ends a job. While `SIGXFSZ` is blocked, a
/// write beyond `ulimit -f` fails with an error instead.
const ENDINGS: [c_int; 6] =
    [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT, libc::SIGXCPU, libc::SIGXFSZ];
/// The stack of the thread that waits for signals: enough, and little of a limited address space.
const STACK_BYTES: usize = 256 << 10;

/// Sets the process up. Must be called before any thread is started (P1).
pub(crate) fn prepare() {
    // Every call into OpenBLAS is made by one worker. A pool would only take 128 MiB of address space
    // for each core.
    // SAFETY: P1.
    unsafe { std::env::set_var("OPENBLAS_NUM_THREADS", "1") };
    remove_drafts_on_signals();
}

/// Leaves the signals that would end the process to a thread that first removes unfinished files.
fn remove_drafts_on_signals() {
    WholeFile::list_drafts();
    // SAFETY: P1 and P2. The set is leaked, so it outlives the thread that is given it.
    unsafe {
        let signals = Box::into_raw(Box::new(zeroed::<libc::sigset_t>()));
        let mut blocked = zeroed();
        libc::sigemptyset(signals);
        libc::pthread_sigmask(libc::SIG_BLOCK, null(), &mut blocked);
        for signal in ENDINGS {
            // A signal that the parent has blocked or ignored, as `nohup` does, stays so.
            let mut action = zeroed::<libc::sigaction>();
            libc::sigaction(signal, null(), &mut action);
            if action.sa_sigaction == libc::SIG_DFL && libc::sigismember(&blocked, signal) == 0 {
                libc::sigaddset(signals, signal);
            }
        }
        libc::pthread_sigmask(libc::SIG_BLOCK, signals, null_mut());
        // A thread of Rust's would allocate as it starts, and so reserve 64 MiB for a heap of its own.
        let mut attributes = zeroed();
        libc::pthread_attr_init(&mut attributes);
        libc::pthread_attr_setstacksize(&mut attributes, STACK_BYTES);
        if libc::pthread_create(&mut zeroed(), &attributes, await_signal, signals.cast()) != 0 {
            libc::pthread_sigmask(libc::SIG_UNBLOCK, signals, null_mut());
        }
        libc::pthread_attr_destroy(&mut attributes);
    }
}

/// Ends the process by the first of the `signals` to come, so that its parent sees the usual status.
extern "C" fn await_signal(signals: *mut c_void) -> *mut c_void {
    let signals = signals.cast::<libc::sigset_t>();
    let mut signal = 0;
    // SAFETY: P2.
    while unsafe { libc::sigwait(signals, &mut signal) } != 0 {}
    WholeFile::abandon_drafts();
    // SAFETY: P2.
    unsafe {
        // A library may have set a handler since the start.
        libc::signal(signal, libc::SIG_DFL);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, signals, null_mut());
        libc::raise(signal);
        // The first process of a container is not ended by a signal that it has no handler for.
        libc::_exit(128 + signal)
    }
}
