//! Operations on users and their SCRAM credentials.

use millrace_access::sasl::set_password;
use millrace_access::{Operation, Resource};
use millrace_metadata::{Request, UserChange, Users};

use crate::{Broker, Caller, Error};

impl Broker {
    /// Makes each user's changes, all or none. When it returns, this node has ended the connections
    /// that rested on a credential which is gone. The others follow a moment later.
    pub async fn change_users(
        &self,
        caller: &Caller,
        changes: Vec<(String, Vec<UserChange>)>,
    ) -> Vec<Result<(), Error>> {
        match self.authorize(caller, Operation::Alter, Resource::Cluster) {
            Ok(()) => self.decide_each(caller, changes, Request::ChangeUsers).await,
            Err(denial) => vec![Err(denial); changes.len()],
        }
    }

    /// The users, for telling which SCRAM credentials they have.
    pub(crate) async fn scram_users(&self, caller: &Caller) -> Result<Users, Error> {
        self.authorize(caller, Operation::Describe, Resource::Cluster)?;
        self.catch_up().await;
        Ok(self.image().users().clone())
    }

    /// The changes that give a user this password, for PLAIN and both SCRAMs.
    pub async fn hash_password(&self, password: String) -> Vec<UserChange> {
        let seed = self.nonce();
        self.logins.hash(move || set_password(&password, seed)).await
    }
}
