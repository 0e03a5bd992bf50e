//! What a task finds around it is the same on whichever thread it runs.

use std::ffi::c_int;
use std::hint::black_box;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use libloading::Library;
use neardag::Runtime;
use neardag_tests::{Event, has_programs, in_own_process, runtime};

unsafe extern "C" {
    safe fn fesetround(mode: c_int) -> c_int;
    safe fn fegetround() -> c_int;
}

const TO_NEAREST: c_int = 0;
const UPWARD: c_int = if cfg!(target_arch = "x86_64") { 0x800 } else { 0x40_0000 };

fn third() -> f64 {
    black_box(black_box(1.0) / black_box(3.0))
}

/// What `look` gives in a task on the opener's thread and in one on a pool thread, of two workers.
fn on_both_threads<T: Send + Default>(rt: &Runtime, look: impl Fn() -> T + Sync) -> [T; 2] {
    let mut seen = <[T; 2]>::default();
    let both = Event::default();
    let look = |seen: &mut T| {
        both.meet(2);
        *seen = look();
    };
    rt.scope(|s| seen.iter_mut().for_each(|seen| s.submit(s.lend(seen).write(), look))).unwrap();
    seen
}

#[test]
fn w4_tasks_round_as_their_scopes_opener_does() {
    let rt = runtime(2);
    let nearest = third();
    for (mode, expected) in [(UPWARD, nearest.next_up()), (TO_NEAREST, nearest)] {
        fesetround(mode);
        assert_eq!(on_both_threads(&rt, || (third(), fegetround())), [(expected, mode); 2]);
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn w4_tasks_flush_subnormal_numbers_if_the_opener_does() {
    const USUAL: u32 = 0x1f80;
    const FLUSH_TO_ZERO: u32 = 0x8000;
    let rt = runtime(2);
    for (mxcsr, is_flushed) in [(USUAL | FLUSH_TO_ZERO, true), (USUAL, false)] {
        // SAFETY: both are valid settings, and only this thread's change.
        unsafe { std::arch::asm!("ldmxcsr [{}]", in(reg) &raw const mxcsr) };
        let halved = || black_box(black_box(f64::MIN_POSITIVE) / 2.0).to_bits() == 0;
        assert_eq!(on_both_threads(&rt, halved), [is_flushed; 2]);
    }
}

#[test]
fn w4_a_tasks_own_mode_reaches_its_nested_work_and_nothing_else() {
    let rt = runtime(2);
    let mut modes = Vec::new();
    let outcome = rt.scope(|s| {
        let modes = s.lend(&mut modes);
        s.submit(modes.write(), |modes| {
            fesetround(UPWARD);
            let stolen = Event::default();
            let ((), in_half) = rt.join(|| stolen.wait(1), || (stolen.raise(), fegetround()).1);
            modes.push(in_half);
            modes.extend(on_both_threads(&rt, || fegetround()));
            modes.push(fegetround());
        });
        s.submit(modes.write(), |modes| modes.push(fegetround()));
    });
    outcome.unwrap();
    assert_eq!(modes, [UPWARD, UPWARD, UPWARD, UPWARD, TO_NEAREST]);
    on_both_threads(&rt, || fesetround(UPWARD));
    assert_eq!(fegetround(), TO_NEAREST);
}

#[inline(never)]
fn use_stack(mib: usize) -> usize {
    let mut frame = [const { std::mem::MaybeUninit::<u8>::uninit() }; 1 << 20];
    let deeper = if mib > 1 { use_stack(mib - 1) } else { 0 };
    black_box(&mut frame);
    deeper + 1
}

fn has_forty_mib_of_stack(launcher: &[&str]) {
    in_own_process(launcher, || {
        assert_eq!(on_both_threads(&runtime(2), || use_stack(40)), [40; 2])
    });
}

#[test]
fn w5_stacks_follow_ulimit() {
    has_forty_mib_of_stack(&["sh", "-c", "ulimit -s 50000 && exec \"$@\"", "sh"]);
    has_forty_mib_of_stack(&["sh", "-c", "ulimit -s unlimited && exec \"$@\"", "sh"]);
}

#[test]
fn w5_stacks_follow_openmps_variable_and_ours() {
    for setting in ["OMP_STACKSIZE=50000", "OMP_STACKSIZE=48 m", "NEARDAG_STACK_SIZE=48MiB"] {
        has_forty_mib_of_stack(&["env", setting]);
    }
}

#[test]
fn w5_a_size_that_openmp_would_refuse_is_a_warning() {
    in_own_process(&["env", "OMP_STACKSIZE=big"], || {
        assert!(runtime(1).warnings().concat().contains("OMP_STACKSIZE is ignored, since \"big\""));
    });
}

#[test]
fn w5_a_size_for_openmp_that_no_machine_has_is_cut_down_with_a_warning() {
    in_own_process(&["env", "KMP_STACKSIZE=100000G"], || {
        let rt = runtime(2);
        assert!(rt.warnings().concat().contains("KMP_STACKSIZE is 100000G, but"));
        on_both_threads(&rt, || black_box(use_stack(40)));
    });
}

#[test]
fn w5_an_overflow_names_the_task_and_the_setting_on_any_thread() {
    const ON_OPENER: &str = "NEARDAG_TEST_ON_OPENER";
    if let Ok(on_opener) = std::env::var(ON_OPENER) {
        let rt = if on_opener == "true" {
            crate::opener_alone()
        } else {
            Runtime::builder().workers(1).submitter_works(false).build().unwrap()
        };
        rt.scope(|s| s.task("deep").submit((), |()| _ = black_box(use_stack(40)))).unwrap();
        return;
    }
    for on_opener in ["true", "false"] {
        let mut command = Command::new("sh");
        command
            .args(["-c", "ulimit -c 0 && exec \"$@\"", "sh"])
            .arg(std::env::current_exe().unwrap());
        command.args([std::thread::current().name().unwrap(), "--exact"]);
        let output =
            command.env(ON_OPENER, on_opener).env("NEARDAG_STACK_SIZE", "4M").output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.signal(), Some(libc::SIGSEGV), "{said}");
        assert!(said.starts_with("neardag: task \"deep\" (submitted at tests/"), "{said}");
        assert!(
            said.contains("overflowed its stack of 4194304 bytes")
                && said.contains("NEARDAG_STACK_SIZE"),
            "{said}"
        );
    }
}

#[test]
fn w5_a_hosts_handler_stays_and_rusts_is_put_back() {
    extern "C" fn hosts(_: c_int) {}
    in_own_process(&[], || {
        // SAFETY: `sigaction` only reads the present action, into a valid one.
        let handler = || unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(libc::SIGSEGV, std::ptr::null(), &mut action);
            action.sa_sigaction
        };
        let rusts = handler();
        let both = [runtime(1), runtime(1)];
        assert_ne!(handler(), rusts);
        drop(both);
        assert_eq!(handler(), rusts);
        let hosts = hosts as extern "C" fn(c_int) as libc::sighandler_t;
        // SAFETY: the handler does nothing.
        unsafe { libc::signal(libc::SIGSEGV, hosts) };
        let _rt = runtime(1);
        assert_eq!(handler(), hosts);
    });
}

