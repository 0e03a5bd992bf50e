//! The file that makes a checkpoint whole: it says where each datum is, and has all the checksums.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use neardag_support::WholeFile;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::error::Fault;

const FORMAT: &str = "neardag-checkpoint";
const VERSION: u32 = 1;
/// Enough for 2²⁴ data.
const MOST_BYTES: u64 = 1 << 30;
pub(crate) const BYTE_ORDER: &str = if cfg!(target_endian = "little") { "little" } else { "big" };

/// What every version starts with.
#[derive(Deserialize)]
struct Heading {
    format: Option<String>,
    version: Option<u32>,
}

#[derive(Serialize, Deserialize)]
struct Envelope<'a> {
    format: &'a str,
    version: u32,
    /// Of the text of `contents`.
    crc32: u32,
    #[serde(borrow)]
    contents: &'a RawValue,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Manifest {
    pub(crate) step: u64,
    pub(crate) byte_order: String,
    pub(crate) archives: Vec<ArchiveEntry>,
    pub(crate) lists: Vec<List>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ArchiveEntry {
    pub(crate) name: String,
    pub(crate) bytes: u64,
}

/// What a program says of a list of its data.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Description {
    pub(crate) name: String,
    #[serde(rename = "type")]
    pub(crate) type_name: String,
    pub(crate) layout: String,
    pub(crate) count: usize,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct List {
    pub(crate) description: Description,
    /// For each datum: the index of its archive, and its place there.
    pub(crate) data: Vec<(usize, Place)>,
}

/// A datum's offset in its archive, its bytes and their CRC-32.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Place(pub(crate) u64, pub(crate) u64, pub(crate) u32);

impl Manifest {
    pub(crate) fn write(&self, file: &Path) -> io::Result<()> {
        let contents = serde_json::value::to_raw_value(self)?;
        if contents.get().len() as u64 > MOST_BYTES - 1024 {
            return Err(io::Error::other(
                "the checkpoint has too many data; its manifest would be over 1 GiB",
            ));
        }
        let crc32 = crc32fast::hash(contents.get().as_bytes());
        let envelope = Envelope { format: FORMAT, version: VERSION, crc32, contents: &contents };
        WholeFile::at(file.into()).write(|out| Ok(serde_json::to_writer(out, &envelope)?))
    }

    pub(crate) fn read(file: &Path) -> Result<Self, Fault> {
        let mut bytes = Vec::new();
        let read = File::open(file).and_then(|file| file.take(MOST_BYTES).read_to_end(&mut bytes));
        read.map_err(|cause| Fault::new(file, cause))?;
        Self::parse(&bytes).map_err(|cause| Fault::new(file, cause))
    }

    fn parse(bytes: &[u8]) -> Result<Self, String> {
        let malformed = |cause: serde_json::Error| match cause.is_eof() {
            true => "it is cut short".to_owned(),
            false => format!("it is damaged, or is no checkpoint's manifest ({cause})"),
        };
        let Heading { format, version } = serde_json::from_slice(bytes).map_err(malformed)?;
        if format.as_deref() != Some(FORMAT) {
            return Err("it is not the manifest of a neardag checkpoint".into());
        }
        if let Some(version) = version.filter(|&version| version != VERSION) {
            return Err(format!(
                "it is of format version {version}, and this neardag reads version {VERSION}"
            ));
        }
        let Envelope { crc32, contents, .. } = serde_json::from_slice(bytes).map_err(malformed)?;
        if crc32fast::hash(contents.get().as_bytes()) != crc32 {
            return Err("it is damaged: its checksum does not match".into());
        }
        let manifest: Self = serde_json::from_str(contents.get()).map_err(malformed)?;
        if !manifest.is_consistent() {
            return Err("it is damaged: it lists data that are in none of its archives".into());
        }
        Ok(manifest)
    }

    fn is_consistent(&self) -> bool {
        let is_inside = |&(archive, Place(offset, bytes, _)): &(usize, Place)| {
            self.archives
                .get(archive)
                .is_some_and(|archive| offset.saturating_add(bytes) <= archive.bytes)
        };
        self.archives.iter().all(|archive| !archive.name.contains('/'))
            && self.lists.iter().all(|list| {
                list.data.len() == list.description.count && list.data.iter().all(is_inside)
            })
    }
}
