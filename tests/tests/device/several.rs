//! Which of several devices a task goes to, and how its data get there.

use neardag::device::{Backend, Description, Error, Handle, Stream};
use neardag::{ErrorKind, Runtime};
use neardag_linalg::{Kernels, Offload};
use neardag_tests::Event;

use crate::direct::HostMemory;
use crate::{NOTHING, SETUPS, TWO, at_rest, is_cuda, mix, mix_on_cpu};

#[test]
fn chains_spread_over_the_devices_and_each_stays_with_its_data() {
    let Some((rt, watch)) = SETUPS[2].runtime(1 << 26) else { return };
    let together = Event::default();
    let mut chains = [(); 4].map(|()| vec![0_u32; 1 << 20]);
    rt.scope(|s| {
        let chains = chains.each_mut().map(|chain| s.lend(&mut chain[..]));
        for _ in 0..10 {
            // The first steps run together.
            chains.iter().for_each(|chain| {
                s.task("step").device().submit(chain.write(), |_, _| {
                    together.meet(4);
                    NOTHING
                });
            });
        }
    })
    .unwrap();
    let stats = at_rest(&rt, watch);
    assert!(rt.stats().devices.iter().all(|own| own.tasks > 0), "{:?}", rt.stats().devices);
    assert!(stats.uploads + stats.peer_copies < 20, "{stats:?}");
}

#[test]
fn data_go_straight_between_devices_that_can_copy_and_otherwise_through_the_host() {
    let Some((rt, watch)) = TWO.runtime(1 << 20) else { return };
    let mut x = [1_u32; 100];
    let mut plain = x;
    rt.scope(|s| {
        let x = s.lend(&mut x[..]);
        let ones = s.lend_const(&[1_u32][..]);
        for salt in 0..6 {
            let task = s.task("mix").device().on_device(salt as usize % 2);
            task.submit((x.write(), ones), move |q, (to, from)| mix(q, to, from, salt));
            mix_on_cpu(&mut plain, &[1], salt);
        }
    })
    .unwrap();
    let stats = at_rest(&rt, watch);
    assert_eq!(x, plain);
    assert_eq!(
        [stats.uploads, stats.peer_copies, stats.downloads],
        if is_cuda() { [2, 6, 1] } else { [8, 0, 6] }
    );
    let error =
        rt.scope(|s| s.task("").device().on_device(2).submit((), |_, _| NOTHING)).unwrap_err();
    assert!(
        error.kind() == ErrorKind::Device && error.to_string().contains("has only 2"),
        "{error}"
    );
}

/// Host memory that describes itself as it is told.
struct Described(Description);

// SAFETY: every call is passed on.
unsafe impl Backend for Described {
    fn description(&self) -> Description {
        self.0.clone()
    }

    fn allocate(&self, bytes: usize) -> Result<Handle, Error> {
        HostMemory.allocate(bytes)
    }

    unsafe fn free(&self, memory: Handle) {
        // SAFETY: the caller's promise.
        unsafe { HostMemory.free(memory) }
    }

    fn open_stream(&self) -> Result<Box<dyn Stream>, Error> {
        HostMemory.open_stream()
    }
}

#[test]
fn a_task_goes_to_a_device_that_it_fits_and_one_without_doubles_says_so() {
    let mut small = Description::new("small", 400);
    small.has_doubles = false;
    let backends = [Described(small), Described(Description::new("large", 4000))];
    let rt = Runtime::builder().device_backends(backends).build().unwrap();
    rt.scope(|s| {
        (0..20).for_each(|_| s.task("").device().scratch(1000).submit((), |_, _| NOTHING))
    })
    .unwrap();
    assert_eq!(Vec::from_iter(rt.stats().devices.iter().map(|own| own.tasks)), [0, 20]);
    let error =
        rt.scope(|s| s.task("").device().scratch(3001).submit((), |_, _| NOTHING)).unwrap_err();
    assert!(error.to_string().ends_with("where 3000 are available"), "{error}");
    let refusal = Kernels::<f64>::new(Default::default(), 2)
        .unwrap()
        .on_device(&rt, 2, Offload::All)
        .unwrap_err();
    assert!(refusal.to_string().contains("small has no double precision"), "{refusal}");
}

#[test]
fn a_bad_list_of_devices_is_refused_with_its_cause() {
    if is_cuda() || neardag_tests::opencl().is_none() {
        return;
    }
    for (name, cause) in [
        ("opencl:0,0", "names device 0 twice"),
        ("opencl:0,99", "there is no OpenCL device 99, only 0, "),
        ("opencl:", "choose from"),
        ("opencl:0;1", "choose from"),
        ("none:0", "choose from"),
    ] {
        let refusal = Runtime::builder().device(name).build().unwrap_err();
        assert!(
            refusal.kind() == ErrorKind::Config && refusal.to_string().contains(cause),
            "{refusal}"
        );
    }
    assert!(!Runtime::builder().device("OpenCL: all").build().unwrap().stats().devices.is_empty());
}
