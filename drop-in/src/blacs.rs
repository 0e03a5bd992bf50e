//! Starts a runtime on the processes of a BLACS grid. It talks through the program's own BLACS, and so needs no MPI.
//!
//! B1. `GridInfo` and `Sum` are the types of `blacs_gridinfo_` and `igsum2d_`, with 32-bit integers.

use std::ffi::{c_int, c_void};
use std::ptr::NonNull;
use std::sync::{Arc, OnceLock};

use neardag::Runtime;
use neardag_linalg::Grid;

use crate::next;
use crate::process::{Process, start, warn};

type Int<'a> = &'a c_int;
type GridInfo = unsafe extern "C" fn(Int, &mut c_int, &mut c_int, &mut c_int, &mut c_int);
type Sum = unsafe extern "C" fn(Int, &u8, &u8, Int, Int, *mut c_int, Int, Int, Int, usize, usize);

/// A grid that this process is in.
#[derive(Clone, Copy)]
pub(crate) struct Context {
    handle: c_int,
    sum: Sum,
    pub(crate) rows: usize,
    pub(crate) cols: usize,
    /// This process's place, counted along the rows.
    pub(crate) rank: usize,
}

impl Context {
    pub(crate) fn of(handle: c_int) -> Option<Self> {
        static FUNCTIONS: OnceLock<Option<(GridInfo, Sum)>> = OnceLock::new();
        // SAFETY: B1; each symbol is given its own type.
        let find = || unsafe {
            let info =
                std::mem::transmute::<NonNull<c_void>, GridInfo>(next::symbol(c"blacs_gridinfo_")?);
            Some((info, std::mem::transmute::<NonNull<c_void>, Sum>(next::symbol(c"igsum2d_")?)))
        };
        let (info, sum) = (*FUNCTIONS.get_or_init(find))?;
        let mut answers = [-1; 4];
        let [rows, cols, row, col] = &mut answers;
        // SAFETY: B1; `blacs_gridinfo_` takes any handle, and gives −1 for one that is not a grid's.
        unsafe { info(&handle, rows, cols, row, col) };
        let [rows, cols, row, col] = answers.map(|answer| usize::try_from(answer).ok());
        Some(Self { handle, sum, rows: rows?, cols: cols?, rank: row? * cols? + col? })
    }

    pub(crate) fn grid(self) -> Grid {
        Grid::new(self.rows, self.cols)
    }

    /// Adds up every process's words, and gives each the sums.
    pub(crate) fn add_up(self, words: &mut [c_int]) {
        let count = c_int::try_from(words.len()).expect("a grid's words are few");
        // SAFETY: B1; the array has that many words. The scope is all of the grid, and the topology the usual one.
        unsafe {
            (self.sum)(
                &self.handle,
                &b'A',
                &b' ',
                &count,
                &1,
                words.as_mut_ptr(),
                &count,
                &-1,
                &-1,
                1,
                1,
            )
        };
    }

    /// Every process's words, which must be equally many.
    fn gather_equal(self, own: &[c_int]) -> Vec<c_int> {
        let mut all = vec![0; own.len() * self.rows * self.cols];
        all[self.rank * own.len()..][..own.len()].copy_from_slice(own);
        self.add_up(&mut all);
        all
    }

    /// Every process's bytes.
    fn gather(self, own: &[u8]) -> Vec<Vec<u8>> {
        let lengths = self.gather_equal(&[own.len() as c_int]);
        let room = (lengths.iter().copied().fold(1, c_int::max) as usize)
            .next_multiple_of(size_of::<c_int>());
        let mut padded = own.to_vec();
        padded.resize(room, 0);
        let words: Vec<_> =
            padded.as_chunks().0.iter().map(|&word| c_int::from_ne_bytes(word)).collect();
        let all: Vec<_> =
            self.gather_equal(&words).into_iter().flat_map(c_int::to_ne_bytes).collect();
        all.chunks(room)
            .zip(lengths)
            .map(|(bytes, length)| bytes[..length as usize].to_vec())
            .collect()
    }

    /// Whether every process gives `true`.
    pub(crate) fn all(self, own: bool) -> bool {
        let mut refusals = [c_int::from(!own)];
        self.add_up(&mut refusals);
        refusals == [0]
    }

    /// The runtime whose ranks are the grid's processes, on every one of them or on none. The BLACS reuses its
    /// handles, so a grid is known by its processes.
    pub(crate) fn runtime(self, process: &Process) -> Option<Arc<Runtime>> {
        let halves =
            self.gather_equal(&[process.identity as c_int, (process.identity >> 32) as c_int]);
        let processes: Vec<_> = halves
            .as_chunks()
            .0
            .iter()
            .map(|&[low, high]| u64::from(low as u32) | u64::from(high as u32) << 32)
            .collect();
        let known = process.runtime_of(&processes);
        if self.all(known.is_some()) {
            return known.flatten();
        }
        drop(known);
        let size = processes.len();
        let built = start(|builder| {
            builder.ranks(self.rank, size, move |own| Ok::<_, String>(self.gather(own)))
        });
        // Connecting is collective, so no process may try it unless all can.
        let connected = if self.all(built.is_some()) {
            built.filter(|runtime| match runtime.world() {
                Ok(_) => true,
                Err(cause) => {
                    warn(&cause);
                    false
                }
            })
        } else {
            None
        };
        let runtime = if self.all(connected.is_some()) { connected } else { None };
        process.remember(processes, runtime.clone());
        runtime
    }
}
