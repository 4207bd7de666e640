//! `millrace instance`.

use std::time::Duration;

use anyhow::bail;
use indicatif::ProgressBar;
use millrace_manage::model::{
    DiskFullPolicy, Instance, InstanceChange, InstancePage, InstanceState, InstanceUpgrade,
    Network, NewInstance, Versions,
};
use reqwest::{Method, RequestBuilder};

use crate::client::{Client, path_segment};
use crate::listing::{Filter, note_more};
use crate::{key_value, keyword, output};

const POLL_PAUSE: Duration = Duration::from_millis(300);

#[derive(clap::Subcommand)]
pub enum Verb {
    /// List the instances
    List(Filter),
    /// Show an instance's specification, state and endpoints
    Describe(Name),
    /// Create an instance
    Create {
        #[command(flatten)]
        instance: Name,
        /// The most MB/s that producers write, and that consumers read
        #[arg(long, value_name = "MB/S")]
        traffic: u32,
        #[command(flatten)]
        shape: Shape,
    },
    /// Change an instance's specification, version or tags. Its clients carry on
    Alter {
        #[command(flatten)]
        instance: Name,
        /// The most MB/s that producers write, and that consumers read
        #[arg(long, value_name = "MB/S")]
        traffic: Option<u32>,
        #[command(flatten)]
        shape: Shape,
        /// Return an option to its default; repeatable
        #[arg(long, value_name = "OPTION")]
        reset: Vec<Optional>,
        /// Remove a tag; repeatable
        #[arg(long, value_name = "KEY")]
        untag: Vec<String>,
    },
    /// List the versions that instances can run, the default first
    Versions,
    /// After an update to a major version, use its formats. This rules out a rollback
    Upgrade {
        #[command(flatten)]
        instance: Name,
        /// Without it, nothing is changed
        #[arg(long)]
        confirm: bool,
    },
    /// Delete an instance and all its messages
    Delete(Name),
}

#[derive(clap::Args)]
pub struct Name {
    /// The instance's name
    #[arg(value_parser = path_segment)]
    name: String,
}

#[derive(clap::Args)]
pub struct Shape {
    /// The disk of all brokers together [default: enough for the retention at full traffic]
    #[arg(long, value_name = "GB")]
    disk_gb: Option<u32>,
    /// vpc, or internet for a public endpoint too
    #[arg(long, value_parser = keyword::<Network>)]
    network: Option<Network>,
    /// Who may use the private endpoint [default: loopback]
    #[arg(long, value_name = "CIDR")]
    vpc_cidr: Option<String>,
    /// The name that clients of the public endpoint use
    #[arg(long)]
    domain: Option<String>,
    /// 24 to 480 [default: 72]
    #[arg(long, value_name = "HOURS")]
    retention_hours: Option<u32>,
    /// 1 to 10 [default: 1]
    #[arg(long, value_name = "MB")]
    max_message_mb: Option<u32>,
    /// reject or delete-oldest
    #[arg(long, value_name = "POLICY", value_parser = keyword::<DiskFullPolicy>)]
    disk_full_policy: Option<DiskFullPolicy>,
    /// One that `millrace instance versions` lists
    #[arg(long)]
    version: Option<String>,
    /// A tag, such as team=billing; repeatable
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_value)]
    tag: Vec<(String, String)>,
    /// Return only when the instance matches its specification, and fail if an update is rolled back
    #[arg(long)]
    wait: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Optional {
    DiskGb,
    VpcCidr,
    Domain,
}

pub async fn run(client: &Client, verb: Verb) -> anyhow::Result<()> {
    match verb {
        Verb::List(filter) => list(client, filter).await,
        Verb::Describe(Name { name }) => {
            follow(client, client.request(Method::GET, &["instances", &name]), false).await
        }
        Verb::Create { instance: Name { name }, traffic, shape } => {
            let new = NewInstance {
                name,
                traffic_mb_per_second: traffic,
                disk_gb: shape.disk_gb,
                network: shape.network,
                vpc_cidr: shape.vpc_cidr,
                domain: shape.domain,
                retention_hours: shape.retention_hours,
                max_message_mb: shape.max_message_mb,
                disk_full_policy: shape.disk_full_policy,
                version: shape.version,
                tags: Some(shape.tag.into_iter().collect()),
            };
            follow(client, client.request(Method::POST, &["instances"]).json(&new), shape.wait)
                .await
        }
        Verb::Alter { instance: Name { name }, traffic, shape, reset, untag } => {
            let tags = shape.tag.into_iter().map(|(key, value)| (key, Some(value)));
            let change = InstanceChange {
                traffic_mb_per_second: traffic,
                disk_gb: edit("disk-gb", shape.disk_gb, reset.contains(&Optional::DiskGb))?,
                network: shape.network,
                vpc_cidr: edit("vpc-cidr", shape.vpc_cidr, reset.contains(&Optional::VpcCidr))?,
                domain: edit("domain", shape.domain, reset.contains(&Optional::Domain))?,
                retention_hours: shape.retention_hours,
                max_message_mb: shape.max_message_mb,
                disk_full_policy: shape.disk_full_policy,
                version: shape.version,
                tags: Some(untag.into_iter().map(|key| (key, None)).chain(tags).collect()),
            };
            let request = client.request(Method::PATCH, &["instances", &name]).json(&change);
            follow(client, request, shape.wait).await
        }
        Verb::Versions => {
            let found: Versions = client.call(client.request(Method::GET, &["versions"])).await?;
            if client.json {
                return output::json(&found);
            }
            output::table(["VERSION"], found.versions.into_iter().map(|version| [version]))
        }
        Verb::Upgrade { instance: Name { name }, confirm } => {
            let request = client.request(Method::POST, &["instances", &name, "upgrade"]);
            follow(client, request.json(&InstanceUpgrade { confirm: Some(confirm) }), false).await
        }
        Verb::Delete(Name { name }) => client.delete("instance", &["instances", &name]).await,
    }
}

