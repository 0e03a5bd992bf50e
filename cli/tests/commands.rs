//! The program, run as a user runs it.

mod common;

use std::fs;

use neardag_tests::shared_data;
use serde_json::{Value, json};

use crate::common::{Folder, MPIRUN};

const SMALL: (&str, &str) =
    ("a.mtx", "%%MatrixMarket matrix array real symmetric\n2 2\n4\n2\n10\n");
const INDEFINITE: (&str, &str) =
    ("bad.mtx", "%%MatrixMarket matrix array real symmetric\n2 2\n1\n2\n1\n");

#[test]
fn every_public_matrix_has_its_known_outcome_on_one_two_and_three_ranks() {
    let Some(matrices) = shared_data("matrices") else { return };
    let outcomes = [
        ("1138_bus", Some(("cholesky", Some(4240.821185)))),
        ("ani4", Some(("cholesky", Some(-1433.765824)))),
        ("west0067", Some(("lu", Some(-10.108170)))),
        ("olm1000", Some(("lu", Some(4728.914742)))),
        ("full", Some(("lu", Some(-2.431447)))),
        ("full_symmetric", Some(("lu", Some(11.960625)))),
        ("west0479", Some(("lu", Some(307.617596)))),
        ("illc1033", Some(("qr", None))),
        ("nist_ex1_freeformat", Some(("lu", Some(6.271366)))),
        ("matrix_coordinate_complex_hermitian", None),
        ("matrix_coordinate_pattern_symmetric", None),
    ];
    assert_eq!(fs::read_dir(&matrices).unwrap().count(), outcomes.len());
    for ((file, outcome), ranks) in
        outcomes.into_iter().flat_map(|case| [1, 2, 3].map(|ranks| (case, ranks)))
    {
        let launch = if ranks == 1 { String::new() } else { format!("{MPIRUN} -n {ranks}") };
        let command = format!("{launch} neardag solve '{}/{file}.mtx' --json", matrices.display());
        let (status, out, err) = Folder::with(&[]).run(&command);
        let report: Value =
            serde_json::from_str(&out).unwrap_or_else(|_| panic!("{command}: {err}"));
        let Some((method, log_det)) = outcome else {
            assert!(
                status == 1 && report["error"].to_string().contains("singular: column"),
                "{command}: {report}"
            );
            continue;
        };
        assert!(
            status == 0 && report["method"] == method && report["residual"].as_f64() < Some(16.0),
            "{command}: {report}"
        );
        let found = report["log_abs_det"].as_f64();
        assert!(
            found.is_some() == log_det.is_some()
                && found.zip(log_det).is_none_or(|(a, b)| (a - b).abs() < 1e-6),
            "{command}: {report}"
        );
    }
}

