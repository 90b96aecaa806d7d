//! Finds the cluster as kubectl does.

use std::{env, path::PathBuf, process::Command};

use anyhow::{Context, Result, anyhow, bail};
use kube::{
    Config,
    config::{Kubeconfig, KubeconfigError},
};

use crate::cli::Options;

/// `None` if nothing names a cluster.
pub(super) fn load(options: &Options) -> Result<Option<Config>> {
    let config = read(options)?;
    let provider = config.as_ref().and_then(|config| config.auth_info.auth_provider.as_ref());
    if provider.is_none_or(|provider| provider.name != "oidc") {
        return Ok(config);
    }
    refresh_through_kubectl(options);
    let mut config = read(options)?;
    // A public OIDC client has no secret, and kube refreshes no token without the field.
    if let Some(provider) = config.as_mut().and_then(|config| config.auth_info.auth_provider.as_mut()) {
        provider.config.entry("client-secret".to_owned()).or_default();
    }
    Ok(config)
}

/// Has kubectl make a request, for which it refreshes an expired id-token and stores the new tokens in the kubeconfig.
/// kube would keep them in memory, and so log the user out where a refresh token works only once. If kubectl is absent
/// or fails, kube still tries, and says what is wrong.
fn refresh_through_kubectl(options: &Options) {
    let mut kubectl = Command::new("kubectl");
    kubectl.args(["get", "--raw=/version", "--request-timeout=5s"]);
    if let Some(path) = &options.kubeconfig {
        kubectl.arg("--kubeconfig").arg(path);
    }
    if let Some(context) = &options.context {
        kubectl.arg("--context").arg(context);
    }
    _ = kubectl.output();
}

fn read(options: &Options) -> Result<Option<Config>> {
    let mut merged = Kubeconfig::default();
    for path in options.kubeconfig.clone().map_or_else(usual_files, |path| vec![path]) {
        merged = (Kubeconfig::read_from(&path).and_then(|next| merged.merge(next)))
            .map_err(|error| anyhow!("cannot load the kubeconfig {}: {}", path.display(), problem(&error)))?;
    }
    let Some(name) =
        options.context.clone().or(merged.current_context.take()).filter(|name| !name.is_empty())
    else {
        if !merged.contexts.is_empty() && options.scheduler_url.is_none() {
            bail!("the kubeconfig has no current context; pass --context");
        }
        return Ok(Config::incluster().ok());
    };
    if !merged.contexts.iter().any(|context| context.name == name) {
        bail!("the kubeconfig has no context {name:?}; kubectl config get-contexts lists those that it has");
    }
    merged.current_context = Some(name.clone());
    Config::try_from(merged)
        .map(Some)
        .with_context(|| format!("cannot use the kubeconfig's context {name:?}"))
}

/// Applies `--as` and `--as-group`.
pub(super) fn impersonate(mut config: Config, options: &Options) -> Config {
    if options.as_user.is_some() {
        config.auth_info.impersonate = options.as_user.clone();
    }
    if !options.as_group.is_empty() {
        config.auth_info.impersonate_groups = Some(options.as_group.clone());
    }
    config
}

/// The files in `KUBECONFIG`, or else `~/.kube/config`, as far as they exist.
fn usual_files() -> Vec<PathBuf> {
    let mut files: Vec<_> = match env::var_os("KUBECONFIG").filter(|list| !list.is_empty()) {
        Some(list) => env::split_paths(&list).collect(),
        None => env::home_dir().map(|home| home.join(".kube").join("config")).into_iter().collect(),
    };
    files.retain(|file| file.exists());
    files
}

fn problem(error: &KubeconfigError) -> String {
    match error {
        KubeconfigError::ReadConfig(cause, _) => cause.to_string(),
        // The full message quotes the lines around the mistake, which may hold a token.
        KubeconfigError::Parse(cause) => cause.without_snippet().to_string(),
        other => other.to_string(),
    }
}
