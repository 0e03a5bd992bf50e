//! Shell commands that start jobs.

use crate::common::Folder;

pub(crate) const BENCH: &str = "neardag bench fft --width 8 --steps 5 --workers 1";

/// Starts ranks with no launcher, and waits for them. Each runs `setup` and then `command`.
pub(crate) fn ranks_by_variables(ranks: usize, setup: &str, command: &str) -> String {
    format!(
        "export NEARDAG_SIZE={ranks} NEARDAG_DIRECTORY=$(mktemp -d -p \"$PWD\") UCX_NET_DEVICES=lo
         for rank in $(seq 0 {}); do (export NEARDAG_RANK=$rank; {setup}; exec timeout 200 {command}) & done; wait",
        ranks - 1
    )
}

/// Kills a `launcher` in the middle of a long job of two ranks.
pub(crate) fn assert_ranks_end_with(launcher: &str) {
    let long = "neardag bench stencil_1d --width 2 --steps 9000 --workers 1 --kernel sleep --task-ns 10000000";
    let folder = Folder::with(&[(
        "rank",
        &format!("{long} >$$.log 2>&1 & echo $! >$$.pid; wait $!; touch $$.ended"),
    )]);
    let count = |files: &str| format!("[ $(ls {files} 2>/dev/null | wc -l) = 2 ]");
    let until = |test: String| format!("for _ in $(seq 600); do {test} && break; sleep 0.1; done");
    let is_connected = format!(
        "{} && [ $(grep -l neardag-comm $(sed 's|.*|/proc/&/task/*/comm|' *.pid) | wc -l) = 2 ]",
        count("*.pid")
    );
    let (_, logs, _) = folder.run(&format!(
        "{launcher} -n 2 sh rank >/dev/null 2>&1 & {}; kill -9 $!; {}; cat *.log",
        until(is_connected),
        until(count("*.ended"))
    ));
    assert_eq!(logs.matches("error: the launcher of rank").count(), 2, "{logs}");
}