#[test]
fn solve_chooses_its_method_and_writes_the_format_that_is_named() {
    let folder = Folder::with(&[
        ("tall.csv", "slope;offset\n1,0;1\n2,0;1\n3,0;1\n"),
        ("wide.csv", "3,4\n"),
        ("complex.csv", "0,2j\n1,0\n"),
        ("scaled.csv", "1,1\n1e-30,3e-30\n"),
        INDEFINITE,
        ("b3.csv", "2\n3\n7\n"),
        ("b2.csv", "3\n6\n"),
        ("b1.csv", "50\n"),
    ]);
    for (matrix, rhs, method, expected) in [
        ("tall.csv", "b3.csv", "qr", [2.5, -1.0]),
        ("wide.csv", "b1.csv", "qr", [6.0, 8.0]),
        ("bad.mtx", "b2.csv", "lu", [3.0, 0.0]),
        ("bad.mtx --method qr", "b2.csv", "qr", [3.0, 0.0]),
    ] {
        for launch in ["", &format!("{MPIRUN} -n 2")] {
            let report = folder.json(&format!(
                "{launch} neardag solve {matrix} --rhs {rhs} --output x.csv --tile 1"
            ));
            let x: Vec<f64> =
                folder.read("x.csv").lines().map(|line| line.parse().unwrap()).collect();
            let near = x.len() == 2
                && x.iter().zip(expected).all(|(x, expected)| (x - expected).abs() < 1e-13);
            assert!(report["method"] == method && near, "{matrix}: {x:?}");
        }
    }
    folder.json("gzip < complex.csv | neardag solve /dev/stdin --rhs b2.csv --output x.npy.gz");
    folder.json("printf '1,0\\n0,1\\n' | neardag solve /dev/stdin --rhs x.npy.gz --output x.mtx");
    let x: Vec<f64> = folder
        .read("x.mtx")
        .lines()
        .skip(2)
        .flat_map(|line| line.split(' '))
        .map(|x| x.parse().unwrap())
        .collect();
    assert_eq!(x, [6.0, 0.0, 0.0, -1.5]);
    assert_eq!(folder.json("neardag solve scaled.csv --pivoting tournament")["method"], "lu");
    let (_, log, _) =
        folder.run("(echo a; neardag solve bad.mtx --output /dev/stdout; echo z) > log; cat log");
    assert!(
        log.starts_with("a\n%%MatrixMarket") && log.contains("\nresidual") && log.ends_with("z\n"),
        "{log}"
    );
    let huge = "printf '1e308,1e308\\n-1e308,1e308\\n' | neardag solve /dev/stdin --rhs b2.csv";
    folder.json(&format!("{huge} --output x.csv"));
    let x: Vec<f64> = folder.read("x.csv").lines().map(|line| line.parse().unwrap()).collect();
    assert!((x[0] * 1e308 + 1.5).abs() + (x[1] * 1e308 - 4.5).abs() < 1e-14, "{x:?}");
    let (_, out, _) = folder
        .run(&format!("{MPIRUN} -n 2 neardag solve bad.mtx --method cholesky --tile 1 --json"));
    assert!(
        out.contains("\"error\": \"the matrix is not positive definite: the pivot in row 2"),
        "{out}"
    );
    assert!(folder.run("neardag solve bad.mtx").1.contains("LU, as it is not positive definite"));
}

#[test]
fn topo_matches_hwlocs_counts_for_real_machines() {
    let Some(folder) = shared_data("topologies") else { return };
    let expected = fs::read_to_string(folder.join("expected.tsv")).unwrap();
    assert!(expected.lines().count() > 13);
    for line in expected.lines().skip(1) {
        let (file, counts) = line.split_once('\t').unwrap();
        let report = Folder::with(&[])
            .json(&format!("neardag topo --topology '{}'", folder.join(file).display()));
        let found = ["sockets", "zones", "l3", "cores", "cpus", "nics", "gpus"]
            .map(|key| report[key].to_string());
        assert_eq!(found.join("\t"), counts, "{file}");
        assert_eq!(report["workers"], report["cores"]);
        match file {
            "amd-naples-2s-4gpu.xml" => {
                assert_eq!(report["distances"][0], json!([10, 16, 16, 16, 32, 32, 32, 32]))
            }
            "intel-raptorlake-hybrid.xml" => {
                assert_eq!([0, 1].map(|k| &report["core_kinds"][k]["cores"]), [8, 6])
            }
            _ => {}
        }
    }
}

#[test]
fn topo_draws_every_core_and_keeps_names_as_text() {
    let folder = Folder::with(&[]);
    let (_, text, _) =
        folder.run("NEARDAG_TOPOLOGY='pack:2 [numa] core:3 pu:1' neardag topo --svg m.svg");
    assert!(text.contains("└─ cores 3-5 (CPUs 3-5)") && text.contains("workers: 6"), "{text}");
    assert_eq!(folder.read("m.svg").matches("<title>CPUs").count(), 6);

    let sets =
        r#"os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1""#;
    let xml = format!(
        "<topology version=\"2.0\">\n<object type=\"Machine\" {sets}>\n\
         <object type=\"NUMANode\" {sets} subtype=\"&lt;script&gt;\"/>\n<object type=\"PU\" {sets}/>\n</object>\n</topology>\n"
    );
    let folder = Folder::with(&[("t.xml", &xml)]);
    folder.json("neardag topo --topology t.xml --svg m.svg");
    assert!(folder.read("m.svg").contains("&lt;script&gt;"));
}

