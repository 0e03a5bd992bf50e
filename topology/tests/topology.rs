//! Topologies from strings and files, crews on them, and cgroup limits.

use std::path::Path;
use std::sync::Arc;

use neardag_topology::internal::{available_memory_bytes, with_quota_under};
use neardag_topology::{Crew, Level, Topology, WorkerId, ZoneId};

fn levels_above_first_core(topology: &Topology) -> Vec<Level> {
    topology.ancestors(topology.cores()[0].vp).map(|vp| topology.vp(vp).level).collect()
}

#[test]
fn nesting_follows_the_machine() {
    use Level::{Core, L3, Machine, Socket, Zone};
    for (machine, levels) in [
        ("pack:2 group:2 [numa] l3:2 core:2 pu:2", &[Core, L3, Zone, Socket, Machine][..]),
        ("pack:2 l3:1 group:2 [numa] core:2 pu:1", &[Core, Zone, L3, Socket, Machine]),
        ("pack:4 core:2 pu:1", &[Core, Socket, Zone, Machine]),
        ("pu:3", &[Core, Zone, Machine]),
    ] {
        assert_eq!(
            levels_above_first_core(&Topology::synthetic(machine).unwrap()),
            levels,
            "{machine}"
        );
    }
}

#[test]
fn there_is_no_limit_at_1024_cpus() {
    let topology = Topology::synthetic("pack:8 [numa] l3:16 core:16 pu:2").unwrap();
    assert_eq!((topology.cpus().len(), topology.default_workers()), (4096, 2048));
    assert_eq!(Crew::new(Arc::new(topology), 2048).cpus(WorkerId(2047)), [4094, 4095]);
}

#[test]
fn distances_are_assumed_from_the_tree_without_a_table() {
    let topology = Topology::synthetic("pack:2 group:2 [numa] core:1 pu:1").unwrap();
    assert_eq!([0, 1, 2].map(|to| topology.distance(ZoneId(0), ZoneId(to))), [10, 12, 21]);
}

/// Socket 0 has zone 252 and a group with no memory. Socket 1 has zone 8, and zone 0 with no cores.
fn odd_machine() -> String {
    let object = |kind: &str, index: u32, cpus: u32, nodes: &[u32], inside: &str| {
        let word = |word| {
            nodes
                .iter()
                .filter(|&node| node / 32 == word)
                .fold(0_u32, |bits, node| bits | 1 << (node % 32))
        };
        let nodes: Vec<_> = (0..8).rev().map(|w| format!("{:#010x}", word(w))).collect();
        let sets = format!("cpuset=\"{cpus:#x}\" nodeset=\"{}\"", nodes.join(","));
        let complete =
            sets.replace("cpuset", "complete_cpuset").replace("nodeset", "complete_nodeset");
        let memory = if kind == "NUMANode" { " local_memory=\"1073741824\"" } else { "" };
        format!(
            "<object type=\"{kind}\" os_index=\"{index}\" {sets} {complete}{memory}>\n{inside}</object>\n"
        )
    };
    let core = |cpu: u32, nodes: &[u32]| {
        object("Core", cpu, 1 << cpu, nodes, &object("PU", cpu, 1 << cpu, nodes, ""))
    };
    let node = |index, cpus| object("NUMANode", index, cpus, &[index], "");
    let zone = |index, cpu: u32| {
        let inside = node(index, 3 << cpu) + &core(cpu, &[index]) + &core(cpu + 1, &[index]);
        object("Group", cpu, 3 << cpu, &[index], &inside)
    };
    let sockets = [
        object("Package", 0, 0x7, &[252], &(zone(252, 0) + &core(2, &[]))),
        object("Package", 1, 0x38, &[0, 8], &(node(0, 0x38) + &zone(8, 3) + &core(5, &[0]))),
    ];
    let machine = object("Machine", 0, 0x3f, &[0, 8, 252], &sockets.concat());
    format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<topology version=\"2.0\">\n{machine}</topology>\n"
    )
}

fn read_xml(text: impl AsRef<[u8]>) -> Result<Topology, neardag_topology::Error> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    Topology::from_xml_file(&file)
}

