//! PMI through a launcher's own client library, as Cray's and Slurm's have.
//!
//! Z1. The signatures here are those of `pmi2.h`. The library copies the strings that it is given, and writes no more
//!     than it is told that there is room for.

use std::ffi::{CStr, CString, c_char, c_int};

use super::store::{Connection, Store};
use crate::system::{self, functions};
use crate::{Error, Rank};

/// `PMI2_MAX_VALLEN`.
const LONGEST_VALUE: usize = 1024;

functions!(Api {
    fn PMI2_Init(*mut c_int, *mut c_int, *mut c_int, *mut c_int) -> c_int;
    fn PMI2_Finalize() -> c_int;
    fn PMI2_KVS_Put(*const c_char, *const c_char) -> c_int;
    fn PMI2_KVS_Fence() -> c_int;
    fn PMI2_KVS_Get(*const c_char, c_int, *const c_char, *mut c_char, c_int, *mut c_int) -> c_int;
});

fn check(action: &'static str, status: c_int) -> Result<(), Error> {
    if status == 0 {
        return Ok(());
    }
    Err(Error::Pmi { action, cause: format!("its library gives the error {status}") })
}

pub(super) fn connect(name: &str) -> Result<Connection, Error> {
    // SAFETY: the library's initialiser is sound, and Z1.
    let api = unsafe { system::load(name.as_ref()).and_then(|library| Api::find(library)) };
    let api = api.map_err(|cause| Error::PmiUnavailable { cause: cause.to_string() })?;
    let [mut is_spawned, mut size, mut rank, mut application] = [0; 4];
    // SAFETY: Z1.
    check("start", unsafe {
        (api.PMI2_Init)(&mut is_spawned, &mut size, &mut rank, &mut application)
    })?;
    Ok(Connection { store: Box::new(api), rank: rank as Rank, size: size as u32, socket: None })
}

impl Store for Api {
    fn put(&mut self, key: &str, value: &str) -> Result<(), Error> {
        let [key, value] = [key, value].map(|text| CString::new(text).unwrap_or_default());
        // SAFETY: Z1.
        check("take our address", unsafe { (self.PMI2_KVS_Put)(key.as_ptr(), value.as_ptr()) })
    }

    fn barrier(&mut self) -> Result<(), Error> {
        // SAFETY: Z1.
        check("gather the ranks", unsafe { (self.PMI2_KVS_Fence)() })
    }

    fn get(&mut self, rank: Rank, key: &str) -> Result<String, Error> {
        let key = CString::new(key).unwrap_or_default();
        let mut value = [0_u8; LONGEST_VALUE + 1];
        let mut len = 0;
        let own_job = std::ptr::null();
        let room = value.as_mut_ptr().cast();
        // SAFETY: Z1.
        check("get a rank's address", unsafe {
            (self.PMI2_KVS_Get)(
                own_job,
                rank as c_int,
                key.as_ptr(),
                room,
                LONGEST_VALUE as c_int,
                &mut len,
            )
        })?;
        Ok(CStr::from_bytes_until_nul(&value).unwrap_or_default().to_string_lossy().into_owned())
    }

    fn leave(&mut self) {
        // SAFETY: Z1.
        unsafe { (self.PMI2_Finalize)() };
    }
}
