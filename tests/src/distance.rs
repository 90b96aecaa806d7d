//! Puts the API server further away than loopback.

use std::net::Ipv4Addr;
use std::time::Duration;

use tokio::io::{self, AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{Instant, sleep_until};

use crate::block_on;

const CHUNKS_UNDER_WAY: usize = 1024;

/// Passes TCP connections on to a loopback port, and delays what clients send. It stops on drop.
///
/// The relay does not read the bytes, so each client keeps its own TLS, HTTP version and encoding.
pub struct Distance {
    port: u16,
    task: JoinHandle<()>,
}

impl Distance {
    pub(crate) fn start(server: u16, delay: Duration) -> Self {
        block_on(async {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.expect("listen on loopback");
            let port = listener.local_addr().expect("a bound listener").port();
            let task = tokio::spawn(async move {
                let mut connections = JoinSet::new();
                while let Ok((client, _)) = listener.accept().await {
                    while connections.try_join_next().is_some() {}
                    connections.spawn(pass_on(client, server, delay));
                }
            });
            Self { port, task }
        })
    }

    /// The API server's address by this way, for `--master`.
    pub fn url(&self) -> String {
        format!("https://{}:{}", Ipv4Addr::LOCALHOST, self.port)
    }
}

impl Drop for Distance {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn pass_on(mut client: TcpStream, server: u16, delay: Duration) -> io::Result<()> {
    let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, server)).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((mut from_client, mut to_client), (mut from_server, mut to_server)) =
        (client.split(), server.split());
    // A queue, so that the delays of requests that share a connection overlap as on a long wire.
    let (sender, mut under_way) = mpsc::channel(CHUNKS_UNDER_WAY);
    let receive = async move {
        let mut buffer = vec![0; 16 << 10];
        while let length @ 1.. = from_client.read(&mut buffer).await? {
            _ = sender.send((Instant::now() + delay, buffer[..length].to_vec())).await;
        }
        Ok(())
    };
    let deliver = async {
        while let Some((due, chunk)) = under_way.recv().await {
            sleep_until(due).await;
            to_server.write_all(&chunk).await?;
        }
        to_server.shutdown().await
    };
    let answer = async {
        io::copy(&mut from_server, &mut to_client).await?;
        to_client.shutdown().await
    };
    tokio::try_join!(receive, deliver, answer).map(drop)
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::net;

    use super::*;

    #[test]
    fn bytes_arrive_whole_and_no_sooner_than_the_delay() {
        let delay = Duration::from_millis(20);
        let server = net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let distance = Distance::start(server.local_addr().unwrap().port(), delay);
        let mut client = net::TcpStream::connect((Ipv4Addr::LOCALHOST, distance.port)).unwrap();
        let sent = Instant::now();
        client.write_all(b"ping").unwrap();
        client.shutdown(net::Shutdown::Write).unwrap();

        let (mut accepted, mut text) = (server.accept().unwrap().0, String::new());
        accepted.read_to_string(&mut text).unwrap();
        assert!(sent.elapsed() >= delay);
        accepted.write_all(b" pong").unwrap();
        drop(accepted);
        client.read_to_string(&mut text).unwrap();
        assert_eq!(text, "ping pong");
    }
}
