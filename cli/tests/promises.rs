//! What users rely on is listed in `promises/`, so that no change to it goes unnoticed.

#[expect(dead_code, reason = "other tests use the rest")]
mod common;

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde_json::Value;

use crate::common::{Folder, MPIRUN};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
/// The crates whose API is promised. Other crates' API is promised only where these export it.
const CRATES: [&str; 7] = [
    "neardag",
    "neardag_topology",
    "neardag_schedulers",
    "neardag_formats",
    "neardag_linalg",
    "neardag_checkpoint",
    "neardag_lab",
];

/// The crates whose API is promised only where one of [`CRATES`] exports it.
const PARTS: [&str; 2] = ["neardag_comm", "neardag_device"];

/// A machine of one core and one network card.
const NIC: &str = r#"<topology version="2.0">
<object type="Machine" cpuset="0x1" complete_cpuset="0x1" allowed_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1" allowed_nodeset="0x1">
<object type="NUMANode" os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1"/>
<object type="PU" os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1"/>
<object type="PCIDev" pci_busid="0000:01:00.0" pci_type="0200 [8086:10c9] [8086:0000] 01">
<object type="OSDev" name="eth0" osdev_type="2"/></object></object></topology>"#;

fn promise(name: &str) -> PathBuf {
    [ROOT, "promises", name].iter().collect()
}

#[track_caller]
fn assert_listed(name: &str, now: &str) {
    if std::env::var_os("NEARDAG_BLESS").is_some() {
        std::fs::write(promise(name), now).unwrap();
    }
    let listed = std::fs::read_to_string(promise(name)).unwrap();
    let [old, new] = [&*listed, now].map(|text| BTreeSet::from_iter(text.lines()));
    let [gone, added] = [old.difference(&new), new.difference(&old)].map(Vec::from_iter);
    assert!(
        listed == now,
        "promises/{name} has lost {gone:#?} and gained {added:#?}; see CONTRIBUTING.md"
    );
}

#[test]
fn the_help_is_as_listed() {
    let commands = "for c in '' topo solve bench simulate report net completions manual; do echo \"## neardag $c\"; neardag $c -h; done";
    assert_listed("help.txt", &Folder::with(&[]).run(commands).1);
}

fn add_keys(value: &Value, path: &str, keys: &mut BTreeSet<String>) {
    match value {
        Value::Array(items) => {
            items.iter().for_each(|item| add_keys(item, &format!("{path}[]"), keys))
        }
        Value::Object(fields) => {
            // The tree only repeats itself further down.
            let path = path.replace("children[].children[]", "children[]");
            fields.iter().for_each(|(key, field)| add_keys(field, &format!("{path}.{key}"), keys))
        }
        _ => _ = keys.insert(format!("{path}\n")),
    }
}

#[test]
fn the_json_keys_are_as_listed() {
    if neardag_tests::opencl().is_none() || !neardag_tests::has_programs(&["mpirun"]) {
        return;
    }
    let folder = Folder::with(&[("nic.xml", NIC)]);
    let mut keys = BTreeSet::new();
    let two = format!("NEARDAG_CLBLAST=none {MPIRUN} -n 2");
    for (launcher, command) in [
        ("", "topo --topology 'pack:2 [numa] l3:2 core:2 pu:1'"),
        (&*two, "solve --size 200 --device opencl --trace t.json"),
        ("", "solve --size 200 --spill . --memory-budget 8MiB"),
        ("", "report t.json --output t.html"),
        ("", "bench fft --width 2 --steps 4 --metg"),
        ("", "simulate cholesky:64/16 --workers 2"),
        ("", "simulate t.json --scheduler all"),
        (&*two, "net --bytes 4k --sweep"),
        ("", "topo --topology nic.xml"),
        ("", "completions bash"),
        ("", "manual man"),
    ] {
        add_keys(
            &folder.json(&format!("{launcher} neardag {command}")),
            command.split(' ').next().unwrap(),
            &mut keys,
        );
    }
    let failure = serde_json::from_str(&folder.run("neardag report none --json").1).unwrap();
    add_keys(&failure, "any", &mut keys);
    // The keys under `net.findings` have entries only on some machines.
    assert_listed(
        "json-keys.txt",
        &String::from_iter(keys.into_iter().filter(|key| !key.starts_with("net.findings"))),
    );
}

