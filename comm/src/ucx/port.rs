//! One UCX context and its worker, with an endpoint for each peer that has been sent to.
//!
//! U1. The handles are valid until the port is dropped or abandoned, and one thread uses them at a
//!     time. An abandoned port has no endpoints and a null worker, which is never passed to UCX.
//! U2. UCX calls back only inside our calls, with the port's inbox, which outlives the worker and
//!     is not borrowed during any call.
//! U3. An operation's box is UCX's from the call that starts it until it is complete, and holds
//!     the memory that the operation reads or writes; or else until the worker is destroyed.

use std::cell::RefCell;
use std::collections::{HashMap, VecDeque};
use std::ffi::{CStr, c_void};
use std::os::fd::RawFd;
use std::ptr::{null, null_mut};
use std::rc::Rc;

use super::api::{
    self, Api, EndpointParams, FirstField, Handle, HandlerParams, RequestParams, Status,
};
use crate::{Cargo, Error, Rank};

const MESSAGE_ID: u32 = 1;

/// Whether a port's peers share this process's host and namespaces.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Reach {
    Near,
    Far,
}

/// Bytes that a peer holds until they are fetched or declined.
pub(crate) struct Offer {
    descriptor: *mut c_void,
    worker: Handle,
    pub(crate) bytes: usize,
}

pub(crate) enum PortEvent<C> {
    Eager { header: Vec<u8>, body: Vec<u8> },
    Offered { header: Vec<u8>, offer: Offer },
    Complete { cargo: Option<C>, whole: bool },
    Broken(Handle, Status),
    Lost(Rank, String),
}

type Inbox<C> = RefCell<VecDeque<PortEvent<C>>>;

/// The operations that UCX has, each with its peer.
type Underway<C> = RefCell<HashMap<*mut Operation<C>, Rank>>;

struct Operation<C> {
    inbox: Rc<Inbox<C>>,
    underway: Rc<Underway<C>>,
    header: Vec<u8>,
    cargo: Option<C>,
}

pub(crate) struct Port<C> {
    api: &'static Api,
    context: Handle,
    worker: Handle,
    pub(crate) descriptor: RawFd,
    endpoints: HashMap<Rank, Handle>,
    closing: Vec<Handle>,
    inbox: Rc<Inbox<C>>,
    underway: Rc<Underway<C>>,
}

/// The settings that we change, each unless the user has set one of its variables.
fn settings(
    reach: Reach,
    version: (u32, u32),
) -> Vec<(&'static CStr, &'static CStr, &'static [&'static str])> {
    let mut settings = match reach {
        // Without this, asking for failure detection moves peers on one host to TCP.
        Reach::Near => vec![(
            c"MM_ERROR_HANDLING",
            c"y",
            &["MM_ERROR_HANDLING", "POSIX_ERROR_HANDLING", "SYSV_ERROR_HANDLING"][..],
        )],
        // Shared memory would be chosen between namespaces too, where its wake-ups do not arrive.
        Reach::Far => vec![(c"TLS", c"^sm", &["TLS"][..])],
    };
    if version >= (1, 22) && reach == Reach::Far {
        settings.push((c"TCP_TX_SEG_SIZE", c"256k", &["TCP_TX_SEG_SIZE", "TCP_RX_SEG_SIZE"]));
        settings.push((c"TCP_RX_SEG_SIZE", c"256k", &["TCP_TX_SEG_SIZE", "TCP_RX_SEG_SIZE"]));
    }
    settings.retain(|(.., variables)| {
        variables.iter().all(|name| std::env::var_os(format!("UCX_{name}")).is_none())
    });
    settings
}

impl<C: Cargo> Port<C> {
    pub(crate) fn open(reach: Reach) -> Result<Self, Error> {
        let (api, (endpoints, closing, inbox)) = (Api::get()?, Default::default());
        let mut port = Self {
            api,
            context: null_mut(),
            worker: null_mut(),
            descriptor: -1,
            endpoints,
            closing,
            inbox,
            underway: Rc::default(),
        };
        let refusal = |cause| {
            Error(format!("UCX cannot start: {cause}. {}", super::take_warnings().join(". ")))
        };
        port.start(reach).map(|()| port).map_err(refusal)
    }

