//! Reads a topology from a file of hwloc's XML.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::path::Path;

use hwlocality::topology::builder::TopologyBuilder;

use crate::load::{self, load};
use crate::{Topology, memory_file};

/// The largest XML topology file. That of a 256-CPU machine takes 0.3 MB.
const MAX_XML_BYTES: u64 = 64 << 20;
/// The newest format that every hwloc that we build with can read.
const SAFE_VERSION: u32 = 2;
const INCOMPLETE: &str = "it is not a complete hwloc XML topology";

/// Reads the topology in the file at `path`. An error says what is wrong with the file.
pub(crate) fn read(path: &Path) -> Result<Topology, String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_XML_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|cause| cause.to_string())?;
    if bytes.len() as u64 > MAX_XML_BYTES {
        return Err(format!("it is larger than {} MiB", MAX_XML_BYTES >> 20));
    }
    // A byte order mark overrides UTF-8, so this reads UTF-16 too.
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    parse(&text)
}

fn parse(document: &str) -> Result<Topology, String> {
    let root = root_element(document).ok_or(INCOMPLETE)?;
    check_sets(root)?;
    // XML asks a parser to turn each line's end into a line feed, but hwloc's built-in one does not.
    match (load_text(&root.replace('\r', "\n")), major_version(root)) {
        (Some(hwloc), _) => load::imposed(&hwloc),
        (None, Some(version)) if version > SAFE_VERSION => Err(format!(
            "it is version {version} of hwloc's XML, which the installed hwloc cannot read; export \
             version 2 with the hwloc that wrote it: `lstopo --export-xml-flags v2 FILE.xml`"
        )),
        (None, _) => Err(INCOMPLETE.into()),
    }
}

/// Refuses an object that has one of a pair of sets without the other. hwloc would follow a null pointer.
fn check_sets(root: &str) -> Result<(), String> {
    for object in root.split("<object").skip(1) {
        let tag = object.split('>').next().unwrap_or_default();
        let has =
            |set: &str| tag.split_whitespace().any(|word| word.split('=').next() == Some(set));
        for pair @ [one, other] in [["cpuset", "complete_cpuset"], ["nodeset", "complete_nodeset"]]
        {
            if has(one) != has(other) {
                return Err(format!(
                    "{INCOMPLETE}: an object has only one of {}",
                    pair.join(" and ")
                ));
            }
        }
    }
    Ok(())
}

/// An old hwloc with libxml2 2.12 or later refuses any text that it is given in memory, so it gets a file if it can.
fn load_text(text: &str) -> Option<hwlocality::Topology> {
    let file = memory_file::new("topology").map(File::from).ok();
    let file = file.filter(|file| (&*file).write_all(text.as_bytes()).is_ok());
    let path = file.as_ref().map(|file| format!("/proc/self/fd/{}", file.as_raw_fd()));
    let builder = match path.filter(|path| Path::new(path).exists()) {
        Some(path) => TopologyBuilder::new().from_xml_file(path).ok(),
        None => TopologyBuilder::new().from_xml(text).ok(),
    };
    load(builder?).ok()
}

/// The `topology` element. What comes before it may declare an encoding that the text has left.
fn root_element(document: &str) -> Option<&str> {
    const END: &str = "</topology>";
    let end = document.find(END)?;
    let start = document[..end].rfind("<topology")?;
    Some(&document[start..end + END.len()])
}

fn major_version(root: &str) -> Option<u32> {
    let (tag, _) = root.split_once('>')?;
    let (_, version) = tag.split_once("version=")?;
    version.split(['"', '\'', '.']).nth(1)?.parse().ok()
}
