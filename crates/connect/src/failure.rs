//! Why a connector cannot go on.

use std::error::Error;
use std::fmt::Display;

use millrace_broker::{Fault, FaultKind};

/// The runtime takes the connector's credentials out of the text before anybody sees it. What a
/// target said, or a message holds, goes behind a colon or in parentheses: the log gets only the
/// words before those.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Failure {
    /// It may pass by itself. The work starts again after a pause that grows, without limit.
    #[error("{0}")]
    Retry(String),
    /// Somebody must act. The connector is `failed` until it is resumed.
    #[error("{0}")]
    Fatal(String),
}

impl Failure {
    pub fn retry(why: impl Display) -> Self {
        Self::Retry(why.to_string())
    }

    pub fn fatal(why: impl Display) -> Self {
        Self::Fatal(why.to_string())
    }
}

impl From<Fault> for Failure {
    fn from(fault: Fault) -> Self {
        match fault.kind {
            FaultKind::Invalid | FaultKind::Forbidden | FaultKind::TooLarge => Self::fatal(fault),
            _ => Self::retry(fault),
        }
    }
}

impl From<millrace_broker::Error> for Failure {
    fn from(error: millrace_broker::Error) -> Self {
        Fault::from(error).into()
    }
}

/// The part of a failure's text that quotes nobody.
pub(crate) fn headline(why: &str) -> &str {
    let end = [": ", " ("].into_iter().filter_map(|mark| why.find(mark)).min();
    &why[..end.unwrap_or(why.len())]
}

/// An error and its causes, which is where client libraries keep what an operator needs.
pub fn with_causes(error: &dyn Error) -> String {
    let chain = std::iter::successors(Some(error), |&error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