    fn start(&mut self, reach: Reach) -> Result<(), String> {
        let (api, mut config) = (self.api, null_mut());
        let features = FirstField::new(api::FEATURE_AM | api::FEATURE_WAKEUP);
        let mode = FirstField::new(api::THREAD_MODE_SERIALIZED);
        let argument = Rc::as_ptr(&self.inbox).cast_mut().cast();
        let handler = HandlerParams {
            mask: 0b1111,
            id: MESSAGE_ID,
            flags: api::AM_WHOLE_MESSAGE,
            on_message: on_message::<C>,
            argument,
        };
        // SAFETY: each call gets the handle that the one before made, and parameters that outlast
        // it; the handler's argument is as U2 says.
        unsafe {
            api.check((api.ucp_config_read)(null(), null(), &mut config))?;
            for (key, value, _) in settings(reach, api.version()) {
                (api.ucp_config_modify)(config, key.as_ptr(), value.as_ptr());
            }
            let started = (api.ucp_init_version)(
                1,
                13,
                (&raw const features).cast(),
                config,
                &mut self.context,
            );
            (api.ucp_config_release)(config);
            api.check(started)?;
            api.check((api.ucp_worker_create)(
                self.context,
                (&raw const mode).cast(),
                &mut self.worker,
            ))?;
            api.check((api.ucp_worker_set_am_recv_handler)(
                self.worker,
                (&raw const handler).cast(),
            ))?;
            api.check((api.ucp_worker_get_efd)(self.worker, &mut self.descriptor))
        }
    }

    pub(crate) fn address(&self) -> Result<Vec<u8>, Error> {
        let (mut start, mut bytes) = (null_mut(), 0);
        // SAFETY: U1; the address is copied before it is released.
        unsafe {
            self.api
                .check((self.api.ucp_worker_get_address)(self.worker, &mut start, &mut bytes))
                .map_err(Error)?;
            let address = std::slice::from_raw_parts(start, bytes).to_vec();
            (self.api.ucp_worker_release_address)(self.worker, start);
            Ok(address)
        }
    }

    /// Connects to a peer, and returns the name of the transport for its messages.
    ///
    /// # Safety
    /// `address` must be what [`address`](Self::address) gave in some process.
    pub(crate) unsafe fn connect(&mut self, peer: Rank, address: &[u8]) -> Result<String, String> {
        if self.worker.is_null() {
            return Err("UCX was given up after the loss of another rank".into());
        }
        let params = EndpointParams {
            mask: 0b111,
            address: address.as_ptr(),
            error_mode: api::ERROR_MODE_PEER,
            on_error: on_error::<C>,
            argument: Rc::as_ptr(&self.inbox).cast_mut().cast(),
            rest: [0; 8],
        };
        let mut endpoint = null_mut();
        // SAFETY: U1, U2, and the caller's promise.
        self.api.check(unsafe {
            (self.api.ucp_ep_create)(self.worker, (&raw const params).cast(), &mut endpoint)
        })?;
        self.endpoints.insert(peer, endpoint);
        Ok(self.transport(endpoint).unwrap_or_else(|| "unknown".into()))
    }

    /// UCX 1.13 tells only in print: `lane[0]:  2:posix/memory.0 md[1] -> md[1]/posix am`.
    fn transport(&self, endpoint: Handle) -> Option<String> {
        let mut text = vec![0_u8; 1 << 14];
        // SAFETY: U1; the stream writes within `text`, and is closed before that is read.
        unsafe {
            let stream =
                libc::fmemopen(text.as_mut_ptr().cast(), text.len() - 1, c"w".as_ptr()).as_mut()?;
            (self.api.ucp_ep_print_info)(endpoint, stream);
            libc::fclose(stream);
        }
        let text = CStr::from_bytes_until_nul(&text).ok()?.to_string_lossy();
        let lane = text
            .lines()
            .find(|line| line.contains("lane[") && line.split(' ').any(|word| word == "am"))?;
        let name = lane.split(':').nth(2)?.split('/').next()?;
        Some(if ["posix", "sysv", "xpmem"].contains(&name) { "shm" } else { name }.into())
    }

