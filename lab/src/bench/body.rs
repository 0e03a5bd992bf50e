//! The body of a benchmark's task: it checks its inputs' stamps, runs the kernel, and stamps its
//! output.

use smallvec::SmallVec;

use crate::Kernel;

/// The kernel that every task runs, and how much of it.
pub(super) struct Work {
    pub(super) kernel: Kernel,
    pub(super) amount: u64,
}

#[derive(Debug, thiserror::Error)]
#[error("an input has the stamp {found} and not {expected}")]
pub(super) struct WrongStamp {
    found: u64,
    expected: u64,
}

/// Task `p` of step `t` stamps `(t + 1) × width + p`, so that no stamp is a new buffer's zero.
#[derive(Clone, Copy)]
pub(super) struct Stamps {
    /// The stamp of the first task of the step before.
    pub(super) before: u64,
    pub(super) own: u64,
}

/// Up to this many inputs go in an array, so that a task allocates nothing.
pub(super) const FEW: usize = 3;

impl Work {
    /// As [`run`](Self::run), for inputs that come one by one.
    #[inline]
    pub(super) fn run_over<'a>(
        &self,
        stamps: Stamps,
        shift: u64,
        from: &[u32],
        inputs: impl Iterator<Item = &'a [u64]>,
        output: &mut [u64],
    ) -> Result<(), WrongStamp> {
        self.run(stamps, shift, from, &inputs.collect::<SmallVec<[_; FEW]>>(), output)
    }

    /// The body of a task that reads the tasks `from` of the step before. In a replay, all
    /// stamps are higher by `shift` than those that were recorded.
    #[inline(always)]
    pub(super) fn run(
        &self,
        stamps: Stamps,
        shift: u64,
        from: &[u32],
        inputs: &[&[u64]],
        output: &mut [u64],
    ) -> Result<(), WrongStamp> {
        for (input, &point) in inputs.iter().zip(from) {
            let found = input[0];
            let expected = stamps.before + shift + u64::from(point);
            if found != expected {
                return Err(WrongStamp { found, expected });
            }
        }
        if self.amount > 0 {
            self.kernel.run(self.amount, inputs, output);
        }
        output[0] = stamps.own + shift;
        Ok(())
    }
}
