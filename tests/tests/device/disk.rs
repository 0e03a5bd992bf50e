//! Data that are larger than their budget, and lie in a spill folder.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;

use neardag::{ErrorKind, Runtime};
use neardag_linalg::system::{Method, Source, System};
use neardag_linalg::{self as linalg, Backend, Kernels, Norm, Pivoting, Pivots, Sample};
use neardag_test_programs::spilled;

use crate::disk_folder;

const MIB: u64 = 1 << 20;

fn runtime(folder: &Path, budget_bytes: u64) -> Runtime {
    Runtime::builder().workers(2).spill_folder(folder).memory_budget(budget_bytes).build().unwrap()
}

/// How much of the files in `folder` this process has in its memory, by the kernel's count.
fn resident_bytes(folder: &Path) -> u64 {
    let maps = std::fs::read_to_string("/proc/self/smaps").unwrap();
    let folder = folder.canonicalize().unwrap();
    let of_mapping = |rest: &str| {
        let kib = rest.split_once("\nRss:").unwrap().1.split_whitespace().next().unwrap();
        1024 * kib.parse::<u64>().unwrap()
    };
    maps.split(folder.to_str().unwrap()).skip(1).map(of_mapping).sum()
}

#[test]
fn random_programs_over_eight_times_the_budget_are_right_and_stay_within_it() {
    const LEN: usize = 1 << 19;
    let folder = tempfile::tempdir_in(disk_folder()).unwrap();
    let rt = runtime(folder.path(), 16 * MIB);
    let written = spilled::check(&rt, 1, LEN, || {
        assert!(resident_bytes(folder.path()) <= 24 * MIB, "{}", resident_bytes(folder.path()));
    });
    let disk = rt.stats().disk.unwrap();
    assert!(disk.written_bytes > 100 * MIB && disk.read_ahead_bytes > 0, "{disk:?}");
    // The scratch has gone back to the disk, but for a few blocks.
    assert!((64 * MIB..=68 * MIB).contains(&disk.file_bytes), "{disk:?}");
    drop(rt);
    assert!(written.iter().all(|(buffer, value)| buffer[LEN - 1] == *value));
}

#[test]
fn memory_that_comes_back_is_zeroed_and_the_parts_of_a_large_buffer_are_paged_apart() {
    let folder = tempfile::tempdir_in(disk_folder()).unwrap();
    let rt = runtime(folder.path(), 8 * MIB);
    for bytes in [5000, 5000, 3 << 20, 3 << 20, 64 << 20, 64 << 20] {
        let mut buffer = rt.buffer::<u8>(bytes).unwrap();
        rt.scope(|s| {
            for part in s.split(s.lend(&mut buffer[..]), 1 << 20) {
                s.submit(part.write(), |part| {
                    assert!(part.iter().all(|&byte| byte == 0));
                    part.fill(1);
                });
            }
        })
        .unwrap();
        assert!(resident_bytes(folder.path()) <= 16 * MIB, "{}", resident_bytes(folder.path()));
    }
}

#[test]
fn cholesky_writes_far_less_than_a_sweep_in_every_step_and_gives_the_same_bits_as_in_memory() {
    let order = 1440;
    let tile = 96;
    let bytes = 8 * (order * order) as u64;
    let rt = runtime(&disk_folder(), bytes / 4);
    let kernels = Kernels::<f64>::new(Backend::Auto, tile).unwrap();
    let [(ours, stats), (theirs, _)] = [&rt, &neardag_tests::runtime(2)].map(|rt| {
        let mut a = Sample::PositiveDefinite(1).matrix(rt, order, order, tile).unwrap();
        let before = rt.stats();
        rt.scope(|s| linalg::cholesky(kernels, &a.lend(s))).unwrap().unwrap();
        (a, rt.stats().since(&before))
    });
    assert!(ours.entries().eq(theirs.entries()));
    let mut a = Sample::General(1).matrix(&rt, order, order, tile).unwrap();
    let mut pivots = Pivots::of(&a);
    let before = rt.stats();
    rt.scope(|s| linalg::lu(kernels, Pivoting::Partial, &a.lend(s), &pivots.lend(s)))
        .unwrap()
        .unwrap();
    // A Cholesky that swept its triangle in every step would write half of what LU does.
    let written = [stats, rt.stats().since(&before)].map(|own| own.disk.unwrap().written_bytes);
    assert!(5 * written[0] < 2 * written[1], "{written:?}");
    for which in [Norm::One, Norm::Infinity, Norm::Max, Norm::Frobenius] {
        let [spilled, in_memory] = [&rt, &neardag_tests::runtime(2)]
            .map(|rt| rt.scope(|s| linalg::norm(which, &a.lend(s))?.wait()).unwrap().unwrap());
        assert!((spilled / in_memory - 1.0).abs() < 1e-12, "{which:?}");
    }
    for method in [Method::Lu, Method::Qr] {
        let mut system =
            System::new(Source::Sample(Sample::General(1)), order / 2, order / 2, tile);
        system.method = Some(method);
        assert!(
            system.solve(&runtime(&disk_folder(), bytes / 16), kernels).unwrap().residual < 1.0
        );
    }
}