    /// `rendezvous` forces a protocol. Without an endpoint, the send fails at once.
    pub(crate) fn send(
        &mut self,
        peer: Rank,
        header: Vec<u8>,
        cargo: Option<C>,
        rendezvous: Option<bool>,
    ) {
        let Some(&endpoint) = self.endpoints.get(&peer) else {
            return self.inbox.borrow_mut().push_back(PortEvent::Complete { cargo, whole: false });
        };
        let flags = rendezvous
            .map_or(0, |forced| if forced { api::SEND_RENDEZVOUS } else { api::SEND_EAGER });
        let operation = self.begin(peer, header, cargo);
        let params = RequestParams::new(flags, on_sent::<C> as *const c_void, operation.cast());
        // SAFETY: U1 and U3.
        unsafe {
            let (header, body) =
                (&(*operation).header, (*operation).cargo.as_ref().map_or(&[][..], C::bytes));
            let (api, params) = (self.api, (&raw const params).cast());
            let request = (api.ucp_am_send_nbx)(
                endpoint,
                MESSAGE_ID,
                header.as_ptr(),
                header.len(),
                body.as_ptr(),
                body.len(),
                params,
            );
            api::at_once(request).inspect(|&status| complete(operation, status == api::OK));
        }
    }

    fn begin(&self, peer: Rank, header: Vec<u8>, cargo: Option<C>) -> *mut Operation<C> {
        let (inbox, underway) = (Rc::clone(&self.inbox), Rc::clone(&self.underway));
        let operation = Box::into_raw(Box::new(Operation { inbox, underway, header, cargo }));
        self.underway.borrow_mut().insert(operation, peer);
        operation
    }

    /// Fetches what was offered straight into `cargo`, which must be of its size.
    pub(crate) fn fetch(&mut self, peer: Rank, offer: Offer, cargo: C) {
        if self.worker.is_null() {
            let failed = PortEvent::Complete { cargo: Some(cargo), whole: false };
            return self.inbox.borrow_mut().push_back(failed);
        }
        assert!(offer.worker == self.worker, "an offer goes back to its own port");
        let operation = self.begin(peer, Vec::new(), Some(cargo));
        let params = RequestParams::new(0, on_fetched::<C> as *const c_void, operation.cast());
        // SAFETY: U1 and U3; an offer is used once, and UCX writes no more than the room given.
        unsafe {
            let (room, params) = (
                (*operation).cargo.as_mut().map_or(&mut [][..], C::room),
                (&raw const params).cast(),
            );
            let request = (self.api.ucp_am_recv_data_nbx)(
                self.worker,
                offer.descriptor,
                room.as_mut_ptr(),
                room.len(),
                params,
            );
            api::at_once(request).inspect(|&status| complete(operation, status == api::OK));
        }
    }

    /// Lets the sender's operation complete without its bytes.
    pub(crate) fn decline(&mut self, offer: Offer) {
        if self.worker.is_null() {
            return;
        }
        assert!(offer.worker == self.worker, "an offer goes back to its own port");
        // SAFETY: U1; an offer is used once.
        unsafe { (self.api.ucp_am_data_release)(self.worker, offer.descriptor) };
    }

    /// Returns whether anything happened.
    pub(crate) fn progress(&mut self) -> bool {
        let api = self.api;
        // SAFETY: U1 and U2; a request is freed once, when it is complete.
        unsafe {
            self.closing.retain(|&request| {
                let pending = (api.ucp_request_check_status)(request) == api::IN_PROGRESS;
                (!pending).then(|| (api.ucp_request_free)(request)).is_none()
            });
            !self.worker.is_null() && (api.ucp_worker_progress)(self.worker) > 0
        }
    }

    /// The next event, which is never `Broken`.
    pub(crate) fn next_event(&mut self) -> Option<PortEvent<C>> {
        loop {
            let event = self.inbox.borrow_mut().pop_front()?;
            return Some(match event {
                PortEvent::Offered { header, offer } => {
                    PortEvent::Offered { header, offer: Offer { worker: self.worker, ..offer } }
                }
                PortEvent::Broken(endpoint, status) => {
                    let Some((&peer, _)) = self.endpoints.iter().find(|(_, own)| **own == endpoint)
                    else {
                        continue;
                    };
                    PortEvent::Lost(peer, self.api.check(status).err().unwrap_or_default())
                }
                other => other,
            });
        }
    }

    /// Whether the descriptor will become readable at the next event, so that it is safe to sleep.
    pub(crate) fn arm(&mut self) -> bool {
        // SAFETY: U1.
        self.inbox.borrow().is_empty()
            && (self.worker.is_null()
                || unsafe { (self.api.ucp_worker_arm)(self.worker) } == api::OK)
    }

    /// Closes an endpoint: after delivering what has been sent, or else failing it by `force`.
    pub(crate) fn close(&mut self, peer: Rank, force: bool) {
        let Some(endpoint) = self.endpoints.remove(&peer) else { return };
        let params =
            RequestParams::new(if force { api::CLOSE_FORCE } else { 0 }, null(), null_mut());
        // SAFETY: U1 and U2; the endpoint is not used again.
        let request = unsafe { (self.api.ucp_ep_close_nbx)(endpoint, (&raw const params).cast()) };
        self.closing.extend(api::at_once(request).is_none().then_some(request));
    }

