//! Packs numbers into the strings that the page's script unpacks.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;

/// An array of fixed-size numbers, in base 64.
pub(super) fn packed<T, const N: usize>(values: &[T], bytes: impl Fn(&T) -> [u8; N]) -> String {
    STANDARD.encode(values.iter().flat_map(bytes).collect::<Vec<_>>())
}

/// Whole numbers of seven bits to a byte, lowest first. Every byte but a number's last has its top bit set.
#[derive(Default)]
pub(super) struct Varints(Vec<u8>);

impl Varints {
    pub(super) fn push(&mut self, mut number: u64) {
        while number >= 0x80 {
            self.0.push(number as u8 | 0x80);
            number >>= 7;
        }
        self.0.push(number as u8);
    }

    /// A number that is mostly near `own`. It goes as twice the distance, plus one if it is the higher.
    pub(super) fn push_near(&mut self, own: u32, number: u32) {
        self.push(2 * u64::from(own.abs_diff(number)) + u64::from(number > own));
    }

    /// `None` goes as zero, and a number as one more.
    pub(super) fn push_optional(&mut self, number: Option<u32>) {
        self.push(number.map_or(0, |number| u64::from(number) + 1));
    }

    pub(super) fn finish(self) -> String {
        STANDARD.encode(self.0)
    }
}
