//! One question at a time for each tenant, so that nobody can fill the queue that all of them share.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError, Weak},
};

use tokio::sync::{Mutex as Line, OwnedMutexGuard};

/// One is answered, and the others wait.
const QUESTIONS_PER_TENANT: usize = 8;

#[derive(Default)]
pub(super) struct Turns(Mutex<HashMap<String, Weak<Line<()>>>>);

pub(super) type Turn = OwnedMutexGuard<()>;

impl Turns {
    /// `None` if the tenant has too many questions open.
    pub(super) async fn take(&self, tenant: &str) -> Option<Turn> {
        Some(self.join(tenant)?.lock_owned().await)
    }

    fn join(&self, tenant: &str) -> Option<Arc<Line<()>>> {
        let mut lines = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        lines.retain(|_, line| line.strong_count() > 0);
        let line = lines.get(tenant).and_then(Weak::upgrade).unwrap_or_default();
        lines.insert(tenant.to_owned(), Arc::downgrade(&line));
        (Arc::strong_count(&line) <= QUESTIONS_PER_TENANT).then_some(line)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_tenant_with_many_questions_holds_up_no_other() {
        let turns = Turns::default();
        let answered = turns.take("greedy").await.unwrap();
        let waiting: Vec<_> = std::iter::from_fn(|| turns.join("greedy")).collect();
        assert_eq!(waiting.len(), QUESTIONS_PER_TENANT - 1);
        assert!(waiting[0].try_lock().is_err());
        assert!(turns.take("modest").await.is_some());
        drop((answered, waiting));
        assert!(turns.take("greedy").await.is_some());
        assert_eq!(turns.0.lock().unwrap().len(), 1);
    }
}
