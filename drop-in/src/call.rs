//! Reads a call's arguments. Whatever the standard routine would refuse gives `None`, so that the next library reports it.

use std::ffi::c_int;

use neardag_linalg::{Diagonal, Op, Side, Triangle};

use crate::descriptor::Descriptor;
use crate::routine::{Interface, Pointer, Routine, Type};

/// Where a matrix's entries are in its array.
#[derive(Clone, Copy)]
pub(crate) enum ArrayLayout {
    Leading(usize),
    Described(Descriptor),
}

#[derive(Clone, Copy)]
pub(crate) struct Matrix {
    pub(crate) array: Pointer,
    pub(crate) size: (usize, usize),
    pub(crate) place: ArrayLayout,
}

/// A routine's arguments. Those that it does not have stay as [`Call::new`] sets them.
pub(crate) struct Call {
    pub(crate) routine: Routine,
    pub(crate) side: Side,
    pub(crate) triangle: Triangle,
    pub(crate) diagonal: Diagonal,
    /// The operations on the first and the second matrix.
    pub(crate) ops: [Op; 2],
    pub(crate) alpha: Pointer,
    pub(crate) beta: Pointer,
    /// In the order of the arguments, so the last is written.
    pub(crate) matrices: [Option<Matrix>; 3],
    pub(crate) pivots: *mut c_int,
    /// The work array of `getri`, and the lengths of that and of any array of integers.
    pub(crate) work: (Pointer, [c_int; 2]),
    pub(crate) info: *mut c_int,
}

/// The arguments that have not been read yet. A1 holds for them.
struct Reader<'a> {
    interface: Interface,
    rest: std::slice::Iter<'a, Pointer>,
}

impl Reader<'_> {
    fn pointer(&mut self) -> Option<Pointer> {
        self.rest.next().copied()
    }

    fn integer(&mut self) -> Option<c_int> {
        // SAFETY: A1.
        unsafe { self.pointer()?.cast::<c_int>().as_ref().copied() }
    }

    fn size(&mut self) -> Option<usize> {
        self.integer()?.try_into().ok()
    }

    /// The choice that a flag's first letter makes.
    fn flag<T: Copy>(&mut self, choices: &[(u8, T)]) -> Option<T> {
        // SAFETY: A1.
        let letter = unsafe { self.pointer()?.cast::<u8>().as_ref() }?.to_ascii_uppercase();
        choices.iter().find(|choice| choice.0 == letter).map(|choice| choice.1)
    }

    fn op(&mut self) -> Option<Op> {
        self.flag(&[(b'N', Op::Plain), (b'T', Op::Transposed), (b'C', Op::Adjoint)])
    }

    fn triangle(&mut self) -> Option<Triangle> {
        self.flag(&[(b'L', Triangle::Lower), (b'U', Triangle::Upper)])
    }

    /// A matrix that has `rows` and `cols` once `op` has been applied.
    fn matrix(&mut self, op: Op, rows: usize, cols: usize) -> Option<Matrix> {
        let size = if op == Op::Plain { (rows, cols) } else { (cols, rows) };
        let array = self.pointer()?;
        let place = match self.interface {
            Interface::Lapack => {
                ArrayLayout::Leading(self.size().filter(|&leading| leading >= size.0.max(1))?)
            }
            Interface::Scalapack => {
                let start = (self.size()?.checked_sub(1)?, self.size()?.checked_sub(1)?);
                // SAFETY: A1.
                ArrayLayout::Described(unsafe {
                    Descriptor::read(self.pointer()?.cast(), start, size)
                }?)
            }
        };
        Some(Matrix { array, size, place })
    }
}

impl Call {
    fn new(routine: Routine) -> Self {
        let none = std::ptr::null_mut();
        Self {
            routine,
            side: Side::Left,
            triangle: Triangle::Lower,
            diagonal: Diagonal::Stored,
            ops: [Op::Plain; 2],
            alpha: none,
            beta: none,
            matrices: [None; 3],
            pivots: none.cast(),
            work: (none, [0; 2]),
            info: none.cast(),
        }
    }

