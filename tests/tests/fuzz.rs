//! Damages good input at random, for every parser of ours. Each must accept or refuse it, and never panic.
//!
//! `make fuzz` searches for longer. Messages between ranks are fuzzed in `comm`, where their types are.

use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;
use neardag::ranks::ReceiveNear;
use neardag::{Payload, Placement};
use neardag_formats::internal::OutputFormat;
use neardag_lab::{Parameters, Report, Simulator, Workload};
use neardag_linalg::files::{InputFormat, MatrixFile, ReadError};

const WORDS: [&str; 34] = [
    "0",
    "1",
    "-1",
    "2",
    "65535",
    "4294967295",
    "4294967296",
    "18446744073709551615",
    "99999999999999999999",
    "1e308",
    "-1e308",
    "1e-320",
    "nan",
    "inf",
    "0.5",
    "",
    "\"",
    "\n",
    "\r",
    ",",
    ";",
    "\t",
    "é",
    "\u{feff}",
    "\0",
    "{",
    "}",
    "[",
    "]",
    "(",
    "->",
    "null",
    "true",
    "\\",
];

/// The runs of letters and digits, and each other byte.
fn token(rng: &mut Rng, input: &[u8]) -> std::ops::Range<usize> {
    let at = rng.usize(..input.len());
    let is_word = |byte: &&u8| byte.is_ascii_alphanumeric() || **byte == b'.';
    let after = input[at..].iter().take_while(is_word).count();
    at - if after > 0 { input[..at].iter().rev().take_while(is_word).count() } else { 0 }
        ..at + after.max(1)
}

fn damage(rng: &mut Rng, mut input: Vec<u8>) -> Vec<u8> {
    for _ in 0..rng.u8(1..4) {
        if input.is_empty() {
            break;
        }
        let one = token(rng, &input);
        let other = token(rng, &input);
        let new = match rng.u8(..16) {
            0 => vec![rng.u8(..)],
            1 => input[one.start.min(other.start)..one.end.max(other.end)].to_vec(),
            2 => return input[..one.start].to_vec(),
            3 => [&input[one.clone()], rng.choice(WORDS).unwrap().as_bytes()].concat(),
            4..9 => input[other].to_vec(),
            _ => rng.choice(WORDS).unwrap().into(),
        };
        input.splice(one, new);
    }
    input
}

/// Feeds `parse` damaged copies of the `samples`. `parse` says whether it has accepted its input.
fn fuzz<S: AsRef<[u8]>>(samples: &[S], parse: impl Fn(&[u8]) -> bool) {
    let rounds =
        std::env::var("NEARDAG_FUZZ_ROUNDS").map_or(1000, |rounds| rounds.parse().unwrap());
    let mut rng = Rng::with_seed(1);
    let mut accepted = Vec::from_iter(samples.iter().map(|sample| sample.as_ref().to_vec()));
    accepted.iter().for_each(|sample| assert!(parse(sample), "{}", sample.escape_ascii()));
    let mut refused = 0;
    for _ in 0..rounds {
        // What has been accepted is damaged further, so that faults can pile up.
        let from =
            if rng.bool() { rng.usize(..samples.len()) } else { rng.usize(..accepted.len()) };
        let input = damage(&mut rng, accepted[from].clone());
        match catch_unwind(AssertUnwindSafe(|| parse(&input))) {
            Ok(true) if input.len() < 1 << 16 && accepted.len() < 1 << 12 => accepted.push(input),
            Ok(passed) => refused += usize::from(!passed),
            Err(_) => panic!("with b\"{}\"", input.escape_ascii()),
        }
    }
    assert!(refused > 0 && accepted.len() > samples.len());
}

fn in_file<R>(input: &[u8], read: impl FnOnce(&std::path::Path) -> R) -> R {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, input).unwrap();
    read(file.path())
}

fn simulate(workload: Result<Workload, neardag_lab::Error>) -> bool {
    // A large workload would only take long to simulate.
    if let Ok(workload) = &workload
        && workload.tasks() + workload.edges() < 5000
    {
        for name in ["near", "heft"] {
            _ = Simulator::with_cores(3).scheduler(name).run(workload);
        }
    }
    workload.is_ok()
}

