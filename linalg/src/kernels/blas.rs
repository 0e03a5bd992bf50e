//! Kernels from a BLAS that has been loaded, and is never unloaded.
//!
//! O1. Each pointer has the signature of the Fortran interface with 32-bit integers, with the lengths of its flags last.
//! O2. A view holds its whole matrix, and the caller has checked that the sizes fit together.
//! O3. A file that has a BLAS's name is that BLAS. Its initialiser only chooses kernels and starts threads, and its
//!     symbols are the BLAS's and LAPACK's functions of those names.

use std::ffi::c_int;
use std::mem::ManuallyDrop;
use std::sync::{Mutex, OnceLock, PoisonError};

use libloading::Library;
use num_complex::Complex;

use super::faer::Faer;
use super::options::{Diagonal, Equation, Op, Side, Triangle};
use super::routines::Routines;
use super::view::{Operand, View, ViewMut};
use crate::scalar::{Scalar, compiled_once};

type Flag<'a> = &'a u8;
type Int<'a> = &'a c_int;
#[rustfmt::skip]
type Gemm<T> = unsafe extern "C" fn(Flag, Flag, Int, Int, Int, &T, *const T, Int, *const T, Int, &T, *mut T, Int, usize, usize);
/// `herk` reads real factors, which a complex number starts with.
type Syrk<T> =
    unsafe extern "C" fn(Flag, Flag, Int, Int, &T, *const T, Int, &T, *mut T, Int, usize, usize);
type Trsm<T> = unsafe extern "C" fn(
    Flag,
    Flag,
    Flag,
    Flag,
    Int,
    Int,
    &T,
    *const T,
    Int,
    *mut T,
    Int,
    usize,
    usize,
    usize,
    usize,
);
type Potrf<T> = unsafe extern "C" fn(Flag, Int, *mut T, Int, &mut c_int, usize);

/// Makes a call of the library on this thread alone.
pub(super) type SingleThreaded = fn(&mut dyn FnMut());

/// A library's functions, under the BLAS's letter for each type.
pub(super) struct Blas {
    s: Typed<f32>,
    d: Typed<f64>,
    c: Typed<Complex<f32>>,
    z: Typed<Complex<f64>>,
}

compiled_once!(
    Blas,
    T => fn(&'static Blas) -> &'static dyn Routines<T>,
    [|blas| &blas.s, |blas| &blas.d, |blas| &blas.c, |blas| &blas.z]
);

/// A library's functions for one scalar type.
struct Typed<T> {
    gemm: Gemm<T>,
    syrk: Syrk<T>,
    trsm: Trsm<T>,
    /// LAPACK's Cholesky factorisation, which a BLAS may lack.
    potrf: Option<Potrf<T>>,
    single_threaded: SingleThreaded,
}

/// # Safety
/// `F` must be the symbol's type.
pub(super) unsafe fn symbol<F: Copy>(
    library: &ManuallyDrop<Library>,
    name: &str,
) -> Result<F, String> {
    // SAFETY: the caller's promise; the library is never unloaded.
    unsafe { library.get::<F>(name.as_bytes()) }.map(|found| *found).map_err(|e| e.to_string())
}

/// The library in `place`, which the first call loads. A failure is not remembered, since there may be more
/// room the next time.
pub(super) fn load_once(
    place: &'static OnceLock<Blas>,
    load: fn() -> Result<Blas, String>,
) -> Result<&'static Blas, String> {
    static LOADING: Mutex<()> = Mutex::new(());
    if let Some(library) = place.get() {
        return Ok(library);
    }
    let _loading = LOADING.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(library) = place.get() {
        return Ok(library);
    }
    let library = load()?;
    Ok(place.get_or_init(|| library))
}

impl Blas {
    /// Finds a library's functions, and refuses one whose integers have 64 bits.
    ///
    /// # Safety
    /// The library's symbols must be the BLAS's and LAPACK's functions of those names.
    pub(super) unsafe fn of(
        library: &ManuallyDrop<Library>,
        single_threaded: SingleThreaded,
    ) -> Result<Self, String> {
        // SAFETY: the caller's promise, and O1. With either size of integer, the probe reads within its array.
        unsafe {
            type Idamax = unsafe extern "C" fn(&[c_int; 2], *const f64, &[c_int; 2]) -> c_int;
            // As a 64-bit integer this length is negative, for which the answer is zero.
            if symbol::<Idamax>(library, "idamax_")?(&[2, -1], [1.0, 2.0].as_ptr(), &[1, 0]) != 2 {
                return Err("it is built with 64-bit integers".into());
            }
            Ok(Self {
                s: Typed::load(library, 's', single_threaded)?,
                d: Typed::load(library, 'd', single_threaded)?,
                c: Typed::load(library, 'c', single_threaded)?,
                z: Typed::load(library, 'z', single_threaded)?,
            })
        }
    }

    /// Loads the first of `files` that there is. A scope holds its threads to one, if it is of a kind that the runtime knows.
    fn open(files: &[&str]) -> Result<Self, String> {
        // SAFETY: O3; the program has named these files as a BLAS.
        let mut attempts = files.iter().map(|file| unsafe { Library::new(file) });
        let first = attempts.next().expect("there is a file to try");
        let library = first.or_else(|cause| attempts.flatten().next().ok_or(cause.to_string()))?;
        // SAFETY: O3; the library is one of `files`.
        unsafe { Self::of(&ManuallyDrop::new(library), |call| call()) }
    }