#[test]
fn solve_reads_right_hand_sides_and_writes_the_solution() {
    let folder = Folder::with(&[
        SMALL,
        ("b.mtx", "%%MatrixMarket matrix array real general\n2 2\n8\n22\n4\n2\n"),
    ]);
    let report =
        folder.json("NEARDAG_WORKERS=3 neardag solve a.mtx --rhs b.mtx --output x.mtx --tile 1");
    assert_eq!(
        folder.read("x.mtx"),
        "%%MatrixMarket matrix array real general\n2 2\n1e0\n2e0\n1e0\n0e0\n"
    );
    assert!((report["log_abs_det"].as_f64().unwrap() - 36_f64.ln()).abs() < 1e-14);
    let keys =
        ["method", "rows", "cols", "tile", "ranks", "workers", "kernels"].map(|key| &report[key]);
    assert_eq!(json!(keys), json!(["cholesky", 2, 2, 1, 1, 3, "faer"]));
    let report =
        folder.json("NEARDAG_WORKERS=3 neardag solve --size 300 --kernels openblas --workers 1");
    assert_eq!((&report["kernels"], &report["workers"]), (&json!("openblas"), &json!(1)));
}

#[test]
fn failures_give_their_status_and_cause() {
    let coordinate = |body| format!("%%MatrixMarket matrix coordinate real general\n{body}");
    let folder = Folder::with(&[
        SMALL,
        INDEFINITE,
        ("cut.mtx", &coordinate("2 2 2\n1 1 1\n")),
        ("huge.mtx", &coordinate("3000000 3000000 1\n")),
        ("oblong.mtx", &coordinate("3 2 0\n")),
        ("skew.mtx", &coordinate("2 2 3\n1 1 1\n2 2 1\n2 1 0.5\n")),
    ]);
    for (command, status, cause) in [
        ("neardag solve none.mtx", 2, "none.mtx: No such file"),
        ("neardag solve cut.mtx", 2, "cut.mtx: line 3: the file ends after 1 of its 2"),
        ("neardag solve huge.mtx", 2, "65.5 TiB"),
        ("neardag solve --size 18446744073709551615", 2, "of memory"),
        ("neardag solve oblong.mtx --method lu", 2, "3 x 2"),
        ("echo 1,2,3:4,5,6:7,8,9 | tr : '\\n' | neardag solve /dev/stdin", 1, "singular: column 3"),
        ("echo 1,2:2,4:3,6 | tr : '\\n' | neardag solve /dev/stdin", 1, "singular: column 2"),
        ("echo 1,2,3:2,4,6 | tr : '\\n' | neardag solve /dev/stdin", 1, "singular: row 2"),
        ("echo 1,2:inf,4 | tr : '\\n' | neardag solve /dev/stdin", 2, "row 2, column 1"),
        (
            "echo 98,119,21:119,145,33:21,33,117 | tr : '\\n' | neardag solve /dev/stdin",
            1,
            "singular: column",
        ),
        (
            "echo 1990,1995,5:2001,2013,12:2010,2013,3:2015,2022,7 | tr : '\\n' | neardag solve /dev/stdin",
            1,
            "singular: column 3",
        ),
        ("neardag solve a.mtx --output x.xlsx", 2, ".npy"),
        ("neardag solve a.mtx --output a.mtx", 2, "it is an input"),
        ("neardag solve a.mtx --rhs oblong.mtx", 2, "3 x 2, but the matrix is 2 x 2"),
        ("neardag solve a.mtx --output none/x.mtx", 2, "folder does not exist"),
        ("neardag solve a.mtx --kernels blis", 2, "auto, faer, openblas, mkl, blas"),
        ("neardag solve a.mtx --scheduler far", 2, "choose from: near"),
        ("neardag solve bad.mtx --method cholesky", 1, "not positive definite: the pivot in row 2"),
        ("neardag solve skew.mtx --method cholesky", 1, "row 2, column 1 is not the"),
        (
            "NEARDAG_WORKERS=two neardag solve a.mtx",
            2,
            "NEARDAG_WORKERS must be a whole number from 1",
        ),
        (
            "NEARDAG_SCHEDULER=far neardag solve a.mtx",
            2,
            "NEARDAG_SCHEDULER: there is no scheduler",
        ),
        ("NEARDAG_TOPOLOGY=big neardag topo", 2, "NEARDAG_TOPOLOGY: bad topology"),
        ("neardag bench fft --placement here", 2, "auto, deal, blocks"),
        ("NEARDAG_PLACEMENT=zone:9999 neardag bench fft", 2, "has zones 0 to"),
        ("neardag bench ring", 2, "trivial, no_comm"),
        ("neardag bench fft --width 0", 2, "width must be from 1"),
        ("neardag bench all_to_all --width 100000", 2, "edges in a step"),
        ("neardag bench fft --bytes 999999999999999", 2, "of memory"),
        ("neardag bench fft --kernel empty --task-ns 5", 2, "has no length"),
    ] {
        let (found, _, err) = folder.run(command);
        assert!(found == status && err.contains(cause), "{command}: {found}: {err}");
        let report: Value =
            serde_json::from_str(&folder.run(&format!("{command} --json")).1).unwrap();
        assert!(report["error"].as_str().unwrap().contains(cause), "{command}: {report}");
    }
}

