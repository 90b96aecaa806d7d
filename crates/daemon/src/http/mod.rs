//! A daemon's HTTP and HTTPS ports: probes, metrics, and whatever routes the binary adds.

mod connections;
mod limits;
mod listen;
mod probes;
mod server;

pub use self::listen::listen;
pub use self::probes::{Readiness, routes};
pub use self::server::{BindError, Peer, Server, Tls};
