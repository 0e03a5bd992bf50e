//! Jobs over Soft-RoCE, in the emulated machine. `scripts/test-cluster` runs these. A prefix names a test's case.

#[expect(dead_code, reason = "other tests use the rest")]
mod common;
#[expect(dead_code, reason = "other tests use the rest")]
#[path = "launch/jobs.rs"]
mod jobs;

use crate::common::Folder;
use crate::jobs::{BENCH, ranks_by_variables};

/// Ranks in different IPC namespaces share no memory.
const APART: &str = "unshare --ipc";
/// Root can otherwise lock any amount.
const LIMITED: &str = "setpriv --bounding-set -ipc_lock";

fn run(setup: &str, command: &str) -> (String, String) {
    let (_, out, err) = Folder::with(&[]).run(&ranks_by_variables(
        2,
        &format!("unset UCX_NET_DEVICES; {setup}"),
        command,
    ));
    (out, err)
}

#[test]
#[ignore = "runs in the emulated machine; see `make test-cluster`"]
fn c4_a_low_limit_on_locked_memory_is_named_and_one_host_does_not_need_the_card() {
    let (_, err) = run("ulimit -l 64", &format!("{APART} {LIMITED} {BENCH}"));
    let error = err.lines().find(|line| line.contains("neardag: error")).unwrap_or_default();
    assert!(
        ["only 64 KiB", "ulimit -l unlimited", "(UCX: ibv_"]
            .iter()
            .all(|words| error.contains(words)),
        "{err}"
    );
    let (out, err) = run("ulimit -l 64", &format!("{LIMITED} {BENCH}"));
    assert!(out.contains("rank 1 by shm") && err.is_empty(), "{err}");
}

#[test]
#[ignore = "runs in the emulated machine; see `make test-cluster`"]
fn lu_and_qr_are_solved_over_verbs() {
    for method in ["lu", "qr"] {
        let (out, err) =
            run(":", &format!("{APART} neardag solve --size 200 --workers 1 --method {method}"));
        assert!(out.contains("rank 1 by rc_verbs") && out.contains("residual"), "{out}{err}");
    }
}
