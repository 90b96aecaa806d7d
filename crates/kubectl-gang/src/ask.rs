//! Puts a question to a scheduler, live or simulated, and prints the answer.

use std::process::ExitCode;

use anyhow::{Result, bail};
use lockstep_apis::explain::{Description, Explanation, Forecast, Job, Listing, QueueTree};
use lockstep_manifests::Manifests;

use crate::{
    cli::{JobName, Options, Question},
    files,
    render::{Answer, Style},
    terminal, watch,
};

const MAX_GUESSES: usize = 8;

pub(crate) trait Scheduler {
    /// The user's namespace, if they have one.
    fn namespace(&self) -> Option<&str>;
    fn list(&mut self, namespace: Option<&str>) -> Result<Listing>;
    fn describe(&mut self, namespace: &str, name: &str) -> Result<Description>;
    fn why(&mut self, namespace: &str, name: &str) -> Result<Explanation>;
    fn queues(&mut self) -> Result<QueueTree>;
    /// The `spec.schedulerName` of a pod that waits, if that can be found out. The core forgets other schedulers' pods.
    fn scheduler_name_of(&self, namespace: &str, pod: &str) -> Option<String>;
    /// Applies what the API server's admission would, where there is one.
    fn admit(&mut self, manifests: &mut Manifests, namespace: &str) -> Result<()>;
    fn fit(&mut self, manifests: Manifests, namespace: &str) -> Result<Forecast>;
}

/// The error for a name that is neither a gang's nor a pod's.
#[derive(Debug, thiserror::Error)]
#[error("there is no gang or pod {name:?} in namespace {namespace:?}")]
pub(crate) struct UnknownJob {
    pub namespace: String,
    pub name: String,
}

pub(crate) fn ask(scheduler: &mut dyn Scheduler, question: &Question, options: &Options) -> Result<ExitCode> {
    let own = options.namespace.as_deref().or(scheduler.namespace()).map(str::to_owned);
    let scope = if options.all_namespaces { None } else { own.as_deref() };
    let namespace = own.as_deref().unwrap_or("default");
    let style = Style { format: options.output, shows_namespace: scope.is_none() };
    match question {
        Question::List => {
            let listing = scheduler.list(scope)?;
            if listing.items.is_empty() && !style.is_for_programs() {
                let place = scope
                    .map_or("any namespace that you may see".into(), |scope| format!("namespace {scope}"));
                terminal::remark(&format!("No gangs or waiting pods in {place}."));
            }
            show(listing, style, options, || scheduler.list(scope))?;
        }
        Question::Describe { name } => {
            let namespace = locate(scheduler, name, scope)?;
            let first = scheduler.describe(&namespace, &name.name).map_err(|error| hint(scheduler, error))?;
            let job = first.entry.job.clone();
            show(first, style, options, || scheduler.describe(&job.namespace, &job.name))?;
        }
        Question::Why { name } => {
            let namespace = locate(scheduler, name, scope)?;
            let first = scheduler.why(&namespace, &name.name).map_err(|error| hint(scheduler, error))?;
            let job = first.entry.job.clone();
            show(first, style, options, || scheduler.why(&job.namespace, &job.name))?;
        }
        Question::Queues => {
            let tree = scheduler.queues()?;
            if tree.queues.is_empty() && !style.is_for_programs() {
                terminal::remark("No queues: there is no ElasticQuota and no Volcano Queue.");
            }
            show(tree, style, options, || scheduler.queues())?;
        }
        Question::Fit { files, skip_admission } => {
            if options.watch {
                bail!("fit answers once, and takes no --watch; repeat it until its exit code is 0");
            }
            let mut manifests = files::read_manifests(files, options.namespace.as_deref())?;
            if !skip_admission {
                scheduler.admit(&mut manifests, namespace)?;
            }
            let forecast = scheduler.fit(manifests, namespace)?;
            terminal::print(&style.render(&forecast)?)?;
            return Ok(u8::from(!forecast.starts).into());
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn show<A: Answer>(
    first: A,
    style: Style,
    options: &Options,
    again: impl FnMut() -> Result<A>,
) -> Result<()> {
    let is_open = terminal::print(&style.render(&first)?)?;
    if is_open && options.watch { watch::follow(first, style, again) } else { Ok(()) }
}

/// The namespace of a job. Without a `scope` it is the only one that has a job of that name.
fn locate(scheduler: &mut dyn Scheduler, job: &JobName, scope: Option<&str>) -> Result<String> {
    if let Some(namespace) = job.namespace.as_deref().or(scope) {
        return Ok(namespace.to_owned());
    }
    match &jobs_named(scheduler, &job.name)?[..] {
        [] => Ok(scheduler.namespace().unwrap_or("default").to_owned()),
        [one, others @ ..] => match others.iter().find(|other| other.namespace != one.namespace) {
            None => Ok(one.namespace.clone()),
            Some(other) => bail!("both {one} and {other} have that name; choose a namespace with -n"),
        },
    }
}

/// The jobs that go by this name in any namespace. A gang's pod is found if its name begins with the gang's.
fn jobs_named(scheduler: &mut dyn Scheduler, name: &str) -> Result<Vec<Job>> {
    let jobs = scheduler.list(None)?.items.into_iter().map(|entry| entry.job);
    let (equal, similar): (Vec<_>, Vec<_>) =
        jobs.filter(|job| name.starts_with(&job.name)).partition(|job| job.name == name);
    if !equal.is_empty() {
        return Ok(equal);
    }
    let found =
        similar.iter().take(MAX_GUESSES).filter_map(|job| scheduler.describe(&job.namespace, name).ok());
    Ok(found.map(|description| description.entry.job).collect())
}

/// Adds what to do about an unknown job.
fn hint(scheduler: &mut dyn Scheduler, error: anyhow::Error) -> anyhow::Error {
    let Some(unknown) = error.downcast_ref::<UnknownJob>() else { return error };
    if let Some(other) = scheduler.scheduler_name_of(&unknown.namespace, &unknown.name) {
        return anyhow::anyhow!(
            "pod {}/{} waits for the scheduler {other:?}. If that is Lockstep, it has not seen the pod yet: ask again. \
             If not, create the pod with Lockstep's name in spec.schedulerName",
            unknown.namespace,
            unknown.name
        );
    }
    match jobs_named(scheduler, &unknown.name).unwrap_or_default().first() {
        Some(job) => anyhow::anyhow!("{unknown}; for {job}, add -n {}", job.namespace),
        None => anyhow::anyhow!("{unknown}; list -A shows all the jobs that you may see"),
    }
}
