//! What a new user meets around a launcher and UCX. A prefix names a test's case.

mod cluster;
#[path = "../common/mod.rs"]
mod common;
mod jobs;

use neardag_tests::has_programs;
use neardag_tests::hosts::{Cable, Hosts};
use serde_json::Value;

use crate::common::{Folder, MPIRUN};
use crate::jobs::{BENCH, ranks_by_variables};

fn has_two_cpus() -> bool {
    let has_them = Folder::with(&[]).run("taskset -c 0,1 nproc").1.trim() == "2";
    if !has_them {
        neardag_tests::skip("it needs the CPUs 0 and 1");
    }
    has_them
}

#[test]
fn c2_ranks_end_with_an_error_when_mpirun_is_killed() {
    if has_programs(&["mpirun"]) {
        jobs::assert_ranks_end_with(&MPIRUN.replace("timeout 200 ", ""));
    }
}

#[test]
fn c3_ranks_with_equal_masks_divide_them_and_other_overlaps_get_a_warning() {
    if !has_programs(&["mpirun", "taskset"]) || !has_two_cpus() {
        return;
    }
    // The launcher keeps to one CPU, so that the ranks' masks are not simply its own.
    let mpirun = MPIRUN.replace("timeout", "taskset -c 0 timeout");
    let folder = Folder::with(&[]);
    let cores = folder.json("taskset -c 0,1 neardag bench trivial")["workers"].clone();
    if cores != 2 {
        return neardag_tests::skip("the CPUs 0 and 1 are of one core");
    }
    let run = |second: &str| {
        let job = "neardag bench trivial --json";
        let (_, out, err) = folder
            .run(&format!("{mpirun} -n 1 taskset -c 0,1 {job} : -n 1 taskset -c {second} {job}"));
        (serde_json::from_str::<Value>(&out).unwrap()["workers"].clone(), err)
    };
    assert_eq!(run("0,1"), (1.into(), String::new()));
    let (workers, warnings) = run("1");
    assert!(
        workers == 2 && warnings.contains("2 ranks have 3 workers on the 2 cores"),
        "{warnings}"
    );
}

#[test]
fn c5_a_lack_of_descriptors_is_named_by_each_rank_that_fails() {
    const RANKS: usize = 12;
    let fails_with = |limit: &usize| {
        let setup = format!(
            "export UCX_TLS=tcp NEARDAG_PEER_TIMEOUT=5; [ $NEARDAG_RANK != 3 ] || ulimit -n {limit}"
        );
        let bench = format!("neardag bench all_to_all --width {RANKS} --steps 3 --workers 1");
        let job = ranks_by_variables(RANKS, &setup, &format!("sh -c '{bench} && echo finished'"));
        let (_, out, err) = Folder::with(&[]).run(&job);
        let errors: Vec<_> = err.lines().filter(|line| line.contains("neardag: error")).collect();
        let is_named = |line: &&str| {
            line.contains(&format!("only {limit} descriptors")) && line.contains("ulimit -n")
        };
        // UCX 1.13 may abort a rank whose peer fails in the middle of a handshake.
        assert!(errors.iter().all(is_named), "{err}");
        let has_failed = out.matches("finished").count() < RANKS;
        assert_eq!(has_failed, !errors.is_empty(), "{out}{err}");
        has_failed
    };
    assert!([10, 16].iter().all(fails_with), "UCX cannot even start with these");
    // Two ranks need a second socket only if they connect to each other at once, so a job can be lucky.
    assert!([28, 30, 34].into_iter().filter(fails_with).count() > 0);
}

#[test]
fn c5_a_full_dev_shm_is_named() {
    let folder =
        Folder::with(&[("job", &ranks_by_variables(4, "export UCX_LOG_LEVEL=warn", BENCH))]);
    if folder.run("unshare --mount true").0 != 0 {
        return neardag_tests::skip("a small /dev/shm needs root");
    }
    let (_, log, err) =
        folder.run("unshare --mount sh -c 'mount -t tmpfs -o size=10m small /dev/shm && sh job'");
    assert_eq!(err.matches("/dev/shm is full").count(), 4, "{err}");
    assert!(log.contains("write total of 42"), "{log}");
    let fill = "mount -t tmpfs -o size=1m small /dev/shm && head -c 1M /dev/zero >/dev/shm/all";
    let (_, _, err) = folder.run(&format!("unshare --mount sh -c '{fill} && sh job'"));
    assert_eq!(err.matches("/dev/shm is full").count(), 4, "{err}");
}

