//! Messages in the registry's framing: a zero, the schema's id in four bytes, and the body.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use millrace_broker::Caller;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::format::Parsed;
use crate::{Error, Registry, Showing, View};

/// The text of the schemas that are kept parsed, where each counts as at least [`MIN_WEIGHT`].
const CACHE_BYTES: usize = 4 << 20;
const MIN_WEIGHT: usize = 4 << 10;
/// How long a schema may go on being used after it was deleted for good.
const CACHE_LIFE: Duration = Duration::from_secs(60);
const FRAME_BYTES: usize = 5;

#[derive(Clone, Debug)]
pub struct Decoded {
    pub id: u32,
    /// On one line.
    pub json: String,
}

/// The id that a message names, if it looks framed.
pub fn schema_id(message: &[u8]) -> Option<u32> {
    let [0, id @ ..] = *message.first_chunk::<FRAME_BYTES>()? else { return None };
    Some(u32::from_be_bytes(id)).filter(|id| *id > 0)
}

#[derive(Default)]
pub(crate) struct Cache(Mutex<BTreeMap<u32, Arc<Cached>>>);

struct Cached {
    parsed: Arc<Parsed>,
    subjects: Vec<String>,
    weight: usize,
    since: Instant,
}

impl Cache {
    fn get(&self, id: u32) -> Option<Arc<Cached>> {
        self.0.lock().get(&id).filter(|it| it.since.elapsed() < CACHE_LIFE).cloned()
    }

    /// The oldest make room.
    fn put(&self, id: u32, cached: Cached) {
        let mut all = self.0.lock();
        while all.values().map(|it| it.weight).sum::<usize>() + cached.weight > CACHE_BYTES
            && let Some(oldest) = all.iter().min_by_key(|(_, it)| it.since).map(|(id, _)| *id)
        {
            all.remove(&oldest);
        }
        all.insert(id, Arc::new(cached));
    }
}

impl Registry {
    fn cached(&self, caller: &Caller, id: u32) -> Option<Arc<Parsed>> {
        let cached = self.cache.get(id)?;
        cached.subjects.iter().any(|it| self.shows(caller, it)).then(|| Arc::clone(&cached.parsed))
    }
}

impl View {
    /// For messages that were read before this view was made. `None` if the message is not framed, or
    /// names no schema that the caller may see. It never asks another node.
    pub async fn decode(&self, message: &[u8]) -> Result<Option<Decoded>, Error> {
        let Some(id) = schema_id(message) else { return Ok(None) };
        match self.parsed(id).await {
            Err(Error::NoSchema) => Ok(None),
            parsed => decode(&*parsed?, id, message).map(Some),
        }
    }

    pub(crate) async fn parsed(&self, id: u32) -> Result<Arc<Parsed>, Error> {
        let cached = self.registry.cached(&self.caller, id);
        if let Some(parsed) = cached.filter(|_| self.catalog.has_schema(id)) {
            return Ok(parsed);
        }
        self.uses(id, Showing::All)?;
        let catalog = self.catalog.clone();
        let (parsed, bytes) =
            self.registry.work(move || catalog.parse(&catalog.schema(id)?)).await?;
        let subjects = self.catalog.uses(id)?.into_iter().map(|(subject, _)| subject).collect();
        let (parsed, weight, since) = (Arc::new(parsed), bytes.max(MIN_WEIGHT), Instant::now());
        self.registry
            .cache
            .put(id, Cached { parsed: Arc::clone(&parsed), subjects, weight, since });
        Ok(parsed)
    }
}

fn decode(parsed: &Parsed, id: u32, message: &[u8]) -> Result<Decoded, Error> {
    let decoded = parsed.decode(&message[FRAME_BYTES..]);
    let json = decoded.map_err(|reason| Error::Undecodable { id, reason })?;
    Ok(Decoded { id, json })
}
