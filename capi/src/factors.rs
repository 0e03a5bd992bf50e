//! Factors that are kept, and least squares, on matrices in one process or dealt over ranks.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::sync::{Arc, Mutex};

use neardag::ranks::Group;
use neardag_linalg::in_place::{BlockCyclic, Factors, InPlace, Storage, Stored, StoredMut};
use neardag_linalg::system::Method;
use neardag_linalg::{Complex, Grid, Home, Scalar};

use crate::enter::check_unlent;
use crate::loans::Intent;
use crate::runtime::{Host, find, lock, new_number, remove_from};
use crate::solve::{
    NEARDAG_COMPLEX_DOUBLE, NEARDAG_COMPLEX_FLOAT, NEARDAG_DOUBLE, NEARDAG_FLOAT, method_of,
    no_such_scalar,
};
use crate::status::{Result, checked_slice, entry_point, misuse, required, store_result};
use crate::types::neardag_runtime;

const MOST_ROWS: usize = 1 << 32;

/// A column-major matrix. With a grid of zeros it is all in this process. Otherwise it is dealt over the runtime's ranks as in
/// ScaLAPACK, with the rank in row `p` and column `q` of the grid being `p * grid_cols + q`; and every rank makes the same calls.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct neardag_dense {
    /// This rank's array.
    pub data: *mut c_void,
    /// The rows of the whole matrix, up to 2^32.
    pub rows: usize,
    /// The columns of the whole matrix.
    pub cols: usize,
    /// The distance between the columns of this rank's array, in values.
    pub ld: usize,
    /// The rows of the grid of ranks.
    pub grid_rows: usize,
    /// The columns of the grid of ranks.
    pub grid_cols: usize,
    /// The rows of a block: a descriptor's `MB`.
    pub block_rows: usize,
    /// The columns of a block: a descriptor's `NB`.
    pub block_cols: usize,
    /// The row of the grid that has the first block: `RSRC`.
    pub source_row: usize,
    /// The column of the grid that has the first block: `CSRC`.
    pub source_col: usize,
}

/// A factored copy of a matrix.
#[derive(Debug)]
pub struct neardag_factors(());

impl neardag_dense {
    fn is_dealt(&self) -> bool {
        (self.grid_rows, self.grid_cols) != (0, 0)
    }
}

/// The processes that take part in a call.
struct Team<'h> {
    host: &'h Host,
    /// `None` for this process alone.
    group: Option<Group<'h>>,
}

impl<'h> Team<'h> {
    fn new(host: &'h Host, is_dealt: bool) -> Result<Self> {
        Ok(Self { host, group: is_dealt.then(|| host.group()).transpose()? })
    }

