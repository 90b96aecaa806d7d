//! Nodes share the machine's CPUs and memory, so a test that goes by those needs it to itself for a while.

use std::cell::RefCell;
use std::sync::{PoisonError, RwLock, RwLockReadGuard};

static MACHINE: RwLock<()> = RwLock::new(());

thread_local! {
    static PLACE: RefCell<Option<RwLockReadGuard<'static, ()>>> = const { RefCell::new(None) };
}

fn join() {
    PLACE.set(Some(MACHINE.read().unwrap_or_else(PoisonError::into_inner)));
}

/// Runs a test beside others.
pub(crate) fn within(test: impl FnOnce()) {
    struct Leave;
    impl Drop for Leave {
        fn drop(&mut self) {
            PLACE.take();
        }
    }
    join();
    let _leave = Leave;
    test();
}

/// Runs part of a test while no other does.
pub(crate) fn alone(part: impl FnOnce()) {
    PLACE.take();
    {
        let _machine = MACHINE.write().unwrap_or_else(PoisonError::into_inner);
        part();
    }
    join();
}