    /// # Safety
    /// A1 must hold for the arguments.
    pub(crate) unsafe fn read(
        interface: Interface,
        routine: Routine,
        of_type: Type,
        arguments: &[Pointer],
    ) -> Option<Self> {
        let mut call = Self::new(routine);
        let reader = &mut Reader { interface, rest: arguments.iter() };
        match routine {
            Routine::Gemm => call.read_product(reader)?,
            Routine::Syrk | Routine::Herk => call.read_rank_update(reader, of_type)?,
            Routine::Trsm | Routine::Trmm => call.read_triangular(reader)?,
            _ => call.read_lapack(reader)?,
        }
        Some(call)
    }

    fn read_product(&mut self, reader: &mut Reader<'_>) -> Option<()> {
        self.ops = [reader.op()?, reader.op()?];
        let [m, n, k] = [reader.size()?, reader.size()?, reader.size()?];
        self.alpha = reader.pointer()?;
        let [a, b] = [reader.matrix(self.ops[0], m, k)?, reader.matrix(self.ops[1], k, n)?];
        self.beta = reader.pointer()?;
        self.matrices = [a, b, reader.matrix(Op::Plain, m, n)?].map(Some);
        Some(())
    }

    fn read_rank_update(&mut self, reader: &mut Reader<'_>, of_type: Type) -> Option<()> {
        self.triangle = reader.triangle()?;
        let refused = if self.routine == Routine::Herk { Op::Transposed } else { Op::Adjoint };
        self.ops[0] = reader.op().filter(|&op| op != refused || !of_type.is_complex())?;
        let [n, k] = [reader.size()?, reader.size()?];
        self.alpha = reader.pointer()?;
        self.matrices[0] = Some(reader.matrix(self.ops[0], n, k)?);
        self.beta = reader.pointer()?;
        self.matrices[1] = Some(reader.matrix(Op::Plain, n, n)?);
        Some(())
    }

    fn read_triangular(&mut self, reader: &mut Reader<'_>) -> Option<()> {
        self.side = reader.flag(&[(b'L', Side::Left), (b'R', Side::Right)])?;
        self.triangle = reader.triangle()?;
        self.ops[0] = reader.op()?;
        self.diagonal = reader.flag(&[(b'N', Diagonal::Stored), (b'U', Diagonal::Unit)])?;
        let [m, n] = [reader.size()?, reader.size()?];
        self.alpha = reader.pointer()?;
        let order = if self.side == Side::Left { m } else { n };
        self.matrices[0] = Some(reader.matrix(Op::Plain, order, order)?);
        self.matrices[1] = Some(reader.matrix(Op::Plain, m, n)?);
        Some(())
    }

    /// LAPACK's routines all take some of one list of arguments, in one order.
    fn read_lapack(&mut self, reader: &mut Reader<'_>) -> Option<()> {
        use Routine::{Gesv, Getrf, Getri, Getrs, Posv, Potrs};
        let routine = self.routine;
        let has_pivots = matches!(routine, Getrf | Getrs | Gesv | Getri);
        if routine == Getrs {
            self.ops[0] = reader.op()?;
        } else if !has_pivots {
            self.triangle = reader.triangle()?;
        }
        let rows = reader.size()?;
        let cols = if routine == Getrf { reader.size()? } else { rows };
        let sides = if matches!(routine, Potrs | Posv | Getrs | Gesv) {
            Some(reader.size()?)
        } else {
            None
        };
        self.matrices[0] = Some(reader.matrix(Op::Plain, rows, cols)?);
        if has_pivots {
            self.pivots = reader.pointer()?.cast();
        }
        if let Some(sides) = sides {
            self.matrices[1] = Some(reader.matrix(Op::Plain, rows, sides)?);
        }
        if routine == Getri {
            self.work = (reader.pointer()?, [reader.integer()?, 0]);
            if reader.interface == Interface::Scalapack {
                reader.pointer()?;
                self.work.1[1] = reader.integer()?;
            }
        }
        self.info = reader.pointer()?.cast();
        Some(())
    }

    pub(crate) fn matrices(&self) -> impl Iterator<Item = Matrix> {
        self.matrices.into_iter().flatten()
    }

    /// The least of the sizes that decide whether the call gains. A solve that factors gains with any number of right-hand sides.
    pub(crate) fn order(&self) -> usize {
        let counted = if matches!(self.routine, Routine::Posv | Routine::Gesv) {
            1
        } else {
            self.matrices.len()
        };
        self.matrices()
            .take(counted)
            .map(|matrix| matrix.size.0.min(matrix.size.1))
            .min()
            .unwrap_or(0)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.matrices().any(|matrix| matrix.size.0 == 0 || matrix.size.1 == 0)
    }
}
