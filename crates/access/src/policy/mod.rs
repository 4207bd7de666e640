//! Cedar policies, which govern the users of HTTP.
//!
//! Nothing is allowed until a policy permits it, a `forbid` wins over any `permit`, and a policy that
//! cannot be evaluated denies. `statement.rs` compiles policies, and this file decides with them.

mod question;
mod statement;
#[cfg(test)]
mod tests;

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use millrace_metadata::AccessPolicies;

use self::question::Facts;
pub use self::question::{Action, Question};
pub use self::statement::PolicyError;
use self::statement::{Statement, compile};
use crate::Operation;

/// The name and text of each role's policy.
pub const ROLE_POLICIES: [(&str, &str); 3] = [
    ("role:admin", include_str!("admin.cedar")),
    ("role:operator", include_str!("operator.cedar")),
    ("role:viewer", include_str!("viewer.cedar")),
];

/// Refuses a policy that is too large, does not parse, or does not fit the schema.
pub fn check_policy(cedar: &str) -> Result<(), PolicyError> {
    compile(&"".into(), cedar).map(drop)
}

/// An answer, with the name of the policy that gave it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ruling {
    Permitted(Arc<str>),
    Unpermitted,
    Forbidden(Arc<str>),
    Failed(Arc<str>),
}

impl Ruling {
    pub fn is_allowed(&self) -> bool {
        matches!(self, Self::Permitted(_))
    }

    pub fn explain(&self, question: &Question<'_>) -> String {
        let (may, why) = match self {
            Self::Permitted(name) => ("may", format!("policy '{name}' permits it")),
            Self::Unpermitted => ("may not", "no role or policy permits it".to_owned()),
            Self::Forbidden(name) => ("may not", format!("policy '{name}' forbids it")),
            Self::Failed(name) => ("may not", format!("policy '{name}' could not be evaluated")),
        };
        let (action, (kind, name)) = (question.action().name(), question.target());
        format!("User::{:?} {may} {action} {kind}::{name:?}: {why}.", question.user)
    }
}

/// `None` for a stored policy that this release cannot compile.
type Compiled = Option<Vec<Arc<Statement>>>;

/// The roles' policies and the cluster's own, ready to decide.
#[derive(Default)]
pub struct Policies {
    source: AccessPolicies,
    compiled: BTreeMap<Arc<str>, (Arc<str>, Compiled)>,
    /// The statements that are about one user.
    personal: BTreeMap<String, Vec<Arc<Statement>>>,
    shared: Vec<Arc<Statement>>,
    /// It may have held a `forbid`, so it denies everything.
    broken: Option<Arc<str>>,
}

impl Policies {
    /// Says at no cost whether these are the policies of `source`. The default is of none.
    pub fn are_of(&self, source: &AccessPolicies) -> bool {
        let both_are_empty = self.source.is_empty() && source.is_empty();
        !self.compiled.is_empty() && (both_are_empty || self.source.ptr_eq(source))
    }

    /// The policies of `source`. Only those whose text is new are compiled.
    pub fn following(&self, source: &AccessPolicies) -> Self {
        let mut next = Self { source: source.clone(), ..Self::default() };
        let roles =
            ROLE_POLICIES.map(|(name, text)| (Arc::<str>::from(name), Arc::<str>::from(text)));
        let own = source.iter().map(|(name, text)| (Arc::clone(name), Arc::clone(text)));
        for (name, text) in roles.into_iter().chain(own) {
            let compiled = match self.compiled.get(&name) {
                Some((known, compiled)) if *known == text => compiled.clone(),
                _ => compile(&name, &text).ok(),
            };
            for statement in compiled.iter().flatten().cloned() {
                match statement.sole_user().map(str::to_owned) {
                    Some(user) => next.personal.entry(user).or_default().push(statement),
                    None => next.shared.push(statement),
                }
            }
            if compiled.is_none() {
                next.broken = Some(Arc::clone(&name));
            }
            next.compiled.insert(name, (text, compiled));
        }
        next
    }

    pub fn decide(&self, question: &Question<'_>) -> Ruling {
        if let Some(name) = &self.broken {
            return Ruling::Failed(Arc::clone(name));
        } else if question.is_shortcut_of_acls() {
            return Ruling::Unpermitted;
        }
        let personal = self.personal.get(question.user).into_iter().flatten();
        let relevant = self.shared.iter().chain(personal).filter(|it| it.concerns(question));
        let relevant = Vec::from_iter(relevant.map(|it| (&**it, OnceCell::new())));
        let facts = Facts::new(question);
        let weigh = |action| Findings::of(&relevant, action, &facts);
        let mut findings = weigh(question.action());
        // As with ACLs, whoever may do something to a resource may learn that it is there.
        if question.operation == Operation::Describe && findings.permit.is_none() {
            let others = Action::ALL.into_iter().filter(|action| *action != Action::Describe);
            let mut allowed = others.map(weigh).filter(|it| it.objection.is_none());
            findings.permit = allowed.find_map(|it| it.permit);
        }
        match findings {
            // To name a `forbid` here would tell a stranger of a resource's tags, and so that it exists.
            Findings { permit: None, .. } => Ruling::Unpermitted,
            Findings { objection: Some(objection), .. } => objection,
            Findings { permit: Some(name), .. } => Ruling::Permitted(name),
        }
    }
}

/// What the statements say of one action.
#[derive(Default)]
struct Findings {
    permit: Option<Arc<str>>,
    objection: Option<Ruling>,
}

impl Findings {
    /// Beside each statement is whether it holds, once that is known and if no action changes it.
    fn of(
        statements: &[(&Statement, OnceCell<Option<bool>>)],
        action: Action,
        facts: &Facts<'_>,
    ) -> Self {
        let mut findings = Self::default();
        for (statement, known) in statements.iter().filter(|(it, _)| it.covers(action)) {
            let name = || Arc::clone(&statement.policy);
            let evaluate = || statement.holds(action, facts);
            let holds =
                if statement.tests_action { evaluate() } else { *known.get_or_init(evaluate) };
            match holds {
                Some(false) => {}
                Some(true) if statement.permits => _ = findings.permit.get_or_insert_with(name),
                Some(true) => findings.objection = Some(Ruling::Forbidden(name())),
                None => findings.objection = Some(Ruling::Failed(name())),
            }
        }
        findings
    }
}
