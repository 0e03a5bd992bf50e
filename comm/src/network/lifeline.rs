//! Learns soon that a peer over RDMA has died.
//!
//! RDMA says nothing when a process ends, and UCX finds out only after most of a minute. So such a rank also listens on a
//! TCP port, and each of its peers connects there. Nothing is ever accepted or sent: the kernel holds the connections, and
//! resets them as the process ends. A peer that cannot connect has only the time-out.
#![forbid(unsafe_code)]

use std::io::ErrorKind;
use std::net::{Ipv4Addr, SocketAddrV4, TcpListener, TcpStream};

use crate::links::Interface;
use crate::system;
use crate::wire::wire;

/// Where a rank listens. It has no interfaces if the rank does not.
#[derive(Clone, Default)]
pub(super) struct LifelineAddress {
    interfaces: Vec<Interface>,
    port: u32,
}
wire!(struct LifelineAddress { interfaces, port });

pub(super) fn listen() -> Option<(TcpListener, LifelineAddress)> {
    let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, 0)).ok()?;
    let port = listener.local_addr().ok()?.port().into();
    Some((listener, LifelineAddress { interfaces: system::interfaces(), port }))
}

pub(super) struct Lifeline {
    stream: TcpStream,
    is_cut: bool,
}

impl Lifeline {
    /// Starts to connect, and does not wait.
    pub(super) fn new(own: &LifelineAddress, peer: &LifelineAddress) -> Option<Self> {
        // An address that both have is a container bridge's, unless the ranks are on one host and have no other.
        let suitability = |its: &&Interface| {
            let any_own = |test: &dyn Fn(&Interface) -> bool| own.interfaces.iter().any(test);
            (
                !any_own(&|own| own.address == its.address),
                any_own(&|own| own.shares_subnet(its)),
                its.is_default,
            )
        };
        let interface = peer.interfaces.iter().max_by_key(suitability)?;
        let address = SocketAddrV4::new(interface.address.into(), peer.port as u16);
        Some(Self { stream: system::start_connecting(address).ok()?, is_cut: false })
    }

    /// Whether the connection was made, and has been reset since. One that was refused may only have met a firewall.
    pub(super) fn is_cut(&mut self) -> bool {
        let error = self.stream.take_error().ok().flatten();
        self.is_cut |= error.is_some_and(|error| error.kind() == ErrorKind::ConnectionReset);
        self.is_cut
    }
}
