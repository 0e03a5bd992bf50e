//! A thread's floating-point mode: its rounding, its flushing of subnormal numbers, and its traps.
//!
//! The flags that record past exceptions are no part of the mode.
//!
//! FM1. An instruction here touches only a control or status register, and a local variable of that register's size.
//! FM2. A register is given only a value that was read from it, so no reserved bit is set.

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
use std::arch::asm;

/// The processor's control registers. On x86-64 those are MXCSR and, above it, the x87 control word.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct FloatMode(pub(crate) u64);

impl FloatMode {
    /// Makes this the calling thread's mode.
    #[inline]
    pub(crate) fn apply(self) {
        if Self::current() != self {
            self.write();
        }
    }
}

#[cfg(target_arch = "x86_64")]
impl FloatMode {
    /// The bits of MXCSR that record past exceptions.
    const FLAGS: u32 = 0x3f;

    /// The calling thread's mode.
    #[inline]
    pub(crate) fn current() -> Self {
        let mut x87 = 0_u16;
        // SAFETY: FM1; the instruction only stores two bytes in `x87`.
        unsafe { asm!("fnstcw [{}]", in(reg) &raw mut x87, options(nostack, preserves_flags)) };
        Self(u64::from(x87) << 32 | u64::from(Self::mxcsr() & !Self::FLAGS))
    }

    /// Puts this mode back if the code that has just run left another. Only MXCSR is looked
    /// at, which `fesetround` and its kin change whenever they change the x87 word.
    #[inline(always)]
    pub(crate) fn restore(self) {
        // The flags are the lowest bits, so a larger difference is one in the mode.
        if Self::mxcsr() ^ self.0 as u32 > Self::FLAGS {
            self.write();
        }
    }

    #[inline(always)]
    fn mxcsr() -> u32 {
        let mut mxcsr = std::mem::MaybeUninit::uninit();
        // SAFETY: FM1; the instruction only stores four bytes, which fill `mxcsr`.
        unsafe {
            asm!("stmxcsr [{}]", in(reg) mxcsr.as_mut_ptr(), options(nostack, preserves_flags));
            mxcsr.assume_init()
        }
    }

    #[cold]
    fn write(self) {
        let mxcsr = self.0 as u32 | Self::mxcsr() & Self::FLAGS;
        let x87 = (self.0 >> 32) as u16;
        // SAFETY: FM1 and FM2. The x87's flags are cleared first, since unmasking one that is set would trap.
        unsafe {
            asm!("ldmxcsr [{}]", in(reg) &raw const mxcsr, options(nostack));
            asm!("fnclex", "fldcw [{}]", in(reg) &raw const x87, options(nostack));
        }
    }
}

#[cfg(not(target_arch = "x86_64"))]
impl FloatMode {
    /// The calling thread's mode on AArch64, and zero on processors whose mode we do not know.
    #[inline]
    pub(crate) fn current() -> Self {
        #[allow(unused_mut, reason = "other processors leave it zero")]
        let mut fpcr = 0;
        #[cfg(target_arch = "aarch64")]
        // SAFETY: FM1; the instruction only reads a register.
        unsafe {
            asm!("mrs {}, fpcr", out(reg) fpcr, options(nostack, preserves_flags));
        }
        Self(fpcr)
    }

    /// Puts this mode back if the code that has just run left another.
    #[inline(always)]
    pub(crate) fn restore(self) {
        self.apply();
    }

    #[cold]
    fn write(self) {
        #[cfg(target_arch = "aarch64")]
        // SAFETY: FM2; the value was read from this register.
        unsafe {
            asm!("msr fpcr, {}", in(reg) self.0, options(nostack));
        }
    }
}
