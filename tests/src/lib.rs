//! What the cross-crate tests share.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Condvar, Mutex};
use std::time::Duration;

use neardag::Runtime;
use neardag::device::OpenCl;
use neardag::topology::Topology;

/// A test that is still waiting after this has hung. Nothing asserts that anything is fast.
const HUNG: Duration = Duration::from_secs(120);

pub mod fuse;
pub mod hosts;
pub mod job;

/// A runtime of `workers` workers on this machine.
pub fn runtime(workers: usize) -> Runtime {
    Runtime::builder().workers(workers).build().unwrap()
}

/// Whether two ranks can divide this process's cores, and lend them to each other.
pub fn can_lend_cores() -> bool {
    let rt = Runtime::new().unwrap();
    rt.workers() >= 2 && rt.workers() == rt.topology().cores().len()
}

/// Says that the calling test is skipped, past the test harness's capture.
pub fn skip(why: &str) {
    _ = writeln!(
        std::io::stderr(),
        "SKIPPED {}: {why}",
        std::thread::current().name().unwrap_or_default()
    );
}

/// Whether the tests run under qemu-user.
fn is_emulated() -> bool {
    std::env::var_os("NEARDAG_TEST_EMULATED").is_some()
}

/// A path in the public test data beside the checkout. Without the data, the test is skipped.
pub fn shared_data(path: &str) -> Option<PathBuf> {
    let full = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared/data").join(path);
    if !full.exists() {
        skip(&format!("there is no ../shared/data/{path}"));
        return None;
    }
    Some(full)
}

/// Whether the `programs` are all installed. If not, the test is skipped or, in CI, fails.
pub fn has_programs(programs: &[&str]) -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let missing = programs
        .iter()
        .find(|program| !std::env::split_paths(&path).any(|folder| folder.join(program).exists()));
    assert!(missing.is_none() || std::env::var_os("CI").is_none(), "there is no {missing:?}");
    if let Some(program) = missing {
        skip(&format!("there is no {program}"));
    }
    missing.is_none()
}

/// The first OpenCL device. Without one the test is skipped or, in CI, fails.
pub fn opencl() -> Option<OpenCl> {
    let device = OpenCl::open(0);
    assert!(device.is_ok() || std::env::var_os("CI").is_none(), "{device:?}");
    if let Err(cause) = &device {
        skip(&cause.to_string());
    }
    device.ok()
}

/// The real machines in the public test data.
pub fn real_topologies() -> Option<Vec<Topology>> {
    let files =
        std::fs::read_dir(shared_data("topologies")?).unwrap().map(|entry| entry.unwrap().path());
    let files = files.filter(|file| file.extension().is_some_and(|ending| ending == "xml"));
    let machines: Vec<_> = files.map(|file| Topology::from_xml_file(file).unwrap()).collect();
    assert!(machines.len() >= 13);
    Some(machines)
}

/// A count that threads can wait on.
#[derive(Debug, Default)]
pub struct Event {
    count: Mutex<usize>,
    raised: Condvar,
}

impl Event {
    /// Adds one to the count.
    pub fn raise(&self) {
        *self.count.lock().unwrap() += 1;
        self.raised.notify_all();
    }

    /// Waits until the count is at least `count`, and panics if that never happens.
    #[track_caller]
    pub fn wait(&self, count: usize) {
        let waited =
            self.raised.wait_timeout_while(self.count.lock().unwrap(), HUNG, |now| *now < count);
        assert!(!waited.unwrap().1.timed_out(), "the count never reached {count}");
    }

    /// Raises the count, and waits until `parties` threads have.
    #[track_caller]
    pub fn meet(&self, parties: usize) {
        self.raise();
        self.wait(parties);
    }
}

/// Runs the calling test's `body` alone in a new process, for a test that looks at the whole
/// process. `launcher` is a command, such as `taskset`, to start it under.
pub fn in_own_process(launcher: &[&str], body: impl FnOnce()) {
    in_own_process_for(5 * HUNG, launcher, body);
}

