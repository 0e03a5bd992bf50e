//! Work for a body, in which a task that runs beside it by mistake would leave a wrong result.

/// Lets other threads run, for one `salt` in eight.
pub(crate) fn dawdle(salt: u64) {
    if salt.is_multiple_of(8) {
        std::thread::yield_now();
    }
}

/// Adds `input` to each value, with a pause between reading and writing in which another addition would be lost.
pub(crate) fn add_slowly(values: &mut [u64], input: u64, salt: u64) {
    let before = values.to_vec();
    dawdle(salt);
    values.iter_mut().zip(before).for_each(|(value, before)| *value = before.wrapping_add(input));
}