#[test]
fn an_output_file_is_written_whole_or_not_at_all() {
    let folder = Folder::with(&[INDEFINITE, ("x.mtx", "old")]);
    assert_eq!(folder.run("neardag solve bad.mtx --method cholesky --output x.mtx").0, 1);
    // The limit on a file's size lets the write start, and then fails it.
    let (status, _, err) =
        folder.run("trap '' XFSZ; ulimit -f 1; neardag solve --size 200 --output x.mtx");
    assert!(status == 1 && err.contains("cannot write x.mtx"), "{err}");
    assert_eq!(
        (folder.read("x.mtx"), folder.run("ls -A").1),
        ("old".into(), "bad.mtx\nx.mtx\n".into())
    );
}

#[test]
fn no_output_replaces_an_input_or_another_and_a_refused_command_keeps_the_old_trace() {
    let folder = Folder::with(&[("a.csv", "2"), ("m.xml", "old"), ("t.json", "old")]);
    for (command, cause) in [
        ("neardag solve a.csv --trace a.csv", "it is an input"),
        ("NEARDAG_TRACE=a.csv neardag solve a.csv", "it is an input"),
        ("neardag solve a.csv --output x.csv --trace x.csv", "another output"),
        ("neardag bench fft --topology m.xml --trace m.xml", "it is an input"),
        ("NEARDAG_TOPOLOGY=m.xml neardag simulate fft:2x2 --csv m.xml", "it is an input"),
        ("neardag topo --topology m.xml --svg m.xml", "it is an input"),
        ("mkdir d; neardag simulate fft:2x2 --csv d/../x --plot x", "another output"),
        ("neardag solve typo.mtx --trace t.json", "typo.mtx"),
        ("neardag solve a.csv --device-permits 2 --trace t.json", "need a device"),
        ("NEARDAG_TRACE=t.json neardag net", "several ranks"),
    ] {
        let (status, _, err) = folder.run(command);
        assert!(status == 2 && err.contains(cause), "{command}: {status}: {err}");
        assert_eq!(["a.csv", "m.xml", "t.json"].map(|name| folder.read(name)), ["2", "old", "old"]);
    }
}

