//! OpenBLAS in a host whose address space is limited.

use neardag_linalg::system::{Source, System};
use neardag_linalg::{Backend, Kernels, Sample};
use neardag_tests::{in_own_process, runtime, status_field};

/// Lets the process map `more` bytes than it has.
fn limit_address_space(more: u64) {
    let mapped = status_field("/proc/self/status", "VmSize");
    let mapped = mapped.trim_end_matches(" kB").parse::<u64>().unwrap() << 10;
    let limit = libc::rlimit { rlim_cur: mapped + more, rlim_max: libc::RLIM_INFINITY };
    // SAFETY: the pointer is to a valid `rlimit`.
    assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_AS, &limit) }, 0);
}

#[test]
fn e7_a_library_refuses_openblas_without_room_and_then_shares_one_buffer_among_its_workers() {
    in_own_process(&[], || {
        let rt = runtime(4);
        let system = System::new(Source::Sample(Sample::General(1)), 600, 600, 50);
        // The workers make their heaps now, and not under the limit.
        system.solve(&rt, Kernels::<f64>::new(Backend::Faer, 50).unwrap()).unwrap();
        let mut refusals = 0;
        let kernels = loop {
            limit_address_space((refusals + 1) * (32 << 20));
            match Kernels::<f64>::new(Backend::OpenBlas, 50) {
                Ok(kernels) => break kernels,
                Err(error) => assert!(error.to_string().contains("ulimit -v"), "{error}"),
            }
            refusals += 1;
        };
        assert!(refusals >= 4);
        limit_address_space(64 << 20);
        assert!(system.solve(&rt, kernels).unwrap().residual < 16.0);
    });
}
