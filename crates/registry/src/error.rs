//! Why the registry refuses, and Confluent's code for each reason.

use millrace_broker::{Fault, FaultKind};

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("Subject '{0}' not found.")]
    NoSubject(String),
    #[error("Version {0} not found.")]
    NoVersion(u32),
    #[error("Schema not found.")]
    NoSchema,
    #[error("Subject '{0}' was soft deleted. Set permanent=true to delete it for good.")]
    SubjectDeleted(String),
    #[error("Subject '{0}' must be soft deleted before it is deleted for good.")]
    SubjectNotDeleted(String),
    #[error("Version {0} was soft deleted. Set permanent=true to delete it for good.")]
    VersionDeleted(u32),
    #[error("Version {0} must be soft deleted before it is deleted for good.")]
    VersionNotDeleted(u32),
    #[error("Subject '{0}' has no compatibility level of its own.")]
    NoConfig(String),
    #[error("Subject '{0}' has no mode of its own.")]
    NoMode(String),
    #[error("The schema is incompatible with an earlier one: {}", .0.join("; "))]
    Incompatible(Vec<String>),
    #[error("Invalid schema: {0}")]
    InvalidSchema(String),
    #[error("A version is a number from 1 to 2147483647, or 'latest'.")]
    InvalidVersion,
    #[error(
        "A compatibility level is NONE, BACKWARD, FORWARD or FULL, or one of the last three with _TRANSITIVE."
    )]
    InvalidLevel,
    #[error("A mode is READWRITE, READONLY, READONLY_OVERRIDE or IMPORT.")]
    InvalidMode,
    #[error("{0}")]
    NotPermitted(String),
    #[error("Version {version} of '{subject}' is a reference of another schema.")]
    Referenced { subject: String, version: u32 },
    #[error("Invalid subject: {0}")]
    InvalidSubject(&'static str),
    #[error("The schema is too large: {0}")]
    TooLarge(String),
    #[error("This registry does not support {0}.")]
    Unsupported(String),
    #[error("The message does not fit schema {id}: {reason}")]
    Undecodable { id: u32, reason: String },
    #[error("The registry's row {0:?} is damaged.")]
    Damaged(String),
    #[error(transparent)]
    Cluster(#[from] Fault),
}

impl Error {
    /// Its first three digits are the HTTP status.
    pub fn code(&self) -> u32 {
        match self {
            Self::NoSubject(_) => 40401,
            Self::NoVersion(_) => 40402,
            Self::NoSchema => 40403,
            Self::SubjectDeleted(_) => 40404,
            Self::SubjectNotDeleted(_) => 40405,
            Self::VersionDeleted(_) => 40406,
            Self::VersionNotDeleted(_) => 40407,
            Self::NoConfig(_) => 40408,
            Self::NoMode(_) => 40409,
            Self::Incompatible(_) => 409,
            Self::InvalidSchema(_) | Self::Undecodable { .. } => 42201,
            Self::InvalidVersion => 42202,
            Self::InvalidLevel => 42203,
            Self::InvalidMode => 42204,
            Self::NotPermitted(_) | Self::Unsupported(_) => 42205,
            Self::Referenced { .. } => 42206,
            Self::InvalidSubject(_) => 42208,
            Self::TooLarge(_) => 42209,
            Self::Damaged(_) => 50001,
            Self::Cluster(fault) => match fault.kind {
                FaultKind::Forbidden => 40301,
                FaultKind::Invalid | FaultKind::Conflict | FaultKind::TooLarge => 42205,
                FaultKind::DiskFull | FaultKind::Damaged => 50001,
                FaultKind::NotFound | FaultKind::Moving | FaultKind::Unavailable => 50301,
            },
        }
    }

    pub fn status(&self) -> u16 {
        let code = self.code();
        (if code < 1000 { code } else { code / 100 }) as u16
    }

    /// Whether the fault is the cluster's, so that the same call may succeed later.
    pub fn is_transient(&self) -> bool {
        self.status() >= 500
    }
}

impl From<millrace_broker::Error> for Error {
    fn from(error: millrace_broker::Error) -> Self {
        Self::Cluster(error.into())
    }
}
