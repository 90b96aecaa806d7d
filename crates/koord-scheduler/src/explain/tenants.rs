//! One query at a time for each tenant, so that nobody can fill the queue that all of them share.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError, Weak},
};

use tokio::sync::{Mutex as Queue, OwnedMutexGuard};

/// One of a tenant's queries is answered, and the others wait.
const QUERIES_PER_TENANT: usize = 8;

#[derive(Default)]
pub(super) struct TenantQueues(Mutex<HashMap<String, Weak<Queue<()>>>>);

pub(super) type Permit = OwnedMutexGuard<()>;

impl TenantQueues {
    /// `None` if the tenant has too many queries open.
    pub(super) async fn take(&self, tenant: &str) -> Option<Permit> {
        Some(self.join(tenant)?.lock_owned().await)
    }

    fn join(&self, tenant: &str) -> Option<Arc<Queue<()>>> {
        let mut queues = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        queues.retain(|_, queue| queue.strong_count() > 0);
        let queue = queues.get(tenant).and_then(Weak::upgrade).unwrap_or_default();
        queues.insert(tenant.to_owned(), Arc::downgrade(&queue));
        if Arc::strong_count(&queue) <= QUERIES_PER_TENANT { Some(queue) } else { None }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_tenant_with_many_queries_holds_up_no_other() {
        let tenants = TenantQueues::default();
        let answered = tenants.take("greedy").await.unwrap();
        let waiting: Vec<_> = std::iter::from_fn(|| tenants.join("greedy")).collect();
        assert_eq!(waiting.len(), QUERIES_PER_TENANT - 1);
        assert!(waiting[0].try_lock().is_err());
        assert!(tenants.take("modest").await.is_some());
        drop((answered, waiting));
        assert!(tenants.take("greedy").await.is_some());
        assert_eq!(tenants.0.lock().unwrap().len(), 1);
    }
}
