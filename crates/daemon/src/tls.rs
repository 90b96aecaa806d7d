//! The cryptography behind every TLS connection.

use std::sync::Arc;

use rustls::crypto::CryptoProvider;

/// The provider, which this also makes the process's default, as kube needs it to be.
pub fn provider() -> Arc<CryptoProvider> {
    #[expect(
        deprecated,
        reason = "ring has no post-quantum key exchange, but is the provider that kube builds"
    )]
    let provider = rustls::crypto::ring::default_provider();
    // This fails only if a provider is installed already, which serves as well.
    let _ = provider.clone().install_default();
    provider.into()
}
