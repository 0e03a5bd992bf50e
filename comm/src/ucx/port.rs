//! One UCX worker in a context of its own, with an endpoint for each peer that has been sent to.
//!
//! U1. The handles are valid until the port is dropped or abandoned, and one thread uses them at a
//!     time. An abandoned port has no endpoints and a null worker, which is never passed to UCX.
//! U2. UCX calls back only inside our calls, with the port's inbox, which outlives the worker and
//!     is not borrowed during any call.
//! U3. An operation's box is UCX's from the call that starts it until it is complete, and holds
//!     the memory that the operation reads or writes; or else until the worker is destroyed.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ffi::{CStr, c_void};
use std::os::fd::RawFd;
use std::ptr::{null, null_mut};
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rustc_hash::FxHashMap;

use super::Reach;
use super::api::{
    self, Api, EndpointParams, FirstField, Handle, HandlerParams, RequestParams, Segment, Status,
};
use super::context::Context;
use crate::{Cargo, Error, Rank, Tuning};

const MESSAGE_ID: u32 = 1;

/// Bytes that a peer holds until they are fetched or declined.
pub(crate) struct Offer {
    descriptor: *mut c_void,
    /// Its port's number. A worker's address could be that of one which has gone.
    port: u64,
    pub(crate) bytes: usize,
}

// SAFETY: only its own port looks behind its pointers (U1).
unsafe impl Send for Offer {}

/// What UCX has chosen for a peer's messages.
pub(crate) struct Route {
    pub(crate) transport: String,
    pub(crate) device: String,
}

pub(crate) enum PortEvent<C> {
    Eager { header: Vec<u8>, body: Vec<u8> },
    Offered { header: Vec<u8>, offer: Offer },
    Complete { peer: Rank, cargo: C, whole: bool },
    Broken(Handle, Status),
    Lost(Rank, String),
}

type Inbox<C> = RefCell<VecDeque<PortEvent<C>>>;

/// The operations that UCX has, each with its peer.
type Underway<C> = RefCell<FxHashMap<*mut Operation<C>, Rank>>;

struct Operation<C> {
    inbox: Rc<Inbox<C>>,
    underway: Rc<Underway<C>>,
    peer: Rank,
    header: Vec<u8>,
    cargo: Option<C>,
    segments: Vec<Segment>,
}

pub(crate) struct Port<C> {
    api: &'static Api,
    context: Context,
    worker: Handle,
    number: u64,
    pub(crate) descriptor: RawFd,
    endpoints: FxHashMap<Rank, Handle>,
    closing: Vec<Handle>,
    inbox: Rc<Inbox<C>>,
    underway: Rc<Underway<C>>,
}

impl<C: Cargo> Port<C> {
    pub(crate) fn open(reach: Reach<'_>, tuning: Tuning) -> Result<Self, Error> {
        let (api, (endpoints, closing, inbox, underway)) = (Api::get()?, Default::default());
        let refusal = |cause| {
            Error(format!("UCX cannot start: {cause}. {}", super::take_warnings().join(". ")))
        };
        static PORTS: AtomicU64 = AtomicU64::new(1);
        let (context, worker) = (Context::new(api, reach, tuning).map_err(refusal)?, null_mut());
        let mut port = Self {
            api,
            context,
            worker,
            number: PORTS.fetch_add(1, Relaxed),
            descriptor: -1,
            endpoints,
            closing,
            inbox,
            underway,
        };
        port.start().map(|()| port).map_err(refusal)
    }

    fn start(&mut self) -> Result<(), String> {
        let (api, mode) = (self.api, FirstField::new(api::THREAD_MODE_SERIALIZED));
        let handler = HandlerParams {
            mask: 0b1111,
            id: MESSAGE_ID,
            flags: api::AM_WHOLE_MESSAGE,
            on_message: on_message::<C>,
            argument: Rc::as_ptr(&self.inbox).cast_mut().cast(),
        };
        let (mode, handler) = ((&raw const mode).cast(), (&raw const handler).cast());
        // SAFETY: each call gets the handle that the one before made, and parameters that outlast
        // it; the handler's argument is as U2 says.
        unsafe {
            api.check((api.ucp_worker_create)(self.context.handle, mode, &mut self.worker))?;
            api.check((api.ucp_worker_set_am_recv_handler)(self.worker, handler))?;
            api.check((api.ucp_worker_get_efd)(self.worker, &mut self.descriptor))
        }
    }

