//! What a signal leaves of a file that the program is writing.

#[expect(dead_code, reason = "other tests use the rest")]
mod common;

use std::ffi::c_int;
use std::fs;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use libc::{SIGCONT, SIGHUP, SIGINT, SIGKILL, SIGSTOP, SIGTERM};

use crate::common::Folder;

/// Commands that write a large file named `out`.
const WRITERS: [&str; 3] = [
    "solve --size 2x1000000 --output out",
    "bench fft --width 64 --steps 2000 --trace out",
    "simulate fft:64x1000 --workers 2 --trace out",
];

/// What the file system lacks.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Lacks {
    Nothing,
    /// Files without a name, which NFS lacks.
    UnnamedFiles,
    Links,
}

/// A filter that refuses the calls which a file system `lacks`.
fn filter(lacks: Lacks) -> [libc::sock_filter; 6] {
    let step = |code: u32, k, jf| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let load = |offset| step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, offset, 0);
    // Each arm gives a call, the place of its argument of flags, and the flag to refuse.
    let (call, argument, flag) = match lacks {
        Lacks::Nothing => (libc::SYS_linkat, 4, 0),
        Lacks::UnnamedFiles => (libc::SYS_openat, 2, libc::O_TMPFILE & !libc::O_DIRECTORY),
        Lacks::Links => (libc::SYS_linkat, 4, libc::AT_SYMLINK_FOLLOW),
    };
    [
        load(0),
        step(libc::BPF_JMP | libc::BPF_JEQ, call as u32, 3),
        load(16 + 8 * argument),
        step(libc::BPF_JMP | libc::BPF_JSET, flag as u32, 1),
        step(libc::BPF_RET, libc::SECCOMP_RET_ERRNO | libc::EOPNOTSUPP as u32, 0),
        step(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
    ]
}

/// Starts the program with `SIGHUP` ignored, as under `nohup`.
fn start(folder: &Folder, arguments: &str, lacks: Lacks) -> Child {
    let mut command = Command::new(env!("CARGO_BIN_EXE_neardag"));
    command.args(arguments.split(' ')).current_dir(&folder.0).stdout(Stdio::null());
    let mut filter = filter(lacks);
    // SAFETY: the child only makes system calls, with a filter that outlives them.
    unsafe {
        command.pre_exec(move || {
            libc::signal(SIGHUP, libc::SIG_IGN);
            libc::signal(SIGINT, libc::SIG_DFL);
            let program = libc::sock_fprog { len: 6, filter: filter.as_mut_ptr() };
            libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
            match libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program) {
                0 => Ok(()),
                _ => Err(std::io::Error::last_os_error()),
            }
        })
    };
    command.spawn().unwrap()
}

/// Signals the program while it writes `out`. Also returns what the folder held at that time.
fn interrupt(folder: &Folder, writer: &str, lacks: Lacks, signal: c_int) -> (ExitStatus, String) {
    // On a busy machine the program can write its whole file between two looks.
    let attempt = |_| {
        fs::write(fs::canonicalize(&folder.0).unwrap().join("out"), "old").unwrap();
        try_to_interrupt(folder, start(folder, writer, lacks), signal)
    };
    (0..20).find_map(attempt).expect("the program was never seen to write")
}

/// Lets the program run a moment at a time until it has begun to write. `None` if it got further.
fn try_to_interrupt(
    folder: &Folder,
    mut child: Child,
    signal: c_int,
) -> Option<(ExitStatus, String)> {
    let id = child.id();
    // SAFETY: `kill` takes no pointers, and the child has not been waited for.
    let send = |signal| assert_eq!(unsafe { libc::kill(id as i32, signal) }, 0);
    let path = fs::canonicalize(&folder.0).unwrap();
    let is_draft = |descriptor: fs::DirEntry| {
        // The program also opens the old file for a moment, to see whether it may be written.
        let is_new = |file: PathBuf| file.parent() == Some(&path) && !file.ends_with("out");
        fs::read_link(descriptor.path()).is_ok_and(is_new)
            && fs::metadata(descriptor.path()).is_ok_and(|file| file.len() > 0)
    };
    loop {
        if child.try_wait().unwrap().is_some() {
            return None;
        }
        send(SIGSTOP);
        // Until the program has stopped, a descriptor could lead to one file and then to another.
        // SAFETY: zeros are a valid record to fill, and `WNOWAIT` leaves the child to be waited for.
        unsafe {
            let events = libc::WSTOPPED | libc::WEXITED | libc::WNOWAIT;
            libc::waitid(libc::P_PID, id, &mut std::mem::zeroed(), events);
        }
        if fs::read(path.join("out")).unwrap() != b"old" {
            child.kill().unwrap();
            child.wait().unwrap();
            return None;
        }
        if fs::read_dir(format!("/proc/{id}/fd")).unwrap().flatten().any(is_draft) {
            break;
        }
        send(SIGCONT);
        std::thread::sleep(Duration::from_millis(1));
    }
    let files = folder.run("ls -A").1;
    send(signal);
    send(SIGCONT);
    Some((child.wait().unwrap(), files))
}

#[test]
fn e9_a_signal_while_the_program_writes_leaves_the_old_file_and_no_draft() {
    for (lacks, signal) in [
        (Lacks::Nothing, SIGINT),
        (Lacks::Nothing, SIGTERM),
        (Lacks::Nothing, SIGKILL),
        (Lacks::UnnamedFiles, SIGINT),
        (Lacks::UnnamedFiles, SIGTERM),
    ] {
        for writer in WRITERS {
            let folder = Folder::with(&[("out", "old")]);
            let (status, during) = interrupt(&folder, writer, lacks, signal);
            let case = format!("{writer}, {lacks:?}, signal {signal}: {status}, {during}");
            let had_name = during.contains(".neardag-");
            assert!(had_name || lacks == Lacks::Nothing, "{case}");
            assert_eq!(status.signal(), Some(signal), "{case}");
            if had_name && signal == SIGKILL {
                neardag_tests::skip("the folder for temporary files cannot have unnamed ones");
                continue;
            }
            assert_eq!([folder.run("ls -A").1, folder.read("out")], ["out\n", "old"], "{case}");
        }
    }
}

#[test]
fn e9_an_ignored_signal_stays_ignored_and_any_file_system_gets_the_whole_file() {
    for lacks in [Lacks::Nothing, Lacks::UnnamedFiles, Lacks::Links] {
        let folder = Folder::with(&[("out", "old")]);
        folder.run("chmod 640 out");
        let (status, _) = interrupt(&folder, WRITERS[0], lacks, SIGHUP);
        assert!(status.success(), "{lacks:?}: {status}");
        assert_eq!(folder.run("ls -A; stat -c %a out; wc -l < out").1, "out\n640\n1000002\n");
    }
}
