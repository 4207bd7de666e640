//! An object store that is slow, fails, loses answers, and carries out requests that it has failed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use millrace_broker::OpenStore;
use millrace_cloud::{CloudError, Pending, Store};
use millrace_sim::Random;
use parking_lot::Mutex;
use rand::{RngExt, SeedableRng};
use tokio::time::sleep;

/// Less than the nodes' interval of retention, which they allow for writes that are under way.
const MOST_LATE_MS: u64 = 500;

#[derive(Default)]
pub struct SimStore(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    objects: BTreeMap<String, Bytes>,
    ever_put: BTreeSet<String>,
    weather: Weather,
    listing: Listing,
}

#[derive(Default)]
pub enum Weather {
    #[default]
    Calm,
    Stormy(Box<Random>),
    /// Every request fails, after ten seconds.
    Out,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Listing {
    #[default]
    Free,
    /// The next listing waits until this is [`Self::Free`] again.
    ToHold,
    Held,
}

#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Done,
    Refused,
    AnswerLost,
    DoneLate,
}

impl Weather {
    pub fn stormy(seed: u64) -> Self {
        Self::Stormy(Box::new(Random::seed_from_u64(seed)))
    }

    fn next(&mut self) -> (Duration, Fate) {
        let random = match self {
            Self::Calm => return (Duration::ZERO, Fate::Done),
            Self::Out => return (Duration::from_secs(10), Fate::Refused),
            Self::Stormy(random) => random,
        };
        let longest_ms = if random.random_ratio(1, 25) { 3000 } else { 60 };
        let fates = [Fate::Refused, Fate::AnswerLost, Fate::DoneLate];
        let fate = fates.get(random.random_range(0..25)).copied().unwrap_or(Fate::Done);
        (Duration::from_millis(random.random_range(0..longest_ms)), fate)
    }
}

impl SimStore {
    pub fn opener(self: &Arc<Self>) -> OpenStore {
        let store: Arc<dyn Store> = self.clone();
        Arc::new(move |_: &str| Ok(Arc::clone(&store)))
    }

    pub fn set_weather(&self, weather: Weather) {
        self.0.lock().weather = weather;
    }

    pub fn set_listing(&self, listing: Listing) {
        self.0.lock().listing = listing;
    }

    pub fn listing(&self) -> Listing {
        self.0.lock().listing
    }

    pub fn keys(&self) -> Vec<String> {
        self.0.lock().objects.keys().cloned().collect()
    }

    async fn request<T>(
        &self,
        effect: impl FnOnce(&mut State) -> T + Send + 'static,
    ) -> Result<T, CloudError> {
        let (delay, fate) = self.0.lock().weather.next();
        if !delay.is_zero() {
            sleep(delay).await;
        }
        let state = Arc::clone(&self.0);
        match fate {
            Fate::Done => return Ok(effect(&mut state.lock())),
            Fate::Refused => {}
            Fate::AnswerLost => drop(effect(&mut state.lock())),
            Fate::DoneLate => drop(tokio::spawn(async move {
                sleep(Duration::from_millis(MOST_LATE_MS)).await;
                effect(&mut state.lock());
            })),
        }
        Err(CloudError::Unavailable("no answer came".into()))
    }
}

impl Store for SimStore {
    fn put(&self, key: String, parts: Vec<Bytes>) -> Pending<'_, ()> {
        Box::pin(self.request(move |state| {
            assert!(state.ever_put.insert(key.clone()), "{key} is written twice");
            state.objects.insert(key, parts.concat().into());
        }))
    }

    fn get(&self, key: String, from: u64, to: Option<u64>) -> Pending<'_, Bytes> {
        let get = move |state: &mut State| -> Result<Bytes, CloudError> {
            let object = state.objects.get(&key).ok_or(CloudError::Missing(key))?;
            Ok(object.slice(from as usize..to.map_or(object.len(), |to| to as usize)))
        };
        Box::pin(async move { self.request(get).await? })
    }

    fn list(&self, folder: String) -> Pending<'_, Vec<String>> {
        Box::pin(async move {
            if self.listing() == Listing::ToHold {
                self.set_listing(Listing::Held);
                while self.listing() == Listing::Held {
                    sleep(Duration::from_millis(10)).await;
                }
            }
            let folder = format!("{folder}/");
            let list = move |state: &mut State| -> Vec<String> {
                state.objects.keys().filter(|key| key.starts_with(&folder)).cloned().collect()
            };
            self.request(list).await
        })
    }

    fn delete(&self, keys: Vec<String>) -> Pending<'_, ()> {
        Box::pin(self.request(move |state| state.objects.retain(|key, _| !keys.contains(key))))
    }
}
