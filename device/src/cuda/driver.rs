//! Starts NVIDIA's driver, lists its devices, and turns its codes into errors.

use std::ffi::{CStr, c_char, c_int};
use std::marker::PhantomData;
use std::ptr::{null, null_mut};
use std::sync::OnceLock;

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};

use crate::backend::{Description, Error, ProcessorKind};
use crate::pci;

/// Turns the code of a call that was to do `what` into a result.
pub(super) fn check(code: CUresult, what: &str) -> Result<(), Error> {
    match code {
        CUresult::CUDA_SUCCESS => Ok(()),
        CUresult::CUDA_ERROR_OUT_OF_MEMORY => Err(Error::OutOfMemory),
        _ => Err(Error::Driver(format!("CUDA cannot {what}: {}", describe_code(code)))),
    }
}

fn describe_code(code: CUresult) -> String {
    let mut text = null();
    // SAFETY: G5; the driver sets the pointer to a string that lasts for ever, or to null.
    unsafe {
        sys::cuGetErrorString(code, &mut text);
        if text.is_null() {
            return format!("{code:?}");
        }
        format!("{} ({code:?})", CStr::from_ptr(text).to_string_lossy())
    }
}

fn start() -> Result<(), Error> {
    // SAFETY: G5; `cuInit` is called only if the driver is there.
    let code = unsafe { if sys::is_culib_present() { Some(sys::cuInit(0)) } else { None } };
    let cause = match code {
        None => "libcuda.so.1 was not found; install NVIDIA's driver",
        Some(CUresult::CUDA_ERROR_STUB_LIBRARY) => {
            "the libcuda.so that was found is NVIDIA's stub, which is only for linking; install \
             NVIDIA's driver, and keep the stub's folder out of LD_LIBRARY_PATH"
        }
        Some(CUresult::CUDA_ERROR_NO_DEVICE) => {
            "NVIDIA's driver finds no GPU; see nvidia-smi and CUDA_VISIBLE_DEVICES"
        }
        Some(code) => return check(code, "start"),
    };
    Err(Error::Driver(format!("there is no CUDA device: {cause}")))
}

/// A device that the driver has listed.
#[derive(Clone, Debug)]
pub(super) struct Listed {
    pub(super) device: sys::CUdevice,
    pub(super) description: Description,
    /// The compute capability, as 90 for 9.0.
    pub(super) capability: c_int,
}

/// Every device, in the driver's order. No context is made.
pub(super) fn list() -> Result<&'static [Listed], Error> {
    static LISTED: OnceLock<Result<Vec<Listed>, Error>> = OnceLock::new();
    let list = || {
        start()?;
        let mut count = 0;
        // SAFETY: G5; the driver has started.
        check(unsafe { sys::cuDeviceGetCount(&mut count) }, "count its devices")?;
        (0..count).map(describe).collect()
    };
    LISTED.get_or_init(list).as_deref().map_err(Error::clone)
}

/// The text that `write` leaves in a buffer, whose size it is told.
fn text(write: impl FnOnce(*mut c_char, c_int) -> CUresult) -> Result<String, Error> {
    let mut buffer = [0_u8; 256];
    check(write(buffer.as_mut_ptr().cast(), buffer.len() as c_int - 1), "describe a device")?;
    Ok(CStr::from_bytes_until_nul(&buffer).unwrap_or_default().to_string_lossy().into_owned())
}

fn describe(ordinal: c_int) -> Result<Listed, Error> {
    let what = "describe a device";
    let mut device = 0;
    let mut memory_bytes = 0;
    let mut major = 0;
    let mut minor = 0;
    // SAFETY: G5; the driver has started, and each call writes no more than it is given room for.
    let (name, slot) = unsafe {
        check(sys::cuDeviceGet(&mut device, ordinal), what)?;
        check(sys::cuDeviceTotalMem_v2(&mut memory_bytes, device), what)?;
        for (value, attribute) in [
            (&mut major, Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR),
            (&mut minor, Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
        ] {
            check(sys::cuDeviceGetAttribute(value, attribute, device), what)?;
        }
        (
            text(|buffer, room| sys::cuDeviceGetName(buffer, room, device))?,
            text(|buffer, room| sys::cuDeviceGetPCIBusId(buffer, room, device)),
        )
    };
    let mut description = Description::new(name, memory_bytes as u64);
    description.os_zone = slot.ok().as_deref().and_then(pci::os_zone);
    description.kind = ProcessorKind::Gpu;
    description.family = Some("cuda");
    description.network_memory = Some("cuda");
    Ok(Listed { device, description, capability: major * 10 + minor })
}

/// A device's primary context, which a program's own calls of CUDA's runtime share (G1).
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Context {
    pub(super) raw: sys::CUcontext,
    pub(super) device: sys::CUdevice,
}

// SAFETY: the driver lets any thread use a context, and this one is never released (G1).
unsafe impl Send for Context {}
// SAFETY: G1; the context is never released, and the driver lets several threads use it at once.
unsafe impl Sync for Context {}

/// While this lives, a context is current in place of whichever the thread had.
pub(super) struct Entered(PhantomData<*const ()>);

impl Context {
    pub(super) fn retain(device: sys::CUdevice) -> Result<Self, Error> {
        let mut raw = null_mut();
        // SAFETY: G5; the driver has listed the device.
        check(unsafe { sys::cuDevicePrimaryCtxRetain(&mut raw, device) }, "open its device")?;
        Ok(Self { raw, device })
    }

    /// Makes the context current on a thread of the runtime's own.
    pub(super) fn make_current(self) -> Result<(), Error> {
        // SAFETY: G1.
        check(unsafe { sys::cuCtxSetCurrent(self.raw) }, "select its device")
    }

    /// Makes the context current for a while, on a thread that may be the program's.
    pub(super) fn enter(self) -> Result<Entered, Error> {
        // SAFETY: G1.
        check(unsafe { sys::cuCtxPushCurrent_v2(self.raw) }, "select its device")?;
        Ok(Entered(PhantomData))
    }

    /// Lets copies from `peer` go straight over the link between the two, if there is one. Without
    /// that the driver takes them through the host. This context must be current.
    pub(super) fn link_to(self, peer: Self) {
        let mut is_possible = 0;
        // SAFETY: G1. A refusal, such as for a link that is on already, changes nothing.
        unsafe {
            sys::cuDeviceCanAccessPeer(&mut is_possible, self.device, peer.device);
            if is_possible != 0 {
                sys::cuCtxEnablePeerAccess(peer.raw, 0);
            }
        }
    }
}

impl Drop for Entered {
    fn drop(&mut self) {
        // SAFETY: G1; this thread has pushed a context.
        unsafe { sys::cuCtxPopCurrent_v2(&mut null_mut()) };
    }
}
