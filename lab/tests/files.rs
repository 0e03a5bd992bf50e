//! Graph files, as they are written, saved and damaged.

use neardag_lab::{Simulator, Unit, Workload};
use neardag_tests::shared_data;

/// A graph's tasks, edges, work and critical path.
fn outline(text: &str) -> (usize, usize, f64, f64) {
    let workload = Workload::parse(text).unwrap_or_else(|error| panic!("{error}: {text}"));
    (workload.tasks(), workload.edges(), workload.work(), workload.critical_path())
}

fn refusal(text: &str) -> String {
    Workload::parse(text).unwrap_err().to_string()
}

const DIAMOND: (usize, usize, f64, f64) = (4, 4, 15.0, 13.0);
const STG: &str = "4\n0 0 0\n1 1 1 0\n2 2 1 1\n3 4 1 1\n4 8 2 2 3\n5 0 1 4\n# made for a test\n";
const DOT: &str = "digraph G {\n a [size=1];\n b [size=2];\n c [size=4];\n d [size=8];\n \
                   a -> b;\n a -> c;\n b -> d [size=5000000000];\n c -> d;\n}\n";
const WORKFLOW: &str = r#"{"schemaVersion": "1.5", "workflow": {
"specification": {"tasks": [
  {"id": "d", "parents": ["b", "c"], "inputFiles": ["f", "unlisted"]},
  {"id": "a", "children": ["b", "c"]},
  {"id": "b", "parents": ["a"], "outputFiles": ["f"]},
  {"id": "c", "name": "third"}],
 "files": [{"id": "f", "sizeInBytes": 5000000000}]},
"execution": {"tasks": [{"id": "a", "runtimeInSeconds": 1}, {"id": "b", "runtimeInSeconds": 2.0},
  {"id": "c", "runtimeInSeconds": 4}, {"id": "d", "runtimeInSeconds": 8}]}}}"#;
const OLD_WORKFLOW: &str = r#"{"schemaVersion": "1.3", "workflow": {"tasks": [
  {"name": "a", "id": "1", "runtime": 1},
  {"name": "b", "runtime": 2, "parents": ["a"], "files": [{"link": "output", "name": "f", "size": 5000000000}]},
  {"name": "c", "runtime": 4, "parents": ["1"]},
  {"name": "d", "runtime": 8, "parents": ["b", "c"], "files": [{"link": "input", "name": "f", "size": 5000000000}]}]}}"#;
const DAX: &str = r#"<?xml version="1.0" encoding="UTF-8"?>
<adag xmlns="http://pegasus.isi.edu/schema/DAX"> <!-- a comment -->
  <job id="a" name="x &amp; y"><profile namespace="pegasus" key="runtime"> 1 </profile></job>
  <job id="b" runtime="2"><uses file="f" link="output" size="5000000000"/></job>
  <job id="c" runtime="4"/>
  <job id="d" runtime="8"><uses name="f" link="input"/></job>
  <child ref="d"><parent ref="b"/><parent ref="c"/></child>
  <child ref="b"><parent ref="a"/></child> <child ref="c"><parent ref="a"/></child>
</adag>
"#;

#[test]
fn t7_a_dot_graph_with_no_sizes_has_a_unit_for_each_task_and_says_so() {
    let workload = Workload::parse("digraph { a -> b -> d; a -> c -> d [size=8] }").unwrap();
    let outcome = Simulator::with_cores(2).run(&workload).unwrap();
    assert_eq!((workload.tasks(), outcome.makespan, outcome.unit), (4, 3.0, Unit::Unnamed));
    assert!(
        workload.notes()[0].contains("one unit")
            && Workload::parse(DOT).unwrap().notes().is_empty()
    );
}

#[test]
fn t8_every_version_of_wfformat_and_dax_reads_alike() {
    let version_4 = OLD_WORKFLOW
        .replace("1.3", "1.4")
        .replace("runtime", "runtimeInSeconds")
        .replace("size", "sizeInBytes");
    let version_2 = OLD_WORKFLOW.replace("1.3", "1.2").replace("tasks", "jobs");
    assert_eq!(
        [&version_4, &version_2, &DAX.to_uppercase().replace("&AMP;", "")]
            .map(|text| outline(text)),
        [DIAMOND; 3]
    );
}