    fn in_place(&self) -> InPlace<'_> {
        InPlace::new(self.group.as_ref().map_or(Home::from(&**self.host), Home::from))
    }

    fn storage(&self, of: &neardag_dense, name: &str) -> Result<Storage> {
        let size = (of.rows, of.cols);
        if of.rows.max(of.cols) > MOST_ROWS {
            return Err(misuse(format!("{name} has over {MOST_ROWS} rows or columns")));
        }
        let Some(group) = &self.group else {
            if of.is_dealt() {
                return Err(misuse(format!("{name} has a grid, but the matrix has none")));
            }
            return Ok(Storage::column_major(size, of.ld));
        };
        if of.grid_rows.checked_mul(of.grid_cols) != Some(group.size()) {
            return Err(misuse(format!(
                "{name} has a grid of {} x {}, but there are {} ranks",
                of.grid_rows,
                of.grid_cols,
                group.size()
            )));
        }
        let grid = Grid::new(of.grid_rows, of.grid_cols);
        let blocks = BlockCyclic::new(grid, (of.block_rows, of.block_cols))
            .with_source((of.source_row, of.source_col));
        Ok(Storage::block_cyclic(size, of.ld, blocks, group.rank()))
    }

    /// Checks this rank's array. If that is at fault, the other ranks are told, so that none waits for this one.
    fn checked<T: Scalar>(
        &self,
        of: Option<&neardag_dense>,
        name: &str,
        intent: Intent,
    ) -> Result<(Storage, *mut T)> {
        let own = of.ok_or_else(|| misuse(format!("{name} is NULL"))).and_then(|of| {
            let storage = self.storage(of, name)?;
            let array = of.data.cast::<T>();
            if !array.is_aligned() {
                return Err(misuse(format!("the values of {name} are not aligned")));
            }
            let array = checked_slice(array, storage.required_len::<T>()?, name)?;
            check_unlent(of.data, array.len() * size_of::<T>(), intent)?;
            Ok((storage, array.cast()))
        });
        let Some(group) = &self.group else { return own };
        let cause = own.as_ref().err().map_or("", |failure| failure.message());
        let causes = group.all_gather(cause.to_owned())?;
        match causes.iter().enumerate().find(|(_, cause)| !cause.is_empty()) {
            Some((rank, cause)) if own.is_ok() => Err(misuse(format!("on rank {rank}: {cause}"))),
            _ => own,
        }
    }

    unsafe fn input<T: Scalar>(
        &self,
        of: *const neardag_dense,
        name: &str,
    ) -> Result<Stored<'h, T>> {
        // SAFETY: F1.
        let (storage, array) = self.checked(unsafe { of.as_ref() }, name, Intent::Read)?;
        // SAFETY: F1.
        Ok(unsafe { storage.of_raw(array) }?)
    }

    unsafe fn output<T: Scalar>(
        &self,
        of: *const neardag_dense,
        name: &str,
    ) -> Result<StoredMut<'h, T>> {
        // SAFETY: F1.
        let (storage, array) = self.checked(unsafe { of.as_ref() }, name, Intent::Write)?;
        // SAFETY: F1.
        Ok(unsafe { storage.of_raw_mut(array) }?)
    }
}

/// Factors of any type.
trait Solver: Send {
    unsafe fn solve(&mut self, team: &Team<'_>, b: *const neardag_dense) -> Result;
}

impl<T: Scalar> Solver for Factors<T> {
    unsafe fn solve(&mut self, team: &Team<'_>, b: *const neardag_dense) -> Result {
        // SAFETY: F1.
        let mut b = unsafe { team.output(b, "b") }?;
        Ok(team.in_place().solve(self, &mut b)?)
    }
}

/// What a handle of factors stands for.
struct HeldFactors {
    /// The number of the runtime's handle.
    runtime: usize,
    is_dealt: bool,
    solver: Mutex<Box<dyn Solver>>,
}

static KEPT: Mutex<BTreeMap<usize, Arc<HeldFactors>>> = Mutex::new(BTreeMap::new());

const NO_FACTORS: &str = "these are no factors, or they have been freed";

/// The instance of a generic function for the type that a code names.
macro_rules! for_scalar {
    ($code:expr, $function:ident) => {
        match $code {
            NEARDAG_FLOAT => $function::<f32>,
            NEARDAG_DOUBLE => $function::<f64>,
            NEARDAG_COMPLEX_FLOAT => $function::<Complex<f32>>,
            NEARDAG_COMPLEX_DOUBLE => $function::<Complex<f64>>,
            other => return Err(no_such_scalar(other)),
        }
    };
}

unsafe fn factor<T: Scalar>(
    team: &Team<'_>,
    method: Method,
    a: &neardag_dense,
) -> Result<Box<dyn Solver>> {
    // SAFETY: F1.
    let a = unsafe { team.input::<T>(a, "a") }?;
    Ok(Box::new(team.in_place().factor(method, a)?))
}

/// Factors a copy of `a`, which is square or, for QR, tall. Cholesky reads only the lower triangle. `NEARDAG_ANY_METHOD` is LU for
/// a square matrix, and otherwise QR. As in LAPACK, and unlike in `neardag_solve`, nothing is scaled and no answer is checked: it gives
/// `NEARDAG_MATRIX` only for a pivot that is exactly zero, not finite or, in Cholesky, not positive.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_factor(
    runtime: *mut neardag_runtime,
    scalar: c_int,
    method: c_int,
    a: *const neardag_dense,
    factors: *mut *mut neardag_factors,
) -> c_int {
    let make = || {
        let factor = for_scalar!(scalar, factor);
        // SAFETY: F1.
        let a = unsafe { required(a, "a") }?;
        let usual = if a.rows == a.cols { Method::Lu } else { Method::Qr };
        let method = method_of(method)?.unwrap_or(usual);
        let host = find(runtime)?;
        // SAFETY: F1.
        let solver = Mutex::new(unsafe { factor(&Team::new(&host, a.is_dealt())?, method, a) }?);
        let kept = HeldFactors { runtime: runtime.addr(), is_dealt: a.is_dealt(), solver };
        let number = new_number();
        lock(&KEPT).insert(number, Arc::new(kept));
        Ok(std::ptr::without_provenance_mut(number))
    };
    // SAFETY: F1.
    entry_point(|| unsafe { store_result(factors, make) })
}

