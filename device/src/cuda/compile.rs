//! Compiles CUDA C++ with NVRTC.

use std::ffi::{CStr, CString, c_char, c_int};
use std::ptr::{null, null_mut};

use cudarc::nvrtc::sys::{self, nvrtcProgram, nvrtcResult};

use crate::backend::Error;

fn check(code: nvrtcResult) -> Result<(), Error> {
    if code == nvrtcResult::NVRTC_SUCCESS {
        return Ok(());
    }
    Err(Error::Driver(format!("NVRTC has failed: {code:?}")))
}

struct Program(nvrtcProgram);

impl Program {
    /// One of the program's outputs, by the calls that give its size and its bytes.
    fn output(
        &self,
        size: unsafe fn(nvrtcProgram, *mut usize) -> nvrtcResult,
        get: unsafe fn(nvrtcProgram, *mut c_char) -> nvrtcResult,
    ) -> Result<Vec<u8>, Error> {
        let mut len = 0;
        // SAFETY: G5 and G6; the program is live, and the second call writes as many bytes as the first has said.
        unsafe {
            check(size(self.0, &mut len))?;
            let mut bytes = vec![0; len];
            check(get(self.0, bytes.as_mut_ptr().cast()))?;
            Ok(bytes)
        }
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        // SAFETY: G6; the program is not used again.
        unsafe { sys::nvrtcDestroyProgram(&mut self.0) };
    }
}

/// The newest architecture that NVRTC knows and a device of this `capability` can run.
fn architecture(capability: c_int) -> Result<c_int, Error> {
    let mut count = 0;
    // SAFETY: G5; the second call writes as many numbers as the first has said.
    let known = unsafe {
        check(sys::nvrtcGetNumSupportedArchs(&mut count))?;
        let mut known = vec![0; count as usize];
        check(sys::nvrtcGetSupportedArchs(known.as_mut_ptr()))?;
        known
    };
    known.into_iter().filter(|&known| known <= capability).max().ok_or_else(|| {
        let major = capability / 10;
        let minor = capability % 10;
        Error::Driver(format!(
            "this NVRTC is too new for a GPU of compute capability {major}.{minor}; install an older one"
        ))
    })
}

/// What the driver can load for a device of this `capability`. That is machine code if NVRTC knows the
/// device, since a driver refuses the PTX of a newer NVRTC; and otherwise PTX, with a zero at its end.
pub(super) fn compile(source: &CStr, capability: c_int) -> Result<Vec<u8>, Error> {
    // SAFETY: G5; NVRTC's initialisers are sound.
    if !unsafe { sys::is_culib_present() } {
        let cause = "libnvrtc was not found, which compiles CUDA source; install it (pip has \
            nvidia-cuda-nvrtc, and nvidia-cuda-nvrtc-cu12 for CUDA 12), and name its folder in LD_LIBRARY_PATH";
        return Err(Error::Driver(cause.into()));
    }
    let architecture = architecture(capability)?;
    let is_known = architecture == capability;
    let target = if is_known { "sm" } else { "compute" };
    let option = CString::new(format!("--gpu-architecture={target}_{architecture}"));
    let option = option.expect("the option has no zero byte");
    let options = [option.as_ptr(), c"--std=c++17".as_ptr()];
    let mut raw = null_mut();
    // SAFETY: G5; the strings end in zeros, and outlast the call.
    check(unsafe {
        sys::nvrtcCreateProgram(&mut raw, source.as_ptr(), c"kernel.cu".as_ptr(), 0, null(), null())
    })?;
    let program = Program(raw);
    // SAFETY: G5 and G6; the program is live, and the options outlast the call.
    let code = unsafe { sys::nvrtcCompileProgram(raw, options.len() as c_int, options.as_ptr()) };
    if code != nvrtcResult::NVRTC_SUCCESS {
        let log = program.output(sys::nvrtcGetProgramLogSize, sys::nvrtcGetProgramLog)?;
        let log = String::from_utf8_lossy(&log);
        return Err(Error::Build(format!("{}{code:?}", log.trim_end_matches('\0'))));
    }
    if is_known {
        program.output(sys::nvrtcGetCUBINSize, sys::nvrtcGetCUBIN)
    } else {
        program.output(sys::nvrtcGetPTXSize, sys::nvrtcGetPTX)
    }
}