#[test]
fn c6_a_variable_names_pmix_and_a_rank_that_never_comes_is_not_waited_for() {
    if !has_programs(&["mpirun"]) {
        return;
    }
    let folder = Folder::with(&[]);
    let (_, _, err) = folder.run(&format!("NEARDAG_PMIX=/no/libpmix.so {MPIRUN} -n 2 {BENCH}"));
    assert!(err.contains("/no/libpmix.so") && err.contains("set NEARDAG_PMIX"), "{err}");
    let (status, _, err) =
        folder.run(&format!("NEARDAG_PEER_TIMEOUT=0.4 {MPIRUN} -n 1 {BENCH} : -n 1 sleep 100"));
    assert!(status == 1 && err.contains("not every rank has come within 2s"), "{err}");
}

#[test]
fn c6_a_command_in_the_shell_of_srun_pty_is_given_the_ways_out() {
    let step = "SLURM_PTY_PORT=1 SLURM_STEP_NUM_TASKS=4 SLURM_TASK_PID=$$ PMIX_RANK=0 PMIX_NAMESPACE=slurm.pmix.7.0";
    let (status, _, err) = Folder::with(&[]).run(&format!("{step} setsid --wait {BENCH}"));
    assert!(
        status == 2 && err.contains("srun --overlap") && err.contains("NEARDAG_SIZE=1"),
        "{err}"
    );
}

/// The report of `neardag net` between two hosts, whose `/sys/class` has a `device` that is only a name.
fn net_between(hosts: &Hosts, device: &str, folder: &Folder) -> Value {
    let pretend = format!(
        "mkdir class.$NEARDAG_RANK && cp -a /sys/class/net class.$NEARDAG_RANK && mkdir -p class.$NEARDAG_RANK/{device} && \
         mount --bind class.$NEARDAG_RANK /sys/class && exec neardag net --json"
    );
    std::fs::write(folder.0.path().join("net"), pretend).unwrap();
    let enter =
        format!("unset UCX_NET_DEVICES; set -- {}; shift $NEARDAG_RANK", hosts.names().join(" "));
    let (_, out, err) = folder.run(&ranks_by_variables(2, &enter, "ip netns exec $1 sh net"));
    serde_json::from_str(&out).unwrap_or_else(|_| panic!("{err}"))
}

fn rails(report: &Value) -> Vec<&str> {
    report["peers"][0]["rails"]
        .as_array()
        .unwrap()
        .iter()
        .filter_map(|rail| rail["name"].as_str())
        .collect()
}

#[test]
fn c7_an_rdma_device_that_ucx_cannot_use_leaves_all_tcp_links_in_use() {
    let Some(hosts) = Hosts::or_skip(Cable::TWO) else { return };
    assert_eq!(
        rails(&net_between(&hosts, "infiniband/idle0", &Folder::with(&[]))),
        ["wire0", "wire1"]
    );
}

#[test]
fn c9_c12_the_site_s_ucx_conf_names_the_devices_and_slingshot_is_named() {
    let Some(hosts) = Hosts::or_skip(Cable::TWO) else { return };
    let folder = Folder::with(&[("ucx.conf", "UCX_NET_DEVICES=wire1\nUCX_RNDV_THRESH=4k\n")]);
    let report = net_between(&hosts, "cxi/cxi0", &folder);
    assert_eq!(
        (rails(&report), &report["peers"][0]["rendezvous_bytes"]),
        (vec!["wire1"], &4095.into())
    );
    assert!(
        report["findings"].as_array().unwrap().iter().any(|found| found["kind"] == "slingshot"),
        "{report}"
    );
}

#[test]
fn c10_leaving_a_transport_out_gives_no_warning_about_our_own_settings() {
    for transports in ["tcp", "sm"] {
        let job = ranks_by_variables(2, &format!("export UCX_TLS={transports}"), BENCH);
        let (_, out, err) = Folder::with(&[]).run(&job);
        assert!(out.contains("rank 1 by") && err.is_empty(), "{err}");
    }
}
