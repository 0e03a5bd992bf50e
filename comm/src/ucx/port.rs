//! One UCX worker in a context of its own, with an endpoint for each peer that has been sent to.
//!
//! U1. The handles are valid until the port is dropped or abandoned, and one thread uses them at a
//!     time. An abandoned port has no endpoints and a null worker, which is never passed to UCX.
//! U2. UCX calls back only inside our calls, with the port's inbox, which outlives the worker and
//!     is not borrowed during any call.
//! U3. An operation's box is UCX's from the call that starts it until it is complete, and holds
//!     the memory that the operation reads or writes; or else until the worker is destroyed.
//! U4. The pointers and lengths that UCX gives a callback are valid during that call.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ffi::c_void;
use std::os::fd::RawFd;
use std::ptr::{null, null_mut};
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::Reach;
use super::api::{
    self, Api, EndpointParams, FirstField, Handle, HandlerParams, RequestParams, Segment, Status,
};
use super::config;
use super::context::Context;
use crate::wire::Wire;
use crate::{Error, Rank, TransferBuffer, Tuning, system};

const MESSAGE_ID: u32 = 1;

/// Bytes that a peer holds until they are fetched or declined.
pub(crate) struct Offer {
    descriptor: *mut c_void,
    /// The number of the offer's port. A worker's address could be that of one which has gone.
    port: u64,
    pub(crate) bytes: usize,
}

// SAFETY: only an offer's own port looks behind its pointer (U1).
unsafe impl Send for Offer {}

/// What UCX has chosen for a peer's messages.
pub(crate) struct Route {
    pub(crate) transport: String,
    pub(crate) device: String,
}

/// Which of UCX's protocols a message goes by.
#[derive(Clone, Copy)]
pub(crate) enum SendMode {
    Eager,
    Rendezvous,
    /// UCX chooses by the message's size.
    Auto,
}

/// What closing an endpoint does with the messages that have not left.
#[derive(Clone, Copy)]
pub(crate) enum CloseMode {
    /// The messages are delivered first.
    Flush,
    /// The messages fail.
    Force,
}

/// A buffer whose operation has ended at once.
pub(crate) struct Completed<B> {
    pub(crate) buffer: B,
    /// Whether all the bytes were transferred.
    pub(crate) whole: bool,
}

/// A header that has come. That of a batch needs no allocation.
pub(crate) type HeaderBytes = SmallVec<[u8; 24]>;

pub(crate) enum PortEvent<B> {
    /// A message has come with its body.
    Eager { header: HeaderBytes, body: Vec<u8> },
    /// A message has come, whose body waits at its sender.
    Offered { header: HeaderBytes, offer: Offer },
    /// A send or a fetch has ended.
    Complete { peer: Rank, buffer: B, whole: bool },
    /// An endpoint has failed. Only the inbox holds this; [`Port::next_event`] makes it `Lost`.
    Broken(Handle, Status),
    /// The connection to a peer has failed, for this cause.
    Lost(Rank, String),
}

/// Where UCX's callbacks leave their events.
type Inbox<B> = RefCell<VecDeque<PortEvent<B>>>;

/// The operations that UCX has, each with its peer.
type Underway<B> = RefCell<FxHashMap<*mut PendingTransfer<B>, Rank>>;

/// A send or a fetch, with all the memory that UCX may touch for it (U3).
struct PendingTransfer<B> {
    inbox: Rc<Inbox<B>>,
    underway: Rc<Underway<B>>,
    peer: Rank,
    header: Vec<u8>,
    buffer: Option<B>,
    segments: Vec<Segment>,
}

pub(crate) struct Port<B> {
    api: &'static Api,
    context: Context,
    worker: Handle,
    /// Unique among the ports that this process has ever opened.
    number: u64,
    /// Becomes readable at the next event, once the port is [armed](Self::arm).
    pub(crate) descriptor: RawFd,
    endpoints: FxHashMap<Rank, Handle>,
    /// The requests of the closes and flushes that have not ended.
    closing: Vec<Handle>,
    inbox: Rc<Inbox<B>>,
    underway: Rc<Underway<B>>,
    /// The box of the last operation that ended at once, as most do.
    spare: Option<Box<PendingTransfer<B>>>,
}

