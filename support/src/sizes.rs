//! Sizes in bytes, as people write them.
#![forbid(unsafe_code)]

/// Reads a size such as `4096`, `8k`, `1.5 MiB` or `inf`. As in UCX, every unit is a power of 1024.
pub fn parse_bytes(text: &str) -> Option<usize> {
    let text = text.trim().to_lowercase();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    if number.is_empty() {
        return (unit == "inf").then_some(usize::MAX);
    }
    let is_the_unit = |prefix: &&str| {
        let rest = unit.strip_prefix(prefix);
        rest.is_some_and(|rest| matches!(rest, "" | "b") || rest == "ib" && !prefix.is_empty())
    };
    let power = ["", "k", "m", "g", "t"].iter().position(is_the_unit)?;
    let bytes = number.trim().parse::<f64>().ok()? * 1024_f64.powi(power as i32);
    (bytes >= 0.0 && (power > 0 || bytes.fract() == 0.0)).then_some(bytes as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_read_as_people_and_ucx_write_them() {
        for (text, bytes) in [("0", 0), (" 8k", 8192), ("1.5 MiB", 3 << 19), ("2GB", 2 << 30)] {
            assert_eq!(parse_bytes(text), Some(bytes), "{text}");
        }
        assert_eq!(parse_bytes("INF"), Some(usize::MAX));
        for text in ["", "k", "auto", "-1", "1.5", "3ib", "1e3", "nan", "8 bits"] {
            assert_eq!(parse_bytes(text), None, "{text}");
        }
    }
}
