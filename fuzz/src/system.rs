//! What a process is told by its surroundings: a launcher's replies, and the kernel's files.

use std::fs;
use std::io::Write;
use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;

use neardag::topology::Topology;
use neardag::topology::internal::{available_memory_bytes, parse_list, with_quota_under};

use crate::{Parser, as_bytes};

/// All that a PMI-1 launcher says while two ranks find each other.
pub(crate) const LAUNCHERS: Parser = Parser {
    name: "launchers",
    samples: || {
        as_bytes([concat!(
            "cmd=response_to_init pmi_version=1 pmi_subversion=1 rc=0\n",
            "cmd=my_kvsname kvsname=job\n",
            "cmd=put_result rc=0\n",
            "cmd=barrier_out\n",
            "cmd=get_result rc=0 value=e\n",
            "cmd=get_result rc=0 value=m0100\n",
            "cmd=get_result rc=0 value=e000061\n",
        )])
    },
    accepts: accepts_replies,
};

fn accepts_replies(replies: &[u8]) -> bool {
    let (client, mut launcher) = UnixStream::pair().unwrap();
    // Nobody reads while the other side writes, so a full socket must not block.
    client.set_nonblocking(true).unwrap();
    launcher.set_nonblocking(true).unwrap();
    _ = launcher.write_all(replies);
    launcher.shutdown(Shutdown::Write).unwrap();
    neardag_comm::gather_by_pmi(client.as_raw_fd()).is_ok()
}

/// A list of CPUs; or else the contents of `FILES`, with a form feed between each and the next.
pub(crate) const KERNEL_FILES: Parser = Parser {
    name: "kernel-files",
    samples: || {
        as_bytes([
            "0-2,8\n",
            concat!(
                "MemTotal: 64 kB\nMemAvailable: 32 kB\n\x0c",
                "0::/job\n\x0c",
                "30 20 0:26 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw\n\x0c",
                "150000 100000\n\x0c",
                "8192\n",
            ),
        ])
    },
    accepts: accepts_kernel_files,
};

const FILES: [&str; 5] = [
    "proc/meminfo",
    "proc/self/cgroup",
    "proc/self/mountinfo",
    "sys/fs/cgroup/job/cpu.max",
    "sys/fs/cgroup/job/memory.max",
];

fn accepts_kernel_files(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    if parse_list(&text).is_some() {
        return true;
    }
    let root = tempfile::tempdir().unwrap();
    for (file, contents) in FILES.iter().zip(text.split('\x0c')) {
        let path = root.path().join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }
    thread_local!(static MACHINE: Topology = Topology::synthetic("core:2 pu:1").unwrap());
    let limited = with_quota_under(MACHINE.with(Topology::clone), root.path());
    let cpus = limited.quota().map(|quota| quota.whole_cpus());
    available_memory_bytes(root.path()).zip(cpus).is_some()
}
