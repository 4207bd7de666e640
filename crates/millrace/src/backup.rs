//! `millrace cluster backup` and `restore`.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use indicatif::ProgressBar;
use millrace_manage::model::{
    BACKUP_FORMAT, Backup, BackupEntry, BackupOutcomes, BackupRestoration, Restored,
};
use reqwest::Method;

use crate::client::Client;
use crate::{output, read_text};

/// What one request restores at most, beside an entry that is larger.
const PART_ENTRIES: usize = 100;
const PART_BYTES: usize = 4 << 20;

#[derive(clap::Subcommand)]
pub enum Verb {
    /// Save settings, topics' definitions, offsets, schemas, quotas, ACLs, users and policies, but no messages
    Backup {
        /// A new file, which only you can read. It holds the hashes of passwords and tokens
        file: PathBuf,
    },
    /// Add what a backup has and the cluster lacks. Doing it twice does no harm
    Restore {
        /// The backup, or - for standard input
        file: PathBuf,
        /// Only show what would be done
        #[arg(long)]
        dry_run: bool,
        /// Also replace what the cluster has otherwise, which may move groups back
        #[arg(long)]
        overwrite: bool,
    },
}

pub async fn run(client: &Client, verb: Verb) -> anyhow::Result<()> {
    match verb {
        Verb::Backup { file } => back_up(client, &file).await,
        Verb::Restore { file, dry_run, overwrite } => {
            let Backup { format, cluster, taken, entries } = read(&file)?;
            let (bar, mut all) =
                (ProgressBar::new(entries.len() as u64), BackupOutcomes::default());
            for entries in in_parts(entries)? {
                let backup = Backup { format, cluster: cluster.clone(), taken, entries };
                let request = client.request(Method::POST, &["cluster", "restore"]);
                let part: BackupOutcomes = client
                    .call(request.json(&BackupRestoration { backup, dry_run, overwrite }))
                    .await?;
                bar.inc(part.entries.len() as u64);
                all.entries.extend(part.entries);
            }
            bar.finish_and_clear();
            report(client, &all, dry_run)
        }
    }
}

async fn back_up(client: &Client, path: &Path) -> anyhow::Result<()> {
    let backup: Backup = client.call(client.request(Method::POST, &["cluster", "backup"])).await?;
    let (text, name) = (serde_json::to_string_pretty(&backup)? + "\n", path.display());
    let opened = File::options().write(true).create_new(true).mode(0o600).open(path);
    let mut file =
        opened.with_context(|| format!("cannot create {name}, which must be a new file"))?;
    let written = file.write_all(text.as_bytes()).and_then(|()| file.sync_all());
    written
        .inspect_err(|_| _ = fs::remove_file(path))
        .with_context(|| format!("cannot write {name}"))?;
    let entries = backup.entries.len();
    if client.json {
        return output::json(&serde_json::json!({ "file": name.to_string(), "entries": entries }));
    }
    output::line(format_args!("Saved {} to {name}.", output::count(entries, "item")))
}

fn read(path: &Path) -> anyhow::Result<Backup> {
    #[derive(serde::Deserialize)]
    struct Head {
        format: u32,
    }
    let text = read_text(path)?;
    let unreadable = || format!("{} is not a whole backup of a Millrace cluster", path.display());
    let Head { format } = serde_json::from_str(&text).with_context(unreadable)?;
    ensure!(
        format == BACKUP_FORMAT,
        "the backup has format {format}, and this release reads only format {BACKUP_FORMAT}"
    );
    serde_json::from_str(&text).with_context(unreadable)
}

fn in_parts(entries: Vec<BackupEntry>) -> anyhow::Result<Vec<Vec<BackupEntry>>> {
    let (mut parts, mut part, mut bytes) = (Vec::new(), Vec::new(), 0);
    for entry in entries {
        let size = serde_json::to_vec(&entry)?.len();
        if part.len() == PART_ENTRIES || !part.is_empty() && bytes + size > PART_BYTES {
            parts.push(std::mem::take(&mut part));
            bytes = 0;
        }
        bytes += size;
        part.push(entry);
    }
    parts.push(part);
    Ok(parts)
}

fn report(client: &Client, all: &BackupOutcomes, dry_run: bool) -> anyhow::Result<()> {
    let count = |outcome| all.entries.iter().filter(|it| it.outcome == outcome).count();
    let [created, replaced, unchanged, conflicts, failed] = [
        Restored::Created,
        Restored::Replaced,
        Restored::Unchanged,
        Restored::Conflict,
        Restored::Failed,
    ]
    .map(count);
    if client.json {
        output::json(all)?;
    } else {
        let notable =
            all.entries.iter().filter(|it| it.outcome != Restored::Unchanged || it.note.is_some());
        let rows = notable.map(|it| {
            [
                it.title.clone(),
                format!("{:?}", it.outcome).to_lowercase(),
                output::or_dash(it.note.as_ref()),
            ]
        });
        output::table(["ITEM", "OUTCOME", "NOTE"], rows)?;
        let mood = if dry_run { "A dry run, which changed nothing: " } else { "" };
        output::line(format_args!(
            "\n{mood}{created} created, {replaced} replaced, {unchanged} unchanged, {conflicts} in conflict, {failed} failed."
        ))?;
    }
    if failed > 0 && !dry_run {
        bail!(
            "{} could not be restored; the rest was. Mend the cause, and run this again",
            output::count(failed, "item")
        );
    } else if conflicts > 0 && !dry_run {
        bail!(
            "the cluster has {} otherwise, and keeps that; --overwrite replaces it",
            output::count(conflicts, "item")
        );
    }
    Ok(())
}
