//! Dense storage with typed ids. An id is reused after its entry is removed.

use std::{
    ops::{Deref, DerefMut, Index, IndexMut},
    sync::Arc,
};

pub(crate) trait Id: Copy {
    fn new(index: usize) -> Self;
    fn index(self) -> usize;
}

macro_rules! id {
    ($name:ident) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub(crate) struct $name(u32);

        impl $crate::arena::Id for $name {
            fn new(index: usize) -> Self {
                Self(index as u32)
            }

            fn index(self) -> usize {
                self.0 as usize
            }
        }
    };
}
pub(crate) use id;

/// A value that copies share until one of them changes it.
#[derive(Debug, Clone, Default)]
pub(crate) struct Shared<T>(Arc<T>);

impl<T> Shared<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(Arc::new(value))
    }
}

impl<T> Deref for Shared<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: Clone> DerefMut for Shared<T> {
    fn deref_mut(&mut self) -> &mut T {
        Arc::make_mut(&mut self.0)
    }
}

const CHUNK: usize = 32;

/// A copy shares each chunk with the original until either changes it, so that copying a large cluster is cheap.
#[derive(Debug, Clone)]
pub(crate) struct Arena<I, T> {
    chunks: Vec<Arc<[Option<T>; CHUNK]>>,
    /// The last is used next.
    free: Vec<I>,
}

impl<I, T> Default for Arena<I, T> {
    fn default() -> Self {
        Self { chunks: Vec::new(), free: Vec::new() }
    }
}

impl<I: Id, T: Clone> Arena<I, T> {
    pub(crate) fn insert(&mut self, value: T) -> I {
        let id = self.free.pop().unwrap_or_else(|| {
            let first = self.chunks.len() * CHUNK;
            self.chunks.push(Arc::new([const { None }; CHUNK]));
            self.free.extend((first + 1..first + CHUNK).rev().map(I::new));
            I::new(first)
        });
        *self.slot(id) = Some(value);
        id
    }

    pub(crate) fn remove(&mut self, id: I) -> T {
        self.free.push(id);
        self.slot(id).take().expect(IN_USE)
    }

    pub(crate) fn get(&self, id: I) -> Option<&T> {
        self.chunks.get(id.index() / CHUNK)?[id.index() % CHUNK].as_ref()
    }

    pub(crate) fn len(&self) -> usize {
        self.chunks.len() * CHUNK - self.free.len()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (I, &T)> {
        let slots = self.chunks.iter().flat_map(|chunk| chunk.iter());
        slots.enumerate().filter_map(|(index, slot)| Some((I::new(index), slot.as_ref()?)))
    }

    fn slot(&mut self, id: I) -> &mut Option<T> {
        &mut Arc::make_mut(&mut self.chunks[id.index() / CHUNK])[id.index() % CHUNK]
    }
}

const IN_USE: &str = "an id is used only while its entry exists";

impl<I: Id, T: Clone> Index<I> for Arena<I, T> {
    type Output = T;

    fn index(&self, id: I) -> &T {
        self.get(id).expect(IN_USE)
    }
}

impl<I: Id, T: Clone> IndexMut<I> for Arena<I, T> {
    fn index_mut(&mut self, id: I) -> &mut T {
        self.slot(id).as_mut().expect(IN_USE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    id!(TestId);

    #[test]
    fn a_copy_and_its_original_change_apart() {
        let mut original = Arena::<TestId, usize>::default();
        let ids: Vec<_> = (0..100).map(|value| original.insert(value)).collect();
        let mut copy = original.clone();
        copy[ids[3]] = 1000;
        assert_eq!(original.remove(ids[70]), 70);
        assert_eq!((original[ids[3]], copy[ids[70]], original.len(), copy.len()), (3, 70, 99, 100));
        assert_eq!((original.insert(7), copy.insert(7).index()), (ids[70], 100));
        assert!(copy.iter().map(|(id, _)| id.index()).eq(0..=100));
    }
}
