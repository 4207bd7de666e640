//! Gives each broker four ports, for as long as its instance lasts.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{Ipv4Addr, TcpListener};
use std::ops::RangeInclusive;
use std::path::Path;
use std::{fs, io};

use rand::seq::SliceRandom;

use super::{if_present, names_in, put};
use crate::driver::BrokerId;

const FILE: &str = "ports";

/// For `vpc`, `internet`, other nodes and HTTP.
pub(super) type Numbers = [u16; 4];

/// The ports of `instance`, which has some for each of `brokers` afterwards.
pub(super) fn assign(
    root: &Path,
    instance: &Path,
    brokers: &BTreeSet<BrokerId>,
    range: &RangeInclusive<u16>,
) -> io::Result<BTreeMap<BrokerId, Numbers>> {
    let mut own = read(instance)?;
    let lacking = Vec::from_iter(brokers.iter().filter(|id| !own.contains_key(id)));
    if lacking.is_empty() {
        return Ok(own);
    }
    let mut taken = BTreeSet::new();
    for name in names_in(root)?.iter().filter(|name| root.join(name).is_dir()) {
        taken.extend(read(&root.join(name))?.into_values().flatten());
    }
    // At random, so that the clients of a deleted instance are unlikely to meet the next one.
    let mut unassigned = Vec::from_iter(range.clone().filter(|port| !taken.contains(port)));
    unassigned.shuffle(&mut rand::rng());
    let is_free = |port: &u16| TcpListener::bind((Ipv4Addr::LOCALHOST, *port)).is_ok();
    let mut free = unassigned.into_iter().filter(is_free);
    for broker in lacking {
        let numbers = Numbers::try_from(Vec::from_iter(free.by_ref().take(4)));
        let too_few = |_| io::Error::other("Too few ports are free from fleet.port.min to .max.");
        own.insert(*broker, numbers.map_err(too_few)?);
    }
    put(instance, FILE, 0o600, &serde_json::to_vec(&own)?)?;
    Ok(own)
}

fn read(instance: &Path) -> io::Result<BTreeMap<BrokerId, Numbers>> {
    let Some(json) = if_present(fs::read(instance.join(FILE)))? else { return Ok(BTreeMap::new()) };
    Ok(serde_json::from_slice(&json)?)
}
