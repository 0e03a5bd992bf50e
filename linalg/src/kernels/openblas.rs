//! Kernels from the system's OpenBLAS, loaded when first needed and never unloaded.
//!
//! O1. Each pointer has the signature of OpenBLAS's Fortran interface with 32-bit integers. It is
//!     written in C, so it takes no hidden string lengths.
//! O2. `Kernels` has checked that each slice holds a whole matrix of the sizes that go with it.

use std::ffi::{CStr, c_char, c_int};
use std::sync::OnceLock;

use libloading::Library;

use super::{Op, Product, Routines, Side};
use crate::Scalar;

const FILE: &str = "libopenblas.so.0";
/// What `openblas_get_parallel` gives for a build on OpenMP.
const OPENMP_BUILD: c_int = 2;

type Flag<'a> = &'a u8;
type Int<'a> = &'a c_int;
#[rustfmt::skip]
type Gemm<T> = unsafe extern "C" fn(Flag, Flag, Int, Int, Int, &T, *const T, Int, *const T, Int, &T, *mut T, Int);
type Syrk<T> = unsafe extern "C" fn(Flag, Flag, Int, Int, &T, *const T, Int, &T, *mut T, Int);
type Trsm<T> =
    unsafe extern "C" fn(Flag, Flag, Flag, Flag, Int, Int, &T, *const T, Int, *mut T, Int);
type Potrf<T> = unsafe extern "C" fn(Flag, Int, *mut T, Int, &mut c_int);

pub(crate) struct OpenBlas {
    pub(crate) single: Typed<f32>,
    pub(crate) double: Typed<f64>,
}

pub(crate) struct Typed<T> {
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

pub(crate) fn library() -> Result<&'static OpenBlas, String> {
    static LOADED: OnceLock<Result<OpenBlas, String>> = OnceLock::new();
    LOADED.get_or_init(load).as_ref().map_err(|cause| {
        format!("cannot use OpenBLAS (Debian's package is libopenblas0-pthread): {cause}")
    })
}

/// # Safety
/// `F` must be the symbol's type.
unsafe fn symbol<F: Copy>(library: &'static Library, name: &str) -> Result<F, String> {
    // SAFETY: the caller's promise; the library is never unloaded.
    unsafe { library.get::<F>(name.as_bytes()) }.map(|found| *found).map_err(|e| e.to_string())
}

fn load() -> Result<OpenBlas, String> {
    // SAFETY: its initialiser only chooses kernels and starts its threads.
    let library = unsafe { Library::new(FILE) }.map_err(|cause| cause.to_string())?;
    let library = &*Box::leak(Box::new(library));
    // SAFETY: these are the types in OpenBLAS's and OpenMP's headers, and O1.
    unsafe {
        let config: extern "C" fn() -> *const c_char = symbol(library, "openblas_get_config")?;
        if CStr::from_ptr(config()).to_string_lossy().contains("USE64BITINT") {
            return Err(format!("{FILE} is built with 64-bit integers"));
        }
        let parallel: extern "C" fn() -> c_int = symbol(library, "openblas_get_parallel")?;
        let openmp = match parallel() {
            OPENMP_BUILD => Some(OpenMp {
                get_threads: symbol(library, "omp_get_max_threads")?,
                set_threads: symbol(library, "omp_set_num_threads")?,
            }),
            _ => None,
        };
        Ok(OpenBlas {
            single: Typed::load(library, 's', openmp)?,
            double: Typed::load(library, 'd', openmp)?,
        })
    }
}

impl<T> Typed<T> {
    /// # Safety
    /// `prefix` must be the BLAS's letter for `T`.
    unsafe fn load(
        library: &'static Library,
        prefix: char,
        openmp: Option<OpenMp>,
    ) -> Result<Self, String> {
        // SAFETY: O1.
        unsafe {
            Ok(Self {
                gemm: symbol(library, &format!("{prefix}gemm_"))?,
                syrk: symbol(library, &format!("{prefix}syrk_"))?,
                trsm: symbol(library, &format!("{prefix}trsm_"))?,
                potrf: symbol(library, &format!("{prefix}potrf_"))?,
                openmp,
            })
        }
    }

    fn alone(&self, call: impl FnOnce()) {
        let Some(OpenMp { get_threads, set_threads }) = self.openmp else { return call() };
        let threads = get_threads();
        set_threads(1);
        call();
        set_threads(threads);
    }
}

fn ints(Product { m, n, k }: Product) -> [c_int; 3] {
    [m, n, k].map(|size| size.try_into().expect("a tile has fewer than 2^31 rows and columns"))
}

/// The flag for `op`, and the stored rows of an operand that is `rows × cols` after it.
fn stored(op: Op, rows: c_int, cols: c_int) -> (u8, c_int) {
    if op == Op::Plain { (b'N', rows) } else { (b'T', cols) }
}

impl<T: Scalar> Routines<T> for Typed<T> {
    fn gemm(&self, size: Product, a: (Op, &[T]), b: (Op, &[T]), c: &mut [T]) {
        let ([m, n, k], [alpha, beta]) = (ints(size), [-1.0, 1.0].map(T::from_f64));
        let ((op_a, lda), (op_b, ldb)) = (stored(a.0, m, k), stored(b.0, k, n));
        let (a, b, c) = (a.1.as_ptr(), b.1.as_ptr(), c.as_mut_ptr());
        // SAFETY: O1, O2.
        self.alone(|| unsafe {
            (self.gemm)(&op_a, &op_b, &m, &n, &k, &alpha, a, &lda, b, &ldb, &beta, c, &m)
        });
    }

    fn syrk(&self, size: Product, a: &[T], c: &mut [T]) {
        let ([_, n, k], [alpha, beta]) = (ints(size), [-1.0, 1.0].map(T::from_f64));
        let (a, c) = (a.as_ptr(), c.as_mut_ptr());
        // SAFETY: O1, O2.
        self.alone(|| unsafe { (self.syrk)(&b'L', &b'N', &n, &k, &alpha, a, &n, &beta, c, &n) });
    }

    fn trsm(&self, side: Side, size: Product, (op, l): (Op, &[T]), b: &mut [T]) {
        let ([m, n, k], one) = (ints(size), T::from_f64(1.0));
        let (side, (op, _)) = (if side == Side::Left { b'L' } else { b'R' }, stored(op, k, k));
        let (l, b) = (l.as_ptr(), b.as_mut_ptr());
        // SAFETY: O1, O2.
        self.alone(|| unsafe { (self.trsm)(&side, &b'L', &op, &b'N', &m, &n, &one, l, &k, b, &m) });
    }

    fn potrf(&self, order: usize, a: &mut [T]) -> Result<(), usize> {
        let ([n, ..], mut info) = (ints(Product { m: order, n: order, k: order }), 0);
        // SAFETY: O1, O2.
        self.alone(|| unsafe { (self.potrf)(&b'L', &n, a.as_mut_ptr(), &n, &mut info) });
        usize::try_from(info - 1).map_or(Ok(()), Err)
    }
}