#[test]
fn the_file_is_private_and_has_no_name_and_a_bad_folder_is_named() {
    let folder = tempfile::tempdir_in(disk_folder()).unwrap();
    let rt = runtime(folder.path(), MIB);
    let _buffer = rt.buffer::<u8>(1 << 20).unwrap();
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 0);
    let descriptors =
        std::fs::read_dir("/proc/self/fd").unwrap().map(|entry| entry.unwrap().path());
    let real_folder = folder.path().canonicalize().unwrap();
    let mut ours = descriptors
        .filter(|link| link.read_link().is_ok_and(|file| file.starts_with(&real_folder)));
    let file = ours.next().unwrap().metadata().unwrap();
    assert_eq!((file.nlink(), file.mode() & 0o777), (0, 0o600));

    let refusal =
        Runtime::builder().spill_folder(folder.path().join("missing")).build().unwrap_err();
    assert!(
        refusal.kind() == ErrorKind::Config && refusal.to_string().contains("missing"),
        "{refusal}"
    );
    let error = rt.buffer::<u8>(1 << 55).unwrap_err();
    assert!(
        error.kind() == ErrorKind::Disk
            && error.to_string().contains(folder.path().to_str().unwrap())
    );
}

#[test]
fn a_full_disk_is_an_error_that_names_the_folder_and_loses_nothing() {
    const FOLDER: &str = "NEARDAG_TEST_SMALL_FOLDER";
    let Some(folder) = std::env::var_os(FOLDER) else {
        let folder = tempfile::tempdir().unwrap();
        let in_namespace = || {
            let mut command = Command::new("unshare");
            command.args(["--mount", "--map-root-user"]).env(FOLDER, folder.path());
            command
        };
        if !in_namespace().arg("true").status().is_ok_and(|status| status.success()) {
            return neardag_tests::skip("a small file system needs a mount namespace");
        }
        let script = format!("mount -t tmpfs -o size=8m none \"${FOLDER}\" && exec \"$@\"");
        let mut command = in_namespace();
        command.args(["sh", "-c", &script, "sh"]).arg(std::env::current_exe().unwrap());
        return crate::cuda::passes(
            command.args([std::thread::current().name().unwrap(), "--exact"]),
        );
    };
    let rt = runtime(folder.as_ref(), MIB);
    assert!(rt.warnings().concat().contains("is in memory"));
    let mut kept = rt.buffer::<u8>(4 << 20).unwrap();
    let outcome = rt.scope(|s| {
        let kept = s.lend(&mut kept[..]);
        s.submit(kept.write(), |kept| kept.fill(7));
        for _ in 0..8 {
            s.submit((kept.read(), s.scratch::<u8>(1 << 20).write()), |(_, scratch)| {
                scratch.fill(1)
            });
        }
    });
    for error in [outcome.unwrap_err(), rt.buffer::<u8>(5 << 20).unwrap_err()] {
        let message = error.to_string();
        assert!(
            error.kind() == ErrorKind::Disk && message.contains(folder.to_str().unwrap()),
            "{message}"
        );
        assert!(message.contains("No space left"), "{message}");
    }
    assert!(kept.iter().all(|&byte| byte == 7) && rt.buffer::<u8>(3 << 20).is_ok());
}