impl<B: TransferBuffer> Port<B> {
    pub(crate) fn open(reach: Reach<'_>, tuning: Tuning) -> Result<Self, Error> {
        static PORTS: AtomicU64 = AtomicU64::new(1);
        let api = Api::get()?;
        let refusal = |cause: String| {
            let warnings = super::take_warnings();
            match super::shortage::shortage_at_start(&cause) {
                Some(shortage) => Error::UcxShortage { shortage },
                None => Error::UcxStart { cause, warnings },
            }
        };
        let has_rdma = !super::rdma_devices().is_empty();
        let is_set = |name: &str| super::setting(name).is_some();
        let settings = config::settings(reach, api.version(), tuning, has_rdma, is_set);
        let mut port = Self {
            api,
            context: Context::new(api, settings).map_err(refusal)?,
            worker: null_mut(),
            number: PORTS.fetch_add(1, Relaxed),
            descriptor: -1,
            endpoints: FxHashMap::default(),
            closing: Vec::new(),
            inbox: Rc::default(),
            underway: Rc::default(),
            spare: None,
        };
        let locked =
            if has_rdma && reach == Reach::Far { port.context.check_locking() } else { Ok(()) };
        match locked.and_then(|()| port.start()) {
            Ok(()) => Ok(port),
            Err(cause) => {
                // Whatever UCX logs while it cleans up belongs among the error's warnings.
                drop(port);
                Err(refusal(cause))
            }
        }
    }

