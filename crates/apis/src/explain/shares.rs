//! The tree of queues, with what each has and wants.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::queue::Dialect;

/// Every queue.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct QueueTree {
    /// The instant that it shows.
    pub time: Timestamp,
    /// Whether any profile evicts pods to give a queue its share.
    pub reclaims: bool,
    /// Depth first and by name, from the root. Koordinator's default and system quotas come last.
    pub queues: Vec<QueueState>,
}

/// One queue. The figures of a parent include those of the queues below it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct QueueState {
    /// Its name, which is unique within its dialect.
    pub name: String,
    /// Its dialect. The root has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dialect: Option<Dialect>,
    /// Its parent's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent: Option<String>,
    /// How far below the root it is.
    pub depth: usize,
    /// Whether it has queues below it, or is meant to.
    pub is_parent: bool,
    /// Whether it is Koordinator's default or system quota, which has a maximum and no share.
    pub is_outside: bool,
    /// A higher one is served before its siblings.
    pub priority: i32,
    /// Why nothing starts in it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub obstacle: Option<String>,
    /// How many of its jobs wait and could run.
    pub waiting_jobs: usize,
    /// CPU in thousandths of a core, and everything else in whole units.
    pub resources: BTreeMap<String, QueueAmounts>,
}

/// One resource in one queue.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct QueueAmounts {
    /// What it gets before anything is divided by weight.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min: Option<i64>,
    /// The part of that which it does not lend.
    pub kept: i64,
    /// What it never exceeds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max: Option<i64>,
    /// Its weight among its siblings.
    pub weight: i64,
    /// What is its due, given what all queues ask for now.
    pub share: i64,
    /// What its pods with a node request.
    pub used: i64,
    /// The part of that which is above its minimum.
    pub borrowed: i64,
    /// What holds count against it.
    pub held: i64,
    /// What its waiting jobs that could run request.
    pub waiting: i64,
    /// What its pods ask for in all, or the queues below it within their maximums.
    pub asked: i64,
}

impl QueueAmounts {
    /// Whether the queue names the resource.
    pub fn is_limited(&self) -> bool {
        self.min.is_some() || self.max.is_some()
    }

    /// The `request` of Koordinator.
    pub fn request(&self) -> i64 {
        self.asked.max(self.kept)
    }
}

impl QueueState {
    /// Whether it has less than its minimum of something that its jobs wait for.
    pub fn is_below_minimum(&self) -> bool {
        self.resources.values().any(|own| own.waiting > 0 && Some(own.used) < own.min)
    }
}

/// What a queue has to do with a job's wait.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct QueueVerdict {
    /// The queue whose maximum keeps the job out, or else the job's own.
    pub name: String,
    /// The resource that matters most.
    pub resource: String,
    /// How much of that the job needs.
    pub needed: i64,
    /// The queue's figures for it.
    pub amounts: QueueAmounts,
    /// The first few of the queues that have borrowed most of it.
    pub borrowers: Vec<Borrower>,
    /// All of that in a sentence or two.
    pub text: String,
}

/// A queue that uses more than its minimum.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Borrower {
    /// Its name.
    pub name: String,
    /// How much more.
    pub amount: i64,
}