#[test]
fn files_read_alike_however_they_were_saved() {
    let folder = tempfile::tempdir().unwrap();
    for clean in [STG, DOT, WORKFLOW, OLD_WORKFLOW, DAX] {
        let utf16 = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let texts = [
            clean.to_owned(),
            format!("\u{feff}{}", clean.replace('\n', "\r\n")),
            clean.replace('\n', "\r"),
            format!("\n\n{}", clean.replace('\n', " \t\n\n")),
            clean.trim_end().to_owned(),
        ];
        for bytes in texts.map(String::into_bytes).into_iter().chain([utf16]) {
            let file = folder.path().join("GRAPH.TXT");
            std::fs::write(&file, bytes).unwrap();
            let read = Workload::read(&file).unwrap();
            assert_eq!((read.tasks(), read.edges(), read.work(), read.critical_path()), DIAMOND);
        }
    }
}

#[test]
fn bytes_that_are_not_text_pass_in_a_comment_and_never_merge_two_names() {
    let read = |text: &str| {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, Vec::from_iter(text.chars().map(|latin1| latin1 as u8))).unwrap();
        Workload::read(file.path()).map_err(|error| error.to_string())
    };
    let labelled = read("// Müller\ndigraph { a [size=1 label=\"é\"] b [size=2] a -> b }").unwrap();
    assert_eq!((labelled.tasks(), labelled.critical_path()), (2, 3.0));

    let message = read("digraph {\n é [size=1] è [size=2] }").unwrap_err();
    assert!(message.contains("line 2") && message.contains("save the file as UTF-8"), "{message}");
    let message = read(&WORKFLOW.replace("\"f\"", "\"é\"")).unwrap_err();
    assert!(message.contains("save the file as UTF-8"), "{message}");
}

#[test]
fn a_compressed_file_is_refused_as_not_text() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, b"\x1f\x8b\x08\x08\x51\x22\x33\x64\0\x03g.dot\0").unwrap();
    let message = Workload::read(file.path()).unwrap_err().to_string();
    assert!(message.contains("unpack it first"), "{message}");
}

#[test]
fn every_variant_of_a_standard_task_graph_reads_alike() {
    let counted = STG.replacen('4', "6", 1);
    let dropped = "4\n1 1 1 0\n2 2 1 1\n3 4 1 1\n4 8 2 2 3\n";
    let renumbered = "# a title\n4 # tasks\n0 1 0\n1 2 1 0\n2 4 1 0\n3 8 2 1 2";
    assert_eq!(outline("3\n1 0 0\n2 1 1 1\n3 4 1 2"), (3, 2, 5.0, 5.0));
    assert_eq!([&counted, dropped, renumbered].map(outline), [DIAMOND; 3]);
}

#[test]
fn dot_is_read_in_all_its_forms() {
    assert_eq!(outline(&DOT.to_uppercase()), DIAMOND);
    let terse = r#"/* a comment */ strict digraph "x y" { size="7,7"; graph [size="7,7"]
        "a":p:n -> { b c } -> <d> [size ="-1", color=red][style=bold]  // d is not declared yet
        node [size=3] subgraph s { a [size ="1"] b [size = 2e+0 alpha="0.1"] }
        c [size="4" + ".0", label="say \"c\" \\"] d [size=8]; a -> b
    }"#;
    assert_eq!(outline(terse), DIAMOND);
    assert_eq!(
        outline("digraph { node [size=2] a, b; { node [size=5] c } [size=9] d [unit=kg] }").2,
        11.0
    );
    assert_eq!(
        [DOT, STG, WORKFLOW].map(|text| Workload::parse(text).unwrap().unit()),
        [Unit::Flops, Unit::Unnamed, Unit::Seconds]
    );
}