#[test]
fn m5_cores_without_a_zone_get_the_nearest_and_zones_without_cores_get_none() {
    for text in [odd_machine(), format!("\u{feff}\r\n{}", odd_machine().replace('\n', "\r\n"))] {
        let topology = read_xml(&text).unwrap();
        let numbers: Vec<_> =
            topology.cores().iter().map(|core| topology.zones()[core.zone.0].os_index).collect();
        assert_eq!(numbers, [252, 252, 252, 8, 8, 8]);
        let zones: Vec<_> =
            topology.zones().iter().map(|zone| (zone.os_index, zone.cores.len())).collect();
        assert_eq!(zones, [(252, 3), (8, 3), (0, 0)]);
    }
}

#[test]
fn bad_topologies_are_refused_with_the_cause_and_what_is_accepted() {
    let text = odd_machine();
    for (result, cause) in [
        (read_xml(&text[..text.len() / 2]), "not a complete hwloc XML"),
        (read_xml("<topology version=\"2.0\"></topology>"), "hwloc XML"),
        (Topology::from_file_or_synthetic("missing.xml"), "No such file"),
        (Topology::from_file_or_synthetic("/dev/zero"), "larger than 64 MiB"),
        (Topology::from_file_or_synthetic(""), "empty"),
        (Topology::from_file_or_synthetic("pack:2 core:0 pu:1"), "neither a file nor"),
        (
            Topology::from_file_or_synthetic("pack:99999 core:99999999999999999999999 pu:2"),
            "more than 16384",
        ),
        (Topology::from_file_or_synthetic("pack:0xfffff pu:2"), "more than 16384"),
    ] {
        let message = result.unwrap_err().to_string();
        assert!(message.contains(cause) && message.contains("pack:2 [numa]"), "{message}");
    }
}

#[test]
fn xml_is_read_in_the_encoding_of_its_byte_order_mark() {
    let text = format!("\u{feff}{}", odd_machine().replace("UTF-8", "UTF-16"));
    for to_bytes in [u16::to_le_bytes, u16::to_be_bytes] {
        let bytes: Vec<_> = text.encode_utf16().flat_map(to_bytes).collect();
        assert_eq!(read_xml(bytes).unwrap().cores().len(), 6);
    }
}

#[test]
fn e4_a_newer_xml_format_loads_or_is_named_with_the_way_to_export_version_2() {
    let with_version = |version: &str| read_xml(odd_machine().replace("\"2.0\"", version));
    let names = |message: String, version: &str| {
        assert!(
            message.contains(version) && message.contains("--export-xml-flags v2"),
            "{message}"
        );
    };
    // Recent releases of hwloc 2 can read version 3.
    match with_version("\"3.0\"") {
        Ok(topology) => assert_eq!(topology.cores().len(), 6),
        Err(error) => names(error.to_string(), "version 3 of"),
    }
    names(with_version("\"17.2\"").unwrap_err().to_string(), "version 17 of");
}

/// The odd machine, with a table of `values` between `nodes`.
fn with_distances(nodes: &str, values: &str) -> Topology {
    let table = format!(
        "<distances2 type=\"NUMANode\" nbobjs=\"{}\" kind=\"5\" indexing=\"os\">\n\
         <indexes length=\"{}\">{nodes}</indexes>\n\
         <u64values length=\"{}\">{values}</u64values>\n</distances2>\n</topology>",
        nodes.split(' ').count(),
        nodes.len(),
        values.len()
    );
    read_xml(odd_machine().replace("</topology>", &table)).unwrap()
}

