//! Tells from the name of an Octave type how its values are stored.

/// Words that give the precision or the scope of a variable, and change nothing in its text.
const QUALIFIERS: [&str; 12] = [
    "global", "float", "bool", "complex", "int8", "int16", "int32", "int64", "uint8", "uint16",
    "uint32", "uint64",
];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum MatrixStorage {
    Scalar,
    Full,
    Diagonal,
    Permutation,
    Sparse,
    Range,
}

#[derive(Clone, Copy)]
pub(super) struct Kind {
    pub(super) storage: MatrixStorage,
    pub(super) complex: bool,
}

impl Kind {
    /// The kind of a type such as `float complex diagonal matrix`, if it holds numbers.
    pub(super) fn parse(name: &str) -> Option<Self> {
        let name = name.to_ascii_lowercase();
        let has = |wanted| name.split_whitespace().any(|word| word == wanted);
        let words: Vec<_> = name.split_whitespace().filter(|w| !QUALIFIERS.contains(w)).collect();
        let storage = match words[..] {
            [] if has("bool") => MatrixStorage::Scalar,
            ["scalar"] => MatrixStorage::Scalar,
            ["matrix"] => MatrixStorage::Full,
            ["diagonal", "matrix"] => MatrixStorage::Diagonal,
            ["permutation", "matrix"] => MatrixStorage::Permutation,
            ["sparse", "matrix"] => MatrixStorage::Sparse,
            ["range" | "double_range"] => MatrixStorage::Range,
            _ => return None,
        };
        Some(Self { storage, complex: has("complex") })
    }
}
