//! What `neardag solve` takes of memory, and what it does when there is too little.

#[expect(dead_code, reason = "other tests use the rest")]
mod common;

use std::io::Read;
use std::process::{Command, Stdio};

use crate::common::Folder;

const MIB: f64 = (1 << 20) as f64;

/// The most memory that a solve on two workers has resident.
#[expect(clippy::zombie_processes, reason = "`wait4` waits for it")]
fn peak_bytes(folder: &Folder, arguments: &str) -> f64 {
    let mut command = Command::new(env!("CARGO_BIN_EXE_neardag"));
    command.args(["solve", "--workers", "2"]).args(arguments.split(' ')).current_dir(&folder.0);
    let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
    let mut report = String::new();
    child.stdout.take().unwrap().read_to_string(&mut report).unwrap();
    let mut status = -1;
    // SAFETY: zeros are a valid `rusage`, and both pointers are to live values.
    let usage = unsafe {
        let mut usage = std::mem::zeroed::<libc::rusage>();
        libc::wait4(child.id() as i32, &mut status, 0, &mut usage);
        usage
    };
    assert_eq!(status, 0, "{arguments}: {report}");
    usage.ru_maxrss as f64 * 1024.0
}

/// What the check says that a solve on two workers needs, when a limit leaves it less.
fn needed_bytes(folder: &Folder, arguments: &str) -> f64 {
    let refusal = |kib| {
        let err = folder.run(&format!("ulimit -d {kib}; neardag solve --workers 2 {arguments}")).2;
        Some(err.split_once("the solve needs ")?.1.split_once(" of memory")?.0.replace(' ', ""))
    };
    // The lowest limits do not let the runtime start.
    let needed = (2..20).find_map(|step| refusal(step * 20_000)).unwrap();
    neardag::parse_bytes(&needed).unwrap() as f64
}

/// A matrix with `diagonal` on its diagonal and one entry beside that.
fn sparse(rows: usize, cols: usize, diagonal: f64) -> String {
    let count = rows.min(cols);
    let entries: String = (1..=count).map(|i| format!("{i} {i} {diagonal}\n")).collect();
    let banner = "%%MatrixMarket matrix coordinate real general";
    format!("{banner}\n{rows} {cols} {}\n{entries}2 1 1\n", count + 1)
}

#[test]
fn e8_the_check_covers_the_peak_and_the_peak_is_under_twice_the_data() {
    let folder = Folder::with(&[
        ("square.mtx", &sparse(3000, 3000, 2.0)),
        ("3.mtx", &sparse(3, 2_000_000, 1.0)),
        ("200.mtx", &sparse(200, 40_000, 1.0)),
        ("30000.mtx", &sparse(30_000, 400, 1.0)),
        ("4.mtx", &sparse(4, 100, 1.0)),
    ]);
    let idle = peak_bytes(&folder, "--size 2");
    // The entries are the matrix's, and those of the right-hand sides and solution if they are many.
    for (arguments, entries) in [
        ("--size 4000000x3", Some(12e6)),
        ("--size 3x4000000 --output x.npy", Some(12e6)),
        ("--size 12000000x1", Some(24e6)),
        ("--size 200000x50", Some(10e6)),
        ("--size 30000x300", Some(9e6)),
        ("--size 3000", Some(9e6)),
        ("--size 3000 --method qr", Some(9e6)),
        ("--size 3000 --pivoting tournament", Some(9e6)),
        ("square.mtx", Some(9e6)),
        ("--size 200 --rhs 200.mtx", Some(16e6)),
        ("--size 30000x10 --rhs 30000.mtx", Some(12e6)),
        ("--size 4x100000 --rhs 4.mtx --output x.npy", Some(10e6)),
        ("--size 3 --rhs 3.mtx", Some(12e6)),
        ("--size 400000x3 --tile 8", None),
        ("--size 1500 --tile 1500 --method qr", None),
        ("--size 2000 --tile 1000 --method lu", None),
    ] {
        let peak = peak_bytes(&folder, arguments) - idle;
        let needed = needed_bytes(&folder, arguments);
        let figures = format!("{arguments}: {:.0} MiB of {:.0}", peak / MIB, needed / MIB);
        println!("{figures}");
        assert!(peak <= needed, "{figures}");
        if let Some(entries) = entries {
            assert!(peak < 2.0 * 8.0 * entries && needed < 1.5 * peak + 64.0 * MIB, "{figures}");
        }
    }
}

#[test]
fn e7_under_any_limit_on_memory_openblas_gives_a_result_or_an_error() {
    let folder = Folder::with(&[]);
    for (flag, workers) in [("-v", 1), ("-v", 4), ("-d", 4)] {
        let mut outcomes = [0; 3];
        for kib in (200_000..=1_000_000).step_by(50_000).chain([4_000_000]) {
            let command = format!(
                "ulimit {flag} {kib}; timeout -s KILL 100 neardag solve --size 600 --kernels openblas \
                 --workers {workers}"
            );
            let (status, out, err) = folder.run(&command);
            match status {
                0 => assert!(out.contains("openblas kernels"), "{command}: {out}"),
                1 | 2 => assert!(err.contains("neardag: error: "), "{command}: {err}"),
                _ => panic!("{command}: status {status}: {err}"),
            }
            outcomes[status as usize] += 1;
        }
        assert!(outcomes[0] > 0 && outcomes[2] > 0, "{flag}, {workers} workers: {outcomes:?}");
    }
}
