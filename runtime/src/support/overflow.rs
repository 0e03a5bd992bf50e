//! Explains a task's stack overflow in one line, before the process dies of it.
//!
//! SIGSEGV is the only signal that the library takes, and a host's own handler is left alone. The
//! handlers that Rust, gfortran, Open MPI and UCX install only report a crash, so ours goes in
//! front of those. Ours puts the earlier handler back and returns, and the fault then happens again.
//!
//! X1. A thread's value for `WATCH_KEY` is null, or points to its `WATCH`. That is null, or points to
//!     a `Watch` in one of the thread's live frames.
//! X2. `PREVIOUS` is written only while our handler is not installed.
//! X3. A signal stack of ours stays allocated until its thread has withdrawn it.
//! X4. The system passes the handler a valid record.

use std::cell::{Cell, OnceCell, UnsafeCell};
use std::ffi::{CStr, c_int, c_void};
use std::fmt;
use std::mem::zeroed;
use std::ops::Range;
use std::ptr::{null, null_mut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicUsize, compiler_fence};

use corosensei::stack::{DefaultStack, Stack};

use super::error::never_unwind;
use super::foreign;

/// Room for our handler, and for any other that asks for the signal stack.
const SIGNAL_STACK_BYTES: usize = 256 << 10;
const NO_KEY: u32 = u32::MAX;

/// Unlike a `thread_local!` of a loaded library, a key is read without allocating.
static WATCH_KEY: AtomicU32 = AtomicU32::new(NO_KEY);
/// How many `Handler`s live; or `CHANGING`, while the first or the last calls `sigaction`.
static USERS: AtomicUsize = AtomicUsize::new(0);
const CHANGING: usize = usize::MAX;

struct Previous(UnsafeCell<libc::sigaction>);

// SAFETY: X2.
unsafe impl Sync for Previous {}

// SAFETY: OS1; zeros are the default action.
static PREVIOUS: Previous = Previous(UnsafeCell::new(unsafe { zeroed() }));

/// Writes the line that explains an overflow. This runs in a signal handler, so it must neither allocate nor lock.
pub(crate) type Explain<'a> = dyn Fn(&mut dyn fmt::Write) -> fmt::Result + 'a;

struct Watch<'a> {
    guard: Range<usize>,
    explain: &'a Explain<'a>,
}

/// While any `Handler` lives, our handler is installed.
pub(crate) struct Handler(());

impl Handler {
    /// `None` if the host handles SIGSEGV itself.
    pub(crate) fn install() -> Option<Self> {
        let users = begin_change()?;
        let installed = users > 0 || take_signal();
        // Release: pairs with `begin_change`.
        USERS.store(users + usize::from(installed), Release);
        if installed { Some(Self(())) } else { None }
    }

    /// Runs `code`, during which a fault in `guard` on this thread calls `explain`.
    #[inline]
    pub(crate) fn watch(&self, guard: Range<usize>, explain: &Explain<'_>, code: impl FnOnce()) {
        // A thread that is ending has no thread-local variables left, and goes without a signal stack.
        _ = SIGNAL_STACK.try_with(|stack| _ = stack.get_or_init(prepare_thread));
        let watch = Watch { guard, explain };
        // X1 holds, as `code` cannot unwind. The fences keep both stores for the handler to see.
        let outer = WATCH.replace((&raw const watch).cast());
        compiler_fence(SeqCst);
        never_unwind(code);
        compiler_fence(SeqCst);
        WATCH.set(outer);
    }
}

/// Lets the handler find this thread's watch, and gives the handler a stack.
#[cold]
fn prepare_thread() -> Option<SignalStack> {
    let watch = WATCH.with(Cell::as_ptr);
    // SAFETY: X1; `WATCH` has no destructor, and so lasts as long as its thread.
    unsafe { libc::pthread_setspecific(WATCH_KEY.load(Relaxed), watch.cast()) };
    SignalStack::unless_there_is_one()
}

impl Drop for Handler {
    fn drop(&mut self) {
        let Some(users) = begin_change() else { return };
        if users == 1 && action_on(libc::SIGSEGV).sa_sigaction == our_handler() {
            put_previous_back();
        }
        // Release: pairs with `begin_change`.
        USERS.store(users - 1, Release);
    }
}

/// Takes `USERS` for the caller alone, and returns the count that it had. Returns `None` in a child
/// that was forked during a change, where no thread will end that change.
fn begin_change() -> Option<usize> {
    const MOST_TRIES: usize = 100_000;
    for _ in 0..MOST_TRIES {
        // Acquire: pairs with the store that ended the last change.
        let users = USERS.swap(CHANGING, Acquire);
        if users != CHANGING {
            return Some(users);
        }
        std::thread::yield_now();
    }
    None
}

fn our_handler() -> libc::sighandler_t {
    on_fault as extern "C" fn(_, _, _) as _
}

fn action_on(signal: c_int) -> libc::sigaction {
    // SAFETY: OS1; zeros are a valid action, and this only reads the present one.
    unsafe {
        let mut action = zeroed();
        libc::sigaction(signal, null(), &mut action);
        action
    }
}

