//! `millrace cluster settings`.

use millrace_manage::model::{ConfigValue, Settings, SettingsChange};
use reqwest::Method;

use crate::client::Client;
use crate::{key_value, output, topic};

#[derive(clap::Args)]
pub struct Args {
    /// This node's own settings, in place of those that can be changed for all nodes
    #[arg(long, value_name = "ID")]
    node: Option<i32>,
    /// Change a setting at run time; repeatable
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_value)]
    set: Vec<(String, String)>,
    /// Undo such a change; repeatable
    #[arg(long, value_name = "KEY")]
    reset: Vec<String>,
    /// Show the settings that are at their defaults too
    #[arg(long)]
    all: bool,
}

pub async fn run(client: &Client, args: Args) -> anyhow::Result<()> {
    let node = args.node.map(|id| id.to_string());
    let path =
        node.as_deref().map_or(vec!["cluster", "settings"], |id| vec!["nodes", id, "settings"]);
    let set = args.set.into_iter().map(|(key, value)| (key, Some(ConfigValue::Text(value))));
    let change = SettingsChange {
        config: args.reset.into_iter().map(|key| (key, None)).chain(set).collect(),
    };
    let request = match change.config.is_empty() {
        true => client.request(Method::GET, &path),
        false => client.request(Method::PATCH, &path).json(&change),
    };
    let answer: Settings = client.call(request).await?;
    if client.json {
        return output::json(&answer);
    }
    let shown = (answer.settings.into_iter())
        .filter(|it| args.all || it.source != "default" || change.config.contains_key(&it.key));
    let rows: Vec<_> = shown
        .map(|it| {
            let changeable = if it.changeable { "yes" } else { "no" }.to_owned();
            [it.key, output::or_dash(it.value), it.source, changeable]
        })
        .collect();
    if rows.is_empty() {
        return output::line("Every setting is at its default; --all shows them.");
    }
    output::table(["SETTING", "VALUE", "SOURCE", "CHANGEABLE"], rows)?;
    match change.config.contains_key("message.max.bytes") {
        true => topic::client_settings(&answer.client_settings),
        false => Ok(()),
    }
}
