//! Chooses the size of the stack that tasks get.

use std::ops::RangeInclusive;

use crate::support::error::Error;
use crate::support::stack::{affordable_bytes, inherited_bytes};
use crate::support::variables;
use neardag_support::{parse_bytes, variable};

/// Twice what Linux gives a main thread. Only the pages that are used take memory.
const LEAST_DEFAULT_BYTES: usize = 16 << 20;
const ALLOWED_BYTES: RangeInclusive<usize> = 128 << 10..=1 << 36;
/// The standard's variable, and those of GCC's and Intel's runtimes.
const OPENMP_VARIABLES: [&str; 3] = ["OMP_STACKSIZE", "GOMP_STACKSIZE", "KMP_STACKSIZE"];

/// The size that was `given`, or that of our variable; or else the largest that the program's other
/// threads get, so that code which runs there also runs in a task.
pub(super) fn choose(
    given: Option<usize>,
    threads: usize,
    memory_bytes: u64,
    warnings: &mut Vec<String>,
) -> Result<usize, Error> {
    let given = (given, "the stack size in bytes");
    if let Some(bytes) = variables::number(given, "NEARDAG_STACK_SIZE", parse_bytes, ALLOWED_BYTES)?
    {
        return Ok(bytes);
    }
    let most =
        affordable_bytes(threads, memory_bytes).clamp(LEAST_DEFAULT_BYTES, *ALLOWED_BYTES.end());
    let mut bytes = inherited_bytes().clamp(LEAST_DEFAULT_BYTES, most);
    for name in OPENMP_VARIABLES {
        let Some(text) = variable(name) else { continue };
        match parse_openmp_size(&text) {
            Some(asked) if asked > most => {
                warnings.push(format!(
                    "{name} is {text}, but the memory and `ulimit -v` leave tasks a stack of only {most} bytes"
                ));
                bytes = most;
            }
            Some(asked) => bytes = bytes.max(asked),
            // The variable is another library's, so a fault in it does not stop this one.
            None => warnings
                .push(format!("{name} is ignored, since {text:?} is not a size such as 64M")),
        }
    }
    Ok(bytes)
}

/// In OpenMP a bare number counts kibibytes, and a space may stand before the unit.
fn parse_openmp_size(text: &str) -> Option<usize> {
    let text = text.replace(' ', "");
    let has_unit = text.ends_with(|last: char| last.is_ascii_alphabetic());
    parse_bytes(&if has_unit { text } else { text + "k" }).filter(|&bytes| bytes != usize::MAX)
}
