//! The multiplexer. A frame is a big-endian connection id and length, then that much of the connection's bytes.

use bytes::{Buf, BufMut, BytesMut};

use super::{WireError, ttrpc};

const HEADER_BYTES: usize = 8;
/// The Go reader drops the connection when a frame is larger than its buffer.
pub(super) const MAX_SENT_PAYLOAD: usize = 4096;
const MAX_RECEIVED_PAYLOAD: usize = ttrpc::HEADER_BYTES + ttrpc::MAX_BODY_BYTES;

/// One of the two streams on the socket.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Channel {
    /// The runtime's calls to the plugin, and their answers.
    Plugin = 1,
    /// The plugin's calls to the runtime, and their answers.
    Runtime = 2,
}

pub(super) fn frames(channel: Channel, bytes: &[u8]) -> Vec<u8> {
    let mut output = Vec::with_capacity(bytes.len() + bytes.len().div_ceil(MAX_SENT_PAYLOAD) * HEADER_BYTES);
    for payload in bytes.chunks(MAX_SENT_PAYLOAD) {
        output.put_u32(channel as u32);
        output.put_u32(payload.len() as u32);
        output.put_slice(payload);
    }
    output
}

/// Hands out payload as it arrives, so that a large frame is never held twice.
#[derive(Debug, Default)]
pub(super) struct Demultiplexer {
    channel: Option<Channel>,
    remaining: usize,
}

impl Demultiplexer {
    /// Strips headers, then says whose bytes `input` starts with and how many there are.
    pub(super) fn payload(&mut self, input: &mut BytesMut) -> Result<Option<(Channel, usize)>, WireError> {
        while self.remaining == 0 {
            if input.len() < HEADER_BYTES {
                return Ok(None);
            }
            self.channel = Some(match input.get_u32() {
                1 => Channel::Plugin,
                2 => Channel::Runtime,
                other => return Err(WireError::UnknownChannel(other)),
            });
            self.remaining = input.get_u32() as usize;
            if self.remaining > MAX_RECEIVED_PAYLOAD {
                return Err(WireError::Oversized(self.remaining));
            }
        }
        if input.is_empty() {
            return Ok(None);
        }
        Ok(self.channel.map(|channel| (channel, self.remaining.min(input.len()))))
    }

    pub(super) fn consumed(&mut self, bytes: usize) {
        self.remaining -= bytes;
    }
}
