//! What the logins of a node share: the users, the threads that hash, the memory of failures, and the
//! connections that end when their credential does.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use millrace_access::sasl::{Credential, Failures, Realm, check_password};
use millrace_metadata::{Image, Users};
use millrace_settings::{Sasl, Settings};
use parking_lot::Mutex;
use slab::Slab;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::issuer::Issuer;
use crate::Broker;

pub(crate) struct Logins {
    /// By the name of their listener.
    gates: BTreeMap<String, Gate>,
    hashing: Arc<Semaphore>,
    failures: Mutex<Failures>,
    /// One lock for both, so that no connection is admitted on a credential that has just gone.
    admitted: Mutex<(Users, Slab<Admitted>)>,
}

/// How the clients of one listener log in.
pub(crate) struct Gate {
    pub sasl: Arc<Sasl>,
    pub issuer: Issuer,
}

struct Admitted {
    user: Arc<str>,
    credential: Credential,
    ending: CancellationToken,
}

/// While it lives, its connection is ended if the credential goes.
pub(crate) struct Admission<'a> {
    logins: &'a Logins,
    key: usize,
}

impl Drop for Admission<'_> {
    fn drop(&mut self) {
        self.logins.admitted.lock().1.remove(self.key);
    }
}

impl Logins {
    pub fn new(settings: &Settings) -> Self {
        let gates = settings.listeners.iter().filter_map(|listener| {
            let gate = Gate { sasl: listener.sasl.clone()?, issuer: Issuer::default() };
            Some((listener.name.clone(), gate))
        });
        let failures = Failures::new(settings.failed_login_delay, Instant::now().into_std());
        Self {
            gates: gates.collect(),
            hashing: Arc::new(Semaphore::new(settings.network_threads)),
            failures: Mutex::new(failures),
            admitted: Mutex::default(),
        }
    }

    /// `None` for a listener without SASL.
    pub fn gate(&self, listener: &str) -> Option<&Gate> {
        self.gates.get(listener)
    }

    /// Ends the connections whose credential `image` has removed or replaced.
    pub fn adopt(&self, image: &Image) {
        let (users, admitted) = &mut *self.admitted.lock();
        if users.is_same_as(image.users()) {
            return;
        }
        *users = image.users().clone();
        for (_, connection) in admitted.iter() {
            if !connection.credential.is_held_by(&connection.user, users) {
                connection.ending.cancel();
            }
        }
    }

    /// `None` if the credential has gone since it was checked.
    pub fn admit(
        &self,
        user: Arc<str>,
        credential: Credential,
        ending: CancellationToken,
    ) -> Option<Admission<'_>> {
        let (users, admitted) = &mut *self.admitted.lock();
        let is_held = credential.is_held_by(&user, users);
        let key = is_held.then(|| admitted.insert(Admitted { user, credential, ending }))?;
        Some(Admission { logins: self, key })
    }

    fn users(&self) -> Users {
        self.admitted.lock().0.clone()
    }

    /// Does `work` off the network threads. It has turns of its own, so strangers delay no write.
    pub async fn hash<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        crate::append::in_turn(&self.hashing, work).await
    }
}

impl Broker {
    /// Keeps the keys of each listener that takes tokens up to date.
    pub(crate) fn start_logins(&self) {
        for (listener, gate) in &self.logins.gates {
            let Some(oauth) = gate.sasl.oauth.clone() else { continue };
            let listener = listener.clone();
            self.spawn(|broker| async move {
                broker.logins.gates[&listener].issuer.follow(&listener, &oauth).await;
            });
        }
    }

    pub(crate) fn realm(&self, gate: &Gate) -> Realm {
        Realm {
            sasl: Arc::clone(&gate.sasl),
            users: self.logins.users(),
            keys: gate.issuer.keys(),
            cluster: self.image().cluster_id(),
            now_ms: self.now().0,
            nonce: self.nonce(),
        }
    }

    pub(super) fn nonce(&self) -> [u8; 16] {
        (u128::from(self.random()) << 64 | u128::from(self.random())).to_be_bytes()
    }

    /// Whether this is a stored user's password. An unknown user takes as long as a known one.
    pub async fn check_password(&self, user: String, password: String) -> bool {
        let (users, cluster) = (self.logins.users(), self.image().cluster_id());
        self.logins.hash(move || check_password(&users, cluster, &user, &password).is_some()).await
    }

    /// Waits until the verdict on a login may be told. A failure's delay counts from `began`, which
    /// hides how long the check took. A success waits only behind failures of this user from this host.
    pub async fn pace_login(&self, host: IpAddr, user: &str, began: Instant, is_right: bool) {
        let due = match is_right {
            true => self.logins.failures.lock().turn(host, user),
            false => Some(self.logins.failures.lock().fail(host, user, began.into_std())),
        };
        if let Some(due) = due.map(Instant::from_std).filter(|due| *due > Instant::now()) {
            sleep_until(due).await;
        }
    }
}