    /// # Safety
    /// As for [`Context::register`].
    pub(crate) unsafe fn register(&mut self, memory: *mut [u8]) {
        // SAFETY: the caller's promise.
        unsafe { self.context.register(memory) }
    }

    /// # Safety
    /// As for [`Context::unregister`].
    pub(crate) unsafe fn unregister(&mut self, memory: *mut [u8]) {
        // SAFETY: the caller's promise.
        unsafe { self.context.unregister(memory.addr()) }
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

    /// Connects to a peer.
    ///
    /// # Safety
    /// `address` must be what [`address`](Self::address) gave in some process.
    pub(crate) unsafe fn connect(&mut self, peer: Rank, address: &[u8]) -> Result<Route, String> {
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
        let unknown = || Route { transport: "unknown".into(), device: "unknown".into() };
        Ok(self.route(endpoint).unwrap_or_else(unknown))
    }

    /// UCX 1.13 tells only in print: `lane[0]:  2:posix/memory.0 md[1] -> md[1]/posix am`.
    fn route(&self, endpoint: Handle) -> Option<Route> {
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
        let (name, device) = lane.splitn(3, ':').nth(2)?.split(' ').next()?.split_once('/')?;
        let transport = if ["posix", "sysv", "xpmem"].contains(&name) { "shm" } else { name };
        Some(Route { transport: transport.into(), device: device.rsplit_once('.')?.0.into() })
    }

    /// `rendezvous` forces a protocol. The cargo comes back here, with whether it was sent, if that
    /// is known at once; and otherwise as an event.
    pub(crate) fn send(
        &mut self,
        peer: Rank,
        header: Vec<u8>,
        cargo: Option<C>,
        rendezvous: Option<bool>,
    ) -> Option<(C, bool)> {
        let Some(&endpoint) = self.endpoints.get(&peer) else { return Some((cargo?, false)) };
        let flags = rendezvous
            .map_or(0, |forced| if forced { api::SEND_RENDEZVOUS } else { api::SEND_EAGER });
        let operation = self.begin(peer, header, cargo);
        let params = RequestParams::new(flags, on_sent::<C> as *const c_void, operation.cast());
        // SAFETY: U1 and U3.
        unsafe {
            let Operation { header, cargo, segments, .. } = &mut *operation;
            let (start, count, params) = match cargo {
                Some(cargo) if cargo.segments() > 1 => {
                    segments.extend((0..cargo.segments()).map(|i| Segment::of(cargo.segment(i))));
                    (segments.as_ptr().cast(), segments.len(), params.in_segments())
                }
                Some(cargo) => {
                    let body = cargo.segment(0);
                    (body.as_ptr(), body.len(), params.within(self.context.registration(body)))
                }
                None => (null(), 0, params),
            };
            let request = (self.api.ucp_am_send_nbx)(
                endpoint,
                MESSAGE_ID,
                header.as_ptr(),
                header.len(),
                start,
                count,
                (&raw const params).cast(),
            );
            self.started(operation, request)
        }
    }

    fn begin(&self, peer: Rank, header: Vec<u8>, cargo: Option<C>) -> *mut Operation<C> {
        let (inbox, underway) = (Rc::clone(&self.inbox), Rc::clone(&self.underway));
        let operation = Operation { inbox, underway, peer, header, cargo, segments: Vec::new() };
        let operation = Box::into_raw(Box::new(operation));
        self.underway.borrow_mut().insert(operation, peer);
        operation
    }

    /// # Safety
    /// `request` must be what UCX returned for `operation`.
    unsafe fn started(&self, operation: *mut Operation<C>, request: Handle) -> Option<(C, bool)> {
        let whole = api::at_once(request)? == api::OK;
        // SAFETY: U3; UCX does not call back for an operation that ends at once.
        Some((unsafe { end(operation) }.cargo?, whole))
    }

    /// Fetches what was offered straight into `cargo`, which must be of its size. That comes back
    /// as it does from [`send`](Self::send).
    pub(crate) fn fetch(&mut self, peer: Rank, offer: Offer, cargo: C) -> Option<(C, bool)> {
        if self.worker.is_null() {
            return Some((cargo, false));
        }
        assert!(offer.port == self.number, "an offer goes back to its own port");
        let operation = self.begin(peer, Vec::new(), Some(cargo));
        let params = RequestParams::new(0, on_fetched::<C> as *const c_void, operation.cast());
        // SAFETY: U1 and U3; an offer is used once, and UCX writes no more than the room given.
        unsafe {
            let room = (*operation).cargo.as_mut().map_or(&mut [][..], C::room);
            let params = params.within(self.context.registration(room));
            let request = (self.api.ucp_am_recv_data_nbx)(
                self.worker,
                offer.descriptor,
                room.as_mut_ptr(),
                room.len(),
                (&raw const params).cast(),
            );
            self.started(operation, request)
        }
    }

    /// Lets the sender's operation complete without its bytes.
    pub(crate) fn decline(&mut self, offer: Offer) {
        if self.worker.is_null() {
            return;
        }
        assert!(offer.port == self.number, "an offer goes back to its own port");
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
                    PortEvent::Offered { header, offer: Offer { port: self.number, ..offer } }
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

    /// Whether UCX has nothing left to send, not even a handshake of its own. If it has, the port is
    /// not quiet until that has gone.
    pub(crate) fn flush(&mut self) -> bool {
        if self.worker.is_null() {
            return true;
        }
        let params = RequestParams::new(0, null(), null_mut());
        // SAFETY: U1 and U2.
        let request =
            unsafe { (self.api.ucp_worker_flush_nbx)(self.worker, (&raw const params).cast()) };
        let is_pending = api::at_once(request).is_none();
        self.closing.extend(is_pending.then_some(request));
        !is_pending
    }

    /// Whether UCX holds no cargo, and nothing is being closed or flushed.
    pub(crate) fn is_quiet(&self) -> bool {
        self.closing.is_empty() && !self.holds(|_, _| true)
    }

    /// Whether UCX still holds a cargo that `matters`, for a peer whose endpoint has been closed.
    pub(crate) fn has_orphans(&self, matters: impl Fn(&C) -> bool) -> bool {
        self.holds(|peer, cargo| !self.endpoints.contains_key(&peer) && matters(cargo))
    }

    fn holds(&self, test: impl Fn(Rank, &C) -> bool) -> bool {
        self.underway.borrow().iter().any(|(&operation, &peer)| {
            // SAFETY: U3; the box is alive, and UCX does not run meanwhile.
            unsafe { &(*operation).cargo }.as_ref().is_some_and(|cargo| test(peer, cargo))
        })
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
    }
}

/// # Safety
/// UCX must be done with the operation (U3).
unsafe fn end<C>(operation: *mut Operation<C>) -> Box<Operation<C>> {
    // SAFETY: the caller's promise.
    let ended = unsafe { Box::from_raw(operation) };
    ended.underway.borrow_mut().remove(&operation);
    ended
}

/// # Safety
/// As for [`end`].
unsafe fn complete<C>(operation: *mut Operation<C>, whole: bool) {
    // SAFETY: the caller's promise.
    let Operation { inbox, peer, cargo, .. } = *unsafe { end(operation) };
    inbox.borrow_mut().extend(cargo.map(|cargo| PortEvent::Complete { peer, cargo, whole }));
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
    let offer = Offer { descriptor: data, port: 0, bytes };
    inbox.borrow_mut().push_back(PortEvent::Offered { header, offer });
    api::IN_PROGRESS
}
