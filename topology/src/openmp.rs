//! Asks an OpenMP runtime that has pinned the calling thread which CPUs the process has.
//!
//! Under `OMP_PROC_BIND`, GCC's runtime pins the main thread before `main`, and LLVM's and Intel's
//! pin it when they are first used. The mask that the process was started with then survives only
//! in OpenMP's list of places.
//!
//! I2. Only a library that is loaded already is opened, so no initialiser runs.
//! I3. The signatures are those of OpenMP 4.5 and of LLVM's `kmp.h`, and a place's buffer has room
//!     for as many CPUs as the runtime has said that the place holds.
#![allow(unsafe_code)]

use std::collections::BTreeSet;
use std::ffi::{c_int, c_void};
use std::path::Path;

use libloading::os::unix::{Library, RTLD_LAZY};

use crate::cpu_list;
use neardag_support::variable;

/// No OpenMP runtime pins a thread unless one of these is set.
const BINDING_VARIABLES: [&str; 4] =
    ["OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY"];
/// The runtimes' file names, up to the first dot or hyphen. Python's wheels add a hash there.
const RUNTIMES: [&str; 4] = ["libgomp", "libomp", "libiomp5", "libnvomp"];

type Count = unsafe extern "C" fn() -> c_int;
type CountInPlace = unsafe extern "C" fn(c_int) -> c_int;
type ListPlace = unsafe extern "C" fn(c_int, *mut c_int);
type CountThreads = unsafe extern "C" fn(*const c_void) -> i32;

/// What one OpenMP runtime knows about the process's CPUs.
struct Places {
    /// Each place's CPUs, in increasing order.
    places: Vec<Vec<usize>>,
    /// How many CPUs the process had when the runtime started.
    started_with: usize,
}

/// The CPUs of the process, given the calling thread's `mask`. The process has more CPUs than the
/// mask only if the mask is one of OpenMP's places.
pub(crate) fn process_cpus(mask: Vec<usize>, warnings: &mut Vec<String>) -> Vec<usize> {
    if BINDING_VARIABLES.iter().all(|name| variable(name).is_none()) {
        return mask;
    }
    // LLVM's runtime pins whichever thread asks for its places, so the caller must not be the one.
    let asker = std::thread::Builder::new()
        .spawn(|| loaded_runtimes().iter().filter_map(|file| ask(file)).collect::<Vec<_>>());
    let answers = asker.ok().and_then(|asker| asker.join().ok()).unwrap_or_default();
    // A second runtime has seen only the place that the first one chose.
    let pinners = answers.into_iter().filter(|answer| answer.places.contains(&mask));
    let Some(Places { places, started_with }) = pinners.max_by_key(|answer| answer.started_with)
    else {
        return mask;
    };
    let cpus = Vec::from_iter(BTreeSet::from_iter(places.into_iter().flatten()));
    if cpus.len() > started_with {
        // GCC's runtime takes GOMP_CPU_AFFINITY at its word, even beyond the process's mask.
        warnings.push(format!(
            "OpenMP's places name the CPUs {}, but the process was started with only \
             {started_with}, so workers keep to this thread's mask {}; see GOMP_CPU_AFFINITY",
            cpu_list(&cpus),
            cpu_list(&mask)
        ));
        return mask;
    }
    if cpus.len() < started_with {
        warnings.push(format!(
            "OpenMP has pinned this thread, and its places hold only {} of the process's \
             {started_with} CPUs, so workers keep to the mask {}; see OMP_PLACES",
            cpus.len(),
            cpu_list(&cpus)
        ));
    }
    cpus
}

/// The files of the OpenMP runtimes in this process, including those that were loaded privately.
fn loaded_runtimes() -> BTreeSet<String> {
    let maps = std::fs::read("/proc/self/maps").unwrap_or_default();
    let maps = String::from_utf8_lossy(&maps);
    let files = maps.lines().filter_map(|line| Some(&line[line.find('/')?..]));
    let is_runtime = |file: &&str| {
        let name = Path::new(file).file_name().and_then(|name| name.to_str()).unwrap_or_default();
        name.split(['.', '-']).next().is_some_and(|stem| RUNTIMES.contains(&stem))
    };
    files.filter(is_runtime).map(String::from).collect()
}

/// The places of the runtime in `file`, unless that runtime has yet to start.
fn ask(file: &str) -> Option<Places> {
    // SAFETY: I2.
    let library = unsafe { Library::open(Some(file), RTLD_LAZY | libc::RTLD_NOLOAD) }.ok()?;
    // SAFETY: I3.
    unsafe {
        // Asking LLVM's runtime for places would start it. Asking it for its threads does not.
        if let Ok(threads) = library.get::<CountThreads>(b"__kmpc_global_num_threads\0")
            && threads(std::ptr::null()) == 0
        {
            return None;
        }
        let count_places = library.get::<Count>(b"omp_get_num_places\0").ok()?;
        let count_in_place = library.get::<CountInPlace>(b"omp_get_place_num_procs\0").ok()?;
        let list_place = library.get::<ListPlace>(b"omp_get_place_proc_ids\0").ok()?;
        let count_cpus = library.get::<Count>(b"omp_get_num_procs\0").ok()?;
        let mut places = Vec::new();
        for place in 0..count_places() {
            let mut cpus: Vec<c_int> = vec![0; count_in_place(place).try_into().ok()?];
            list_place(place, cpus.as_mut_ptr());
            cpus.sort_unstable();
            places.push(cpus.into_iter().filter_map(|cpu| cpu.try_into().ok()).collect());
        }
        Some(Places { places, started_with: count_cpus().try_into().ok()? })
    }
}
