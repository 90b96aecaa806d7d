//! Opening a TCP port. As in Go, a wildcard address means IPv4 and IPv6.

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener},
};

use socket2::{Domain, Socket, Type};

const BACKLOG: i32 = 1024;

/// Listens on `address`, without blocking. On a host without IPv6, a wildcard means IPv4 alone.
pub fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let (socket, address) = if address.ip().is_unspecified() {
        open_wildcard(address.port())?
    } else {
        (Socket::new(Domain::for_address(address), Type::STREAM, None)?, address)
    };
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    Ok(socket.into())
}

fn open_wildcard(port: u16) -> io::Result<(Socket, SocketAddr)> {
    match Socket::new(Domain::IPV6, Type::STREAM, None) {
        Ok(socket) => {
            // The sysctl net.ipv6.bindv6only would otherwise decide.
            socket.set_only_v6(false)?;
            Ok((socket, (Ipv6Addr::UNSPECIFIED, port).into()))
        }
        Err(_) => Ok((Socket::new(Domain::IPV4, Type::STREAM, None)?, (Ipv4Addr::UNSPECIFIED, port).into())),
    }
}
