//! Ranks that are given different arguments.

mod common;

use crate::common::{Folder, MPIRUN};

fn folder() -> Folder {
    let folder = Folder::with(&[("a.csv", "2,0\n0,4\n"), ("b.csv", "8,0\n0,4\n")]);
    folder.run("mkdir empty copy other; cp a.csv copy; cp b.csv other/a.csv");
    folder
}

#[test]
fn w10_ranks_with_different_commands_files_or_options_fail_and_name_the_difference() {
    let folder = folder();
    for (first, last, difference) in [
        ("solve a.csv", "solve b.csv", "the matrix is a.csv on rank 0, but b.csv on rank 2"),
        ("solve a.csv", "solve", "the matrix is a.csv on rank 0, but not given on rank 2"),
        ("solve a.csv --output x.csv", "solve a.csv --output y.csv", "--output is x.csv"),
        ("solve a.csv", "solve a.csv --rhs b.csv", "--rhs is not given on rank 0, but b.csv"),
        ("solve --size 8", "solve --size 9x8", "--size is 8x8 on rank 0, but 9x8"),
        ("solve a.csv --tile 1", "solve a.csv --tile 2", "--tile is 1 on rank 0, but 2"),
        ("solve a.csv --method qr", "solve a.csv --method lu", "--method is qr on rank 0, but lu"),
        ("solve a.csv --method lu", "solve a.csv --pivoting tournament", "--pivoting is partial"),
        ("bench fft", "bench tree", "the pattern is fft on rank 0, but tree"),
        ("bench fft --task-ns 5", "bench fft --task-ns 6", "--task-ns is 5 on rank 0, but 6"),
        ("bench fft", "bench fft --replay", "--replay is not given on rank 0, but given"),
        ("net --sweep", "net --plot p.svg", "--plot is not given on rank 0, but p.svg"),
        ("net", "net --bytes 4k", "--bytes is 1048576 on rank 0, but 4096"),
        ("solve a.csv", "bench fft", "the command is solve on rank 0, but bench on rank 2"),
        ("net", "solve a.csv", "the command is net on rank 0, but solve on rank 2"),
    ] {
        let (status, out, err) = folder
            .run(&format!("{MPIRUN} -n 2 neardag {first} --json : -n 1 neardag {last} --json"));
        assert!(status == 2 && out.contains(difference), "{first} : {last}: {status}, {out}{err}");
    }
    assert_eq!(folder.run("ls").1, "a.csv\nb.csv\ncopy\nempty\nother\n");
}

#[test]
fn w10_one_name_for_files_with_different_contents_is_a_difference() {
    let solve = "neardag solve a.csv";
    let (status, _, err) =
        folder().run(&format!("{MPIRUN} -n 1 {solve} : -n 1 -wdir other {solve}"));
    assert!(status == 2 && err.contains("other/a.csv on rank 1 have different contents"), "{err}");
}

#[test]
fn w10_one_name_for_outputs_in_different_folders_is_a_difference() {
    let solve = "neardag solve --size 4 --output x.csv";
    let (status, _, err) =
        folder().run(&format!("{MPIRUN} -n 1 {solve} : -n 1 -wdir other {solve}"));
    assert!(status == 2 && err.contains("other/x.csv\" on rank 1"), "{err}");
}

#[test]
fn w10_ranks_may_differ_in_how_they_work_and_in_how_they_spell_the_job() {
    let folder = folder();
    for (first, last) in [
        (
            "solve a.csv --workers 1 --trace s.json",
            "neardag solve a.csv --workers 2 --trace t.json",
        ),
        ("solve a.csv --kernels faer", "neardag solve ./a.csv --scheduler fifo"),
        ("solve --size 8 --method lu", "neardag solve --pivoting partial --size 8x8"),
        ("solve a.csv", "-wdir empty neardag solve a.csv"),
        ("solve a.csv", "-wdir copy neardag solve a.csv"),
        ("bench fft --steps 4 --bytes 1k", "neardag bench fft --bytes 1024 --steps 4 --width 16"),
    ] {
        let report = folder.json(&format!("{MPIRUN} -n 1 neardag {first} --json : -n 1 {last}"));
        assert_eq!(report["ranks"], 2);
    }
    assert!(folder.read("t.rank1.json").contains("traceEvents"));
}