#[test]
fn ranks_trace_beside_the_name_given_and_only_the_first_writes_to_a_stream() {
    let folder = Folder::with(&[]);
    let bench = format!("{MPIRUN} -n 2 neardag bench fft --width 2");
    folder.run("mkdir store; ln -s store/real.dot t.json; mkfifo pipe");
    folder.json(&format!("{bench} --steps 9 --trace t.json"));
    let job = neardag_lab::read_job_trace(folder.0.path().join("t.json")).unwrap();
    assert!(job.tasks.iter().any(|task| job.workers[task.worker as usize].rank == 1));
    assert!(folder.run("neardag report t.json -o t.rank1.json").2.contains("it is an input"));
    assert_eq!(folder.json("neardag simulate t.json --scheduler all")["ranks"], 2);
    assert!(folder.run("neardag simulate t.rank1.json").2.contains("one of 2 ranks"));
    let (_, _, err) =
        folder.run(&format!("cat pipe >got & {bench} --steps 400 --trace pipe; wait"));
    assert!(err.contains("only rank 0 writes a trace to a stream"), "{err}");
    assert_eq!(neardag_lab::read_trace(folder.0.path().join("got")).unwrap().rank, 0);
    for early in ["--workers 0", "--no-such-option"] {
        let out = folder.run(&format!("{bench} {early} --json")).1;
        assert!(serde_json::from_str::<Value>(&out).unwrap()["error"].is_string());
    }
}

#[test]
fn bench_runs_each_kernel_plainly_and_replayed() {
    let folder = Folder::with(&[]);
    for options in
        ["", "--replay", "--task-ns 500", "--kernel memory --bytes 4096 --replay", "--kernel sleep"]
    {
        let report = folder.json(&format!("neardag bench spread --width 8 --steps 9 {options}"));
        assert_eq!([&report["tasks"], &report["edges"], &report["stats"]["tasks"]], [72, 192, 72]);
        assert_eq!(
            report["ns_per_task"].as_f64().map(f64::round),
            report["seconds"].as_f64().map(|s| (s * 1e9 / 72.0).round())
        );
    }
}

#[test]
fn bench_launches_every_pattern_that_projections_give() {
    let folder = Folder::with(&[]);
    let patterns =
        "trivial no_comm stencil_1d stencil_1d_periodic dom fft all_to_all nearest spread";
    for pattern in patterns.split(' ') {
        for options in ["", "--replay --radix 5 --kernel memory --bytes 4096"] {
            let report = folder
                .json(&format!("neardag bench {pattern} --width 9 --steps 40 --launch {options}"));
            assert_eq!(
                [&report["launch"], &report["stats"]["tasks"]],
                [&json!(true), &report["tasks"]]
            );
        }
    }
}

#[test]
fn metg_is_null_for_a_graph_too_narrow_to_keep_the_workers_busy() {
    let report =
        Folder::with(&[]).json("neardag bench no_comm --width 1 --steps 20 --workers 64 --metg");
    assert_eq!([report.get("metg_ns"), report.get("metg70_ns")], [Some(&Value::Null); 2]);
    assert!(report["sweep"].as_array().unwrap().len() > 4);
}

#[test]
fn a_traced_solve_can_be_reported_and_simulated() {
    let folder = Folder::with(&[]);
    let solved = folder.json("neardag solve --size 200 --tile 20 --workers 2 --trace t.json");
    let report = folder.json("neardag report t.json --output r.html --dot g.dot");
    let simulated = folder.json("neardag simulate t.json");
    let graph = folder.json("neardag simulate g.dot --workers 3");
    for other in [&report, &simulated, &graph] {
        assert_eq!(other["tasks"], solved["stats"]["tasks"]);
    }
    assert_eq!((&simulated["workers"], &simulated["edges"]), (&json!(2), &graph["edges"]));
    assert!(folder.read("r.html").contains("potrf"));
    folder.json("NEARDAG_TRACE=b.json neardag bench fft --width 8 --steps 9");
    assert_eq!(folder.json("neardag report b.json")["tasks"], 72);
    assert!(folder.read("b.html").starts_with("<!doctype html>"));
}