/// As [`in_own_process`], for a test that may take up to `longest`. What the test says past the
/// harness is passed on.
pub fn in_own_process_for(longest: Duration, launcher: &[&str], body: impl FnOnce()) {
    const INSIDE: &str = "NEARDAG_TEST_IN_OWN_PROCESS";
    if std::env::var_os(INSIDE).is_some() {
        return body();
    }
    if is_emulated() {
        return skip("it looks at the whole process, which is the emulator's");
    }
    let mut command = Command::new("timeout");
    command.arg(longest.as_secs().to_string()).args(launcher).arg(std::env::current_exe().unwrap());
    command.args([
        std::thread::current().name().unwrap(),
        "--exact",
        "--nocapture",
        "--include-ignored",
    ]);
    let output = command.env(INSIDE, "1").env_remove("OPENBLAS_NUM_THREADS").output().unwrap();
    let log =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    assert!(output.status.success() && log[0].contains("1 passed"), "{}", log.concat());
    let said =
        log[1].lines().filter(|line| line.starts_with("SKIPPED") || line.starts_with("soak"));
    said.for_each(|line| _ = writeln!(std::io::stderr(), "{line}"));
}

/// A field of a `status` file under `/proc`.
pub fn status_field(status: impl AsRef<Path>, field: &str) -> String {
    let text = std::fs::read_to_string(status).unwrap();
    let value = text.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
    value.unwrap().trim().to_owned()
}

/// The most memory that the process has had resident.
pub fn peak_resident_bytes() -> u64 {
    status_field("/proc/self/status", "VmHWM").trim_end_matches(" kB").parse::<u64>().unwrap() << 10
}

/// The CPUs that the calling thread may run on, as the kernel lists them.
pub fn own_cpu_mask() -> String {
    status_field("/proc/thread-self/status", "Cpus_allowed_list")
}

/// The CPU time that all the process's threads have used.
pub fn cpu_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a valid `timespec`.
    assert_eq!(unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) }, 0);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// The Rust in the README and the guide is compiled and run with the tests.
#[cfg(doctest)]
mod guide {
    macro_rules! pages {
        ($($name:ident $file:literal)*) => {$(
            #[doc = include_str!(concat!("../../", $file, ".md"))]
            mod $name {}
        )*};
    }
    pages! {
        readme "README" tutorial "docs/tutorial" ranks "docs/ranks" devices "docs/devices"
        policies "docs/policies" migrating "docs/migrating" linear_algebra "docs/linear-algebra"
        libraries "docs/libraries" deferred "docs/deferred" expanding "docs/expanding"
        launches "docs/launches" checkpoints "docs/checkpoints" disk "docs/disk"
        tasks "docs/tasks"
    }
}

/// The node of each page of `bytes`, or a negative number for one that does not exist.
pub fn page_nodes(bytes: &[u8]) -> Vec<i32> {
    let pages: Vec<_> = bytes.chunks(4096).map(|page| page.as_ptr().addr()).collect();
    let mut nodes = vec![-1; pages.len()];
    // SAFETY: both arrays have an entry per page, and with no targets nothing moves.
    let status = unsafe {
        libc::syscall(
            libc::SYS_move_pages,
            0,
            pages.len(),
            pages.as_ptr(),
            std::ptr::null::<i32>(),
            nodes.as_mut_ptr(),
            0,
        )
    };
    assert_eq!(status, 0);
    nodes
}

/// Makes some system calls fail with `errno`, on this thread and those that it starts.
pub fn refuse_calls(calls: &[libc::c_long], errno: i32) {
    let step = |code: u32, k, jt| libc::sock_filter { code: code as u16, jt, jf: 0, k };
    let mut filter = vec![step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0)];
    for (&call, to_go) in calls.iter().zip((1..=calls.len() as u8).rev()) {
        filter.push(step(libc::BPF_JMP | libc::BPF_JEQ, call as u32, to_go));
    }
    filter.push(step(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0));
    filter.push(step(libc::BPF_RET, libc::SECCOMP_RET_ERRNO | errno as u32, 0));
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    // SAFETY: the program outlives the call.
    unsafe {
        assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
        assert_eq!(libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program), 0);
    }
}
