//! Tells a reader of many partitions which of them changed, at no cost for those that did not.

use std::sync::{Arc, Weak};
use std::task::{Wake, Waker};

use parking_lot::Mutex;
use tokio::sync::Notify;

/// The reader's side. It names each partition by a token of its own.
#[derive(Default)]
pub(crate) struct Watch {
    changed: Mutex<Vec<usize>>,
    notify: Notify,
}

/// The partition's side. Each watcher is told once, and then forgotten.
#[derive(Default)]
pub(crate) struct Watchers(Vec<(Weak<Watch>, usize)>);

struct Alarm(Weak<Watch>, usize);

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        self.0.upgrade().inspect(|watch| watch.note(self.1));
    }
}

impl Watch {
    /// Waking it counts as a change of that partition.
    pub fn waker(self: &Arc<Self>, token: usize) -> Waker {
        Arc::new(Alarm(Arc::downgrade(self), token)).into()
    }

    fn note(&self, token: usize) {
        let mut changed = self.changed.lock();
        changed.push(token);
        if changed.len() == 1 {
            self.notify.notify_one();
        }
    }

    pub fn drain(&self, each: impl FnMut(usize)) {
        self.changed.lock().drain(..).for_each(each);
    }

    /// Returns when there is something to drain.
    pub async fn changed(&self) {
        while self.changed.lock().is_empty() {
            self.notify.notified().await;
        }
    }
}

impl Watchers {
    pub fn add(&mut self, watch: &Arc<Watch>, token: usize) {
        // Readers that left are cleared out before the list grows, and so are repeats.
        if self.0.len() == self.0.capacity() {
            let mut seen = foldhash::HashSet::default();
            self.0.retain(|(watch, token)| {
                watch.strong_count() > 0 && seen.insert((watch.as_ptr(), *token))
            });
            self.0.reserve_exact(self.0.len().max(1));
        }
        self.0.push((Arc::downgrade(watch), token));
    }

    pub fn notify(&mut self) {
        for (watch, token) in self.0.drain(..) {
            watch.upgrade().inspect(|watch| watch.note(token));
        }
    }
}
