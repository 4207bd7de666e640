//! `/users`, and their tokens.

use std::time::Duration;

use axum::http::StatusCode;
use axum::{Extension, Json};
use millrace_access::{Operation, Resource};
use millrace_broker::Error;
use millrace_metadata::{self as metadata, Refusal, Tags, UserChange as Step, UserFault};

use crate::error::ApiError;
use crate::extract::{Body, NoParams, Params, Segments};
use crate::lists::{Sieve, page};
use crate::model::{IssuedToken, NewToken, NewUser, PageQuery, Token, User, UserChange, UserPage};
use crate::routes::Session;
use crate::time::calendar;

const DEFAULT_LIFETIME_SECONDS: u32 = 90 * 24 * 3600;
const MAX_PASSWORD_BYTES: usize = 1024;

impl Session {
    pub fn list_users(&self, query: PageQuery) -> Result<UserPage, ApiError> {
        let users = self.broker.list_users(&self.caller)?;
        let (sieve, first) =
            (Sieve::new(&query.tag, &query.search)?, query.page_token.unwrap_or_default());
        let rows = users.iter().skip_while(|(name, _)| ***name < *first);
        let rows =
            rows.filter(|(name, _)| sieve.passes_name(name) && sieve.passes_tags(&Tags::new()));
        let (users, next) = page(rows.map(|(name, user)| shown(name, user)), query.limit);
        Ok(UserPage { users, next_page_token: next.map(|user| user.name) })
    }

    pub async fn describe_user(&self, name: &str) -> Result<User, ApiError> {
        if self.broker.list_users(&self.caller)?.get(name).is_none() {
            self.broker.catch_up().await;
        }
        self.known_user(name)
    }

    pub async fn create_user(&self, new: NewUser) -> Result<IssuedToken, ApiError> {
        let mut steps = vec![Step::Create, Step::SetRoles(new.roles)];
        steps.extend(self.password_steps(new.password).await?);
        self.add_token(&new.name, steps, new.lifetime_seconds).await
    }

    pub async fn change_user(&self, name: &str, change: UserChange) -> Result<User, ApiError> {
        // It fails for a missing user, whom a password alone would create.
        let mut steps = vec![Step::Require];
        steps.extend(change.roles.map(Step::SetRoles));
        steps.extend(self.password_steps(change.password).await?);
        self.apply_to_user(name, steps).await?;
        self.known_user(name)
    }

    pub async fn delete_user(&self, name: &str) -> Result<(), ApiError> {
        self.apply_to_user(name, vec![Step::Remove]).await
    }

    pub async fn issue_token(&self, user: &str, new: NewToken) -> Result<IssuedToken, ApiError> {
        self.add_token(user, Vec::new(), new.lifetime_seconds).await
    }

    pub async fn revoke_token(&self, user: &str, id: String) -> Result<(), ApiError> {
        self.apply_to_user(user, vec![Step::RemoveToken(id)]).await
    }

    async fn add_token(
        &self,
        user: &str,
        mut steps: Vec<Step>,
        seconds: Option<u32>,
    ) -> Result<IssuedToken, ApiError> {
        let seconds = seconds.unwrap_or(DEFAULT_LIFETIME_SECONDS);
        let (token, stored) =
            self.broker.draw_token((seconds > 0).then(|| Duration::from_secs(seconds.into())));
        let issued =
            IssuedToken { token, id: stored.id.clone(), expires: stored.expires.map(calendar) };
        steps.push(Step::AddToken(stored));
        self.apply_to_user(user, steps).await.map(|()| issued)
    }

    async fn password_steps(&self, password: Option<String>) -> Result<Vec<Step>, ApiError> {
        let Some(password) = password else { return Ok(Vec::new()) };
        // Hashing is slow, so it is not done for just anybody.
        self.broker.authorize(&self.caller, Operation::Alter, Resource::Cluster)?;
        if !(1..=MAX_PASSWORD_BYTES).contains(&password.len())
            || password.contains(char::is_control)
        {
            return Err(ApiError::bad_request(format!(
                "A password must have 1 to {MAX_PASSWORD_BYTES} bytes, and no control character."
            )));
        }
        let mut steps = self.broker.hash_password(password).await;
        steps.push(Step::AdmitPassword);
        Ok(steps)
    }

