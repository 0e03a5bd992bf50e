//! Names the files that are taken for matrices but are not read, and says what to do with each.

use crate::ReadError;

const SAVE: &str = "save the matrix as Matrix Market, .npy or CSV";
const UNPACK: &str = "unpack it, or use gzip";
const EXTRACT: &str = "unpack it and name the matrix inside";

/// The signature of a binary format: its offset, its bytes, what the file then is, and advice.
type Signature = (usize, &'static [u8], &'static str, &'static str);

/// Signatures that no table has.
const BINARY: [Signature; 17] = [
    (0, b"PK\x03\x04", "a zip archive, such as .npz or .xlsx", "save one matrix as .npy or CSV"),
    (0, b"7z\xbc\xaf", "a 7z archive", EXTRACT),
    (4, b"1AY&SY", "compressed with bzip2", UNPACK),
    (0, b"\xfd7zXZ", "compressed with xz", UNPACK),
    (0, b"\x28\xb5\x2f\xfd", "compressed with zstd", UNPACK),
    (0, b"\x04\x22\x4d\x18", "compressed with lz4", UNPACK),
    (0, b"\x1f\x8b", "compressed with gzip twice", "unpack it once"),
    (0, b"\x89HDF", "in HDF5 format", SAVE),
    (10, b" MAT-file", "in MATLAB's format", "save the matrix as Matrix Market or CSV"),
    (0, b"Octave-1-", "in Octave's binary format", "use save -text"),
    (0, b"\xd0\xcf\x11\xe0", "an Excel workbook or another Office document", "save it as CSV"),
    (0, b"\x80\x02", "a Python pickle", SAVE),
    (0, b"\x80\x03", "a Python pickle", SAVE),
    (0, b"\x80\x04\x95", "a Python pickle", SAVE),
    (0, b"\x80\x05\x95", "a Python pickle", SAVE),
    (0, b"%PDF-", "a PDF document", SAVE),
    (0, b"SIMPLE  =", "in FITS format", SAVE),
];

/// Signatures that text could have too, such as "mustard". They count only in a file with a zero
/// byte.
const BESIDE_ZERO: [Signature; 10] = [
    (257, b"ustar", "a tar archive", EXTRACT),
    (0, b"CDF", "in NetCDF format", SAVE),
    (0, b"PAR1", "in Parquet format", SAVE),
    (0, b"ARROW1", "in Arrow or Feather format", SAVE),
    (0, b"RDX", "in R's format", SAVE),
    (0, b"X\n\0\0\0", "in R's format", SAVE),
    (0, b"\0\x12\x7b", "in PETSc's binary format", SAVE),
    (0, b"SQLite format", "an SQLite database", SAVE),
    (0, b"ARMA_", "in Armadillo's format", "save it with csv_ascii or coord_ascii"),
    (0, b"\x89PNG", "a PNG image", SAVE),
];

/// Refuses a file whose first bytes are those of a known binary format.
pub(crate) fn refuse_binary(start: &[u8]) -> Result<(), ReadError> {
    let doubtful: &[Signature] = if start.contains(&0) { &BESIDE_ZERO } else { &[] };
    for &(at, signature, what, advice) in BINARY.iter().chain(doubtful) {
        if start.get(at..at + signature.len()) == Some(signature) {
            return Err(ReadError::new(format!("the file is {what}; {advice}")));
        }
    }
    Ok(())
}

/// Refuses a file whose `first` lines are those of a known text format. Several of these formats
/// would otherwise pass for a table under a title, with their sizes as its first row.
pub(crate) fn refuse_text(first: &[String]) -> Result<(), ReadError> {
    let line = |index: usize| first.get(index).map_or("", String::as_str);
    let starts = |marks: &[&str]| marks.iter().any(|mark| line(0).starts_with(mark));
    let is_whole = |word: &str| word.parse::<u64>().is_ok();
    let is_r_version = |word: &str| word.len() == 6 && is_whole(word);

    let what = if starts(&["ARMA_"]) {
        "in Armadillo's format"
    } else if starts(&["Mat Object:", "Vec Object:", "%Mat Object:", "%Vec Object:"]) {
        "PETSc's view of a matrix or a vector"
    } else if matches!(line(0), "RDA2" | "RDA3")
        || line(0) == "A" && is_r_version(line(2)) && matches!(line(3), "131840" | "197888")
    {
        "in R's format"
    } else if matches!(line(0), "P1" | "P2" | "P3" | "P4" | "P5" | "P6") && has_image_sizes(first) {
        "a Netpbm image"
    } else if first.iter().any(|line| line.starts_with("# Nodes:") && line.contains("Edges:")) {
        "a SNAP list of a graph's edges"
    } else if starts(&["# vtk DataFile", "$MeshFormat"]) {
        "a mesh, in VTK's or Gmsh's format"
    } else if starts(&["<?xml", "<!DOCTYPE", "<!doctype", "<html", "<table"]) {
        "XML or HTML"
    } else if starts(&["[[", "{\"", "{{", "array(["]) || matches!(line(0), "[" | "{") {
        "JSON, or a program's list in brackets"
    } else if line(0) == "version https://git-lfs.github.com/spec/v1" {
        return Err(ReadError::new("the file is a Git LFS pointer; fetch it with git lfs pull"));
    } else {
        return Ok(());
    };
    Err(ReadError::new(format!("the file is {what}; {SAVE}")))
}

/// Whether a width and a height follow the first line, perhaps after comments.
fn has_image_sizes(first: &[String]) -> bool {
    let Some(line) = first[1..].iter().find(|line| !line.starts_with('#')) else { return false };
    let words: Vec<_> = line.split(' ').collect();
    words.len() == 2 && words.iter().all(|word| word.parse::<u32>().is_ok())
}