/// Installs our handler, and returns whether the handler is now installed.
fn take_signal() -> bool {
    let previous = action_on(libc::SIGSEGV);
    if previous.sa_sigaction == our_handler() {
        // A host that replaced ours for a while has put it back.
        return true;
    }
    if previous.sa_sigaction != libc::SIG_DFL && !only_reports_crashes(&previous) {
        return false;
    }
    // SAFETY: X2, and each pointer is to a valid value.
    unsafe {
        if WATCH_KEY.load(Relaxed) == NO_KEY {
            let mut key = 0;
            if libc::pthread_key_create(&mut key, None) != 0 {
                return false;
            }
            WATCH_KEY.store(key, Relaxed);
        }
        PREVIOUS.0.get().write(previous);
        let flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        let ours = libc::sigaction { sa_sigaction: our_handler(), sa_flags: flags, ..zeroed() };
        libc::sigaction(libc::SIGSEGV, &ours, null_mut()) == 0
    }
}

fn put_previous_back() {
    // SAFETY: X2; the system gave us this action.
    unsafe { libc::sigaction(libc::SIGSEGV, PREVIOUS.0.get(), null_mut()) };
}

/// Whether `action` is one that a language or a library installs without the host's asking.
fn only_reports_crashes(action: &libc::sigaction) -> bool {
    let object_of = |address: usize| {
        // SAFETY: OS1; zeros are valid here, and the loader only compares the address.
        unsafe {
            let mut object: libc::Dl_info = zeroed();
            let found = libc::dladdr(std::ptr::without_provenance(address), &mut object) != 0;
            (found && !object.dli_fname.is_null()).then_some(object)
        }
    };
    let Some(object) = object_of(action.sa_sigaction) else { return false };
    // SAFETY: OS3; the loader's names are C strings.
    let file = unsafe { CStr::from_ptr(object.dli_fname) }.to_string_lossy();
    let name = file.rsplit('/').next().unwrap_or_default();
    if ["libgfortran", "libopen-pal", "libucs"].iter().any(|library| name.starts_with(library)) {
        return true;
    }
    // Rust's handler has no symbol. It lies beside the rest of `std`, and serves SIGBUS too.
    let rusts_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
    let standard_library = object_of(std::process::abort as fn() -> ! as usize);
    !foreign::is_host_foreign()
        && action.sa_flags & rusts_flags == rusts_flags
        && action.sa_sigaction == action_on(libc::SIGBUS).sa_sigaction
        && standard_library.is_some_and(|library| library.dli_fbase == object.dli_fbase)
}

extern "C" fn on_fault(signal: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    // SAFETY: X4, for the length of this call.
    let info = unsafe { &*info };
    // SAFETY: X1.
    let watch = unsafe {
        let own = libc::pthread_getspecific(WATCH_KEY.load(Relaxed)).cast::<*const Watch<'_>>();
        own.as_ref().and_then(|watch| watch.as_ref())
    };
    // A signal that a process has sent, as opposed to a fault, has such a code.
    let was_sent = info.si_code <= 0;
    // SAFETY: X4; though only a fault's address means anything.
    let address = unsafe { info.si_addr() }.addr();
    if let Some(watch) = watch.filter(|watch| !was_sent && watch.guard.contains(&address)) {
        let mut line = StderrLine { bytes: [0; _], len: 0 };
        _ = (watch.explain)(&mut line);
        line.print();
    }
    put_previous_back();
    if was_sent {
        // SAFETY: OS1; `raise` has no conditions. A signal from `kill` would not come again by itself.
        unsafe { libc::raise(signal) };
    }
}

/// Text that is written with one call, so that it does not mingle with another thread's.
struct StderrLine {
    bytes: [u8; 1024],
    len: usize,
}

impl StderrLine {
    fn print(mut self) {
        self.bytes[self.len] = b'\n';
        // SAFETY: OS1; `len` bytes and the newline have been filled.
        unsafe { libc::write(libc::STDERR_FILENO, self.bytes.as_ptr().cast(), self.len + 1) };
    }
}

impl fmt::Write for StderrLine {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let fitting = text.len().min(self.bytes.len() - 1 - self.len);
        self.bytes[self.len..][..fitting].copy_from_slice(&text.as_bytes()[..fitting]);
        self.len += fitting;
        Ok(())
    }
}

thread_local! {
    static WATCH: Cell<*const c_void> = const { Cell::new(null()) };
    static SIGNAL_STACK: OnceCell<Option<SignalStack>> = const { OnceCell::new() };
}

/// Where the handler runs, since the thread's own stack is full. A signal stack lasts as long as its
/// thread.
struct SignalStack(DefaultStack);

fn present_signal_stack() -> libc::stack_t {
    // SAFETY: OS1; zeros are valid here, and this only reads the present setting.
    unsafe {
        let mut present = zeroed();
        libc::sigaltstack(null(), &mut present);
        present
    }
}

impl SignalStack {
    fn unless_there_is_one() -> Option<Self> {
        if present_signal_stack().ss_flags & libc::SS_DISABLE == 0 {
            return None;
        }
        let stack = Self(DefaultStack::new(SIGNAL_STACK_BYTES).ok()?);
        let setting =
            libc::stack_t { ss_sp: stack.start(), ss_flags: 0, ss_size: SIGNAL_STACK_BYTES };
        // SAFETY: X3; the memory stays until `drop` has withdrawn it.
        unsafe { libc::sigaltstack(&setting, null_mut()) };
        Some(stack)
    }

    fn start(&self) -> *mut c_void {
        std::ptr::without_provenance_mut(self.0.base().get() - SIGNAL_STACK_BYTES)
    }
}

impl Drop for SignalStack {
    fn drop(&mut self) {
        let present = present_signal_stack();
        if present.ss_sp == self.start() {
            // SAFETY: X3; the call only withdraws our own stack.
            unsafe {
                libc::sigaltstack(
                    &libc::stack_t { ss_flags: libc::SS_DISABLE, ..present },
                    null_mut(),
                )
            };
        }
    }
}