#[test]
fn a_stored_trace_of_each_format_version_opens_whole() {
    for version in 1..=neardag::trace::FORMAT_VERSION {
        let file = promise(&format!("trace-{version}.json"));
        let trace = neardag_lab::read_trace(&file).unwrap();
        let text = std::fs::read_to_string(&file).unwrap();
        let events = |kind: &str| text.matches(&format!("\"cat\":\"{kind}")).count();
        assert_eq!(
            (trace.tasks.len(), trace.spans.len()),
            (events("task"), events("") - events("task") - events("dependency"))
        );
        let folder = Folder::with(&[]);
        assert_eq!(
            folder.json(&format!("neardag report '{}' --output t.html", file.display()))["tasks"],
            events("task")
        );
        assert!(
            folder.json(&format!("neardag simulate '{}'", file.display()))["makespan"].as_f64()
                > Some(0.0)
        );
    }
}

#[test]
fn the_reference_has_every_variable_that_the_library_reads() {
    let sources = format!(
        "cd '{ROOT}' && grep -rhoE '\"NEARDAG_[A-Z_]+\"' topology/src comm/src runtime/src formats/src linalg/src | tr -d '\"'"
    );
    let variables = Folder::with(&[]).run(&sources).1;
    let reference = std::fs::read_to_string(format!("{ROOT}/docs/reference.md")).unwrap();
    assert!(variables.lines().count() > 20);
    assert_eq!(variables.lines().find(|name| !reference.contains(&format!("`{name}`"))), None);
}

#[test]
#[ignore = "needs rustdoc's JSON; see `make test-api`"]
fn the_rust_api_is_as_listed() {
    for name in CRATES.into_iter().chain(PARTS) {
        let exports = std::fs::read_to_string(promise("neardag.txt")).unwrap();
        let is_its = |line: &&str| line.contains("::device::") == (name == "neardag_device");
        let exports = exports.lines().filter(|line| line.starts_with("pub use ")).filter(is_its);
        let exports: BTreeSet<_> = exports.filter_map(|line| line.rsplit("::").next()).collect();
        // An item's own path comes first in its line.
        let is_exported = |line: &String| {
            let path = line.split_once(&format!("{name}::")).map_or("", |(_, path)| path);
            let mut words =
                path.trim_start_matches("survey::").split([':', ' ', '<', '(', '>', '\n']);
            words.next().is_some_and(|word| exports.contains(word))
        };
        let json = PathBuf::from(std::env::var_os("NEARDAG_RUSTDOC").unwrap())
            .join(name)
            .with_extension("json");
        let api = public_api::Builder::from_rustdoc_json(json)
            .omit_blanket_impls(true)
            .omit_auto_trait_impls(true)
            .omit_auto_derived_impls(false)
            .build()
            .unwrap();
        // A trait's methods say nothing that its `impl` line does not.
        let is_usual = |line: &String| {
            ["::fmt(&self", "::clone(&self", "::eq(&self", "cmp(&self", "::hash<"]
                .iter()
                .any(|method| line.contains(method))
        };
        assert_listed(
            &format!("{name}.txt"),
            &api.items()
                .map(|item| format!("{item}\n"))
                // The untyped layer is hidden, but rustdoc lists its `impl`s of public traits.
                .filter(|line| !line.contains("::untyped::"))
                .filter(|line| !is_usual(line) && (CRATES.contains(&name) || is_exported(line)))
                .collect::<String>(),
        );
    }
}
