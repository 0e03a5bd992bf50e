//! Reads a text file, in UTF-8 or in UTF-16 with a byte-order mark.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use encoding_rs::UTF_8;
use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::Error;

/// The largest file that is read. A trace takes about 250 bytes per task.
const LARGEST_FILE_BYTES: u64 = 4 << 30;

/// Calls `parse` with the text of a file, and puts the file's name before any error.
pub(crate) fn read<T>(
    path: &Path,
    parse: impl FnOnce(&str) -> Result<T, Error>,
) -> Result<T, Error> {
    let text = text_of(path).map_err(|cause| Error::Input(cause.to_string()));
    let named = |error| Error::Input(format!("{}: {error}", path.display()));
    text.and_then(|text| parse(&with_plain_line_ends(text))).map_err(named)
}

fn text_of(path: &Path) -> std::io::Result<String> {
    let too_large =
        || std::io::Error::other(format!("the file is over {LARGEST_FILE_BYTES} bytes"));
    let file = File::open(path)?;
    let size = file.metadata()?.len();
    if size > LARGEST_FILE_BYTES {
        return Err(too_large());
    }
    let decoded =
        DecodeReaderBytesBuilder::new().encoding(Some(UTF_8)).bom_override(true).build(file);
    let mut input = decoded.take(LARGEST_FILE_BYTES + 1);
    let mut bytes = Vec::with_capacity(size as usize + 1);
    input.by_ref().take(1024).read_to_end(&mut bytes)?;
    // Checking the first bytes refuses an endless device, such as /dev/zero, before it fills
    // memory.
    if bytes.contains(&0) {
        return Err(std::io::Error::other(
            "this is not text; if it is compressed, unpack it first, and if it is UTF-16 without a \
             byte-order mark, save it as UTF-8",
        ));
    }
    input.read_to_end(&mut bytes)?;
    if bytes.len() as u64 > LARGEST_FILE_BYTES {
        return Err(too_large());
    }
    String::from_utf8(bytes).map_err(std::io::Error::other)
}

/// Replaces each CR LF, and each CR alone, with LF.
pub(crate) fn with_plain_line_ends(text: String) -> String {
    if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n") } else { text }
}