#[test]
fn simulate_compares_policies_and_says_when_submission_is_the_limit() {
    let folder = Folder::with(&[("g.stg", "2\n1 3 0\n2 4 1 1\n"), ("p.toml", "submit_ns = 9000")]);
    let one = folder.json("neardag simulate g.stg --workers 2");
    let keys = ["tasks", "work", "critical_path", "lower_bound", "makespan", "local_share"];
    assert_eq!(keys.map(|key| one[key].as_f64().unwrap()), [2.0, 7.0, 7.0, 7.0, 7.0, 1.0]);
    let many = folder.json(
        "neardag simulate fft:16x8/1MiB --topology 'pack:2 [numa] core:4 pu:1' --scheduler all \
         --placement auto,zone:1 --csv c.csv --plot p.svg",
    );
    assert_eq!(
        (many["runs"].as_array().unwrap().len(), folder.read("c.csv").lines().count()),
        (22, 23)
    );
    assert!(folder.read("p.svg").contains("heft, zone:1"));
    let says =
        |options| folder.run(&format!("neardag simulate fft:16x80/20us --workers 4 {options}")).1;
    assert!(
        says("--parameters p.toml").contains("Submission limited")
            && !says("").contains("Submission")
    );
}

#[test]
fn simulate_and_report_refuse_bad_input_and_keep_their_input() {
    let folder = Folder::with(&[("cycle.dot", "digraph { a -> b -> a }"), ("g.stg", "1\n1 3 0\n")]);
    for (command, expected) in [
        ("simulate cycle.dot", "cycle.dot: the graph has a cycle: a -> b -> a"),
        ("simulate none.stg", "none.stg: No such file"),
        ("simulate g.stg --scheduler near,best", "choose from: near"),
        ("simulate g.stg --workers 2 --placement zone:1", "names no zone"),
        ("simulate g.stg --workers 0", "from 1 to 4096"),
        ("simulate g.stg --scheduler all --trace t.json", "a trace is of one run"),
        ("simulate g.stg --trace ./g.stg", "it is an input"),
        ("simulate g.stg --csv x --plot ./x", "it is another output too"),
        ("simulate /dev/zero", "this is not text"),
        ("report g.stg", "this is not a trace"),
        ("solve --size 8 --trace no/t.json", "its folder does not exist"),
    ] {
        let (status, _, err) = folder.run(&format!("neardag {command}"));
        assert!(status == 2 && err.contains(expected), "{command}: {status}, {err}");
    }
    assert_eq!(folder.read("g.stg"), "1\n1 3 0\n");
}

#[test]
fn mpirun_gives_the_one_rank_answer_and_one_report() {
    let folder = Folder::with(&[]);
    let matrix = shared_data("matrices/1138_bus.mtx")
        .map_or("--size 300".into(), |file| file.display().to_string());
    let alone = folder.json(&format!("neardag solve {matrix} --tile 100 --output one.mtx"));
    let spread = folder.json(&format!(
        "{MPIRUN} -n 4 neardag solve {matrix} --tile 100 --output four.mtx --trace t.json"
    ));
    assert_eq!((&spread["ranks"], &spread["log_abs_det"]), (&json!(4), &alone["log_abs_det"]));
    assert_eq!(folder.read("four.mtx"), folder.read("one.mtx"));
    assert_eq!(spread["stats"]["peers"][0]["transport"], "shm");
    // Ranks that share a mask share its cores.
    assert!(
        spread["workers"].as_u64() <= alone["workers"].as_u64().map(|workers| workers.div_ceil(4))
    );
    let report = folder.json("neardag report t.json");
    let tasks: u64 =
        spread["tasks_per_rank"].as_array().unwrap().iter().flat_map(Value::as_u64).sum();
    assert!(
        report["tasks"].as_u64() >= Some(tasks)
            && report["findings"].to_string().contains(" transfers, of ")
    );
    let bench =
        folder.json(&format!("{MPIRUN} -n 3 neardag bench fft --width 9 --steps 30 --replay"));
    assert_eq!(bench["tasks_per_rank"], json!([90, 90, 90]));
    let bench =
        folder.json(&format!("{MPIRUN} -n 3 neardag bench fft --width 9 --steps 30 --launch"));
    assert_eq!(bench["tasks_per_rank"], json!([90, 90, 90]));
}

