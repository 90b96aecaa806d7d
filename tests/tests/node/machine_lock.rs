//! Nodes share the machine's CPUs and memory, so a test that measures load must pause the other tests.

use std::cell::RefCell;
use std::sync::{PoisonError, RwLock, RwLockReadGuard};

static MACHINE: RwLock<()> = RwLock::new(());

thread_local! {
    static GUARD: RefCell<Option<RwLockReadGuard<'static, ()>>> = const { RefCell::new(None) };
}

fn lock_shared() {
    GUARD.set(Some(MACHINE.read().unwrap_or_else(PoisonError::into_inner)));
}

/// Runs a test beside others.
pub(crate) fn shared(test: impl FnOnce()) {
    struct Unlock;
    impl Drop for Unlock {
        fn drop(&mut self) {
            GUARD.take();
        }
    }
    lock_shared();
    let _unlock = Unlock;
    test();
}

/// Runs part of a test while no other does.
pub(crate) fn exclusive(part: impl FnOnce()) {
    GUARD.take();
    {
        let _machine = MACHINE.write().unwrap_or_else(PoisonError::into_inner);
        part();
    }
    lock_shared();
}