#[test]
fn damaged_matrices() {
    let mut samples: Vec<Vec<u8>> = [
        "%%MatrixMarket matrix coordinate complex hermitian\n% note\n2 2 2\n1 1 4 0\n2 1 1D0 -2\n",
        "%%MatrixMarket matrix coordinate pattern general\n2 3 1\n1 3\n",
        "%%MatrixMarket matrix array real skew-symmetric\n3 3\n1\n2\n3\n",
        "Title\n,a,b\nx,1.5,\"2\"\ny,(1+2j),4e1\n",
        "(0,2) ( 1.5, 0.1-119)\n(3,0) (4,-1)\n",
        "sep=;\n# note\n1,5;2\n3;4\n",
    ]
    .map(Vec::from)
    .into();
    for (name, complex) in [("a.npy", false), ("a.npy", true), ("a.mtx.gz", false)] {
        let mut bytes = Vec::new();
        OutputFormat::of_name(name.as_ref())
            .unwrap()
            .write(2, 3, complex, false, &|i, j| ((i + j) as f64).into(), &mut bytes)
            .unwrap();
        samples.push(bytes);
    }
    fuzz(&samples, |input| in_file(input, |path| has_sound_entries(MatrixFile::open(path))));
}

/// Whether a file reads whole. Its entries must be within its sizes, and finite.
fn has_sound_entries(file: Result<MatrixFile, ReadError>) -> bool {
    let Ok(file) = file else { return false };
    let mut check = |row, col, value: neardag_linalg::Complex<f64>| {
        assert!(row < file.rows() && col < file.cols() && value.is_finite())
    };
    file.for_each(&mut check).is_ok()
}

#[test]
fn damaged_octave_files() {
    let samples = [
        "complex matrix\n# rows: 2\n# columns: 2\n (0,2) (1,0)\n (3,-1) 4\n",
        "int8 matrix\n# ndims: 2\n 2 1\n 7\n -8\n",
        "sparse matrix\n# nnz: 2\n# rows: 3\n# columns: 2\n3 1 4\n1 2 2.5\n",
        "float diagonal matrix\n# rows: 2\n# columns: 3\n2\n4\n",
        "permutation matrix\n# size: 2\n# orient: c\n2\n1\n",
        "double_range\n# base, limit, increment\n1 2 0.5\n",
        "lazy_index\n# name: index_value\n# type: scalar\n2\n",
    ]
    .map(|rest| format!("# Created by Octave\n# name: A\n# type: {rest}"));
    fuzz(&samples, |input| in_file(input, |path| has_sound_entries(MatrixFile::open(path))));
}

#[test]
fn damaged_harwell_boeing_files() {
    let samples = [
        "Title\n4 1 1 1 1\nRUA 2 2 3 0\n(3I1) (3I1) (1P,3D8.1) (2F4.1)\nF 1 0\n134\n122\n 1.0D+00-2.0D-01 0.1-119\n 1.0 2.0\n",
        "Title\n4 1 1 2\ncha 2 2 2 0\n(8I3) (2(1X,I2)) (2(2X,ES9.1E3))\n  1  3  3\n  1  2\n1.0 0.0\n2.0 -3.0\n",
        "\n2 1 1 0\nPRA 3 1 2\n(2I2) (2I2)\n 1 3\n 1 3\n",
        "Title\n3 1 1 1\nIZA 2 2 1 0\n(3I2) (1I2) (1F4.2)\n 1 2 2\n 2\n 125\n",
    ];
    fuzz(&samples, |input| in_file(input, |path| has_sound_entries(MatrixFile::open(path))));
}

#[test]
fn damaged_triplets() {
    let samples = [
        "% note\n2 2 3\n1 1 2\n2 2 4\n1 2 0.1-119\n",
        "row,col,value\n0,0,1.5\n1,2,2j\n",
        "1;1;2,5;0\n2;2;0;-1\n",
    ];
    fuzz(&samples, |input| {
        in_file(input, |path| {
            has_sound_entries(MatrixFile::open(path));
            has_sound_entries(MatrixFile::open_as(path, InputFormat::Triplets))
        })
    });
}