#[test]
fn a_job_that_cannot_start_says_why() {
    let folder = Folder::with(&[]);
    let two = |what: &str| {
        let rank = |rank| {
            format!(
                "NEARDAG_RANK={rank} NEARDAG_SIZE=2 NEARDAG_DIRECTORY=job UCX_NET_DEVICES=lo {what}"
            )
        };
        format!("{} 2>/dev/null & {}; status=$?; wait; exit $status", rank(0), rank(1))
    };
    for (command, status, expected) in [
        (two("NEARDAG_UCX=libmissing.so neardag bench fft"), 1, "install the package libucx0"),
        ("neardag net".into(), 2, "mpirun -n 2 neardag net"),
        (two("UCX_RNDV_THRESH=1k neardag net --sweep"), 2, "while UCX_RNDV_THRESH chooses"),
        ("neardag net --bytes 0".into(), 2, "from 1 to 1GiB"),
        ("NEARDAG_COPY_BYTES=few neardag net".into(), 2, "NEARDAG_COPY_BYTES must be a size"),
        (two("neardag net --plot none/a.svg"), 2, "its folder does not exist"),
        (two("neardag solve none.mtx"), 2, "on rank 0, none.mtx: No such file"),
        ("NEARDAG_RANK=0 NEARDAG_SIZE=2 NEARDAG_DIRECTORY=job NEARDAG_PEER_TIMEOUT=0.1 neardag bench fft".into(), 1, "rank 1 of 2 has not come"),
        ("mkdir -m 755 open; NEARDAG_RANK=0 NEARDAG_SIZE=2 NEARDAG_DIRECTORY=open neardag bench fft".into(), 1, "open to other users"),
        ("NEARDAG_RANK=2 NEARDAG_SIZE=2 NEARDAG_DIRECTORY=job neardag bench fft".into(), 2, "there is no rank 2 of 2"),
        ("PMI_SIZE=2 neardag bench fft".into(), 2, "offers no PMIx"),
        ("neardag bench fft --receive-near zone:99".into(), 2, "near zone 99"),
    ] {
        let (found, _, err) = folder.run(&command);
        assert!(found == status && err.contains(expected), "{command}: {found}, {err}");
    }
}

#[test]
fn solve_uses_a_small_device_with_either_kernels_and_on_two_ranks() {
    let folder = Folder::with(&[]);
    for (options, cause) in [
        ("--device-memory 1M", "add --device"),
        ("--device gpu", "choose from"),
        ("--device opencl --device-memory x", "a size"),
    ] {
        let (status, _, err) = folder.run(&format!("neardag solve --size 9 {options}"));
        assert!(status == 2 && err.contains(cause), "{err}");
    }
    if neardag_tests::opencl().is_none() {
        return;
    }
    let on_cpu = folder.json("neardag solve --size 400")["log_abs_det"].as_f64().unwrap();
    let ranks = &*format!("NEARDAG_CLBLAST=none {MPIRUN} -n 2");
    for (launcher, kernels) in
        [("", "clblast"), ("NEARDAG_CLBLAST=none", "opencl"), (ranks, "opencl")]
    {
        let solved = folder.json(&format!(
            "{launcher} neardag solve --size 400 --device opencl --device-memory 320000"
        ));
        let count = |key: &str| solved["stats"]["device"][key].as_u64().unwrap();
        assert!(
            count("peak_bytes") <= 320_000 && count("tasks") * count("uploads") > 0,
            "{solved}"
        );
        // One rank's share may fit, depending on when the host takes its tiles back.
        assert!(count("spills") > 0 || launcher == ranks, "{solved}");
        assert!(
            solved["device_kernels"] == kernels
                && (solved["log_abs_det"].as_f64().unwrap() - on_cpu).abs() < 1e-8,
            "{solved}"
        );
    }
    let (status, _, err) =
        folder.run("neardag solve --size 400 --tile 200 --device opencl --device-memory 320000");
    assert!(status == 2 && err.contains("need 960000 bytes on the device, where 320000"), "{err}");
}