    /// Makes the worker, and has it deliver messages to the inbox.
    fn start(&mut self) -> Result<(), String> {
        let api = self.api;
        let mode = FirstField::new(api::THREAD_MODE_SERIALIZED);
        let handler = HandlerParams {
            mask: api::HANDLER_FIELDS,
            id: MESSAGE_ID,
            flags: api::AM_WHOLE_MESSAGE,
            on_message: on_message::<B>,
            argument: Rc::as_ptr(&self.inbox).cast_mut().cast(),
        };
        let mode = (&raw const mode).cast();
        let handler = (&raw const handler).cast();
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

    /// Whether UCX can send and receive the type of memory that it has this name for.
    pub(crate) fn knows_memory(&self, memory_type: &str) -> bool {
        self.context.knows_memory(memory_type)
    }

    /// The major and the minor number of UCX's version.
    pub(crate) fn version(&self) -> (u32, u32) {
        self.api.version()
    }

    /// The bytes with which other processes [`connect`](Self::connect) to this port.
    pub(crate) fn address(&self) -> Result<Vec<u8>, Error> {
        let mut start = null_mut();
        let mut bytes = 0;
        // SAFETY: U1; the address is copied before it is released.
        unsafe {
            self.api
                .check((self.api.ucp_worker_get_address)(self.worker, &mut start, &mut bytes))
                .map_err(|cause| Error::UcxAddress { cause })?;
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
            mask: api::ENDPOINT_FIELDS,
            address: address.as_ptr(),
            error_mode: api::ERROR_MODE_PEER,
            on_error: on_error::<B>,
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

    /// The transport and device that UCX has chosen for an endpoint's messages. UCX 1.13 tells them
    /// only in print: `lane[0]:  2:posix/memory.0 md[1] -> md[1]/posix am`.
    fn route(&self, endpoint: Handle) -> Option<Route> {
        // SAFETY: U1, and the stream is open.
        let text = system::printed(1 << 14, |stream| unsafe {
            (self.api.ucp_ep_print_info)(endpoint, stream)
        });
        let lane = text
            .lines()
            .find(|line| line.contains("lane[") && line.split(' ').any(|word| word == "am"))?;
        let (name, device) = lane.splitn(3, ':').nth(2)?.split(' ').next()?.split_once('/')?;
        let transport = if ["posix", "sysv", "xpmem"].contains(&name) { "shm" } else { name };
        Some(Route { transport: transport.into(), device: device.rsplit_once('.')?.0.into() })
    }

    /// Sends a message with the body in `buffer`. The buffer comes back here if the send ends at
    /// once, and otherwise as an event.
    pub(crate) fn send(
        &mut self,
        peer: Rank,
        header: &impl Wire,
        buffer: Option<B>,
        mode: SendMode,
    ) -> Option<Completed<B>> {
        let Some(&endpoint) = self.endpoints.get(&peer) else {
            return Some(Completed { buffer: buffer?, whole: false });
        };
        let flags = match mode {
            SendMode::Eager => api::SEND_EAGER,
            SendMode::Rendezvous => api::SEND_RENDEZVOUS,
            SendMode::Auto => 0,
        };
        let operation = self.begin(peer, buffer);
        let params = RequestParams::new(flags, on_sent::<B> as *const c_void, operation.cast());
        // SAFETY: U1 and U3.
        unsafe {
            let PendingTransfer { header: header_bytes, buffer, segments, .. } = &mut *operation;
            header.put(header_bytes);
            let (start, count, params) = match buffer {
                Some(buffer) if buffer.segments() > 1 => {
                    segments.extend((0..buffer.segments()).map(|i| Segment::of(buffer.segment(i))));
                    (segments.as_ptr().cast(), segments.len(), params.in_segments())
                }
                Some(buffer) => match buffer.on_device() {
                    // UCX tells the type of memory by its address.
                    Some(range) => (range.start.as_ptr().cast_const(), range.bytes, params),
                    None => {
                        let body = buffer.segment(0);
                        (body.as_ptr(), body.len(), params.within(self.context.registration(body)))
                    }
                },
                None => (null(), 0, params),
            };
            let request = (self.api.ucp_am_send_nbx)(
                endpoint,
                MESSAGE_ID,
                header_bytes.as_ptr(),
                header_bytes.len(),
                start,
                count,
                (&raw const params).cast(),
            );
            self.started(peer, operation, request)
        }
    }

    /// Gives the box, with an empty header, of an operation that is about to be given to UCX.
    fn begin(&mut self, peer: Rank, buffer: Option<B>) -> *mut PendingTransfer<B> {
        let mut operation = self.spare.take().unwrap_or_else(|| {
            Box::new(PendingTransfer {
                inbox: Rc::clone(&self.inbox),
                underway: Rc::clone(&self.underway),
                peer,
                header: Vec::new(),
                buffer: None,
                segments: Vec::new(),
            })
        });
        operation.peer = peer;
        operation.header.clear();
        operation.buffer = buffer;
        operation.segments.clear();
        Box::into_raw(operation)
    }

    /// Lists an operation as under way; or, if UCX has finished it at once, gives its buffer back.
    ///
    /// # Safety
    /// `request` must be what UCX returned for `operation`, whose peer this is.
    unsafe fn started(
        &mut self,
        peer: Rank,
        operation: *mut PendingTransfer<B>,
        request: Handle,
    ) -> Option<Completed<B>> {
        let Some(status) = api::at_once(request) else {
            self.underway.borrow_mut().insert(operation, peer);
            return None;
        };
        // SAFETY: U3; UCX does not call back for an operation that ends at once.
        let ended = self.spare.insert(unsafe { Box::from_raw(operation) });
        Some(Completed { buffer: ended.buffer.take()?, whole: status == api::OK })
    }

    /// Fetches what was offered straight into `buffer`, which must be of the offer's size. The buffer
    /// comes back as it does from [`send`](Self::send).
    pub(crate) fn fetch(&mut self, peer: Rank, offer: Offer, buffer: B) -> Option<Completed<B>> {
        if self.worker.is_null() {
            return Some(Completed { buffer, whole: false });
        }
        assert!(offer.port == self.number, "an offer goes back to its own port");
        let operation = self.begin(peer, Some(buffer));
        let params = RequestParams::new(0, on_fetched::<B> as *const c_void, operation.cast());
        // SAFETY: U1 and U3; an offer is used once, and UCX writes no more than the room given.
        unsafe {
            let buffer =
                (*operation).buffer.as_mut().expect("the operation has just been given it");
            let (start, bytes, params) = match buffer.on_device() {
                Some(range) => (range.start.as_ptr(), range.bytes, params),
                None => {
                    let room = buffer.room();
                    (room.as_mut_ptr(), room.len(), params.within(self.context.registration(room)))
                }
            };
            let request = (self.api.ucp_am_recv_data_nbx)(
                self.worker,
                offer.descriptor,
                start,
                bytes,
                (&raw const params).cast(),
            );
            self.started(peer, operation, request)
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

    /// Lets UCX run, and returns whether anything happened.
    pub(crate) fn progress(&mut self) -> bool {
        let api = self.api;
        // SAFETY: U1 and U2; a request is freed once, when it is complete.
        unsafe {
            self.closing.retain(|&request| {
                let pending = (api.ucp_request_check_status)(request) == api::IN_PROGRESS;
                if !pending {
                    (api.ucp_request_free)(request);
                }
                pending
            });
            !self.worker.is_null() && (api.ucp_worker_progress)(self.worker) > 0
        }
    }

    /// The next event, which is never `Broken`.
    pub(crate) fn next_event(&mut self) -> Option<PortEvent<B>> {
        loop {
            let event = self.inbox.borrow_mut().pop_front()?;
            match event {
                // The callback that made the offer does not know its port.
                PortEvent::Offered { header, offer } => {
                    let offer = Offer { port: self.number, ..offer };
                    return Some(PortEvent::Offered { header, offer });
                }
                PortEvent::Broken(endpoint, status) => {
                    // An endpoint that has been closed since it broke is no news.
                    if let Some((&peer, _)) =
                        self.endpoints.iter().find(|(_, own)| **own == endpoint)
                    {
                        let cause = self.api.check(status).err().unwrap_or_default();
                        return Some(PortEvent::Lost(peer, cause));
                    }
                }
                other => return Some(other),
            }
        }
    }

    /// Asks for the descriptor to become readable at the next event. Returns whether it will, so that
    /// it is safe to sleep.
    pub(crate) fn arm(&mut self) -> bool {
        // SAFETY: U1.
        self.inbox.borrow().is_empty()
            && (self.worker.is_null()
                || unsafe { (self.api.ucp_worker_arm)(self.worker) } == api::OK)
    }

    /// Closes the endpoint for `peer`, if there is one.
    pub(crate) fn close(&mut self, peer: Rank, mode: CloseMode) {
        let Some(endpoint) = self.endpoints.remove(&peer) else { return };
        let flags = match mode {
            CloseMode::Flush => 0,
            CloseMode::Force => api::CLOSE_FORCE,
        };
        let params = RequestParams::new(flags, null(), null_mut());
        // SAFETY: U1 and U2; the endpoint is not used again.
        let request = unsafe { (self.api.ucp_ep_close_nbx)(endpoint, (&raw const params).cast()) };
        if api::at_once(request).is_none() {
            self.closing.push(request);
        }
    }

    /// Starts a flush, and returns whether UCX has nothing left to send, not even a handshake of its
    /// own. If something is left, the port is not quiet until the flush has ended.
    pub(crate) fn flush(&mut self) -> bool {
        if self.worker.is_null() {
            return true;
        }
        let params = RequestParams::new(0, null(), null_mut());
        // SAFETY: U1 and U2.
        let request =
            unsafe { (self.api.ucp_worker_flush_nbx)(self.worker, (&raw const params).cast()) };
        let is_pending = api::at_once(request).is_none();
        if is_pending {
            self.closing.push(request);
        }
        !is_pending
    }

    /// Whether UCX holds no buffer, and nothing is being closed or flushed.
    pub(crate) fn is_quiet(&self) -> bool {
        self.closing.is_empty() && !self.holds(|_, _| true)
    }

    /// Whether UCX still holds a buffer that `matters`, for a peer whose endpoint has been closed.
    pub(crate) fn has_orphans(&self, matters: impl Fn(&B) -> bool) -> bool {
        self.holds(|peer, buffer| !self.endpoints.contains_key(&peer) && matters(buffer))
    }

    /// Whether UCX holds a buffer that passes `test`, which is also given the buffer's peer.
    fn holds(&self, test: impl Fn(Rank, &B) -> bool) -> bool {
        let underway = self.underway.borrow();
        !underway.is_empty()
            && underway.iter().any(|(&operation, &peer)| {
                // SAFETY: U3; the box is alive, and UCX does not run meanwhile.
                unsafe { &(*operation).buffer }.as_ref().is_some_and(|buffer| test(peer, buffer))
            })
    }
}

impl<B> Port<B> {
    /// Destroys the worker, and fails every operation. Returns the peers that it was connected to.
    pub(crate) fn abandon(&mut self) -> Vec<Rank> {
        let worker = std::mem::replace(&mut self.worker, null_mut());
        self.descriptor = -1;
        // SAFETY: U1; nothing is used again. What has not completed by then never will (U3).
        unsafe {
            for request in self.closing.drain(..) {
                (self.api.ucp_request_free)(request);
            }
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

impl<B> Drop for Port<B> {
    fn drop(&mut self) {
        self.abandon();
    }
}

/// Takes an operation's box back from UCX, and reports its buffer, if it has one, as an event.
///
/// # Safety
/// UCX must be done with the operation (U3).
unsafe fn complete<B>(operation: *mut PendingTransfer<B>, whole: bool) {
    // SAFETY: the caller's promise.
    let PendingTransfer { inbox, underway, peer, buffer, .. } =
        *unsafe { Box::from_raw(operation) };
    underway.borrow_mut().remove(&operation);
    if let Some(buffer) = buffer {
        inbox.borrow_mut().push_back(PortEvent::Complete { peer, buffer, whole });
    }
}

unsafe extern "C" fn on_sent<B>(request: Handle, status: Status, operation: *mut c_void) {
    // SAFETY: U3; UCX calls this once, and the request is then ours to free.
    unsafe {
        complete::<B>(operation.cast(), status == api::OK);
        if let Ok(api) = Api::get() {
            (api.ucp_request_free)(request);
        }
    }
}

unsafe extern "C" fn on_fetched<B>(
    request: Handle,
    status: Status,
    _: usize,
    operation: *mut c_void,
) {
    // SAFETY: U2 and U3; UCX calls this function on the terms of `on_sent`.
    unsafe { on_sent::<B>(request, status, operation) }
}

unsafe extern "C" fn on_error<B>(inbox: *mut c_void, endpoint: Handle, status: Status) {
    // SAFETY: U2.
    unsafe { &*inbox.cast::<Inbox<B>>() }
        .borrow_mut()
        .push_back(PortEvent::Broken(endpoint, status));
}

unsafe extern "C" fn on_message<B>(
    inbox: *mut c_void,
    header: *const u8,
    header_bytes: usize,
    data: *mut c_void,
    bytes: usize,
    attributes: *const u64,
) -> Status {
    let view = |start: *const u8, len| {
        if len == 0 {
            &[][..]
        } else {
            // SAFETY: U4; the length is not zero, so the pointer is to that many bytes.
            unsafe { std::slice::from_raw_parts(start, len) }
        }
    };
    // SAFETY: U4; the attributes are the first field of what UCX points to.
    let attributes = unsafe { *attributes };
    // SAFETY: U2.
    let inbox = unsafe { &*inbox.cast::<Inbox<B>>() };
    let header = HeaderBytes::from_slice(view(header, header_bytes));
    if attributes & api::RECEIVED_RENDEZVOUS == 0 {
        let body = view(data.cast(), bytes).to_vec();
        inbox.borrow_mut().push_back(PortEvent::Eager { header, body });
        return api::OK;
    }
    let offer = Offer { descriptor: data, port: 0, bytes };
    inbox.borrow_mut().push_back(PortEvent::Offered { header, offer });
    // This status keeps the descriptor alive until the offer is fetched or declined.
    api::IN_PROGRESS
}
