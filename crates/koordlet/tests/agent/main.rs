//! koordlet at its sockets and files. These tests need no root.

mod claims;
mod failures;
mod gpus;
mod grpc;
mod nri;
mod other_plugins;
mod process;
mod reconciler;
#[path = "../support/mod.rs"]
mod support;
mod suppression;
