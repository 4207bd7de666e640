//! Wakes the event loop when the next request is due.

use std::io;
use std::time::Duration;

use mio::{Registry, Token};

/// The token of the timer's events, which need no handling.
pub(crate) const ALARM: Token = Token(usize::MAX);

/// `epoll` rounds its timeout up to a millisecond, which is more than the latencies to be measured.
#[cfg(target_os = "linux")]
pub(crate) struct Alarm(std::os::fd::OwnedFd);

#[cfg(target_os = "linux")]
impl Alarm {
    pub(crate) fn new(registry: &Registry) -> io::Result<Self> {
        use rustix::time::{TimerfdClockId, TimerfdFlags, timerfd_create};
        let timer = timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
        let descriptor = std::os::fd::AsRawFd::as_raw_fd(&timer);
        registry.register(&mut mio::unix::SourceFd(&descriptor), ALARM, mio::Interest::READABLE)?;
        Ok(Self(timer))
    }

    /// Ends the next poll within `delay`, provided that its timeout is the one returned.
    pub(crate) fn set(&self, delay: Duration) -> io::Result<Duration> {
        use rustix::time::{Itimerspec, TimerfdTimerFlags, timerfd_settime};
        // Zero would switch the timer off.
        let it_value = delay.max(Duration::from_nanos(1)).try_into().map_err(io::Error::other)?;
        let once = Itimerspec { it_interval: Default::default(), it_value };
        timerfd_settime(&self.0, TimerfdTimerFlags::empty(), &once)?;
        Ok(Duration::MAX)
    }
}

/// `kqueue` takes its timeout in nanoseconds.
#[cfg(not(target_os = "linux"))]
pub(crate) struct Alarm;

#[cfg(not(target_os = "linux"))]
impl Alarm {
    pub(crate) fn new(_: &Registry) -> io::Result<Self> {
        Ok(Self)
    }

    pub(crate) fn set(&self, delay: Duration) -> io::Result<Duration> {
        Ok(delay)
    }
}
