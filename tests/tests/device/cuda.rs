//! What is particular to CUDA. With no GPU, this program runs itself again on the test double in `cuda-double`.

use std::ffi::c_void;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

use neardag::device::{Cuda, Error, Kernel, Queue};
use neardag::{ErrorKind, Runtime};

use crate::{CUDA_SOURCE, at_rest, is_cuda, mix, runtime};

/// The tests that the bundle runs on a GPU too.
const SUITE: [&str; 5] =
    ["admission::", "coherence::", "dense::", "several::", "cuda::on_any_gpu::"];

/// Runs some of this program's tests, of which at least one must pass, and none fail.
#[track_caller]
pub(crate) fn passes(command: &mut Command) {
    let output = command.output().unwrap();
    let text =
        [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes)).concat();
    assert!(output.status.success() && !text.contains(" 0 passed"), "{text}");
}

/// Builds the double, and returns its folder; or `None`, with a note, if that cannot be done here.
fn build_double() -> Option<PathBuf> {
    static BUILDING: Mutex<()> = Mutex::new(());
    if !neardag_tests::has_programs(&["g++", "make"]) {
        return None;
    }
    let _one_at_a_time = BUILDING.lock();
    let out = Path::new(env!("CARGO_TARGET_TMPDIR")).join("cuda-double");
    let mut make = Command::new("make");
    make.args(["--silent", "-C", concat!(env!("CARGO_MANIFEST_DIR"), "/cuda-double")]);
    assert!(make.arg(format!("OUT={}", out.display())).status().unwrap().success());
    Some(out)
}

/// A command that runs some `tests` on whichever libraries are in `libraries`. The double keeps its kernels in `work`.
fn again(tests: &[&str], libraries: &[&Path], work: &Path) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(tests).arg("--include-ignored").env("NEARDAG_TEST_DEVICE", "cuda");
    command.env("LD_LIBRARY_PATH", std::env::join_paths(libraries).unwrap());
    command.env("CUDA_DOUBLE_FOLDER", work).env("OPENBLAS_NUM_THREADS", "1");
    command
}

fn launch_alone(rt: &Runtime, kernel: Kernel<'_>) -> Result<(), neardag::Error> {
    rt.scope(|s| {
        // SAFETY: a kernel that has parameters is refused, and one that has none touches nothing.
        s.task("").device().submit((), move |queue, ()| unsafe { queue.launch(kernel, &[1], &[]) })
    })
}

#[test]
fn the_device_tests_pass_on_the_double_which_notices_a_missing_order() {
    let Some(double) = build_double() else { return };
    let work = tempfile::tempdir().unwrap();
    let on_double = |tests: &[&str]| again(tests, &[&double], work.path());
    passes(&mut on_double(&SUITE));
    for test in ["a_kernels_fault", "ranks_of_a_host", "a_chain"] {
        passes(&mut on_double(&[&format!("cuda::on_the_double::{test}")]));
    }
    let output = on_double(&["cuda::on_the_double::a_write_that_is_declared", "--nocapture"])
        .output()
        .unwrap();
    assert!(
        String::from_utf8_lossy(&output.stderr)
            .contains("CUDA double: stir is not ordered after a write")
    );
}

#[test]
fn with_no_driver_asking_for_cuda_names_what_is_missing() {
    if Cuda::list().is_ok() {
        return neardag_tests::skip("this machine has a CUDA driver");
    }
    let refusal = Runtime::builder().device("cuda").build().unwrap_err();
    let cause = std::env::var("NEARDAG_TEST_REFUSAL").unwrap_or("there is no CUDA device: ".into());
    assert!(
        refusal.kind() == ErrorKind::Config && refusal.to_string().contains(&cause),
        "{refusal}"
    );
}