    pub(super) fn mkl() -> Result<&'static Self, String> {
        static LOADED: OnceLock<Blas> = OnceLock::new();
        load_once(&LOADED, || Self::open(&["libmkl_rt.so.3", "libmkl_rt.so.2", "libmkl_rt.so"]))
            .map_err(|cause| format!("cannot use MKL: {cause}"))
    }

    /// The library that `NEARDAG_BLAS` names, or else the system's.
    pub(super) fn named() -> Result<&'static Self, String> {
        static LOADED: OnceLock<Blas> = OnceLock::new();
        fn file() -> String {
            std::env::var("NEARDAG_BLAS")
                .ok()
                .filter(|file| !file.is_empty())
                .unwrap_or("libblas.so.3".into())
        }
        load_once(&LOADED, || Self::open(&[&file()]))
            .map_err(|cause| format!("cannot use the BLAS {}: {cause}", file()))
    }
}

impl<T: Scalar> Typed<T> {
    /// # Safety
    /// `prefix` must be the BLAS's letter for `T`.
    unsafe fn load(
        library: &ManuallyDrop<Library>,
        prefix: char,
        single_threaded: SingleThreaded,
    ) -> Result<Self, String> {
        let syrk = if T::IS_COMPLEX { "herk" } else { "syrk" };
        // SAFETY: O1.
        unsafe {
            Ok(Self {
                gemm: symbol(library, &format!("{prefix}gemm_"))?,
                syrk: symbol(library, &format!("{prefix}{syrk}_"))?,
                trsm: symbol(library, &format!("{prefix}trsm_"))?,
                potrf: symbol(library, &format!("{prefix}potrf_")).ok(),
                single_threaded,
            })
        }
    }
}

/// The rows, columns and stride of a matrix.
fn sizes<T: Copy>(view: View<'_, T>) -> [c_int; 3] {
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

fn letter(triangle: Triangle) -> u8 {
    if triangle == Triangle::Lower { b'L' } else { b'U' }
}

impl<T: Scalar> Routines<T> for Typed<T> {
    fn multiply(
        &self,
        alpha: T,
        a: Operand<'_, T>,
        b: Operand<'_, T>,
        mut c: ViewMut<'_, T>,
        written: Option<Triangle>,
    ) {
        let (rows, terms) = a.0.apply((a.1.rows, a.1.cols));
        assert!(
            rows == c.rows
                && b.0.apply((b.1.rows, b.1.cols)) == (terms, c.cols)
                && (written.is_none() || rows == c.cols)
        );
        let [m, n, ldc] = sizes(c.as_view());
        let [.., lda] = sizes(a.1);
        let [.., ldb] = sizes(b.1);
        let op_a = flag::<T>(a.0);
        let op_b = flag::<T>(b.0);
        let k = terms as c_int;
        let one = T::from_f64(1.0);
        let a = a.1.as_ptr();
        let b = b.1.as_ptr();
        let c = c.as_mut_ptr();
        // SAFETY: O1, O2.
        (self.single_threaded)(&mut || unsafe {
            if let Some(triangle) = written {
                (self.syrk)(&letter(triangle), &op_a, &n, &k, &alpha, a, &lda, &one, c, &ldc, 1, 1);
            } else {
                (self.gemm)(
                    &op_a, &op_b, &m, &n, &k, &alpha, a, &lda, b, &ldb, &one, c, &ldc, 1, 1,
                );
            }
        });
    }

    fn solve(&self, equation: Equation, a: View<'_, T>, mut b: ViewMut<'_, T>) {
        let (side, order) =
            if equation.side == Side::Left { (b'L', b.rows) } else { (b'R', b.cols) };
        assert!(a.rows == order && a.cols == order);
        let triangle = letter(equation.triangle);
        let diagonal = if equation.diagonal == Diagonal::Unit { b'U' } else { b'N' };
        let op = flag::<T>(equation.op);
        let [m, n, ldb] = sizes(b.as_view());
        let [.., lda] = sizes(a);
        let one = T::from_f64(1.0);
        let a = a.as_ptr();
        let b = b.as_mut_ptr();
        // SAFETY: O1, O2.
        (self.single_threaded)(&mut || unsafe {
            (self.trsm)(
                &side, &triangle, &op, &diagonal, &m, &n, &one, a, &lda, b, &ldb, 1, 1, 1, 1,
            )
        });
    }

    fn cholesky(&self, mut a: ViewMut<'_, T>) -> Result<(), usize> {
        let Some(potrf) = self.potrf else { return T::look_up::<Faer>().cholesky(a) };
        let [m, n, lda] = sizes(a.as_view());
        let mut info = 0;
        assert_eq!(m, n);
        // SAFETY: O1, O2.
        (self.single_threaded)(&mut || unsafe {
            potrf(&b'L', &n, a.as_mut_ptr(), &lda, &mut info, 1)
        });
        // `info` is zero for success, and otherwise the failed pivot's row from one.
        usize::try_from(info - 1).map_or(Ok(()), Err)
    }
}
