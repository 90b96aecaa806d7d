//! One request to the API server, under a deadline.

use std::time::Duration;

use crate::error_chain;

/// Long enough for a write, since an admission webhook may take up to 30 s.
pub const WRITE_DEADLINE: Duration = Duration::from_secs(35);

/// Why a request did not succeed.
#[derive(Debug, thiserror::Error)]
pub enum RequestError {
    /// The API server answered with this status code and message.
    #[error("{1} (HTTP {0})")]
    Refused(u16, String),
    /// There was no answer, for this cause. The request may still take effect.
    #[error("{0}")]
    Unanswered(String),
}

/// Waits for a request's reply for at most so long.
pub async fn within<T>(
    deadline: Duration,
    request: impl Future<Output = kube::Result<T>>,
) -> Result<T, RequestError> {
    match tokio::time::timeout(deadline, request).await {
        Ok(Ok(reply)) => Ok(reply),
        Ok(Err(kube::Error::Api(status))) => Err(RequestError::Refused(status.code, status.message)),
        Ok(Err(error)) => Err(RequestError::Unanswered(error_chain(&error))),
        Err(_) => Err(RequestError::Unanswered(format!("no reply within {} s", deadline.as_secs()))),
    }
}
