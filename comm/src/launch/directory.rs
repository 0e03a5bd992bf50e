//! An all-gather through files in a folder that only the user can open.
//!
//! The folder may hold the files of an earlier job that died, so nothing in it is believed until
//! every rank has vouched for it. Each rank writes its bytes with a fresh nonce. Rank 0 proposes the
//! set that it sees, and each rank that finds its own nonce there answers with the proposal's
//! nonce. When all have answered one proposal, rank 0 publishes it as the result.
#![forbid(unsafe_code)]

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::wire::{Wire, wire};
use crate::{Error, Rank, system};

/// One rank's contribution.
#[derive(PartialEq)]
struct Entry {
    nonce: u128,
    bytes: Vec<u8>,
}
wire!(struct Entry { nonce, bytes });

/// Every rank's entry, as rank 0 has found them.
#[derive(Default)]
struct Proposal {
    nonce: u128,
    entries: Vec<Entry>,
}
wire!(struct Proposal { nonce, entries });

/// The bounds on the pause between two looks at the folder, which grows with the wait.
const SHORTEST_PAUSE: Duration = Duration::from_micros(200);
const LONGEST_PAUSE: Duration = Duration::from_millis(50);

/// One rank's part in one all-gather.
struct Meeting<'a> {
    folder: &'a Path,
    /// Counts this process's gathers, which keeps the files of one apart from those of the next.
    round: u64,
    rank: Rank,
    size: u32,
}

pub(super) fn gather(
    folder: &Path,
    rank: Rank,
    size: u32,
    own: &[u8],
    patience: Duration,
) -> Result<Vec<Vec<u8>>, Error> {
    static ROUNDS: AtomicU64 = AtomicU64::new(0);
    let meeting = Meeting { folder, round: ROUNDS.fetch_add(1, Relaxed), rank, size };
    let entries = make_private(folder).and_then(|()| meeting.attend(own, patience));
    for kind in ["entry", "answer"] {
        _ = fs::remove_file(meeting.file(kind, rank));
    }
    let entries = entries.map_err(|cause| Error::Directory {
        folder: folder.to_owned(),
        cause: cause.to_string(),
    })?;
    Ok(entries.into_iter().map(|entry| entry.bytes).collect())
}

fn make_private(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let found = fs::metadata(folder)?;
    if found.uid() != system::user() || found.mode() & 0o077 != 0 {
        return Err(io::Error::other(
            "the job's token would be open to other users; name a new folder, or one of your own with mode 700",
        ));
    }
    Ok(())
}

impl Meeting<'_> {
    fn file(&self, kind: &str, rank: Rank) -> PathBuf {
        self.folder.join(format!("{}.{kind}.{rank}", self.round))
    }

    fn read<T: Wire>(&self, kind: &str, rank: Rank) -> Option<T> {
        T::from_bytes(&fs::read(self.file(kind, rank)).ok()?)
    }

    /// Writes this rank's file of a `kind` under another name first, so that no reader sees half of
    /// it.
    fn write(&self, kind: &str, value: &impl Wire) -> io::Result<()> {
        let draft = self.file("draft", self.rank);
        fs::write(&draft, value.to_bytes())?;
        fs::rename(draft, self.file(kind, self.rank))
    }

    /// Contributes `own`, and waits for every rank's entry.
    fn attend(&self, own: &[u8], patience: Duration) -> io::Result<Vec<Entry>> {
        let own = Entry { nonce: system::random()?, bytes: own.to_vec() };
        let start = Instant::now();
        self.write("entry", &own)?;
        let has_us = |proposal: &Proposal| proposal.entries.get(self.rank as usize) == Some(&own);
        let mut own_proposal = Proposal::default();
        let mut answered = None;
        loop {
            if let Some(result) = self.read::<Proposal>("result", 0)
                && has_us(&result)
            {
                return Ok(result.entries);
            }
            if let Some(proposal) = self.read::<Proposal>("proposal", 0)
                && has_us(&proposal)
                && answered != Some(proposal.nonce)
            {
                self.write("answer", &proposal.nonce)?;
                answered = Some(proposal.nonce);
            }
            if self.rank == 0 && self.lead(&mut own_proposal)? {
                return Ok(own_proposal.entries);
            }
            if start.elapsed() > patience {
                return Err(io::Error::other(self.absentees(patience)));
            }
            std::thread::sleep((start.elapsed() / 8).clamp(SHORTEST_PAUSE, LONGEST_PAUSE));
        }
    }

    /// Rank 0's part: proposes anew if the entries have changed, and returns whether all ranks have
    /// answered `proposal`.
    fn lead(&self, proposal: &mut Proposal) -> io::Result<bool> {
        let entries: Option<Vec<Entry>> =
            (0..self.size).map(|rank| self.read("entry", rank)).collect();
        if let Some(entries) = entries
            && entries != proposal.entries
        {
            *proposal = Proposal { nonce: system::random()?, entries };
            self.write("proposal", proposal)?;
        }
        let agreed = (0..self.size).all(|rank| self.read("answer", rank) == Some(proposal.nonce));
        if agreed {
            fs::rename(self.file("proposal", 0), self.file("result", 0))?;
            // Every rank has come to this round, so none needs the last one's result.
            _ = fs::remove_file(
                Self { round: self.round.wrapping_sub(1), ..*self }.file("result", 0),
            );
        }
        Ok(agreed)
    }

    /// Names the first rank that has not done its part.
    fn absentees(&self, patience: Duration) -> String {
        let absent = |kind| (0..self.size).find(|&rank| !self.file(kind, rank).exists());
        let rank = absent("entry").or_else(|| absent("answer")).unwrap_or(0);
        format!(
            "rank {rank} of {} has not come within {patience:?}; see NEARDAG_PEER_TIMEOUT",
            self.size
        )
    }
}
