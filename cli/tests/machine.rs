//! What the program makes of the settings that it inherits: hwloc's, launchers' and the kernel's.

mod common;

use neardag_tests::{has_programs, refuse_calls};
use serde_json::{Value, json};

use crate::common::{Folder, MPIRUN};

const BENCH: &str = "neardag bench trivial --width 6 --steps 2";
/// A machine whose NUMA nodes have numbers that no real machine's have.
const ELSEWHERE: &str = "pack:2 [numa(indexes=700,701)] core:3 pu:1";

fn only_warning(report: &Value) -> &str {
    let [warning] = &report["warnings"].as_array().unwrap()[..] else { panic!("{report}") };
    warning.as_str().unwrap()
}

#[test]
fn w7_another_machine_from_hwlocs_variables_is_imposed_with_a_warning() {
    if !has_programs(&["lstopo-no-graphics"]) {
        return;
    }
    let folder = Folder::with(&[]);
    assert_eq!(folder.run(&format!("lstopo-no-graphics -i '{ELSEWHERE}' other.xml")).0, 0);
    for setting in ["HWLOC_XMLFILE=other.xml".into(), format!("HWLOC_SYNTHETIC='{ELSEWHERE}'")] {
        let report = folder.json(&format!("{setting} neardag topo"));
        assert_eq!((&report["workers"], &report["this_machine"]), (&json!(6), &json!(false)));
        let warning = only_warning(&report);
        assert!(warning.contains(&setting.replace('\'', "")), "{warning}");
        assert!(warning.contains("another machine") && warning.contains("not pinned"), "{warning}");
        let (status, _, err) = folder.run(&format!("{setting} {BENCH}"));
        assert!(status == 0 && err.contains(warning), "{err}");
    }
    let vouched = folder.json("HWLOC_XMLFILE=other.xml HWLOC_THISSYSTEM=1 neardag topo");
    assert!(vouched["this_machine"] == true && only_warning(&vouched).contains("badly placed"));
}

#[test]
fn w7_variables_that_still_lead_to_this_machine_change_nothing() {
    let folder = Folder::with(&[]);
    let usual = folder.json("neardag topo");
    assert_eq!(folder.run("ln -s / root").0, 0);
    for setting in ["HWLOC_THISSYSTEM=0", "HWLOC_FSROOT=root", "HWLOC_COMPONENTS=-x86"] {
        let report = folder.json(&format!("{setting} neardag topo"));
        for key in ["workers", "workers_reason", "this_machine", "zones", "abilities", "warnings"] {
            assert_eq!(report[key], usual[key], "{setting}: {key}");
        }
    }
}

#[test]
fn w7_an_empty_file_system_for_hwloc_gives_this_machines_workers_or_a_warning() {
    let folder = Folder::with(&[]);
    let [usual, report] = ["", "HWLOC_FSROOT=."].map(|v| folder.json(&format!("{v} neardag topo")));
    if report["this_machine"] == true {
        assert_eq!((&report["workers"], &report["zones"]), (&usual["workers"], &usual["zones"]));
    } else {
        assert!(only_warning(&report).contains("HWLOC_FSROOT"));
    }
}

#[test]
fn w7_a_variable_that_makes_hwloc_fail_is_named() {
    let folder = Folder::with(&[("new.xml", "<topology version=\"9.0\">\n</topology>\n")]);
    for (setting, cause) in
        [("HWLOC_XMLFILE=new.xml", "version 9 of"), ("HWLOC_COMPONENTS=stop", "hwloc has failed")]
    {
        let (status, _, err) = folder.run(&format!("{setting} neardag topo"));
        assert!(status == 1 && err.contains(setting) && err.contains(cause), "{err}");
        assert!(!err.contains("Some("), "{err}");
    }
}

#[test]
fn w7_variables_that_cut_an_imposed_topology_down_get_a_warning() {
    let report = Folder::with(&[]).json(
        "HWLOC_THISSYSTEM=1 HWLOC_THISSYSTEM_ALLOWED_RESOURCES=1 neardag topo --topology pu:4096",
    );
    assert!(only_warning(&report).contains("HWLOC_THISSYSTEM_ALLOWED_RESOURCES"));
}

#[test]
fn w9_any_sign_of_several_ranks_without_pmix_is_an_error() {
    let folder = Folder::with(&[]);
    for (settings, sign) in [
        // MPICH's mpiexec, and then with -pmi-port on one host and on several.
        ("PMI_RANK=0 PMI_SIZE=3 MPI_LOCALRANKID=0 MPI_LOCALNRANKS=3", "PMI_SIZE"),
        ("PMI_ID=0 MPI_LOCALRANKID=0 MPI_LOCALNRANKS=3", "MPI_LOCALNRANKS"),
        ("PMI_ID=2 MPI_LOCALRANKID=0 MPI_LOCALNRANKS=1", "PMI_ID"),
        ("PALS_RANKID=1", "PALS_RANKID"),
        ("FLUX_JOB_SIZE=2", "FLUX_JOB_SIZE"),
        ("SLURM_STEP_NUM_TASKS=4", "SLURM_STEP_NUM_TASKS"),
    ] {
        for around in ["", "SLURM_STEP_NUM_TASKS=1 SLURM_PROCID=0", "OMPI_COMM_WORLD_SIZE=1"] {
            let (status, _, err) = folder.run(&format!("{around} {settings} {BENCH}"));
            assert!(status == 2 && err.contains(sign), "{around} {settings}: {err}");
        }
        let alone = folder.json(&format!("NEARDAG_RANK=0 NEARDAG_SIZE=1 {settings} {BENCH}"));
        assert_eq!(alone["ranks"], 1);
    }
}

