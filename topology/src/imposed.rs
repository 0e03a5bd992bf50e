//! Asks hwloc for an imposed topology: a file's or a synthetic string's.

use std::path::Path;

use crate::load::{imposed, load};
use crate::{Error, Topology, xml};

/// The most CPUs in a synthetic topology, since a slip of the finger can describe billions.
/// Real machines and XML files have no limit.
const MAX_SYNTHETIC_CPUS: u64 = 16_384;

impl Topology {
    /// Reads an XML file, as `lstopo FILE.xml` writes it.
    ///
    /// # Errors
    /// If the file is unreadable, over 64 MiB or not a topology.
    pub fn from_xml_file(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        xml::read(path).map_err(|cause| Error::File { path: path.to_owned(), cause })
    }

    /// Builds the machine that an hwloc synthetic string describes.
    ///
    /// # Errors
    /// If the string is malformed or describes over 16,384 CPUs.
    pub fn synthetic(description: &str) -> Result<Self, Error> {
        parse_synthetic(description)
            .map_err(|cause| Error::Synthetic { description: description.to_owned(), cause })
    }

    /// Reads `text` as a file if one has that name or it looks like a path, else as a
    /// synthetic string.
    ///
    /// # Errors
    /// As [`from_xml_file`](Self::from_xml_file) or [`synthetic`](Self::synthetic).
    pub fn from_file_or_synthetic(text: &str) -> Result<Self, Error> {
        if text.contains('/') || text.to_lowercase().ends_with(".xml") || Path::new(text).is_file()
        {
            Self::from_xml_file(text)
        } else {
            Self::synthetic(text)
        }
    }
}

fn parse_synthetic(description: &str) -> Result<Topology, String> {
    const MALFORMED: &str = "it is neither a file nor a synthetic string that hwloc accepts";
    if description.trim().is_empty() {
        return Err("it is empty".into());
    }
    if synthetic_cpus(description) > MAX_SYNTHETIC_CPUS {
        return Err(format!("it has more than {MAX_SYNTHETIC_CPUS} CPUs"));
    }
    let builder = hwlocality::Topology::builder().from_synthetic(description.trim());
    imposed(&load(builder.map_err(|_| MALFORMED)?).map_err(|_| MALFORMED)?)
}

/// The product of a synthetic string's arities, which hwloc reads as C integers.
fn synthetic_cpus(description: &str) -> u64 {
    // Attributes and attached memory stand in brackets, and hold numbers that are not arities.
    let mut depth = 0_usize;
    let mut outside = String::new();
    for c in description.chars() {
        match c {
            '(' | '[' => depth += 1,
            ')' | ']' => depth = depth.saturating_sub(1),
            _ => {}
        }
        let is_kept = depth == 0 && c.is_ascii_alphanumeric();
        outside.push(if is_kept { c.to_ascii_lowercase() } else { ' ' });
    }
    let arity = |word: &str| {
        let (digits, radix) = word.strip_prefix("0x").map_or((word, 10), |hex| (hex, 16));
        let digits = digits.chars().map_while(|c| c.to_digit(radix));
        digits.fold(0_u64, |n, digit| n.saturating_mul(radix.into()).saturating_add(digit.into()))
    };
    outside.split_whitespace().map(arity).filter(|&n| n > 0).fold(1, u64::saturating_mul)
}