/// Solves `A X = B`, or for a tall matrix minimises the residual. `X` replaces the first rows of `b`, whose blocks may differ from
/// those of `a`. The factors' runtime must still exist. Threads that share factors take turns.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_solve_with(
    factors: *mut neardag_factors,
    b: *const neardag_dense,
) -> c_int {
    entry_point(|| {
        let kept = lock(&KEPT).get(&factors.addr()).cloned().ok_or_else(|| misuse(NO_FACTORS))?;
        let host = find(std::ptr::without_provenance_mut(kept.runtime))?;
        let team = Team::new(&host, kept.is_dealt)?;
        // SAFETY: F1.
        unsafe { lock(&kept.solver).solve(&team, b) }
    })
}

/// Frees factors, unless they are NULL.
#[unsafe(no_mangle)]
pub extern "C" fn neardag_free_factors(factors: *mut neardag_factors) -> c_int {
    entry_point(|| {
        let kept = remove_from(&mut lock(&KEPT), factors.addr());
        if kept.is_some() || factors.is_null() { Ok(()) } else { Err(misuse(NO_FACTORS)) }
    })
}

unsafe fn least_squares<T: Scalar>(
    team: &Team<'_>,
    [a, b, x]: [*const neardag_dense; 3],
    tolerance: Option<f64>,
) -> Result<usize> {
    // SAFETY: F1.
    let (a, b, mut x) =
        unsafe { (team.input::<T>(a, "a")?, team.input(b, "b")?, team.output(x, "x")?) };
    Ok(team.in_place().least_squares(a, b, tolerance, &mut x)?)
}

/// Gives the `x` of least norm among those that minimise the residual of `A X = B`, and the rank of `a`, which may have any shape.
/// Directions in which `a` is smaller than `tolerance` times its norm count as zero; a negative one stands for the longer side
/// times the type's epsilon. `x` must not overlap the others.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_least_squares(
    runtime: *mut neardag_runtime,
    scalar: c_int,
    a: *const neardag_dense,
    b: *const neardag_dense,
    tolerance: f64,
    x: *const neardag_dense,
    rank: *mut usize,
) -> c_int {
    let solve = || {
        let least_squares = for_scalar!(scalar, least_squares);
        // SAFETY: F1.
        let is_dealt = unsafe { required(a, "a") }?.is_dealt();
        if tolerance.is_nan() {
            return Err(misuse("the tolerance is not a number"));
        }
        let host = find(runtime)?;
        let tolerance = if tolerance < 0.0 { None } else { Some(tolerance) };
        // SAFETY: F1.
        unsafe { least_squares(&Team::new(&host, is_dealt)?, [a, b, x], tolerance) }
    };
    // SAFETY: F1.
    entry_point(|| unsafe { store_result(rank, solve) })
}
