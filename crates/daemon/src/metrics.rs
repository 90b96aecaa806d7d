//! Declaring Prometheus metrics.

use prometheus::{IntGauge, Opts, Registry, Result, core::Collector};

/// Adds a newly built metric to a registry, and returns it.
pub fn register<T: Collector + Clone + 'static>(registry: &Registry, metric: Result<T>) -> Result<T> {
    let metric = metric?;
    registry.register(Box::new(metric.clone()))?;
    Ok(metric)
}

/// A registry that holds `lockstep_build_info` and `lockstep_unreadable_objects`.
pub fn registry(component: &str) -> Result<Registry> {
    let registry = Registry::new();
    let options = Opts::new("lockstep_build_info", "Always 1. Says which program this is.")
        .const_label("component", component)
        .const_label("version", env!("CARGO_PKG_VERSION"));
    register(&registry, IntGauge::with_opts(options))?.set(1);
    registry.register(Box::new(crate::watch::UNREADABLE_OBJECTS.clone()))?;
    Ok(registry)
}