#[test]
fn w14_a_table_of_distances_that_cannot_be_true_gives_way_to_the_tree_with_a_warning() {
    let first_row =
        |topology: &Topology| [0, 1, 2].map(|to| topology.distance(ZoneId(0), ZoneId(to)));
    let sound = with_distances("252 8 0", "10 32 255 30 10 11 255 11 10");
    assert_eq!((first_row(&sound), sound.warnings().len()), ([10, 32, 255], 0));
    for (nodes, values, fault) in [
        ("252 8 0", "10 0 20 0 10 20 20 20 10", "0 from zone 0 to zone 1"),
        ("252 8 0", "10 20 20 20 0 20 20 20 10", "0 from zone 1 to zone 1"),
        ("252 8 0", "10 10 10 10 10 10 10 10 10", "but 10 within zone 0"),
        ("252 8 0", "20 10 10 10 20 10 10 10 20", "but 20 within zone 0"),
        ("252 8 0", "10 20 20 200 100 200 20 200 10", "but 100 within zone 1"),
        ("252 8 0", "10 20 20 20 10 20 9999999999999 20 10", "9999999999999 from zone 2"),
        ("252 8", "10 20 20 10", "leaves a zone out"),
    ] {
        let topology = with_distances(nodes, values);
        assert_eq!((first_row(&topology), topology.has_distance_table()), ([10, 21, 21], false));
        let [warning] = topology.warnings() else { panic!("{values}: {:?}", topology.warnings()) };
        assert!(warning.contains(fault), "{warning}");
    }
}

#[test]
fn a_small_crew_spreads_over_the_zones_and_leaves_the_cores_to_the_kernel() {
    let topology = Arc::new(Topology::synthetic("pack:2 group:2 [numa] core:4 pu:1").unwrap());
    let crew = Crew::new(topology, 4);
    assert!(crew.workers().map(|worker| crew.zone(worker).0).eq(0..4));
    assert_eq!(crew.cpus(WorkerId(1)), [4, 5, 6, 7]);
}

fn with_files<R>(files: &[(&str, &str)], read: impl FnOnce(&Path) -> R) -> R {
    let root = tempfile::tempdir().unwrap();
    for (file, text) in files {
        let file = root.path().join(file);
        std::fs::create_dir_all(file.parent().unwrap()).unwrap();
        std::fs::write(file, text).unwrap();
    }
    read(root.path())
}

const V2: [(&str, &str); 2] = [
    ("proc/self/cgroup", "0::/slice/job\n"),
    ("proc/self/mountinfo", "35 24 0:30 / /sys/fs/cgroup rw shared:9 - cgroup2 cgroup2 rw\n"),
];

#[test]
fn m2_a_quota_limits_the_default_workers_under_either_version_of_cgroups() {
    let workers = |files: &[(&str, &str)]| {
        let machine = Topology::synthetic("core:64 pu:1").unwrap();
        with_files(files, |root| with_quota_under(machine, root)).default_workers()
    };
    let v2 = |own, parent| {
        workers(&[
            V2[0],
            V2[1],
            ("sys/fs/cgroup/slice/job/cpu.max", own),
            ("sys/fs/cgroup/slice/cpu.max", parent),
        ])
    };
    assert_eq!(v2("250000 100000\n", "max 100000\n"), 2);
    assert_eq!(v2("max 100000\n", "250000 100000\n"), 2);
    assert_eq!(v2("800000 100000\n", "20000 100000\n"), 1);
    assert_eq!(v2("max 100000\n", "max 100000\n"), 64);
    // As in a container, which sees only its own subtree.
    let v1 = |quota| {
        workers(&[
            ("proc/self/cgroup", "5:cpuset:/docker/c\n4:cpu,cpuacct:/docker/c\n"),
            (
                "proc/self/mountinfo",
                "9 8 0:7 /docker/c /sys/fs/cgroup/cpu ro - cgroup cgroup rw,cpu,cpuacct\n",
            ),
            ("sys/fs/cgroup/cpu/cpu.cfs_quota_us", quota),
            ("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n"),
        ])
    };
    assert_eq!((v1("250000\n"), v1("-1\n")), (2, 64));
}

#[test]
fn available_memory_is_the_least_of_the_kernels_figure_and_the_cgroups_limit() {
    let meminfo = ("proc/meminfo", "MemTotal: 9000 kB\nMemAvailable:    8000 kB\n");
    for (limit, bytes) in [("max\n", 8_192_000), ("4096\n", 4096)] {
        let files = [V2[0], V2[1], meminfo, ("sys/fs/cgroup/slice/memory.max", limit)];
        assert_eq!(with_files(&files, available_memory_bytes), Some(bytes));
    }
}