    /// Whether no operation is under way, and no endpoint is closing.
    pub(crate) fn is_quiet(&self) -> bool {
        self.underway.borrow().is_empty() && self.closing.is_empty()
    }

    /// Whether UCX still holds a cargo for a peer whose endpoint has been closed.
    pub(crate) fn has_orphans(&self) -> bool {
        // SAFETY: U3; the box is alive, and UCX does not run meanwhile.
        let has_cargo = |operation: *mut Operation<C>| unsafe { (*operation).cargo.is_some() };
        let underway = self.underway.borrow();
        underway
            .iter()
            .any(|(&operation, peer)| !self.endpoints.contains_key(peer) && has_cargo(operation))
    }
}

impl<C> Port<C> {
    /// Destroys the worker, and fails every operation. Returns the peers that it was connected to.
    pub(crate) fn abandon(&mut self) -> Vec<Rank> {
        let worker = std::mem::replace(&mut self.worker, null_mut());
        self.descriptor = -1;
        // SAFETY: U1; nothing is used again. What has not completed by then never will (U3).
        unsafe {
            self.closing.drain(..).for_each(|request| (self.api.ucp_request_free)(request));
            if !worker.is_null() {
                (self.api.ucp_worker_destroy)(worker);
            }
            for operation in self.underway.take().into_keys() {
                complete(operation, false);
            }
        }
        self.endpoints.drain().map(|(peer, _)| peer).collect()
    }
}

impl<C> Drop for Port<C> {
    fn drop(&mut self) {
        self.abandon();
        // SAFETY: U1; nothing is used again. The inbox is dropped after this (U2).
        unsafe {
            if !self.context.is_null() {
                (self.api.ucp_cleanup)(self.context);
            }
        }
    }
}

/// # Safety
/// UCX must be done with the operation (U3).
unsafe fn complete<C>(operation: *mut Operation<C>, whole: bool) {
    // SAFETY: the caller's promise.
    let Operation { inbox, underway, cargo, .. } = *unsafe { Box::from_raw(operation) };
    underway.borrow_mut().remove(&operation);
    inbox.borrow_mut().push_back(PortEvent::Complete { cargo, whole });
}

unsafe extern "C" fn on_sent<C>(request: Handle, status: Status, operation: *mut c_void) {
    // SAFETY: U3; UCX calls this once, and the request is then ours to free.
    unsafe {
        complete::<C>(operation.cast(), status == api::OK);
        _ = Api::get().map(|api| (api.ucp_request_free)(request));
    }
}

unsafe extern "C" fn on_fetched<C>(
    request: Handle,
    status: Status,
    _: usize,
    operation: *mut c_void,
) {
    // SAFETY: as there.
    unsafe { on_sent::<C>(request, status, operation) }
}

unsafe extern "C" fn on_error<C>(inbox: *mut c_void, endpoint: Handle, status: Status) {
    // SAFETY: U2.
    unsafe { &*inbox.cast::<Inbox<C>>() }
        .borrow_mut()
        .push_back(PortEvent::Broken(endpoint, status));
}

unsafe extern "C" fn on_message<C>(
    inbox: *mut c_void,
    header: *const u8,
    header_bytes: usize,
    data: *mut c_void,
    bytes: usize,
    attributes: *const u64,
) -> Status {
    let copy = |start: *const u8, len| {
        if len == 0 {
            Vec::new()
        } else {
            // SAFETY: UCX's own lengths hold for its pointers during the call, unless they are zero.
            unsafe { std::slice::from_raw_parts(start, len) }.to_vec()
        }
    };
    // SAFETY: U2, and the attributes are the first field of what UCX points to.
    let (inbox, attributes) = unsafe { (&*inbox.cast::<Inbox<C>>(), *attributes) };
    let header = copy(header, header_bytes);
    if attributes & api::RECEIVED_RENDEZVOUS == 0 {
        inbox.borrow_mut().push_back(PortEvent::Eager { header, body: copy(data.cast(), bytes) });
        return api::OK;
    }
    let offer = Offer { descriptor: data, worker: null_mut(), bytes };
    inbox.borrow_mut().push_back(PortEvent::Offered { header, offer });
    api::IN_PROGRESS
}
