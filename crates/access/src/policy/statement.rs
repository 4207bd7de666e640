//! Compiles a policy's text into its statements.
//!
//! A statement's scope is matched here, and Cedar evaluates only those that also have a condition. So
//! a role costs a few comparisons for each entry of a list.

use std::sync::{Arc, LazyLock};

use cedar_policy::{
    ActionConstraint, Authorizer, Effect, EntityTypeName, EntityUid, Policy, PolicySet,
    PrincipalConstraint, ResourceConstraint, Schema, ValidationMode, Validator,
};

use super::question::{Action, Facts, Question};
use crate::Resource;

const MAX_BYTES: usize = 16 << 10;
const MAX_DEPTH: usize = 32;
/// Cedar recurses over a syntax tree before it knows the depth to be within its limit, if only to drop
/// it. This holds the deepest that [`MAX_BYTES`] can spell. Pages that go unused cost nothing.
const STACK_BYTES: usize = 64 << 20;

static VALIDATOR: LazyLock<Validator> = LazyLock::new(|| {
    let schema = Schema::from_cedarschema_str(include_str!("schema.cedarschema"));
    Validator::new(schema.expect("the schema is part of the program").0)
});

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PolicyError {
    #[error("a policy may have at most {MAX_BYTES} bytes")]
    TooLarge,
    #[error("the policy does not parse: {0}")]
    Syntax(String),
    #[error("the policy is invalid: {0}")]
    Invalid(String),
    #[error("the policy needs a permit or a forbid, and may have no template")]
    NoStatement,
    #[error("write `resource is Cluster`: there is no cluster of that name")]
    ClusterName,
}

pub(super) struct Statement {
    /// The name of the policy that it is part of.
    pub policy: Arc<str>,
    pub permits: bool,
    /// Whether its condition looks at the action.
    pub tests_action: bool,
    principal: Scope,
    actions: Vec<Action>,
    resource: Scope,
    /// The statement alone, if it has a `when` or an `unless`.
    condition: Option<PolicySet>,
}

pub(super) fn compile(name: &Arc<str>, text: &str) -> Result<Vec<Arc<Statement>>, PolicyError> {
    if text.len() > MAX_BYTES {
        return Err(PolicyError::TooLarge);
    }
    stacker::grow(STACK_BYTES, || {
        let set =
            PolicySet::from_str_with_depth_limit(text.trim_start_matches('\u{feff}'), MAX_DEPTH)
                .map_err(|error| PolicyError::Syntax(error.to_string()))?;
        if set.num_of_policies() == 0 || set.num_of_templates() > 0 {
            return Err(PolicyError::NoStatement);
        }
        let validation = VALIDATOR.validate(&set, ValidationMode::Strict);
        if let Some(fault) = validation.validation_errors().map(ToString::to_string).min() {
            return Err(PolicyError::Invalid(fault));
        }
        set.policies().map(|policy| Statement::new(name, policy).map(Arc::new)).collect()
    })
}

impl Statement {
    fn new(name: &Arc<str>, policy: &Policy) -> Result<Self, PolicyError> {
        // A `forbid` on it would forbid nothing.
        let is_other_cluster = |uid: &EntityUid| {
            uid.type_name().basename() == "Cluster"
                && uid.id().unescaped() != Resource::Cluster.name()
        };
        if policy.entity_literals().iter().any(is_other_cluster) {
            return Err(PolicyError::ClusterName);
        }
        let principal = match policy.principal_constraint() {
            PrincipalConstraint::Any => Scope::default(),
            PrincipalConstraint::Eq(uid) => Scope::new(Some(uid.type_name()), Some(&uid)),
            PrincipalConstraint::In(uid) => Scope::new(None, Some(&uid)),
            PrincipalConstraint::Is(kind) => Scope::new(Some(&kind), None),
            PrincipalConstraint::IsIn(kind, uid) => Scope::new(Some(&kind), Some(&uid)),
        };
        let resource = match policy.resource_constraint() {
            ResourceConstraint::Any => Scope::default(),
            ResourceConstraint::Eq(uid) | ResourceConstraint::In(uid) => {
                Scope::new(None, Some(&uid))
            }
            ResourceConstraint::Is(kind) => Scope::new(Some(&kind), None),
            ResourceConstraint::IsIn(kind, uid) => Scope::new(Some(&kind), Some(&uid)),
        };
        let among = |uids: &[EntityUid]| {
            let is_named = |it: &Action| uids.iter().any(|uid| uid.id().unescaped() == it.name());
            Vec::from_iter(Action::ALL.into_iter().filter(is_named))
        };
        let actions = match policy.action_constraint() {
            ActionConstraint::Any => Action::ALL.to_vec(),
            ActionConstraint::Eq(uid) => among(&[uid]),
            ActionConstraint::In(uids) => among(&uids),
        };
        let alone = || PolicySet::from_policies([policy.clone()]).ok();
        let condition = policy.has_non_scope_constraint().then(alone);
        let condition = condition.map(|set| set.ok_or(PolicyError::NoStatement)).transpose()?;
        let tree = policy.to_json().map_err(|error| PolicyError::Invalid(error.to_string()))?;
        let tests_action = tree["conditions"].to_string().contains(r#"{"Var":"action"}"#);
        let (policy, permits) = (Arc::clone(name), policy.effect() == Effect::Permit);
        Ok(Self { policy, permits, tests_action, principal, actions, resource, condition })
    }

    pub fn sole_user(&self) -> Option<&str> {
        let (kind, id) = self.principal.within.as_ref()?;
        (kind == "User").then_some(id.as_str())
    }

    /// Whether the question's user and resource are in its scope.
    pub fn concerns(&self, question: &Question<'_>) -> bool {
        let roles = question.role_names().map(|role| ("Role", role));
        self.resource.admits(question.target(), std::iter::empty())
            && self.principal.admits(("User", question.user), roles)
    }

    pub fn covers(&self, action: Action) -> bool {
        self.actions.contains(&action)
    }

    /// For a question in its scope. `None` if its condition cannot be evaluated.
    pub fn holds(&self, action: Action, facts: &Facts<'_>) -> Option<bool> {
        let Some(set) = &self.condition else { return Some(true) };
        let answer =
            Authorizer::new().is_authorized(&facts.request(action)?, set, facts.entities()?);
        let found = answer.diagnostics();
        found.errors().next().is_none().then(|| found.reason().next().is_some())
    }
}

/// What a statement asks of its principal or of its resource.
#[derive(Default)]
struct Scope {
    kind: Option<String>,
    /// The type and id of the entity itself, or of one that it is a member of.
    within: Option<(String, String)>,
}

impl Scope {
    fn new(kind: Option<&EntityTypeName>, within: Option<&EntityUid>) -> Self {
        let parts =
            |uid: &EntityUid| (uid.type_name().to_string(), uid.id().unescaped().to_owned());
        Self { kind: kind.map(ToString::to_string), within: within.map(parts) }
    }

    fn admits(
        &self,
        entity: (&str, &str),
        mut parents: impl Iterator<Item = (&'static str, &'static str)>,
    ) -> bool {
        self.kind.as_ref().is_none_or(|kind| kind == entity.0)
            && self.within.as_ref().is_none_or(|(kind, id)| {
                let wanted = (kind.as_str(), id.as_str());
                entity == wanted || parents.any(|parent| parent == wanted)
            })
    }
}
