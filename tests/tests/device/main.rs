//! Tasks on a real OpenCL device. A prefix names a test's case.

mod admission;
mod coherence;
mod dense;
#[path = "../../../examples/examples/hash_join.rs"]
#[allow(dead_code, reason = "the example is a program of its own too")]
mod hash_join;
mod watched;

use neardag::device::{DeviceStats, Error, Kernel, Queue, Slice};
use neardag::{Builder, Runtime};

use crate::watched::{Watch, Watched};

const SOURCE: &str = "
kernel void stir(global uint *to, global const uint *from, uint count, uint salt) {
    uint i = get_global_id(0);
    to[i] = to[i] * 3 + from[i % count] + salt;
}";

fn mix_on_cpu(to: &mut [u32], from: &[u32], salt: u32) {
    to.iter_mut()
        .zip(from.iter().cycle())
        .for_each(|(to, from)| *to = to.wrapping_mul(3).wrapping_add(*from).wrapping_add(salt));
}

fn mix(
    queue: &Queue<'_>,
    to: Slice<'_, u32>,
    from: Slice<'_, u32>,
    salt: u32,
) -> Result<(), Error> {
    // SAFETY: the arguments have the kernel's types, the kernel stays within both buffers, and the
    // callers write `to`.
    unsafe {
        queue.launch(
            Kernel::new(SOURCE, "stir"),
            &[to.len()],
            &[&to, &from, &(from.len() as u32), &salt],
        )
    }
}

/// What a body returns that only takes part in the admission.
const NOTHING: Result<(), Error> = Ok(());

/// Options for a runtime whose driver is watched; or `None`, with a note, if there is no driver.
fn builder(capacity_bytes: u64) -> Option<(Builder, &'static Watch)> {
    let (backend, watch) = Watched::new(neardag_tests::opencl()?);
    Some((
        Runtime::builder().workers(2).device_backend(backend).device_memory(capacity_bytes),
        watch,
    ))
}

fn runtime(capacity_bytes: u64) -> Option<(Runtime, &'static Watch)> {
    builder(capacity_bytes).map(|(builder, watch)| (builder.build().unwrap(), watch))
}

/// The statistics of a device that is at rest, has leaked nothing, and has never passed its cap.
#[track_caller]
fn at_rest(rt: &Runtime, watch: &Watch) -> DeviceStats {
    let stats = rt.stats().device.unwrap();
    let (live, peak) = watch.bytes();
    assert_eq!((stats.permits_held, stats.used_bytes, live), (0, 0, 0));
    assert!(
        peak <= stats.peak_bytes && stats.peak_bytes <= stats.capacity_bytes,
        "{peak} {stats:?}"
    );
    stats
}

#[test]
fn the_rows_of_idle_device_threads_take_nothing_of_the_traces_budget() {
    let Some((builder, _)) = builder(1 << 20) else { return };
    let rt = builder.trace_in_memory().trace_budget(16 << 10).build().unwrap();
    rt.scope(|s| s.submit((), |()| {})).unwrap();
    assert_eq!(rt.finish_trace().unwrap().unwrap().tasks.len(), 1);
}