fn edit<T>(option: &str, value: Option<T>, resets: bool) -> anyhow::Result<Option<Option<T>>> {
    if resets && value.is_some() {
        bail!("give either --{option} or --reset {option}");
    }
    Ok((resets || value.is_some()).then_some(value))
}

async fn list(client: &Client, filter: Filter) -> anyhow::Result<()> {
    let request = client.request(Method::GET, &["instances"]).query(&filter.query());
    let page: InstancePage = client.call(request).await?;
    if client.json {
        return output::json(&page);
    }
    let rows = page.instances.into_iter().map(|it| {
        [
            it.name,
            it.state.name().to_owned(),
            format!("{} MB/s", it.traffic_mb_per_second),
            it.brokers.to_string(),
            it.network.name().to_owned(),
            it.version,
            output::tags(&it.tags),
        ]
    });
    output::table(["INSTANCE", "STATE", "TRAFFIC", "BROKERS", "NETWORK", "VERSION", "TAGS"], rows)?;
    note_more(page.next_page_token);
    Ok(())
}

/// Prints the instance that `request` answers with or, if it `waits`, what becomes of that.
async fn follow(client: &Client, request: RequestBuilder, waits: bool) -> anyhow::Result<()> {
    let mut instance: Instance = client.call(request).await?;
    let (wanted, spinner) = (instance.version.clone(), ProgressBar::new_spinner());
    let mut told: Option<String> = None;
    while waits && instance.state != InstanceState::Running {
        // A script has no spinner, and some errors last until a person acts.
        if spinner.is_hidden() && instance.error != told {
            told = instance.error.clone();
            told.iter().for_each(output::note);
        }
        let news = [instance.activity, instance.error].into_iter().flatten();
        spinner.set_message(output::inline(&Vec::from_iter(news).join(". ")));
        tokio::time::sleep(POLL_PAUSE).await;
        instance = client.call(client.request(Method::GET, &["instances", &instance.name])).await?;
    }
    spinner.finish_and_clear();
    if let Some(failed) = instance.failed_update.as_ref().filter(|it| it.version == wanted) {
        bail!("the update to {wanted} failed, and was rolled back. {}", failed.reason);
    }
    if client.json { output::json(&instance) } else { describe(instance) }
}

fn describe(it: Instance) -> anyhow::Result<()> {
    let [memory, disk] = [it.broker_memory_bytes, it.broker_disk_bytes].map(output::size);
    let upgrade = if it.major_upgrade_available { "; `instance upgrade` raises it" } else { "" };
    let facts = [
        ("State", Some(it.state.name().to_owned())),
        ("Activity", it.activity),
        ("Error", it.error),
        ("Traffic", Some(format!("{} MB/s", it.traffic_mb_per_second))),
        (
            "Brokers",
            Some(format!("{}, each with {memory} of memory and {disk} of disk", it.brokers)),
        ),
        ("Disk", Some(format!("{} GB; when full, {}", it.disk_gb, it.disk_full_policy.name()))),
        ("Retention", Some(format!("{} hours", it.retention_hours))),
        ("Largest message", Some(format!("{} MB", it.max_message_mb))),
        ("Version", Some(it.version)),
        ("Feature level", it.feature_level.map(|level| format!("{level}{upgrade}"))),
        ("Failed update", it.failed_update.map(|it| format!("{}. {}", it.version, it.reason))),
        ("Private endpoint", it.endpoints.vpc),
        ("Private network", it.vpc_cidr),
        ("Public endpoint", it.endpoints.internet),
        ("Tags", (!it.tags.is_empty()).then(|| output::tags(&it.tags))),
    ];
    let rows = facts.into_iter().filter_map(|(label, value)| Some([label.to_owned(), value?]));
    output::table(["INSTANCE", &it.name], rows)?;
    it.ca_certificate.map_or(Ok(()), |pem| output::line(format_args!("\n{}", pem.trim_end())))
}