/// Compiles and loads a library that stands in for a BLAS.
fn stand_in(
    folder: &std::path::Path,
    name: &str,
    source: &str,
    flags: &[&str],
) -> &'static Library {
    std::fs::write(folder.join("source.c"), source).unwrap();
    let mut cc = Command::new("cc");
    cc.current_dir(folder).args(["-shared", "-fPIC", "source.c", "-Wl,-rpath,$ORIGIN", "-o", name]);
    assert!(cc.args(flags).status().unwrap().success());
    // SAFETY: the library has no initialiser of its own.
    Box::leak(Box::new(unsafe { Library::new(folder.join(name)) }.unwrap()))
}

/// One of a stand-in's functions. All take an integer or nothing, and return one or nothing.
fn function(library: &'static Library, name: &str) -> extern "C" fn(c_int) -> c_int {
    // SAFETY: in the C calling convention, a spare argument or result is harmless.
    *unsafe { library.get(name.as_bytes()) }.unwrap()
}

#[test]
fn w8_a_setting_that_several_libraries_export_is_put_back() {
    if !has_programs(&["cc"]) {
        return;
    }
    in_own_process(&[], || {
        let folder = tempfile::tempdir().unwrap();
        let state = "int global = 6; _Thread_local int own;";
        stand_in(folder.path(), "libstate.so", state, &[]);
        // The real setter also changes what the getter does not show, so this one cannot be undone.
        let interface = "extern int global; extern _Thread_local int own;
            int MKL_Get_Max_Threads(void) { return own ? own : global; }
            void MKL_Set_Num_Threads(int n) { global = -n; }
            int MKL_Set_Num_Threads_Local(int n) { int old = own; own = n; return old; }";
        let load = |name| stand_in(folder.path(), name, interface, &["-L.", "-lstate"]);
        let mkl = load("libmkl_rt.so");
        load("libmkl_intel_lp64.so");
        let get = function(mkl, "MKL_Get_Max_Threads");
        let set_own = function(mkl, "MKL_Set_Num_Threads_Local");
        let rt = runtime(2);
        assert_eq!((on_both_threads(&rt, || get(0)), get(0)), ([1; 2], 6));
        set_own(3);
        assert_eq!((on_both_threads(&rt, || get(0)), set_own(0), get(0)), ([1; 2], 3, 6));
    });
}

