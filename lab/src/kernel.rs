//! What a benchmark's task does, beside checking stamps.

use std::hint::black_box;
use std::str::FromStr;
use std::time::{Duration, Instant};

use crate::error::{Error, choose};

/// The work of a task.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Kernel {
    /// Nothing.
    Empty,
    /// A chain of dependent multiplications and additions, which touches one word.
    Compute,
    /// Adds each input to the output, word by word.
    Memory,
    /// Sleeps, so that a few cores can stand in for many.
    Sleep,
}

impl Kernel {
    /// Every kernel.
    pub const ALL: &[Self] = &[Self::Empty, Self::Compute, Self::Memory, Self::Sleep];

    /// The name on the command line.
    pub fn name(self) -> &'static str {
        match self {
            Self::Empty => "empty",
            Self::Compute => "compute",
            Self::Memory => "memory",
            Self::Sleep => "sleep",
        }
    }

    /// Does `amount` units of work: iterations, words of output or nanoseconds.
    ///
    /// # Panics
    /// If `output` has fewer than two words.
    #[inline(never)]
    pub fn run(self, amount: u64, inputs: &[&[u64]], output: &mut [u64]) {
        assert!(output.len() >= 2, "a kernel needs two words of output");
        match self {
            Self::Empty => {}
            Self::Compute => {
                // The chain starts from the last call's result, so that the processor cannot
                // overlap calls in a row.
                let start = f64::from_bits(output[1]);
                output[1] = (0..amount).fold(start, |x, _| x * 0.999_999 + 1e-6).to_bits();
            }
            Self::Memory => {
                let mut left = amount;
                while left > 0 {
                    let words = output.len().min(left as usize);
                    let output = black_box(&mut output[..words]);
                    output.fill(left);
                    for input in inputs {
                        output
                            .iter_mut()
                            .zip(*input)
                            .for_each(|(sum, word)| *sum = sum.wrapping_add(*word));
                    }
                    left -= words as u64;
                }
            }
            Self::Sleep => std::thread::sleep(Duration::from_nanos(amount)),
        }
    }

    /// The nanoseconds that `amount` takes on this thread, with `inputs` inputs of `words` words.
    /// The figure is the best of a few timings, since noise only ever adds.
    pub fn time_ns(self, amount: u64, inputs: usize, words: usize) -> f64 {
        const TIMING: Duration = Duration::from_micros(300);
        if matches!(self, Self::Empty | Self::Sleep) {
            return if self == Self::Sleep { amount as f64 } else { 0.0 };
        }
        let words = if self == Self::Memory { words } else { 2 };
        let input = vec![1; words];
        let mut output = vec![0; words];
        let inputs = vec![&input[..]; inputs];
        let mut time = |calls: u32| {
            let start = Instant::now();
            (0..calls).for_each(|_| self.run(amount, &inputs, &mut output));
            start.elapsed()
        };
        // Enough calls in one timing that the clock's own cost does not count.
        let calls =
            (0..31).map(|power| 1 << power).find(|&calls| time(calls) >= TIMING).unwrap_or(1);
        (0..5).map(|_| time(calls)).min().unwrap_or_default().as_nanos() as f64 / f64::from(calls)
    }
}

impl FromStr for Kernel {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        choose("kernel", name, Self::ALL, Self::name)
    }
}
