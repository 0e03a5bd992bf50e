//! Kernels from the system's OpenBLAS, loaded when first needed and never unloaded.
//!
//! O1. Each pointer has the signature of OpenBLAS's Fortran interface with 32-bit integers. OpenBLAS is
//!     written in C, so that interface takes no hidden string lengths.
//! O2. `sizes` has checked that each slice holds its whole matrix, and the caller that they fit together.

mod buffers;

use std::ffi::{CStr, c_char, c_int};
use std::mem::ManuallyDrop;
use std::sync::{Mutex, OnceLock, PoisonError};

use libloading::Library;
use num_complex::Complex;

use self::buffers::{BlasThreads, Buffers};
use super::options::{Diagonal, Equation, Op, Side, Triangle};
use super::routines::Routines;
use super::view::{Operand, View, ViewMut};
use crate::scalar::{Scalar, compiled_once};

const FILE: &str = "libopenblas.so.0";
/// What `openblas_get_parallel` gives for a build on OpenMP, and for one with no threads.
const OPENMP_BUILD: c_int = 2;
const SERIAL_BUILD: c_int = 0;

type Flag<'a> = &'a u8;
type Int<'a> = &'a c_int;
#[rustfmt::skip]
type Gemm<T> = unsafe extern "C" fn(Flag, Flag, Int, Int, Int, &T, *const T, Int, *const T, Int, &T, *mut T, Int);
/// `herk` reads real factors, which a complex number starts with.
type Syrk<T> = unsafe extern "C" fn(Flag, Flag, Int, Int, &T, *const T, Int, &T, *mut T, Int);
type Trsm<T> =
    unsafe extern "C" fn(Flag, Flag, Flag, Flag, Int, Int, &T, *const T, Int, *mut T, Int);
type Potrf<T> = unsafe extern "C" fn(Flag, Int, *mut T, Int, &mut c_int);

/// The loaded library's functions, under the BLAS's letter for each type.
pub(super) struct OpenBlas {
    s: Typed<f32>,
    d: Typed<f64>,
    c: Typed<Complex<f32>>,
    z: Typed<Complex<f64>>,
}

compiled_once!(
    OpenBlas,
    T => Result<&'static dyn Routines<T>, String>,
    [Ok(&library()?.s), Ok(&library()?.d), Ok(&library()?.c), Ok(&library()?.z)]
);

/// OpenBLAS's functions for one scalar type.
struct Typed<T> {
    gemm: Gemm<T>,
    syrk: Syrk<T>,
    trsm: Trsm<T>,
    potrf: Potrf<T>,
    openmp: Option<OpenMp>,
}

/// A build on OpenMP takes its thread count from the calling thread, out of a scope's reach.
#[derive(Clone, Copy)]
struct OpenMp {
    get_threads: extern "C" fn() -> c_int,
    set_threads: extern "C" fn(c_int),
}

static LOADED: OnceLock<OpenBlas> = OnceLock::new();
/// OpenBLAS's buffers. They are mapped before the library is used, and only if the address space is
/// limited.
static BUFFERS: OnceLock<Buffers> = OnceLock::new();

/// The library, which the first call loads. A failure is not remembered, since there may be more
/// room the next time.
fn library() -> Result<&'static OpenBlas, String> {
    static LOADING: Mutex<()> = Mutex::new(());
    if let Some(library) = LOADED.get() {
        return Ok(library);
    }
    let _loading = LOADING.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(library) = LOADED.get() {
        return Ok(library);
    }
    let library = load().map_err(|cause| format!("cannot use OpenBLAS: {cause}"))?;
    Ok(LOADED.get_or_init(|| library))
}

/// Lets up to `workers` calls run at a time, as far as a limited address space allows.
pub(crate) fn make_room_for(workers: usize) {
    if let Some(buffers) = BUFFERS.get() {
        buffers.grow(workers);
    }
}

/// # Safety
/// `F` must be the symbol's type.
unsafe fn symbol<F: Copy>(library: &ManuallyDrop<Library>, name: &str) -> Result<F, String> {
    // SAFETY: the caller's promise; the library is never unloaded.
    unsafe { library.get::<F>(name.as_bytes()) }.map(|found| *found).map_err(|e| e.to_string())
}

fn is_loaded() -> bool {
    let flags = libc::RTLD_LAZY | libc::RTLD_NOLOAD;
    // SAFETY: with NOLOAD nothing is loaded, so no initialiser runs.
    unsafe { libloading::os::unix::Library::open(Some(FILE), flags) }.is_ok()
}

fn load() -> Result<OpenBlas, String> {
    let is_limited = buffers::is_memory_limited();
    let pool = if is_limited && !is_loaded() { Some(BlasThreads::check_room()?) } else { None };
    // SAFETY: OpenBLAS's initialiser only chooses kernels and starts its threads.
    let library = unsafe { Library::new(FILE) }
        .map_err(|cause| format!("{cause} (Debian's package is libopenblas0-pthread)"))?;
    let library = &ManuallyDrop::new(library);
    // SAFETY: these are the types in OpenBLAS's and OpenMP's headers, O1, and U1 of `buffers`.
    unsafe {
        let config: extern "C" fn() -> *const c_char = symbol(library, "openblas_get_config")?;
        if CStr::from_ptr(config()).to_string_lossy().contains("USE64BITINT") {
            return Err(format!("{FILE} is built with 64-bit integers"));
        }
        let parallel: extern "C" fn() -> c_int = symbol(library, "openblas_get_parallel")?;
        let openmp = match parallel() {
            SERIAL_BUILD => {
                return Err("this is a serial build, which several threads cannot safely call \
                     (Debian's package is libopenblas0-pthread)"
                    .into());
            }
            OPENMP_BUILD => Some(OpenMp {
                get_threads: symbol(library, "omp_get_max_threads")?,
                set_threads: symbol(library, "omp_set_num_threads")?,
            }),
            _ => None,
        };
        if let Some(pool) = pool {
            let team: extern "C" fn() -> c_int = symbol(library, "openblas_get_num_threads")?;
            pool.wait_for_buffers(team() as usize);
        }
        // A build that hides its buffer functions cannot be made to map buffers in advance, so only
        // the room for loading it has been checked.
        if is_limited
            && let Ok(take) = symbol(library, "blas_memory_alloc")
            && let Ok(give_back) = symbol(library, "blas_memory_free")
        {
            _ = BUFFERS.set(Buffers::new(take, give_back)?);
        }
        Ok(OpenBlas {
            s: Typed::load(library, 's', openmp)?,
            d: Typed::load(library, 'd', openmp)?,
            c: Typed::load(library, 'c', openmp)?,
            z: Typed::load(library, 'z', openmp)?,
        })
    }
}

