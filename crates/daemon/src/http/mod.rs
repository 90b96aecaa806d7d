//! The daemon's plain HTTP port: probes, metrics, and whatever routes the binary adds.

mod limits;
mod probes;
mod server;

pub use self::probes::{Readiness, routes};
pub use self::server::{BindError, Server};
