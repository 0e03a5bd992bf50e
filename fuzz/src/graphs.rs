//! The files of graphs and of traces.

use neardag_lab::{Parameters, Report, Simulator, Workload};

use crate::{Parser, as_bytes, in_file};

/// Simulates a workload that has been accepted, and says whether it has been.
pub(crate) fn simulate(workload: Result<Workload, neardag_lab::Error>) -> bool {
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

/// STG, DOT, WfFormat and DAX.
pub(crate) const GRAPHS: Parser = Parser {
    name: "graphs",
    samples: graphs,
    accepts: |input| simulate(Workload::parse(&String::from_utf8_lossy(input))),
};

fn graphs() -> Vec<Vec<u8>> {
    let samples = [
        "2\n0 0 0\n1 3 1 0\n2 4 1 1\n3 0 1 2\n# note\n",
        "strict digraph g { node [size=2]; a [label=\"x\\\"y\" size=1.5]; a -> {b c} -> d [size=4096]; /* note */ subgraph s { e:p -> a } }",
        r#"{"workflow":{"specification":{"tasks":[{"id":"a","name":"a","parents":[],"children":["b"],"outputFiles":["f"]},{"id":"b","name":"b","parents":["a"],"children":[],"inputFiles":["f"]}],"files":[{"id":"f","sizeInBytes":9}]},"execution":{"tasks":[{"id":"a","runtimeInSeconds":1},{"id":"b","runtimeInSeconds":2.5}]}}}"#,
        r#"{"schemaVersion":"1.3","workflow":{"tasks":[{"name":"a","runtime":1,"files":[{"link":"output","name":"f","size":9}]},{"name":"b","runtime":2,"parents":["a"]}]}}"#,
        r#"<adag><job id="a" runtime="2"><uses file="f" link="output" size="9"/></job><job id="b"><profile key="runtime">3</profile></job><child ref="b"><parent ref="a"/></child></adag>"#,
    ];
    as_bytes(samples)
}

pub(crate) const TRACES: Parser =
    Parser { name: "traces", samples: traces, accepts: accepts_trace };

fn traces() -> Vec<Vec<u8>> {
    let [nested, job] = varied_traces();
    vec![include_bytes!("../../promises/trace-1.json").to_vec(), nested, job]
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

fn accepts_trace(input: &[u8]) -> bool {
    let Ok(trace) = in_file(input, |path| neardag_lab::read_trace(path)) else { return false };
    if let Ok(report) = Report::new(&trace) {
        report.write_html("", &mut std::io::sink()).unwrap();
    }
    simulate(Workload::from_trace(&trace))
}
