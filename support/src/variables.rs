//! Reads environment variables.

/// A variable's value, trimmed. An empty one counts as not set.
pub fn variable(name: &str) -> Option<String> {
    let value = std::env::var_os(name)?.to_string_lossy().trim().to_owned();
    Some(value).filter(|value| !value.is_empty())
}
