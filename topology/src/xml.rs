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

/// Refuses an object whose set is damaged, or is not within its complete set. hwloc would follow a null pointer for a
/// missing set; and in a debug build, its own check would abort on the other faults.
fn check_sets(root: &str) -> Result<(), String> {
    for object in root.split("<object").skip(1) {
        let tag = object.split('>').next().unwrap_or_default();
        for [name, complete_name] in
            [["cpuset", "complete_cpuset"], ["nodeset", "complete_nodeset"]]
        {
            let fault = match (set_in(tag, name)?, set_in(tag, complete_name)?) {
                (None, None) => continue,
                (Some(set), Some(complete)) if complete.includes(&set) => continue,
                (Some(_), Some(_)) => format!("a {name} that is not within its {complete_name}"),
                _ => format!("only one of {name} and {complete_name}"),
            };
            return Err(format!("{INCOMPLETE}: an object has {fault}"));
        }
    }
    Ok(())
}

/// A set of CPUs or of NUMA nodes.
struct Set {
    /// The lowest first.
    words: Vec<u32>,
    /// What every later word is.
    rest: u32,
}

impl Set {
    /// Reads hwloc's form: words of 32 bits, the highest first. An empty word is zero, and `0xf...f` starts an endless set.
    fn parse(text: &str) -> Option<Self> {
        let mut words = text.split(',').peekable();
        let rest = if words.next_if_eq(&"0xf...f").is_some() { u32::MAX } else { 0 };
        let word = |text: &str| match text {
            "" => Some(0),
            _ => u32::from_str_radix(text.trim_start_matches("0x"), 16).ok(),
        };
        Some(Self { words: words.rev().map(word).collect::<Option<_>>()?, rest })
    }

    fn includes(&self, other: &Self) -> bool {
        let word = |set: &Self, index| set.words.get(index).copied().unwrap_or(set.rest);
        let last = self.words.len().max(other.words.len());
        (0..=last).all(|index| word(other, index) & !word(self, index) == 0)
    }
}

/// The set that is the attribute `name` of a tag, if the tag has that attribute.
fn set_in(tag: &str, name: &str) -> Result<Option<Set>, String> {
    let has_name = |&(at, _): &(usize, &str)| tag[..at].ends_with(char::is_whitespace);
    let mut after_names =
        tag.match_indices(name).filter(has_name).map(|(at, _)| &tag[at + name.len()..]);
    let Some(value) = after_names.find_map(|after| after.trim_start().strip_prefix('=')) else {
        return Ok(None);
    };
    let set = value.split(['"', '\'']).nth(1).and_then(Set::parse);
    set.map(Some).ok_or_else(|| format!("{INCOMPLETE}: an object has a damaged {name}"))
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
