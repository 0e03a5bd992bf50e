//! What a process inherits about its CPUs: OpenMP's binding, and the variables of hwloc and launchers.

use std::collections::BTreeSet;
use std::ffi::c_int;
use std::process::Command;

use libloading::Library;
use neardag::Runtime;
use neardag::topology::{Topology, cpu_list};
use neardag_tests::{has_programs, in_own_process, own_cpu_mask, skip, status_field};

use crate::machine::{last_cpu, on_every_worker};

const GCC: &str = "libgomp.so.1";
const LLVM: &str = "libomp.so.5";

/// Runs the calling test's `body` in a new process, after `env` has been given `words`.
fn under_env(words: &str, body: impl FnOnce()) {
    const CASE: &str = "NEARDAG_TEST_CASE";
    // The new process runs the whole test again, and must pass over its other cases.
    if std::env::var(CASE).is_ok_and(|case| case != words) {
        return;
    }
    let case = format!("{CASE}={words}");
    let launcher: Vec<_> = ["env", &case].into_iter().chain(words.split(' ')).collect();
    in_own_process(&launcher, body);
}

/// The ends of the mask that the test began with, whatever mask this process has been given.
fn first_and_last_cpu() -> [String; 2] {
    let mask = status_field(format!("/proc/{}/status", first_process()), "Cpus_allowed_list");
    let mut cpus = mask.split([',', '-']);
    let first = cpus.next().unwrap();
    [first.to_owned(), cpus.next_back().unwrap_or(first).to_owned()]
}

/// The process that the test began in, or `timeout`, which has its mask.
fn first_process() -> u32 {
    if std::env::var_os("NEARDAG_TEST_CASE").is_some() {
        std::os::unix::process::parent_id()
    } else {
        std::process::id()
    }
}

/// Loads an OpenMP runtime privately, as Python would. Without it the test is skipped or, in CI, fails.
fn load(file: &str) -> Option<&'static Library> {
    // SAFETY: an OpenMP runtime's initialiser only reads its variables and binds this thread.
    match unsafe { Library::new(file) } {
        Ok(library) => Some(Box::leak(Box::new(library))),
        Err(cause) => {
            assert!(std::env::var_os("CI").is_none(), "{cause}");
            skip(&cause.to_string());
            None
        }
    }
}

/// Has an OpenMP runtime pin this thread, as its first parallel region would.
fn pin_by(library: &Library) {
    // SAFETY: the signature is OpenMP's.
    unsafe { library.get::<unsafe extern "C" fn() -> c_int>(b"omp_get_place_num").unwrap()() };
}

fn masks_of_workers(rt: &Runtime) -> BTreeSet<String> {
    on_every_worker(rt, own_cpu_mask).into_iter().collect()
}

fn masks_of_cores(topology: &Topology) -> BTreeSet<String> {
    topology.cores().iter().map(|core| cpu_list(&core.cpus)).collect()
}

fn pool_only() -> Runtime {
    Runtime::builder().submitter_works(false).build().unwrap()
}

#[test]
fn w6_when_openmp_has_pinned_the_caller_every_core_still_gets_a_worker() {
    for (settings, runtimes) in [
        ("OMP_PROC_BIND=true", &[GCC][..]),
        ("OMP_PLACES=cores", &[GCC]),
        ("OMP_PROC_BIND=spread", &[LLVM]),
        ("KMP_AFFINITY=compact", &[LLVM]),
        ("OMP_PROC_BIND=close", &[GCC, LLVM]),
    ] {
        under_env(settings, || {
            let machine = Topology::detect().unwrap();
            for file in runtimes {
                let Some(library) = load(file) else { return };
                pin_by(library);
            }
            let pinned = own_cpu_mask();
            assert!(machine.cores().len() == 1 || pinned != cpu_list(&machine.cpus()));
            let rt = pool_only();
            assert_eq!(masks_of_workers(&rt), masks_of_cores(&machine));
            assert_eq!(rt.warnings(), [""; 0]);
            let of_new_thread = rt.scope(|_| std::thread::spawn(own_cpu_mask).join().unwrap());
            assert_eq!([own_cpu_mask(), of_new_thread.unwrap()], [&*pinned; 2]);
        });
    }
}

#[test]
fn w6_the_helper_thread_does_not_inherit_openmps_pinning() {
    under_env("OMP_PROC_BIND=true", || {
        let whole = own_cpu_mask();
        let Some(_) = load(GCC) else { return };
        let _rt = Runtime::builder().scheduler("gather").build().unwrap();
        let is_free = |thread: std::io::Result<std::fs::DirEntry>| {
            let status = thread.unwrap().path().join("status");
            status_field(&status, "Name") == "neardag-helper"
                && status_field(&status, "Cpus_allowed_list") == whole
        };
        // The helper binds itself as it starts. If it never does, the process's time-out ends the
        // loop.
        while !std::fs::read_dir("/proc/self/task").unwrap().any(is_free) {
            std::thread::yield_now();
        }
    });
}