#[test]
fn damaged_graphs() {
    let samples = [
        "2\n0 0 0\n1 3 1 0\n2 4 1 1\n3 0 1 2\n# note\n",
        "strict digraph g { node [size=2]; a [label=\"x\\\"y\" size=1.5]; a -> {b c} -> d [size=4096]; /* note */ subgraph s { e:p -> a } }",
        r#"{"workflow":{"specification":{"tasks":[{"id":"a","name":"a","parents":[],"children":["b"],"outputFiles":["f"]},{"id":"b","name":"b","parents":["a"],"children":[],"inputFiles":["f"]}],"files":[{"id":"f","sizeInBytes":9}]},"execution":{"tasks":[{"id":"a","runtimeInSeconds":1},{"id":"b","runtimeInSeconds":2.5}]}}}"#,
        r#"{"schemaVersion":"1.3","workflow":{"tasks":[{"name":"a","runtime":1,"files":[{"link":"output","name":"f","size":9}]},{"name":"b","runtime":2,"parents":["a"]}]}}"#,
        r#"<adag><job id="a" runtime="2"><uses file="f" link="output" size="9"/></job><job id="b"><profile key="runtime">3</profile></job><child ref="b"><parent ref="a"/></child></adag>"#,
    ];
    fuzz(&samples, |input| simulate(Workload::parse(&String::from_utf8_lossy(input))));
}

/// The traces of a run with every kind of nested work, and of a simulated job.
fn varied_traces() -> [Vec<u8>; 2] {
    let rt = neardag::Runtime::builder().workers(2).trace_in_memory().build().unwrap();
    let nap = || std::thread::sleep(std::time::Duration::from_micros(300));
    let ran = rt.scope(|s| {
        let x = s.own(0_u64);
        s.task("joins")
            .submit(x.write(), |_| _ = rt.join(nap, || rt.scope(|s| s.submit((), |()| nap()))));
        s.task("expands").expand(x.write(), |e, x| e.submit(x.write(), |_| {}));
        s.task("points").launch([2], neardag::whole(x.read()), |_, _| {});
        s.task("defers").deferred().submit(x.write(), |_| {});
    });
    ran.unwrap();
    let stencil = Workload::built_in("stencil_1d:2x3", &Parameters::default()).unwrap();
    let job = Simulator::with_cores(1).ranks(2).tracing(true).run(&stencil).unwrap();
    [rt.finish_trace().unwrap(), job.trace].map(|trace| {
        let mut text = Vec::new();
        trace.unwrap().write_json(&mut text).unwrap();
        text
    })
}

#[test]
fn damaged_traces() {
    let [nested, job] = varied_traces();
    fuzz(&[include_bytes!("../../promises/trace-1.json").to_vec(), nested, job], |input| {
        let Ok(trace) = in_file(input, |path| neardag_lab::read_trace(path)) else { return false };
        Report::new(&trace)
            .iter()
            .for_each(|report| report.write_html("", &mut std::io::sink()).unwrap());
        simulate(Workload::from_trace(&trace))
    });
}

#[test]
fn damaged_sizes_names_and_parameters() {
    let samples =
        ["1.5 MiB", "zone:1", "cholesky:64/16", "nearest:4x3/4KiB/2us/r2", "link_gb_s = 50\n"];
    fuzz(&samples, |input| {
        let text = &*String::from_utf8_lossy(input);
        let sizes = neardag::parse_bytes(text).is_some()
            | text.parse::<Placement>().is_ok()
            | text.parse::<ReceiveNear>().is_ok();
        sizes
            | Parameters::parse(text).is_ok()
            | simulate(Workload::built_in(text, &Parameters::default()))
    });
}

#[test]
fn damaged_payloads() {
    let mut packed = Vec::new();
    vec![vec![String::from("né"), String::new()], Vec::new()].pack(&mut packed);
    fuzz(&[packed], |mut input| Vec::<Vec<String>>::unpack(&mut input).is_some());
}
