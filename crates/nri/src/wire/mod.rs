//! NRI on the socket: two ttrpc streams, multiplexed. Both ends frame alike, so a test can play the runtime.

mod mux;
#[cfg(test)]
mod tests;
mod ttrpc;

use std::io;

use bytes::{Buf, BytesMut};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::UnixStream,
};

pub use self::mux::Channel;
use self::mux::Demultiplexer;
pub use self::ttrpc::{Body, Message, Request, Response, Status};

const READ_BYTES: usize = 32 << 10;

/// Why a connection cannot go on.
#[derive(Debug, thiserror::Error)]
pub enum WireError {
    /// The peer hung up.
    #[error("the peer closed the connection")]
    Closed,
    /// The socket failed.
    #[error("the socket failed: {0}")]
    Io(#[from] io::Error),
    /// A frame is for neither of the two streams.
    #[error("a frame is for connection {0}, but only 1 and 2 exist")]
    UnknownChannel(u32),
    /// A frame or a message is longer than the protocol allows.
    #[error("a frame or message has {0} bytes, but the limit is 4 MiB")]
    Oversized(usize),
    /// A message is neither request nor response.
    #[error("a message has type {0}, but only requests (1) and responses (2) exist")]
    UnknownType(u8),
    /// A message is not the protobuf that it should be.
    #[error("a message is malformed: {0}")]
    Malformed(#[from] prost::DecodeError),
}

/// Turns the socket's bytes into messages, however they are cut.
#[derive(Debug, Default)]
struct Decoder {
    frames: Demultiplexer,
    plugin: ttrpc::Assembler,
    runtime: ttrpc::Assembler,
}

impl Decoder {
    /// Consumes `input` up to the end of the next message, or all of it.
    fn decode(&mut self, input: &mut BytesMut) -> Result<Option<(Channel, Message)>, WireError> {
        while let Some((channel, available)) = self.frames.payload(input)? {
            let stream = if channel == Channel::Plugin { &mut self.plugin } else { &mut self.runtime };
            let (taken, message) = stream.push(&input[..available])?;
            input.advance(taken);
            self.frames.consumed(taken);
            if let Some(message) = message {
                return Ok(Some((channel, message)));
            }
        }
        Ok(None)
    }
}

fn encode(channel: Channel, message: &Message) -> Result<Vec<u8>, WireError> {
    Ok(mux::frames(channel, &message.encode()?))
}

/// One end of an NRI socket. After an error it is of no further use.
#[derive(Debug)]
pub struct Connection {
    socket: UnixStream,
    input: BytesMut,
    decoder: Decoder,
}

impl Connection {
    /// Speaks NRI on a connected socket.
    pub fn new(socket: UnixStream) -> Self {
        Self { socket, input: BytesMut::new(), decoder: Decoder::default() }
    }

    /// The next message on either stream. Cancelling this loses nothing.
    pub async fn receive(&mut self) -> Result<(Channel, Message), WireError> {
        loop {
            if let Some(received) = self.decoder.decode(&mut self.input)? {
                return Ok(received);
            }
            self.input.reserve(READ_BYTES);
            if self.socket.read_buf(&mut self.input).await? == 0 {
                return Err(WireError::Closed);
            }
        }
    }

    /// Sends one message.
    pub async fn send(&mut self, channel: Channel, message: &Message) -> Result<(), WireError> {
        Ok(self.socket.write_all(&encode(channel, message)?).await?)
    }
}