#[test]
fn w6_an_openmp_runtime_that_has_not_started_is_left_so() {
    under_env("OMP_PROC_BIND=true", || {
        let before = own_cpu_mask();
        let Some(library) = load(LLVM) else { return };
        assert_eq!(cpu_list(&pool_only().topology().cpus()), before);
        type CountThreads = unsafe extern "C" fn(usize) -> c_int;
        // SAFETY: the signature is LLVM's, and the argument is a location that may be null.
        let threads =
            unsafe { library.get::<CountThreads>(b"__kmpc_global_num_threads").unwrap()(0) };
        assert_eq!((threads, own_cpu_mask()), (0, before));
    });
}

#[test]
fn w6_openmps_places_never_widen_the_mask_that_the_process_was_given() {
    let [first, last] = first_and_last_cpu();
    for (settings, file, warns) in [
        ("OMP_PROC_BIND=true".to_owned(), GCC, false),
        ("OMP_PLACES=threads".to_owned(), LLVM, false),
        (format!("GOMP_CPU_AFFINITY={last},{first}"), GCC, first != last),
    ] {
        under_env(&format!("{settings} taskset -c {last}"), || {
            let Some(library) = load(file) else { return };
            pin_by(library);
            let rt = pool_only();
            assert_eq!(on_every_worker(&rt, own_cpu_mask), [&*last]);
            assert_eq!(rt.warnings().concat().contains("GOMP_CPU_AFFINITY"), warns);
        });
    }
}

#[test]
fn w6_places_that_leave_cpus_out_get_a_warning() {
    let [first, last] = first_and_last_cpu();
    under_env(&format!("OMP_PLACES={{{last}}}"), || {
        let Some(_) = load(GCC) else { return };
        let rt = pool_only();
        assert_eq!(on_every_worker(&rt, own_cpu_mask), [&*last]);
        assert_eq!(rt.warnings().concat().contains("places hold only 1 of"), first != last);
    });
}

#[test]
fn w6_ranks_on_one_mask_share_it_out_although_openmp_has_pinned_them() {
    under_env("OMP_PROC_BIND=true NEARDAG_LOCAL_RANK=1 NEARDAG_LOCAL_SIZE=2", || {
        let share = Topology::detect().unwrap().cpus();
        let Some(_) = load(GCC) else { return };
        assert_eq!(Topology::detect().unwrap().cpus(), share);
    });
}

/// A file in which `lstopo` has described this machine.
fn own_xml(name: &str) -> Option<String> {
    if !has_programs(&["lstopo-no-graphics"]) {
        return None;
    }
    let file = format!("{}/{name}.xml", env!("CARGO_TARGET_TMPDIR"));
    if std::env::var_os("HWLOC_XMLFILE").is_none() {
        let mut lstopo = Command::new("lstopo-no-graphics");
        assert!(
            lstopo.env("HWLOC_COMPONENTS", "-gl").args(["-f", &file]).status().unwrap().success()
        );
    }
    Some(file)
}

#[test]
fn w7_a_description_of_this_machine_keeps_the_mask_and_the_pinning() {
    let Some(file) = own_xml("w7") else { return };
    let [_, last] = first_and_last_cpu();
    for extra in ["HWLOC_HIDE_ERRORS=1", "HWLOC_THISSYSTEM=0", "HWLOC_THISSYSTEM=1"] {
        under_env(&format!("HWLOC_XMLFILE={file} {extra}"), || {
            let rt = pool_only();
            assert_eq!(cpu_list(&rt.topology().cpus()), own_cpu_mask());
            assert_eq!(masks_of_workers(&rt), masks_of_cores(rt.topology()));
            assert!(rt.topology().is_this_machine() && rt.warnings().is_empty());
        });
        under_env(&format!("HWLOC_XMLFILE={file} {extra} taskset -c {last}"), || {
            let rt = pool_only();
            assert_eq!(on_every_worker(&rt, own_cpu_mask), [last_cpu()]);
            assert_eq!((last_cpu(), rt.warnings().len()), (last.clone(), 0));
        });
    }
}

#[test]
fn e6_a_refused_binding_is_told_in_a_sentence() {
    let confined = std::thread::spawn(|| {
        neardag_tests::refuse_calls(&[libc::SYS_sched_setaffinity], libc::EPERM);
        Runtime::builder().workers(1).build().unwrap().warnings()
    });
    let [warning] = &confined.join().unwrap()[..] else { panic!("not one warning") };
    assert!(
        warning.starts_with("workers are not pinned: cannot bind a thread to CPUs "),
        "{warning}"
    );
    assert!(warning.ends_with(": Operation not permitted (os error 1)"), "{warning}");
}