#[test]
#[ignore = "needs NVIDIA's compiler; see `make test-cuda`"]
fn nvidias_compiler_takes_every_kernel_and_its_stub_is_refused() {
    let toolkit = PathBuf::from(std::env::var_os("NEARDAG_TEST_TOOLKIT").unwrap());
    let double = build_double().unwrap();
    let work = tempfile::tempdir().unwrap();
    let work = work.path();
    passes(&mut again(
        &["dense::every_fact", "admission::the_join", "several::data_go"],
        &[&double],
        work,
    ));

    // NVRTC gives machine code for a capability that it knows, and PTX for another.
    let libraries = [double.join("driver-only"), toolkit.join("lib")];
    for capability in ["90", "99"] {
        let mut command = again(&["cuda::with_nvrtc::"], &[&libraries[0], &libraries[1]], work);
        passes(command.env("CUDA_DOUBLE_CAPABILITY", capability));
    }
    std::fs::write(work.join("own.ptx"), on_any_gpu::PTX).unwrap();
    let assembled = files_in(work, "ptx");
    assert_eq!(assembled.len(), files_in(work, "cu").len() + 1);
    for file in assembled {
        let mut ptxas = Command::new(toolkit.join("bin/ptxas"));
        ptxas.args(["-arch=sm_90", "--warning-as-error", "-o"]).arg(work.join("out")).arg(&file);
        assert!(ptxas.status().unwrap().success(), "{file:?}");
    }

    let stubs = toolkit.join("targets/x86_64-linux/lib/stubs");
    let mut command = again(&["cuda::with_no_driver"], &[&stubs], work);
    passes(command.env("NEARDAG_TEST_REFUSAL", "is NVIDIA's stub"));
}

fn files_in(folder: &Path, ending: &str) -> Vec<PathBuf> {
    let files = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    files.filter(|file| file.extension().is_some_and(|own| own == ending)).collect()
}

mod on_any_gpu {
    use super::*;

    pub(super) const PTX: &str =
        ".version 7.0\n.target sm_50\n.address_size 64\n.visible .entry idle() { ret; }\n";

    #[test]
    #[ignore = "needs CUDA"]
    fn kernels_come_as_ptx_or_as_a_launch_of_ones_own() {
        type Memset = unsafe extern "C" fn(*mut c_void, u8, usize, *mut c_void) -> i32;
        let (rt, watch) = runtime(1 << 20).unwrap();
        launch_alone(&rt, Kernel::ptx(PTX, "idle")).unwrap();
        let error = launch_alone(&rt, Kernel::ptx("no PTX", "idle")).unwrap_err();
        assert!(matches!(error.downcast_ref(), Some(Error::Build(_))), "{error}");

        // SAFETY: the driver has been loaded, and this is its function's type.
        let memset: Memset = unsafe {
            let driver = libloading::Library::new("libcuda.so")
                .or_else(|_| libloading::Library::new("libcuda.so.1"));
            *driver.unwrap().get(b"cuMemsetD8Async").unwrap()
        };
        let mut x = [0_u32; 100];
        rt.scope(|s| {
            let x = s.lend(&mut x[..]);
            s.task("own").device().submit(x.write(), |queue, x| {
                // SAFETY: the handles are CUDA's, and the task writes the slice.
                let code =
                    unsafe { memset(x.handle().0.as_ptr(), 1, 400, queue.handle().0.as_ptr()) };
                assert_eq!(code, 0);
                mix(queue, x, x, 0)
            });
        })
        .unwrap();
        assert_eq!(x, [0x0404_0404; 100]);
        at_rest(&rt, watch);
    }

    #[test]
    #[ignore = "needs CUDA"]
    fn an_argument_of_the_wrong_size_is_refused() {
        let (rt, _) = runtime(1 << 20).unwrap();
        let outcome = rt.scope(|s| {
            s.task("").device().submit(s.scratch::<u32>(1).write(), |queue, x| {
                // SAFETY: the kernel would find a count of one even in the larger argument.
                unsafe {
                    queue.launch(Kernel::new(CUDA_SOURCE, "stir"), &[1], &[&x, &x, &1_u64, &0_u32])
                }
            });
        });
        assert!(
            outcome
                .unwrap_err()
                .to_string()
                .contains("argument 2 of the kernel \"stir\" has 4 bytes, not 8")
        );
    }
}

/// Each of these needs a process of its own.
mod on_the_double {
    use super::*;