#[test]
fn w8_a_blas_that_follows_openmp_has_one_thread_on_each_of_ours() {
    if !has_programs(&["cc"]) {
        return;
    }
    in_own_process(&["env", "OMP_NUM_THREADS=5"], || {
        let folder = tempfile::tempdir().unwrap();
        let source = "#include <omp.h>
            int openblas_get_parallel(void) { return 2; }
            int openblas_get_num_threads(void) { return omp_get_max_threads(); }
            void openblas_set_num_threads(int n) { omp_set_num_threads(n); }";
        let rt = runtime(2);
        on_both_threads(&rt, || ());
        let blas = stand_in(folder.path(), "libopenblas.so", source, &["-fopenmp"]);
        let get = function(blas, "openblas_get_num_threads");
        assert_eq!((on_both_threads(&rt, || get(0)), get(0)), ([1; 2], 5));
    });
}

#[test]
fn the_hosts_blas_has_its_threads_whenever_an_owned_scope_has_no_task() {
    if !has_programs(&["cc"]) {
        return;
    }
    in_own_process(&[], || {
        let folder = tempfile::tempdir().unwrap();
        let source = "static _Atomic int threads = 5;
            int openblas_get_parallel(void) { return 1; }
            int openblas_get_num_threads(void) { return threads; }
            void openblas_set_num_threads(int n) { threads = n; }";
        let get = function(
            stand_in(folder.path(), "libopenblas.so", source, &[]),
            "openblas_get_num_threads",
        );
        let scope = runtime(2).owned_scope().unwrap();
        let check = move |()| assert_eq!(get(0), 1);
        assert_eq!(get(0), 5);
        scope.submit((), check);
        scope.wait().unwrap();
        assert_eq!(get(0), 5);

        // With no wait the watchdog gives them back, even after a panic in a call.
        let record = std::panic::AssertUnwindSafe(|| {
            neardag::Submit::record(&scope, |_| panic!("on purpose"))
        });
        std::panic::catch_unwind(record).unwrap_err();
        scope.submit((), check);
        while get(0) != 5 {
            std::thread::yield_now();
        }
    });
}

#[test]
fn b9_a_task_that_receives_from_mpi_is_submitted_before_the_one_that_sends() {
    if !has_programs(&["mpicc", "mpirun"]) {
        return;
    }
    let launcher =
        "mpirun --allow-run-as-root --mca oob_tcp_if_include lo --mca pml ob1 --mca btl self -n 1";
    in_own_process(&Vec::from_iter(launcher.split(' ')), || {
        let source = "#include <mpi.h>
            static MPI_Request request;
            static int value;
            int start(int level) { return MPI_Init_thread(0, 0, MPI_THREAD_FUNNELED, &level); }
            int post(int tag) { return MPI_Irecv(&value, 1, MPI_INT, 0, tag, MPI_COMM_SELF, &request); }
            int test(int done) { MPI_Test(&request, &done, MPI_STATUS_IGNORE); return done ? value : 0; }
            int give(int sent) { return MPI_Send(&sent, 1, MPI_INT, 0, 0, MPI_COMM_SELF); }
            int stop(int unused) { return MPI_Finalize(); }";
        let flags = Command::new("mpicc").arg("--showme").output().unwrap().stdout;
        let flags = String::from_utf8(flags).unwrap();
        let flags: Vec<_> =
            ["-Wl,--no-as-needed"].into_iter().chain(flags.split_whitespace().skip(1)).collect();
        let folder = tempfile::tempdir().unwrap();
        let library = stand_in(folder.path(), "libcalls.so", source, &flags);
        let [start, post, test, give, stop] =
            ["start", "post", "test", "give", "stop"].map(|name| function(library, name));

        assert_eq!((start(0), post(0)), (0, 0));
        let mut received = 0;
        let outcome = runtime(1).scope(|s| {
            s.task("receive").on_submitter().submit_polled(s.lend(&mut received).write(), |x| {
                *x = test(0);
                if *x == 0 { std::task::Poll::Pending } else { std::task::Poll::Ready(()) }
            });
            let made = s.own(0);
            s.submit(made.write(), |made| *made = 7);
            s.task("send").on_submitter().submit(made.read(), |made| assert_eq!(give(*made), 0));
        });
        outcome.unwrap();
        assert_eq!((received, stop(0)), (7, 0));
    });
}
