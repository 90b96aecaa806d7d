//! What the sender of a query may see.

use std::{collections::BTreeSet, sync::Arc};

use futures::{StreamExt, TryStreamExt, stream};
use lockstep_apis::explain::Hide;

use crate::{
    access::{Caller, Scope},
    rest::Failure,
};

const REVIEWS_AT_ONCE: usize = 4;

pub(super) enum Visibility {
    Everything,
    /// The namespaces in which they may list pods.
    Namespaces(Caller),
}

impl Visibility {
    pub(super) async fn of(caller: Caller) -> Result<Self, Failure> {
        Ok(if caller.sees(Scope::Cluster).await? { Self::Everything } else { Self::Namespaces(caller) })
    }

    /// Fails unless the namespace is visible.
    pub(super) async fn require(&self, namespace: &str) -> Result<(), Failure> {
        let scope = Scope::Namespace(namespace.into());
        match self {
            Self::Namespaces(caller) if !caller.sees(scope.clone()).await? => {
                Err(caller.user.refusal(&scope))
            }
            _ => Ok(()),
        }
    }

    /// Those of the namespaces that are visible.
    pub(super) async fn filter(&self, namespaces: BTreeSet<Arc<str>>) -> Result<BTreeSet<Arc<str>>, Failure> {
        let Self::Namespaces(caller) = self else { return Ok(namespaces) };
        let review = |namespace: Arc<str>| {
            let caller = caller.clone();
            async move {
                caller.sees(Scope::Namespace(namespace.clone())).await.map(|sees| sees.then_some(namespace))
            }
        };
        let reviews: Vec<_> = namespaces.into_iter().map(review).collect();
        let allowed: Vec<_> = stream::iter(reviews).buffer_unordered(REVIEWS_AT_ONCE).try_collect().await?;
        Ok(allowed.into_iter().flatten().collect())
    }

    /// Takes out of an answer what is not visible.
    pub(super) async fn redact<T: Hide>(&self, mut answer: T) -> Result<T, Failure> {
        let mut named = BTreeSet::new();
        answer.hide(&mut |namespace| {
            named.insert(namespace.into());
            true
        });
        let visible = self.filter(named).await?;
        answer.hide(&mut |namespace| visible.contains(namespace));
        Ok(answer)
    }
}
