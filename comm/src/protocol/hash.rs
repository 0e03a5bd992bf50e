//! The hash with which ranks compare what they do.

/// Mixes `value` into a hash that is the same on every machine. The mixing is SplitMix64's.
pub fn mix(hash: u64, value: u64) -> u64 {
    let x = (hash ^ value).wrapping_add(0x9e37_79b9_7f4a_7c15);
    let x = (x ^ (x >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let x = (x ^ (x >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    x ^ (x >> 31)
}
