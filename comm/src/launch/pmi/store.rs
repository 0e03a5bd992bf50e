//! An all-gather through a store of short texts.
#![forbid(unsafe_code)]

use std::os::fd::RawFd;

use crate::{Error, Rank};

/// A value has so many bytes, as two digits each. The smallest limit among launchers is 1,024 for a whole request.
const BYTES_PER_VALUE: usize = 400;

/// A process's place in its job.
pub(super) struct Connection {
    pub(super) store: Box<dyn Store>,
    pub(super) rank: Rank,
    pub(super) size: u32,
    /// The socket to the launcher, unless a library has it.
    pub(super) socket: Option<RawFd>,
}

pub(super) trait Store: Send {
    fn put(&mut self, key: &str, value: &str) -> Result<(), Error>;
    /// Waits for every rank, and makes what each has put visible to all.
    fn barrier(&mut self) -> Result<(), Error>;
    /// The value that `rank` has put under `key`.
    fn get(&mut self, rank: Rank, key: &str) -> Result<String, Error>;
    fn leave(&mut self);
}

/// A rank's bytes are cut into values. Each starts with `m` if more follow, and with `e` if it is the end.
pub(super) fn gather(
    store: &mut dyn Store,
    round: u64,
    (rank, size): (Rank, u32),
    own: &[u8],
) -> Result<Vec<Vec<u8>>, Error> {
    let key = |rank: Rank, part: usize| format!("neardag-{round}-{rank}-{part}");
    let parts = own.len() / BYTES_PER_VALUE + 1;
    for part in 0..parts {
        let bytes = own[part * BYTES_PER_VALUE..].iter().take(BYTES_PER_VALUE);
        let mark = if part + 1 < parts { "m" } else { "e" };
        let digits: String = bytes.map(|byte| format!("{byte:02x}")).collect();
        store.put(&key(rank, part), &format!("{mark}{digits}"))?;
    }
    store.barrier()?;
    let bytes_of = |peer| {
        let mut bytes = Vec::new();
        for part in 0.. {
            let value = store.get(peer, &key(peer, part))?;
            let byte = |at| u8::from_str_radix(value.get(at..at + 2)?, 16).ok();
            let more: Option<Vec<_>> = (1..value.len()).step_by(2).map(byte).collect();
            bytes.extend(more.ok_or(Error::DamagedAddress { peer })?);
            if !value.starts_with('m') {
                break;
            }
        }
        Ok(bytes)
    };
    (0..size).map(bytes_of).collect()
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    impl Store for HashMap<String, String> {
        fn put(&mut self, key: &str, value: &str) -> Result<(), Error> {
            assert!(self.insert(key.into(), value.into()).is_none() && value.len() < 900);
            Ok(())
        }

        fn barrier(&mut self) -> Result<(), Error> {
            Ok(())
        }

        fn get(&mut self, _: Rank, key: &str) -> Result<String, Error> {
            Ok(self[key].clone())
        }

        fn leave(&mut self) {}
    }

    #[test]
    fn bytes_of_any_length_come_back() {
        let mut store = HashMap::new();
        for len in [0, 1, 399, 400, 401, 800, 5000] {
            let own: Vec<_> = (0..len).map(|index| index as u8).collect();
            assert_eq!(gather(&mut store, len, (0, 1), &own).unwrap(), [own]);
        }
    }
}