    async fn apply_to_user(&self, name: &str, steps: Vec<Step>) -> Result<(), ApiError> {
        Ok(self
            .broker
            .change_users(&self.caller, vec![(name.to_owned(), steps)])
            .await
            .remove(0)?)
    }

    fn known_user(&self, name: &str) -> Result<User, ApiError> {
        let user = self.broker.image().users().get(name).map(|user| shown(name, user));
        Ok(user.ok_or_else(|| Error::from(Refusal::User(UserFault::Unknown)))?)
    }
}

fn shown(name: &str, user: &metadata::User) -> User {
    let token = |token: &metadata::Token| Token {
        id: token.id.clone(),
        created: calendar(token.created),
        expires: token.expires.map(calendar),
    };
    User {
        name: name.to_owned(),
        roles: user.roles.clone(),
        has_password: !user.verifiers.is_empty(),
        password_opens_console: user.password_opens_console,
        tokens: user.tokens.iter().map(token).collect(),
    }
}

/// List the users
#[utoipa::path(get, path = "/api/v1/users", tag = "security", params(PageQuery), responses((status = OK, body = UserPage)))]
pub(super) async fn list_users(
    Extension(session): Extension<Session>,
    Params(query): Params<PageQuery>,
) -> Result<Json<UserPage>, ApiError> {
    session.list_users(query).map(Json)
}

/// Create a user, with a first token
#[utoipa::path(post, path = "/api/v1/users", tag = "security",
    request_body = NewUser, responses((status = CREATED, body = IssuedToken)))]
pub(super) async fn create_user(
    Extension(session): Extension<Session>,
    _: Params<NoParams>,
    body: Body<NewUser>,
) -> Result<(StatusCode, Json<IssuedToken>), ApiError> {
    Ok((StatusCode::CREATED, Json(session.create_user(body.json).await?)))
}

/// Describe a user
#[utoipa::path(get, path = "/api/v1/users/{user}", tag = "security",
    params(("user" = String, Path)), responses((status = OK, body = User)))]
pub(super) async fn describe_user(
    Extension(session): Extension<Session>,
    Segments(name): Segments<String>,
    _: Params<NoParams>,
) -> Result<Json<User>, ApiError> {
    session.describe_user(&name).await.map(Json)
}

/// Change a user's password or roles
#[utoipa::path(patch, path = "/api/v1/users/{user}", tag = "security",
    params(("user" = String, Path)), request_body = UserChange, responses((status = OK, body = User)))]
pub(super) async fn change_user(
    Extension(session): Extension<Session>,
    Segments(name): Segments<String>,
    _: Params<NoParams>,
    body: Body<UserChange>,
) -> Result<Json<User>, ApiError> {
    session.change_user(&name, body.json).await.map(Json)
}

/// Delete a user, which ends its tokens, sessions and Kafka connections
#[utoipa::path(delete, path = "/api/v1/users/{user}", tag = "security",
    params(("user" = String, Path)), responses((status = NO_CONTENT)))]
pub(super) async fn delete_user(
    Extension(session): Extension<Session>,
    Segments(name): Segments<String>,
    _: Params<NoParams>,
) -> Result<StatusCode, ApiError> {
    session.delete_user(&name).await.map(|()| StatusCode::NO_CONTENT)
}

/// Give a user one more token
#[utoipa::path(post, path = "/api/v1/users/{user}/tokens", tag = "security",
    params(("user" = String, Path)), request_body = NewToken, responses((status = CREATED, body = IssuedToken)))]
pub(super) async fn issue_token(
    Extension(session): Extension<Session>,
    Segments(user): Segments<String>,
    _: Params<NoParams>,
    body: Body<NewToken>,
) -> Result<(StatusCode, Json<IssuedToken>), ApiError> {
    Ok((StatusCode::CREATED, Json(session.issue_token(&user, body.json).await?)))
}

/// Revoke a token, and end the sessions that it opened
#[utoipa::path(delete, path = "/api/v1/users/{user}/tokens/{id}", tag = "security",
    params(("user" = String, Path), ("id" = String, Path)), responses((status = NO_CONTENT)))]
pub(super) async fn revoke_token(
    Extension(session): Extension<Session>,
    Segments((user, id)): Segments<(String, String)>,
    _: Params<NoParams>,
) -> Result<StatusCode, ApiError> {
    session.revoke_token(&user, id).await.map(|()| StatusCode::NO_CONTENT)
}
