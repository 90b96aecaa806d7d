//! What the owners of a gang's pods are doing, as far as the pods show it.

mod runs;

pub(crate) use runs::{Leftovers, ReplacedControllers};
