//! The open connections of one port, and which of them gives way when the port is full.
//!
//! Anyone can connect, and the same port answers the kubelet or the API server. Refusing new connections would let
//! idle clients get the daemon restarted. So the client that has the most loses its oldest.

use std::{collections::BTreeMap, net::IpAddr};

use tokio::task::{AbortHandle, JoinSet};

pub(super) const MAX_CONNECTIONS: usize = 256;

/// Dropping it closes them all.
#[derive(Default)]
pub(super) struct Connections {
    tasks: JoinSet<()>,
    oldest_first: Vec<(IpAddr, AbortHandle)>,
}

impl Connections {
    pub(super) fn add(&mut self, client: IpAddr, serve: impl Future<Output = ()> + Send + 'static) {
        while self.tasks.try_join_next().is_some() {}
        self.oldest_first.retain(|(_, task)| !task.is_finished());
        if self.oldest_first.len() >= MAX_CONNECTIONS {
            self.close_one();
        }
        self.oldest_first.push((client, self.tasks.spawn(serve)));
    }

    fn close_one(&mut self) {
        let mut counts = BTreeMap::<IpAddr, usize>::new();
        for (client, _) in &self.oldest_first {
            *counts.entry(*client).or_default() += 1;
        }
        let most = counts.values().max();
        if let Some(index) = self.oldest_first.iter().position(|(client, _)| counts.get(client) == most) {
            self.oldest_first.remove(index).1.abort();
        }
    }

    pub(super) async fn all_closed(&mut self) {
        while self.tasks.join_next().await.is_some() {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_flood_from_one_address_closes_no_connection_of_another() {
        let (quiet, flood) = (IpAddr::from([127, 0, 0, 2]), IpAddr::from([127, 0, 0, 3]));
        let mut connections = Connections::default();
        connections.add(quiet, std::future::pending());
        for _ in 0..2 * MAX_CONNECTIONS {
            connections.add(flood, std::future::pending());
        }
        assert_eq!(connections.oldest_first.len(), MAX_CONNECTIONS);
        assert_eq!(connections.oldest_first[0].0, quiet);
    }
}
