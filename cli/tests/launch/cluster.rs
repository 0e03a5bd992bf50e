//! Real launchers, on one host and on a Slurm cluster of two. `scripts/test-cluster` installs them, and runs these.

use serde_json::Value;

use crate::common::Folder;
use crate::jobs::{self, BENCH};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
const OPEN_MPI: &str = "--allow-run-as-root --oversubscribe --bind-to none";
const SOLVE: &str = "neardag solve --size 300 --workers 1 --json";

fn installed(path: &str) -> String {
    format!("{ROOT}/target/{path}")
}

/// Runs a script on the cluster's first host, and gives its output and its errors.
fn on_cluster(folder: &Folder, script: &str) -> (String, String) {
    std::fs::write(folder.0.path().join("script"), script).unwrap();
    let (_, out, err) =
        folder.run(&format!("timeout 600 {ROOT}/scripts/slurm-cluster bash script"));
    (out, err)
}

/// Each of the `launchers` must start one job of four ranks, two on each host.
fn assert_solves_on_two_hosts(launchers: &[String]) {
    let folder = Folder::with(&[]);
    let lines = launchers
        .iter()
        .zip(0..)
        .map(|(launcher, number)| format!("{launcher} {SOLVE} >{number}.json\n"));
    let (_, err) = on_cluster(&folder, &lines.collect::<String>());
    for (launcher, number) in launchers.iter().zip(0..) {
        let report: Value =
            serde_json::from_str(&folder.read(&format!("{number}.json"))).unwrap_or_default();
        let peers = report["stats"]["peers"].as_array().into_iter().flatten();
        let transports: Vec<_> = peers.map(|peer| &peer["transport"]).collect();
        assert_eq!(transports, ["shm", "tcp", "tcp"], "{launcher}: {err}");
    }
}

#[test]
#[ignore = "see `make test-cluster`"]
fn quick_srun_starts_a_job_by_pmix_and_by_pmi2() {
    assert_solves_on_two_hosts(
        &["pmix", "pmi2"].map(|way| format!("srun -N2 --ntasks-per-node=2 --mpi={way}")),
    );
}

#[test]
#[ignore = "see `make test-cluster`"]
fn quick_mpich_starts_a_job_by_either_kind_of_socket() {
    for options in ["", "-pmi-port"] {
        let mpiexec = installed("mpich-5/bin/mpiexec");
        let report = Folder::with(&[])
            .json(&format!("UCX_NET_DEVICES=lo timeout 200 {mpiexec} {options} -n 3 {BENCH}"));
        assert_eq!(report["ranks"], 3);
    }
}

#[test]
#[ignore = "see `make test-cluster`"]
fn mpirun_and_mpiexec_start_a_job_inside_an_allocation_whatever_srun_offers() {
    let launchers = [
        format!("mpirun {OPEN_MPI}"),
        format!("{} {OPEN_MPI}", installed("openmpi-5/bin/mpirun")),
        installed("mpich-5/bin/mpiexec"),
    ];
    let inside = |way| {
        launchers.clone().map(|launcher| {
            format!("SLURM_MPI_TYPE={way} salloc -N2 --ntasks-per-node=2 {launcher}")
        })
    };
    assert_solves_on_two_hosts(["none", "pmix", "pmi2"].map(inside).as_flattened());
}

#[test]
#[ignore = "see `make test-cluster`"]
fn a_client_library_starts_a_job_and_srun_with_nothing_on_offer_is_refused() {
    let library = format!("$(echo {})", installed("slurm-pmi2/usr/lib/*/libpmi2.so.0"));
    assert_solves_on_two_hosts(&[format!(
        "NEARDAG_PMI={library} srun -N2 --ntasks-per-node=2 --mpi=pmi2"
    )]);
    let (_, err) = on_cluster(&Folder::with(&[]), &format!("srun -N2 -n4 --mpi=none {BENCH}"));
    assert!(err.contains("offers no PMIx or PMI") && err.contains("--mpi=pmi2"), "{err}");
}

#[test]
#[ignore = "see `make test-cluster`"]
fn c2_c6_open_mpi_5_with_its_own_pmix_takes_its_ranks_with_it() {
    let pmix = installed("openmpi-5/lib/libpmix.so.2");
    jobs::assert_ranks_end_with(&format!(
        "UCX_NET_DEVICES=lo NEARDAG_PMIX={pmix} {} {OPEN_MPI}",
        installed("openmpi-5/bin/mpirun")
    ));
}

#[test]
#[ignore = "see `make test-cluster`"]
fn c6_a_rank_that_exits_before_pmi_s_barrier_is_not_waited_for() {
    let job = format!("{} -n 1 {BENCH} : -n 1 true", installed("mpich-5/bin/mpiexec"));
    let (_, _, err) = Folder::with(&[]).run(&format!("NEARDAG_PEER_TIMEOUT=0.4 timeout 200 {job}"));
    assert!(err.contains("not every rank has come within 2s"), "{err}");
}

/// The scripts of `docs/ranks.md` that start with `#!/bin/bash`.
fn documented_scripts() -> Vec<String> {
    let page = std::fs::read_to_string(format!("{ROOT}/docs/ranks.md")).unwrap();
    let blocks = page.split("```").filter_map(|block| block.strip_prefix("sh\n"));
    blocks.filter(|block| block.starts_with("#!/bin/bash")).map(String::from).collect()
}

#[test]
#[ignore = "see `make test-cluster`"]
fn the_documented_job_scripts_run_and_the_last_outlives_a_killed_rank() {
    let [solve, particles] = &documented_scripts()[..] else { panic!("there are two scripts") };
    let folder = Folder::with(&[("solve.sh", solve), ("particles.sh", particles)]);
    let example =
        std::path::Path::new(env!("CARGO_BIN_EXE_neardag")).with_file_name("examples/particles");
    std::os::unix::fs::symlink(example, folder.0.path().join("particles")).unwrap();
    // The cluster has a process namespace of its own, in which the only such processes are the job's ranks.
    let script = "sbatch --wait -o solve.out solve.sh
                  sbatch --wait -o particles.out particles.sh &
                  for _ in {1..6000}; do ls checkpoints/*/manifest.json 2>/dev/null && break; sleep 0.01; done
                  kill -9 $(pgrep -x particles | tail -1); wait";
    let (_, err) = on_cluster(&folder, script);
    let [solved, simulated] = ["solve.out", "particles.out"].map(|name| folder.read(name));
    assert!(solved.contains("residual") && solved.contains("rank 1 by tcp"), "{solved}{err}");
    assert!(
        simulated.contains("3 ranks went on from step") && !simulated.contains("from step 0"),
        "{simulated}{err}"
    );
}