#[test]
fn w9_one_process_under_a_launcher_runs_alone() {
    for settings in [
        "SLURM_NTASKS=8 SLURM_PROCID=0",
        "PMI_ID=0 MPI_LOCALRANKID=0 MPI_LOCALNRANKS=1",
        "SLURM_STEP_NUM_TASKS=1 PMIX_RANK=0 PMIX_NAMESPACE=slurm.pmix.7.0",
        "SLURM_STEP_NUM_TASKS=4 SLURM_PTY_PORT=1 OMPI_COMM_WORLD_SIZE=1",
    ] {
        assert_eq!(
            Folder::with(&[]).json(&format!("{settings} {BENCH}"))["ranks"],
            1,
            "{settings}"
        );
    }
}

#[test]
fn w9_a_pmix_launcher_inside_a_job_of_one_task_starts_one_job() {
    if !has_programs(&["mpirun"]) {
        return;
    }
    // Like prterun, this launcher then leaves nothing but PMIx's variables.
    let bare = "env -u OMPI_COMM_WORLD_SIZE -u OMPI_COMM_WORLD_LOCAL_SIZE -u OMPI_COMM_WORLD_RANK";
    for around in ["SLURM_STEP_NUM_TASKS=1", "OMPI_COMM_WORLD_SIZE=1"] {
        for ranks in [1, 3] {
            let command = format!("{MPIRUN} -n {ranks} {bare} {around} {BENCH} --workers 1");
            assert_eq!(Folder::with(&[]).json(&command)["ranks"], ranks, "{around}");
        }
    }
}

#[test]
fn w9_local_rank_variables_that_name_no_rank_get_a_warning() {
    for (settings, cause) in [
        ("NEARDAG_LOCAL_RANK=1", "NEARDAG_LOCAL_SIZE is not set"),
        ("NEARDAG_LOCAL_SIZE=2", "NEARDAG_LOCAL_RANK is not set"),
        ("NEARDAG_LOCAL_RANK=2 NEARDAG_LOCAL_SIZE=2", "no rank 2 of 2"),
        ("NEARDAG_LOCAL_RANK=a NEARDAG_LOCAL_SIZE=2", "no rank a of 2"),
    ] {
        let (status, _, err) = Folder::with(&[]).run(&format!("{settings} {BENCH}"));
        assert!(status == 0 && err.contains(cause), "{settings}: {err}");
    }
}

#[test]
fn w14_with_a_zero_distance_tasks_go_where_they_would_with_no_table() {
    if !has_programs(&["lstopo-no-graphics"]) {
        return;
    }
    let folder = Folder::with(&[]);
    assert_eq!(folder.run("lstopo-no-graphics -i 'pack:2 [numa] core:2 pu:1' none.xml").0, 0);
    let table = "<distances2 type=\"NUMANode\" nbobjs=\"2\" kind=\"5\" indexing=\"os\">\n\
        <indexes length=\"3\">0 1</indexes>\n<u64values length=\"9\">10 0 0 10</u64values>\n\
        </distances2>\n</topology>";
    let zero = folder.read("none.xml").replace("</topology>", table);
    std::fs::write(folder.0.path().join("zero.xml"), zero).unwrap();
    let simulate = "neardag simulate cholesky:1024/128 --topology";
    let [none, zero] = ["none", "zero"].map(|name| folder.json(&format!("{simulate} {name}.xml")));
    assert!(none["local_share"].is_f64());
    assert_eq!(zero["local_share"], none["local_share"]);
    for command in [simulate, "neardag topo --topology", &format!("{BENCH} --topology")] {
        let (status, _, err) = folder.run(&format!("{command} zero.xml"));
        assert!(status == 0 && err.contains("0 from zone 0 to zone 1"), "{command}: {err}");
    }
}

#[test]
fn e6_topo_says_which_abilities_the_kernel_refuses_and_why() {
    let usual = Folder::with(&[]).json("neardag topo")["abilities"].clone();
    assert_eq!(usual["binding"], json!({ "works": true, "reason": null }));
    for (call, errno, lost, cause) in [
        (libc::SYS_sched_setaffinity, libc::EPERM, &["binding"][..], "Operation not permitted"),
        (libc::SYS_mbind, libc::ENOSYS, &["placement", "migration"], "mbind: Function not"),
        (libc::SYS_move_pages, libc::EPERM, &["migration"], "Operation not permitted"),
    ] {
        // The filter stays with the new thread, and the processes that it starts.
        let confined = std::thread::spawn(move || {
            refuse_calls(&[call], errno);
            let folder = Folder::with(&[]);
            (folder.json("neardag topo"), folder.run("neardag topo").1)
        });
        let (report, text) = confined.join().unwrap();
        for name in ["binding", "placement", "migration"] {
            let ability = &report["abilities"][name];
            if lost.contains(&name) {
                let reason = ability["reason"].as_str().unwrap();
                assert!(ability["works"] == false && reason.contains(cause), "{ability}");
                assert!(text.contains(&format!("{name}: does not work; {reason}")), "{text}");
            } else {
                assert_eq!(ability, &usual[name]);
            }
        }
    }
}
