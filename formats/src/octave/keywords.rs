//! Reads the comments, such as `# rows: 3`, in which Octave describes a variable.

use super::kind::{Kind, MatrixStorage};
use crate::error::quote;
use crate::lines::Lines;
use crate::shape::Shape;
use crate::{ReadError, number};

/// The keywords that are kept. Any other comment is only a comment.
const KNOWN: [&str; 8] = ["name", "type", "rows", "columns", "nnz", "ndims", "size", "orient"];

/// Octave's types that hold no matrix of numbers.
const OTHER_TYPES: [&str; 9] = [
    "string",
    "sq_string",
    "cell",
    "struct",
    "scalar struct",
    "function handle",
    "null_matrix",
    "null_string",
    "null_sq_string",
];

/// What the comments at the start of a file say of its first variable.
#[derive(Default)]
pub(crate) struct Keywords {
    found: Vec<Keyword>,
    /// Whether a comment says that Octave has written the file.
    pub(super) signed: bool,
    /// Whether the line below the comments has more than numbers between blanks, which is all that
    /// Octave writes for a matrix.
    has_foreign_body: bool,
}

pub(super) struct Keyword {
    key: &'static str,
    pub(super) value: String,
    pub(super) line: u64,
}

impl Keywords {
    /// Reads from the current line to the first that is no comment, or that names a second variable.
    pub(crate) fn read(lines: &mut Lines) -> Result<Self, ReadError> {
        let mut keywords = Self::default();
        while let Some(comment) = comment(lines.text()) {
            keywords.signed |= comment.starts_with("Created by Octave");
            if let Some((key, value)) = keyword(lines.text()) {
                if key == "name" && keywords.text("type") == Some("lazy_index") {
                    // The result of `find` is saved as a wrapper around an ordinary matrix.
                    keywords.found.retain(|keyword| keyword.key != "type");
                } else if key == "name" && keywords.get("type").is_some() {
                    break;
                } else if keywords.get(key).is_none() {
                    keywords.found.push(Keyword { key, value: value.into(), line: lines.number() });
                }
            }
            lines.advance()?;
        }
        let is_value = |word| number::real(word).is_some() || number::pair(word).is_some();
        keywords.has_foreign_body =
            comment(lines.text()).is_none() && !lines.text().split_whitespace().all(is_value);
        Ok(keywords)
    }

    /// Whether these are Octave's keywords, and not a table's comments that resemble them.
    pub(crate) fn are_octaves(&self) -> bool {
        let Some(name) = self.text("type") else { return false };
        let has = |key| self.get(key).is_some();
        let is_described = ["name", "rows", "ndims", "size"].into_iter().any(has);
        let is_like_octaves = match Kind::parse(name) {
            None => OTHER_TYPES.contains(&name) && is_described,
            Some(_) if self.has_foreign_body => false,
            // A person might well write "type: matrix" above a table, but Octave adds these sizes.
            Some(Kind { storage: MatrixStorage::Full, .. }) => {
                has("rows") && has("columns") || has("ndims")
            }
            Some(_) => is_described,
        };
        self.signed || is_like_octaves
    }

    /// Whether the variable has a row on each line, so that it is a table too.
    pub(crate) fn describe_table(&self) -> bool {
        let kind = self.text("type").and_then(Kind::parse);
        kind.is_some_and(|kind| kind.storage == MatrixStorage::Full) && self.get("ndims").is_none()
    }

    /// Refuses a table whose comments give other sizes than those that were read.
    pub(crate) fn check_sizes(&self, shape: Shape) -> Result<(), ReadError> {
        for (key, read) in [("rows", shape.rows), ("columns", shape.cols)] {
            if let Some(keyword) = self.get(key)
                && let Ok(declared) = keyword.value.parse::<usize>()
                && declared != read
            {
                let cause = format!(
                    "this comment declares {declared} {key}, but the matrix has {read}; if the \
                     file is whole, correct or remove the comment"
                );
                return Err(ReadError::on_line(keyword.line, cause));
            }
        }
        Ok(())
    }

    pub(super) fn get(&self, key: &str) -> Option<&Keyword> {
        self.found.iter().find(|keyword| keyword.key == key)
    }

    fn text(&self, key: &str) -> Option<&str> {
        self.get(key).map(|keyword| keyword.value.as_str())
    }

    /// A keyword that the variable must have.
    pub(super) fn required(&self, key: &str) -> Result<&Keyword, ReadError> {
        let missing = || ReadError::new(format!("Octave's header has no line \"# {key}: ...\""));
        self.get(key).ok_or_else(missing)
    }

    /// The whole number of a keyword that the variable must have.
    pub(super) fn count(&self, key: &str) -> Result<usize, ReadError> {
        let Keyword { value, line, .. } = self.required(key)?;
        value.parse().map_err(|_| {
            ReadError::on_line(*line, format!("{key} must be a whole number, not {}", quote(value)))
        })
    }
}

/// The text of a line that is a comment.
pub(super) fn comment(line: &str) -> Option<&str> {
    line.strip_prefix(['#', '%']).map(str::trim)
}

/// The key and the value of a line that has a known keyword.
pub(super) fn keyword(line: &str) -> Option<(&'static str, &str)> {
    let (key, value) = comment(line)?.split_once(':')?;
    let key = KNOWN.into_iter().find(|known| known.eq_ignore_ascii_case(key.trim()))?;
    Some((key, value.trim()))
}
