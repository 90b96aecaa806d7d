//! Free loopback ports that stay free until a child listens on them.

use std::net::{Ipv4Addr, TcpListener, UdpSocket};

/// A TCP port, reserved against other labs, in any process, by holding the UDP port of the same number.
pub struct Port {
    /// Its number.
    pub number: u16,
    _reservation: UdpSocket,
}

impl Port {
    /// Reserves a free port.
    pub fn reserve() -> Self {
        // Below the ephemeral range, where an outgoing connection could take the port first.
        std::iter::repeat_with(|| fastrand::u16(20_000..30_000))
            .take(1_000)
            .find_map(|number| {
                let reservation = UdpSocket::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
                TcpListener::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
                Some(Self { number, _reservation: reservation })
            })
            .expect("a free loopback port")
    }
}