#[test]
fn solve_uses_two_devices_or_a_spill_folder_and_gives_the_same_answer() {
    let folder = Folder::with(&[]);
    let solve = "neardag solve --size 800 --tile 100";
    let in_memory = folder.json(solve)["log_abs_det"].as_f64().unwrap();
    let solve_with = |variables: &str, options: &str| {
        let solved = folder.json(&format!("{variables} {solve} {options}"));
        assert!((solved["log_abs_det"].as_f64().unwrap() - in_memory).abs() < 1e-8, "{solved}");
        solved["stats"].clone()
    };
    let disk = &solve_with("", "--spill . --memory-budget 1MiB")["disk"];
    assert!(disk["written_bytes"].as_u64().unwrap() > 4 << 20, "{disk}");
    for (options, warning) in [
        ("--spill . --tile 16", "are not spilled"),
        ("--memory-budget 1GiB", "limits only scratch"),
    ] {
        let (status, _, err) = folder.run(&format!("neardag solve --size 50 {options}"));
        assert!(status == 0 && err.contains(warning), "{err}");
    }
    if neardag_tests::opencl().is_some() {
        // The devices' threads race only as a process starts.
        for _ in 0..8 {
            folder.json("POCL_DEVICES='pthread pthread' neardag solve --size 97 --tile 97 --device opencl:0,1");
        }
        let stats = solve_with("POCL_DEVICES='pthread pthread'", "--device opencl:0,1");
        let tasks = [0, 1].map(|device| stats["devices"][device]["tasks"].as_u64().unwrap());
        assert!(tasks.iter().all(|&tasks| tasks > 0), "{stats}");
    }
}

#[test]
fn one_command_gives_a_scaling_curve_and_another_sets_two_runs_side_by_side() {
    let folder = Folder::with(&[("plain.dot", "digraph { a -> b }")]);
    let curve =
        "neardag simulate stencil_1d:64x10/1ms --workers 1,2 --ranks 1,4 --plot p.svg --csv c.csv";
    let runs = &folder.json(curve)["runs"];
    assert_eq!((&runs[3]["ranks"], &runs[3]["workers"]), (&json!(4), &json!(2)));
    assert!((7.5..8.0).contains(&runs[3]["speed_up"].as_f64().unwrap()));
    assert!(folder.read("p.svg").contains("speed-up") && folder.read("c.csv").lines().count() == 5);
    assert!(folder.run(curve).1.contains("speed-up  efficiency"));

    for (name, latency) in [("fast", "1us"), ("slow", "5ms")] {
        folder.json(&format!("neardag simulate stencil_1d:4x10/1ms --workers 1 --ranks 2 --latency {latency} --trace {name}.json"));
    }
    let pair = folder.json("neardag report fast.json slow.json");
    assert_eq!([&pair["limited_by"], &pair["runs"][1]["limited_by"]], ["tasks", "ranks"]);
    assert!(pair["critical_path_seconds"].as_f64() <= pair["seconds"].as_f64());
    assert!(folder.read("fast-and-slow.html").contains("The second run took"));

    assert!(folder.run("neardag simulate plain.dot --workers 2").2.contains("each takes one unit"));
    let (status, _, error) = folder.run("neardag simulate lu:64/16 --ranks 2 --bandwidth 100Gb/s");
    assert!(status == 2 && error.contains("100Gbit/s"), "{error}");
}