#[test]
fn a_malformed_file_is_refused_with_its_line() {
    for (text, expected) in [
        (STG.replace("3 4 1 1", "3 four 1 1"), "line 5: a task's work must be a number"),
        (STG.replace("3 4 1 1", "3 -4 1 1"), "line 5: a task's work"),
        (STG.replace("3 4 1 1", "3 4 2 1"), "line 5: task 3 is to have 2 predecessors, but has 1"),
        (STG.replace("3 4 1 1", "3 4 1 9"), "line 5: there is no task 9"),
        (STG.replace("3 4 1 1", "2 4 1 1"), "line 5: there is a task 2 already"),
        (STG.replace("4 8 2 2 3\n5 0 1 4\n", ""), "line 5: line 1 promises 4 tasks"),
        (format!("{STG}6 1 0"), "line 9: line 1 promises 4 tasks, but more follow"),
        ("99999999999999\n".into(), "line 1: expected the number of tasks, up to 16777216"),
        (DOT.replace("size=4", "size=NaN"), "line 4: a task's work"),
        (DOT.replace("a -> c", "a -> "), "line 7: expected a task"),
        (DOT.replace("a -> c", "a -- c"), "line 7: expected `->`"),
        (DOT.replace("size=2", "size=\"2"), "line 3: this string is never closed"),
        (DOT.replace("}\n", ""), "line 9: expected a task or `}`, but found the end of the file"),
        (format!("digraph {}", "{".repeat(1 << 20)), "line 1: subgraphs are nested over 100 deep"),
        (WORKFLOW.replace("[\"a\"]", "[\"z\"]"), "line 5: `z` is not a task's id"),
        (WORKFLOW.replace(": 2.0", ": -2"), "line 8: -2e0 cannot be a time"),
        (
            WORKFLOW.replace(r#"{"id": "a", "runtimeInSeconds": 1}, "#, ""),
            "line 4: `a` has no time",
        ),
        (WORKFLOW[..200].to_owned(), "the file ends too soon"),
        (OLD_WORKFLOW.replace(r#""runtime": 4,"#, ""), "line 4: `c` has no `runtime`"),
        (DAX.replace(r#" runtime="4""#, ""), "line 5: `c` has no `runtime`"),
        (
            DAX.replace(r#"runtime="4""#, r#"runtime="soon""#),
            "line 5: a task's work must be a number",
        ),
        (DAX.replace(r#"child ref="d""#, r#"child ref="z""#), "the child `z` is not a job's id"),
        (DAX.replace("</adag>", ""), "the file ends too soon"),
        (DAX.replace("</child>", "</kid>"), "line 7: "),
        ("<topology/>".into(), "line 1: this XML is not a DAX workflow"),
        (format!("{{\"schemaVersion\":{}", "[".repeat(1 << 20)), "line 1: recursion limit"),
        ("{}".into(), "neither a neardag trace nor WfFormat"),
        (" \n".into(), "the file is empty"),
        ("digraph { a [size=0] a -> b }".into(), "no task has any work"),
        ("digraph { unit=sec; a [size=1] }".into(), "line 1: the unit must be"),
        ("digraph {}".into(), "the graph has no tasks"),
    ] {
        assert!(refusal(&text).contains(expected), "{expected}: {}", refusal(&text));
    }
    let side = |name| (0..12_000).map(|i| format!("{name}{i} ")).collect::<String>();
    let dense = refusal(&format!("digraph {{ {{{}}} -> {{{}}} }}", side('a'), side('b')));
    assert!(dense.contains("144000000 dependencies and accesses, and the most is"), "{dense}");
}

#[test]
fn a_cycle_is_refused_with_its_tasks_and_no_others() {
    let text = "digraph { after; before -> x -> y -> z -> x; z -> after }";
    assert_eq!(refusal(text), "the graph has a cycle: x -> y -> z -> x");
    assert_eq!(refusal("2\n1 1 0\n2 1 1 2"), "the graph has a cycle: 2 -> 2");
}

#[test]
fn a_damaged_trace_is_refused_and_an_exported_graph_reads_back() {
    let workload = Workload::parse(WORKFLOW).unwrap();
    let trace = Simulator::with_cores(2).tracing(true).run(&workload).unwrap().trace.unwrap();
    let mut json = Vec::new();
    let mut dot = Vec::new();
    trace.write_json(&mut json).and_then(|()| trace.write_dot(&mut dot)).unwrap();
    let [json, dot] = [json, dot].map(|bytes| String::from_utf8(bytes).unwrap());
    assert_eq!([outline(&json), outline(&dot)], [DIAMOND; 2]);
    assert!(dot.contains("1 -> 3 [size=\"5000000000\"]") && dot.contains("label=\"third\""));
    for (old, new, expected) in [
        ("\"version\":1", "\"version\":2", "format version 2"),
        ("\"after\":[1,2]", "\"after\":[1,3]", "line 10: task 3 depends on task 3"),
        ("\"args\":{\"id\":3", "\"args\":{\"id\":7", "no task 3"),
        ("\"tid\":1,\"args\":{\"id\":0", "\"tid\":9,\"args\":{\"id\":0", "task 0 names a worker"),
        ("\"count\":4", "\"count\":5", "an event names a task"),
        ("\"dur\":1000000.000", "\"dur\":-1", "line 7: an event's time"),
        ("\n]}", "", "the file ends too soon"),
    ] {
        let refusal = refusal(&json.replace(old, new));
        assert!(refusal.contains(expected), "{expected}: {refusal}");
    }
}

#[test]
fn the_public_graphs_have_their_known_work_and_critical_path() {
    let Some(graphs) = shared_data("graphs") else { return };
    for (file, tasks, edges, work, critical_path) in [
        ("stg/rand0000.stg", 50, Some(96), 262.0, 55.0),
        ("stg/rand0001.stg", 50, None, 298.0, 89.0),
        ("stg/rand0002.stg", 50, None, 242.0, 71.0),
        ("stg/rand0003.stg", 50, None, 289.0, 52.0),
        ("stg/rand0005.stg", 50, None, 628.0, 170.0),
        ("wfformat/helloworld-forkjoin-10-chameleon.json", 10, Some(16), 1028.704, 307.36),
        ("wfformat/montage-chameleon-2mass-01d-001.json", 103, Some(231), 362.633, 21.122),
        ("wfformat/1000genome-chameleon-2ch-100k-001.json", 52, Some(76), 2771.295, 204.686),
        ("wfformat/blast-chameleon-small-001.json", 43, Some(120), 382.912_72, 10.413_171),
    ] {
        let read = Workload::read(graphs.join(file)).unwrap();
        assert_eq!((read.tasks(), edges.map(|_| read.edges())), (tasks, edges), "{file}");
        assert!(
            (read.work() - work).abs() + (read.critical_path() - critical_path).abs() < 1e-6,
            "{file}"
        );
    }
    assert_eq!(Workload::read(graphs.join("dot/simgrid-dag.dot")).unwrap().tasks(), 12);
    let cycle = Workload::read(graphs.join("dot/simgrid-dag_with_cycle.dot")).unwrap_err();
    assert!(cycle.to_string().ends_with("1 -> 2 -> 3 -> 4 -> 5 -> 6 -> 1"));
}

#[test]
fn workflows_as_their_generators_write_them_are_read() {
    let dax = r#"<adag><job id="a" runtime="-1.03"><uses file="f" link="output" size="-6"/></job>
        <job id="b"><profile key="runtime"> <![CDATA[2]]> </profile></job></adag>"#;
    let workload = Workload::parse(dax).unwrap();
    assert!(workload.work() == 2.0 && workload.notes()[0].starts_with("2 times and sizes"));
    let repeated_names = r#"{"schemaVersion": "1.4", "workflow": {"tasks": [
        {"name": "blast", "id": "1", "runtime": 2, "runtimeInSeconds": 2},
        {"name": "blast", "id": "2", "runtime": 3, "parents": ["1"]}]}}"#;
    assert_eq!(Workload::parse(repeated_names).unwrap().critical_path(), 5.0);
}
