//! koordlet at its sockets and files. These tests need no root.

mod failures;
mod grpc;
mod nri;
mod process;
mod reconciler;
#[path = "../support/mod.rs"]
mod support;
mod suppression;
