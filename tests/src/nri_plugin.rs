//! The runtime's end of an NRI connection.

use std::time::{Duration, Instant};

use lockstep_nri::api;
use lockstep_nri::wire::{Body, Channel, Connection, Message};
use tokio::net::UnixListener;

/// How long koordlet may take to dial again.
const REDIAL: Duration = Duration::from_secs(120);

/// A plugin that has registered with us.
pub struct NriPlugin {
    connection: Connection,
    stream: u32,
}

impl NriPlugin {
    /// Waits for a plugin to dial, configures it, and tells it what exists.
    pub async fn accept(listener: &UnixListener, existing: api::SynchronizeRequest) -> Self {
        let accepted = tokio::time::timeout(REDIAL, listener.accept()).await.expect("koordlet to dial");
        let mut connection = Connection::new(accepted.expect("accept koordlet").0);
        let (channel, registration) = connection.receive().await.expect("a registration");
        let answer = Message::response(registration.stream, Ok(Vec::new()));
        connection.send(channel, &answer).await.expect("answer the registration");

        let mut plugin = Self { connection, stream: 1 };
        let runtime =
            api::ConfigureRequest { runtime_name: "containerd".into(), runtime_version: "2.1".into() };
        plugin.call::<()>("Configure", &runtime).await;
        plugin.call::<()>("Synchronize", &existing).await;
        plugin
    }

    /// Makes a call that must succeed. Returns the answer and how long it took.
    pub async fn call<T: prost::Message + Default>(
        &mut self,
        method: &str,
        argument: &impl prost::Message,
    ) -> (T, Duration) {
        self.stream += 2;
        let request = Message::request(self.stream, api::PLUGIN_SERVICE, method, argument);
        let start = Instant::now();
        self.connection.send(Channel::Plugin, &request).await.expect("send a call");
        let (_, answer) = self.connection.receive().await.expect("an answer");
        let time = start.elapsed();
        let Body::Response(response) = answer.body else { panic!("{method} got {answer:?}") };
        (T::decode(response.into_result().expect("a successful call")).expect("a readable answer"), time)
    }
}