    #[test]
    #[ignore = "needs the double"]
    fn a_kernels_fault_fails_its_scope_though_no_task_waits_for_it() {
        assert!(is_cuda());
        let (rt, watch) = runtime(1 << 20).unwrap();
        let kernel = Kernel::new(r#"extern "C" __global__ void fall() { __trap(); }"#, "fall");
        let error = launch_alone(&rt, kernel).unwrap_err();
        assert!(
            error.kind() == ErrorKind::Device && error.to_string().contains("LAUNCH_FAILED"),
            "{error}"
        );
        let mut x = [1_u32];
        assert!(
            rt.scope(|s| s
                .task("")
                .device()
                .submit(s.lend(&mut x[..]).write(), |q, x| mix(q, x, x, 0)))
                .is_err()
        );
        at_rest(&rt, watch);
    }

    #[test]
    #[ignore = "needs the double"]
    fn a_chains_next_task_is_queued_before_the_last_has_run() {
        let (rt, _) = runtime(1 << 20).unwrap();
        let mut x = [1_u32];
        let submitted = neardag_tests::Event::default();
        let mut seen = Vec::new();
        let seen_in_body = Mutex::new(&mut seen);
        rt.scope(|s| {
            let x = s.lend(&mut x[..]);
            for _ in 0..2 {
                s.task("").device().submit(x.write(), |queue, x| {
                    submitted.wait(1);
                    // SAFETY: the double's memory is the host's, and no other thread makes it run anything.
                    seen_in_body.lock().unwrap().push(unsafe { x.handle().0.cast::<u32>().read() });
                    mix(queue, x, x, 0)
                });
            }
            submitted.raise();
        })
        .unwrap();
        // Neither the upload nor the first kernel had run.
        assert!(seen == [0xA5A5_A5A5; 2] && x == [16], "{seen:x?}");
    }

    #[test]
    #[ignore = "needs the double"]
    fn ranks_of_a_host_share_its_devices_out() {
        let count = |name| Runtime::builder().device(name).build().unwrap().stats().devices.len();
        if std::env::var_os("NEARDAG_LOCAL_RANK").is_some() {
            return assert_eq!(["cuda", "cuda:all"].map(count), [2, 4]);
        }
        assert_eq!(["cuda", "cuda:3", "CUDA:0, 2"].map(count), [4, 1, 2]);
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args([std::thread::current().name().unwrap(), "--ignored"]);
        passes(command.envs([("NEARDAG_LOCAL_RANK", "1"), ("NEARDAG_LOCAL_SIZE", "2")]));
    }

    #[test]
    #[ignore = "needs the double, which aborts"]
    fn a_write_that_is_declared_as_a_read() {
        let (rt, _) = runtime(1 << 20).unwrap();
        let both = neardag_tests::Event::default();
        let write = |queue: &Queue<'_>, x: neardag::device::Slice<'_, u32>| {
            both.meet(2);
            let launched = mix(queue, x, x, 0);
            both.meet(4);
            launched
        };
        let outcome = rt.scope(|s| {
            let x = s.lend_const(&[1_u32][..]);
            (0..2).for_each(|_| s.task("").device().submit(x, write));
        });
        panic!("the double has let it pass: {outcome:?}");
    }
}

mod with_nvrtc {
    use super::*;

    #[test]
    #[ignore = "needs NVIDIA's compiler, and the double's driver"]
    fn every_kernel_compiles_and_a_bad_one_gives_its_log() {
        let (rt, _) = runtime(1 << 20).unwrap();
        let sources = files_in(Path::new(&std::env::var_os("CUDA_DOUBLE_FOLDER").unwrap()), "cu");
        // The sources of the four scalar types, the join's, and the tests' own.
        assert_eq!(sources.len(), 6);
        for file in sources {
            let source = std::fs::read_to_string(file).unwrap();
            let error = launch_alone(&rt, Kernel::new(&source, "missing")).unwrap_err();
            assert!(error.to_string().contains("cannot find the kernel"), "{error}");
        }
        let error =
            launch_alone(&rt, Kernel::new("__global__ void k() { no_such_name = 1; }", "k"))
                .unwrap_err();
        assert!(
            matches!(error.downcast_ref(), Some(Error::Build(log)) if log.contains("no_such_name")),
            "{error}"
        );
    }
}
