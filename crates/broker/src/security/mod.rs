//! Who a caller is, and what it may do. The decisions themselves are in `millrace_access`.

mod acls;
mod authorize;
mod enforcer;
mod grants;
mod issuer;
mod login;
mod policies;
mod sinks;
mod tokens;
mod users;

pub(crate) use self::enforcer::Enforcer;
pub(crate) use self::login::{Admission, Gate, Logins};
pub(crate) use self::policies::CompiledPolicies;
pub use self::policies::Explanation;
pub use self::sinks::{is_sink_group, sink_group};