impl<T: Scalar> Typed<T> {
    /// # Safety
    /// `prefix` must be the BLAS's letter for `T`.
    unsafe fn load(
        library: &ManuallyDrop<Library>,
        prefix: char,
        openmp: Option<OpenMp>,
    ) -> Result<Self, String> {
        // SAFETY: O1.
        unsafe {
            Ok(Self {
                gemm: symbol(library, &format!("{prefix}gemm_"))?,
                syrk: symbol(
                    library,
                    &format!("{prefix}{}_", if T::IS_COMPLEX { "herk" } else { "syrk" }),
                )?,
                trsm: symbol(library, &format!("{prefix}trsm_"))?,
                potrf: symbol(library, &format!("{prefix}potrf_"))?,
                openmp,
            })
        }
    }

    /// Makes a call on this thread alone, once there is a buffer for it.
    fn single_threaded(&self, call: impl FnOnce()) {
        let _permit = BUFFERS.get().map(Buffers::permit);
        let Some(OpenMp { get_threads, set_threads }) = self.openmp else { return call() };
        let threads = get_threads();
        set_threads(1);
        call();
        set_threads(threads);
    }
}

/// The rows, columns and stride of a matrix.
fn sizes<T: Copy>(view: View<'_, T>) -> [c_int; 3] {
    view.assert_whole();
    assert!(view.stride >= view.rows.max(1));
    [view.rows, view.cols, view.stride]
        .map(|size| size.try_into().expect("a tile has fewer than 2^31 rows and columns"))
}

/// The BLAS's letter for how an operand is used.
fn flag<T: Scalar>(op: Op) -> u8 {
    match op {
        Op::Plain => b'N',
        Op::Adjoint if T::IS_COMPLEX => b'C',
        _ => b'T',
    }
}

impl<T: Scalar> Routines<T> for Typed<T> {
    fn multiply(
        &self,
        alpha: T,
        a: Operand<'_, T>,
        b: Operand<'_, T>,
        c: ViewMut<'_, T>,
        lower: bool,
    ) {
        let (rows, terms) = a.0.apply((a.1.rows, a.1.cols));
        assert!(
            rows == c.rows
                && b.0.apply((b.1.rows, b.1.cols)) == (terms, c.cols)
                && (!lower || rows == c.cols)
        );
        let [m, n, ldc] = sizes(c.as_view());
        let [.., lda] = sizes(a.1);
        let [.., ldb] = sizes(b.1);
        let op_a = flag::<T>(a.0);
        let op_b = flag::<T>(b.0);
        let k = terms as c_int;
        let one = T::from_f64(1.0);
        let a = a.1.values.as_ptr();
        let b = b.1.values.as_ptr();
        let c = c.values.as_mut_ptr();
        // SAFETY: O1, O2.
        self.single_threaded(|| unsafe {
            if lower {
                (self.syrk)(&b'L', &op_a, &n, &k, &alpha, a, &lda, &one, c, &ldc);
            } else {
                (self.gemm)(&op_a, &op_b, &m, &n, &k, &alpha, a, &lda, b, &ldb, &one, c, &ldc);
            }
        });
    }

    fn solve(&self, equation: Equation, a: View<'_, T>, b: ViewMut<'_, T>) {
        let (side, order) =
            if equation.side == Side::Left { (b'L', b.rows) } else { (b'R', b.cols) };
        assert!(a.rows == order && a.cols == order);
        let triangle = if equation.triangle == Triangle::Lower { b'L' } else { b'U' };
        let diagonal = if equation.diagonal == Diagonal::Unit { b'U' } else { b'N' };
        let op = flag::<T>(equation.op);
        let [m, n, ldb] = sizes(b.as_view());
        let [.., lda] = sizes(a);
        let one = T::from_f64(1.0);
        let a = a.values.as_ptr();
        let b = b.values.as_mut_ptr();
        // SAFETY: O1, O2.
        self.single_threaded(|| unsafe {
            (self.trsm)(&side, &triangle, &op, &diagonal, &m, &n, &one, a, &lda, b, &ldb)
        });
    }

    fn cholesky(&self, a: ViewMut<'_, T>) -> Result<(), usize> {
        let [m, n, lda] = sizes(a.as_view());
        let mut info = 0;
        assert_eq!(m, n);
        // SAFETY: O1, O2.
        self.single_threaded(|| unsafe {
            (self.potrf)(&b'L', &n, a.values.as_mut_ptr(), &lda, &mut info)
        });
        // `info` is zero for success, and otherwise the failed pivot's row from one.
        usize::try_from(info - 1).map_or(Ok(()), Err)
    }
}
