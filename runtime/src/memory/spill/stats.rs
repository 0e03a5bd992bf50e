//! What a runtime counts of its spill folder.
#![forbid(unsafe_code)]

/// The data in a spill folder, and how they have moved since the runtime started; see [`Stats`](crate::Stats).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct DiskStats {
    /// How much of the data may be in memory.
    pub budget_bytes: u64,
    /// How much of the data is in memory now, as far as the runtime knows.
    pub resident_bytes: u64,
    /// The most that has been. It passes the budget only if the running tasks' own data do.
    pub peak_bytes: u64,
    /// How much of the disk the data take now.
    pub file_bytes: u64,
    /// What has left memory to make room.
    pub spill_bytes: u64,
    /// Of what has left memory, what had been changed and so was written out.
    pub written_bytes: u64,
    /// What has been brought back before its task started.
    pub read_ahead_bytes: u64,
    /// What had to be brought back once its task had started.
    pub missed_bytes: u64,
}

impl DiskStats {
    /// What has happened since `earlier`. Levels, such as the bytes in memory, stay as they are now.
    pub(crate) fn since(self, earlier: Self) -> Self {
        Self {
            spill_bytes: self.spill_bytes.saturating_sub(earlier.spill_bytes),
            written_bytes: self.written_bytes.saturating_sub(earlier.written_bytes),
            read_ahead_bytes: self.read_ahead_bytes.saturating_sub(earlier.read_ahead_bytes),
            missed_bytes: self.missed_bytes.saturating_sub(earlier.missed_bytes),
            ..self
        }
    }
}
