//! Chooses a set of kernels, and sends each call to the member that suits it.
#![forbid(unsafe_code)]

use std::fmt;

use super::blas::Blas;
use super::device::{DeviceLibrary, OnDevice};
use super::faer::Faer;
use super::openblas;
use super::options::{Backend, Equation, Op, Side, Triangle};
use super::packed::{NARROW, Packed, Packing};
use super::routines::Routines;
use super::view::{Operand, View, ViewMut};
use crate::{Error, Scalar};

/// Packing pays from this size of tile.
const PACKS_FROM_TILE: usize = 48;

/// A chosen set of kernels for the type `T`.
#[derive(Clone, Copy)]
pub struct Kernels<T: Scalar> {
    pub(super) name: &'static str,
    pub(super) library: &'static dyn Routines<T>,
    /// Our own products and solves, which go before the library's where they pay.
    pub(super) packing: Option<&'static dyn Packing<T>>,
    /// How work goes to the devices, if it does.
    pub(crate) device: Option<OnDevice>,
}

impl<T: Scalar> Kernels<T> {
    /// Chooses kernels for tiles of `tile` rows and columns.
    ///
    /// # Errors
    /// If a BLAS is asked for and cannot be loaded.
    pub fn new(backend: Backend, tile: usize) -> Result<Self, Error> {
        let faer = Self {
            name: Backend::Faer.name(),
            library: T::look_up::<Faer>(),
            packing: None,
            device: None,
        };
        let blas = match backend {
            Backend::Auto if tile >= PACKS_FROM_TILE => {
                return Ok(Self { name: "packed", packing: Some(T::look_up::<Packed>()), ..faer });
            }
            Backend::Auto | Backend::Faer => return Ok(faer),
            Backend::OpenBlas => openblas::library(),
            Backend::Mkl => Blas::mkl(),
            Backend::Blas => Blas::named(),
        };
        let library = T::look_up::<Blas>()(blas.map_err(Error::Backend)?);
        Ok(Self { name: backend.name(), library, ..faer })
    }

    /// Whose kernels these are: a [`Backend`]'s name, or `packed` for our own products and
    /// solves, with faer's for the rest.
    pub fn name(self) -> &'static str {
        self.name
    }

    pub(crate) fn uses_openblas(self) -> bool {
        self.name == Backend::OpenBlas.name()
    }

    /// Whether the kernels are those of a library that has been loaded.
    pub(crate) fn uses_a_blas(self) -> bool {
        self.packing.is_none() && self.name != Backend::Faer.name()
    }

    /// The devices, if they take more than products.
    pub(crate) fn cuda(self) -> Option<OnDevice> {
        self.device.filter(|device| device.library == DeviceLibrary::Cuda)
    }

    pub(crate) fn packing(self) -> Option<&'static dyn Packing<T>> {
        self.packing
    }

    /// `c -= a b`, with the library.
    pub(crate) fn subtract(self, a: Operand<'_, T>, b: Operand<'_, T>, c: ViewMut<'_, T>) {
        self.library.multiply(T::from_f64(-1.0), a, b, c, None);
    }

    /// `c -= a aᴴ` in the lower triangle, with the library.
    pub(crate) fn subtract_square(self, a: View<'_, T>, c: ViewMut<'_, T>) {
        self.library.multiply(
            T::from_f64(-1.0),
            (Op::Plain, a),
            (Op::Adjoint, a),
            c,
            Some(Triangle::Lower),
        );
    }

    /// Solves an equation with a triangle of `a`. The solution replaces `b`.
    pub(crate) fn solve(self, equation: Equation, a: View<'_, T>, mut b: ViewMut<'_, T>) {
        let order = if equation.side == Side::Left { b.rows } else { b.cols };
        let suits_packing = b.rows.min(b.cols) >= NARROW && (a.rows, a.cols) == (order, order);
        let is_solved = suits_packing
            && self.packing.is_some_and(|packing| packing.try_solve(equation, a, &mut b));
        if !is_solved {
            self.library.solve(equation, a, b);
        }
    }

    /// Factors the lower triangle of `a` as `L Lᴴ`. An error has the row of the first pivot that is
    /// not positive and finite.
    pub(crate) fn cholesky(self, a: ViewMut<'_, T>) -> Result<(), usize> {
        self.triangles().cholesky(self, Triangle::Lower, a)
    }
}

impl<T: Scalar> fmt::Debug for Kernels<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Kernels").field(&self.name).finish()
    }
}
