//! Tasks on real OpenCL devices, or on CUDA's if `NEARDAG_TEST_DEVICE` is `cuda`; and data on a disk. A prefix
//! names a test's case.

mod admission;
mod coherence;
mod cuda;
mod dense;
mod direct;
mod disk;
#[path = "../../../examples/examples/hash_join.rs"]
#[allow(dead_code, reason = "the example is a program of its own too")]
mod hash_join;
mod several;
mod watched;

use std::path::PathBuf;

use neardag::device::{Backend, Cuda, DeviceStats, Error};
use neardag::{Builder, Runtime};
use neardag_test_programs::device::{CUDA_SOURCE, OPENCL_SOURCE, mix, mix_on_cpu};

use crate::watched::{Watch, Watched};

fn is_cuda() -> bool {
    std::env::var_os("NEARDAG_TEST_DEVICE").is_some_and(|name| name == "cuda")
}

fn source() -> &'static str {
    if is_cuda() { CUDA_SOURCE } else { OPENCL_SOURCE }
}

/// What a body returns that only takes part in the admission.
const NOTHING: Result<(), Error> = Ok(());

/// Where a test's data may be.
#[derive(Clone, Copy, Debug)]
struct Setup {
    devices: usize,
    has_disk: bool,
}

const ONE: Setup = Setup { devices: 1, has_disk: false };
const TWO: Setup = Setup { devices: 2, ..ONE };
const SETUPS: [Setup; 4] = [ONE, TWO, Setup { devices: 4, ..ONE }, Setup { has_disk: true, ..TWO }];

/// A folder on a disk, which the system's folder for temporary files need not be.
fn disk_folder() -> PathBuf {
    let built_in = PathBuf::from(env!("CARGO_TARGET_TMPDIR"));
    if built_in.exists() { built_in } else { std::env::temp_dir() }
}

impl Setup {
    /// Options for a runtime whose drivers are watched; or `None`, with a note, if there is no driver. A device
    /// that is opened twice is two to the runtime, with memories of their own.
    fn builder(self, capacity_bytes: u64) -> Option<(Builder, &'static Watch)> {
        let open = |index: usize| -> Option<Box<dyn Backend>> {
            if is_cuda() {
                return Some(Box::new(Cuda::open(index % Cuda::list().unwrap().len()).unwrap()));
            }
            Some(Box::new(neardag_tests::opencl()?))
        };
        let (backends, watch) = Watched::all((0..self.devices).map(open).collect::<Option<_>>()?);
        let mut builder =
            Runtime::builder().workers(2).device_backends(backends).device_memory(capacity_bytes);
        if self.has_disk {
            builder = builder.spill_folder(disk_folder()).memory_budget(64 << 10);
        }
        Some((builder, watch))
    }

    fn runtime(self, capacity_bytes: u64) -> Option<(Runtime, &'static Watch)> {
        self.builder(capacity_bytes).map(|(builder, watch)| (builder.build().unwrap(), watch))
    }
}

fn builder(capacity_bytes: u64) -> Option<(Builder, &'static Watch)> {
    ONE.builder(capacity_bytes)
}

fn runtime(capacity_bytes: u64) -> Option<(Runtime, &'static Watch)> {
    ONE.runtime(capacity_bytes)
}

/// The statistics of all devices together. Each must be at rest, have leaked nothing, and never have passed its cap.
#[track_caller]
fn at_rest(rt: &Runtime, watch: &Watch) -> DeviceStats {
    let stats = rt.stats();
    for (index, own) in stats.devices.iter().enumerate() {
        let (live, peak) = watch.bytes(index);
        assert_eq!((own.permits_held, own.used_bytes, live), (0, 0, 0));
        assert!(peak <= own.peak_bytes && own.peak_bytes <= own.capacity_bytes, "{peak} {own:?}");
    }
    stats.device.unwrap()
}

#[test]
fn the_rows_of_idle_device_threads_take_nothing_of_the_traces_budget() {
    let Some((builder, _)) = builder(1 << 20) else { return };
    let rt = builder.trace_in_memory().trace_budget(16 << 10).build().unwrap();
    rt.scope(|s| s.submit((), |()| {})).unwrap();
    assert_eq!(rt.finish_trace().unwrap().unwrap().tasks.len(), 1);
}
