//! Whatever a runtime sends, it means the same however it is cut, and a plugin answers each call once and in order.

use std::sync::LazyLock;

use lockstep_nri::{
    Config, Events, Plugin, api,
    wire::{Body, Channel, Connection, Message},
};
use tokio::{
    io::AsyncWriteExt,
    net::{UnixListener, UnixStream},
    runtime::{Builder, Runtime},
};

/// An input and its answers must fit in a socket's buffer.
const MAX_INPUT: usize = 8192;

type Received = Vec<(Channel, Message)>;

/// The input is the bytes on the socket.
pub fn check(input: &[u8]) {
    static RUNTIME: LazyLock<Runtime> =
        LazyLock::new(|| Builder::new_current_thread().enable_all().build().unwrap());
    let input = &input[..input.len().min(MAX_INPUT)];
    RUNTIME.block_on(async {
        let (messages, end) = decode(input, usize::MAX).await;
        assert_eq!(decode(input, input.len() / 5 + 1).await, (messages.clone(), end));
        assert_eq!(resend(&messages).await, messages);

        let calls = streams(&messages, |body| matches!(body, Body::Request(_)));
        let answers = streams(&play_runtime(input).await, |body| matches!(body, Body::Response(_)));
        // A malformed call ends the connection.
        assert!(calls.starts_with(&answers), "{answers:?} in answer to {calls:?}");
    });
}

fn streams(messages: &Received, wanted: fn(&Body) -> bool) -> Vec<u32> {
    let chosen = messages.iter().filter(|(channel, it)| *channel == Channel::Plugin && wanted(&it.body));
    chosen.map(|(_, message)| message.stream).collect()
}

/// The messages in `input` when it arrives `piece` bytes at a time, and why they end.
async fn decode(input: &[u8], piece: usize) -> (Received, String) {
    let (mut near, far) = UnixStream::pair().unwrap();
    let write = async move {
        for piece in input.chunks(piece) {
            _ = near.write_all(piece).await;
            tokio::task::yield_now().await;
        }
    };
    tokio::join!(write, receive_all(far)).1
}

async fn resend(messages: &Received) -> Received {
    let (near, far) = UnixStream::pair().unwrap();
    let write = async move {
        let mut connection = Connection::new(near);
        for (channel, message) in messages {
            connection.send(*channel, message).await.unwrap();
        }
    };
    tokio::join!(write, receive_all(far)).1.0
}

/// What a plugin sends to a runtime that sends `input` and hangs up.
async fn play_runtime(input: &[u8]) -> Received {
    let folder = tempfile::tempdir().unwrap();
    let socket = folder.path().join("nri.sock");
    let listener = UnixListener::bind(&socket).unwrap();
    let runtime = async {
        let (mut stream, _) = listener.accept().await.unwrap();
        _ = stream.write_all(input).await;
        _ = stream.shutdown().await;
        receive_all(stream).await.0
    };
    tokio::select! {
        received = runtime => received,
        never = lockstep_nri::run(Config::new(socket, "00", "fuzz").unwrap(), Idle) => match never {},
    }
}

async fn receive_all(socket: UnixStream) -> (Received, String) {
    let (mut connection, mut messages) = (Connection::new(socket), Vec::new());
    loop {
        match connection.receive().await {
            Ok(message) => messages.push(message),
            Err(error) => {
                super::assert_presentable(&error);
                return (messages, error.to_string());
            }
        }
    }
}

struct Idle;

impl Plugin for Idle {
    type Inventory = ();

    fn configure(&mut self, _: &api::ConfigureRequest) -> Events {
        Events::NONE
    }
}
