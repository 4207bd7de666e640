//! Creating, listing and deleting ACLs.

use std::collections::BTreeSet;
use std::sync::Arc;

use millrace_access::acl::{self, Filter};
use millrace_access::{Operation, Resource};
use millrace_metadata::{Acl, MAX_ACL_CHANGES, Refusal, Request};

use crate::{Broker, Caller, Error};

impl Broker {
    /// Gives an outcome for each. They are in force on this node as soon as this returns, and on the
    /// others a moment later. To create one that exists is no error.
    pub async fn create_acls(
        &self,
        caller: &Caller,
        acls: Vec<Acl>,
    ) -> Result<Vec<Result<(), Error>>, Error> {
        self.admit_to_acls(caller, Operation::Alter)?;
        check_count(acls.len())?;
        let (mut valid, mut outcomes) = (Vec::new(), Vec::new());
        for acl in acls {
            let checked = acl::check(&acl).map(|()| valid.push(Arc::new(acl)));
            outcomes.push(checked.map_err(|invalid| Error::invalid(invalid.to_string())));
        }
        if !valid.is_empty() {
            self.administer(caller, Request::CreateAcls(valid)).await?;
        }
        Ok(outcomes)
    }

    /// In order of name.
    pub fn list_acls(&self, caller: &Caller, filter: &Filter) -> Result<Vec<Arc<Acl>>, Error> {
        self.admit_to_acls(caller, Operation::Describe)?;
        let image = self.image();
        let selected = filter.select(image.acls()).cloned().collect();
        Ok(selected)
    }

    /// Deletes all that the filters select, or nothing, and gives what each selected.
    pub async fn delete_acls(
        &self,
        caller: &Caller,
        filters: &[Filter],
    ) -> Result<Vec<Vec<Arc<Acl>>>, Error> {
        self.admit_to_acls(caller, Operation::Alter)?;
        check_count(filters.len())?;
        // A grant that this node has yet to hear of must go too. Selecting here, and not at the
        // controller, keeps a long search from holding up the quorum.
        self.propose(Request::Fence(Vec::new())).await?;
        let (image, mut selections, mut count) = (self.image(), Vec::new(), 0);
        for filter in filters {
            let selected = Vec::from_iter(filter.select(image.acls()).cloned());
            count += selected.len();
            check_count(count)?;
            selections.push(selected);
            tokio::task::yield_now().await;
        }
        if count > 0 {
            let all = Vec::from_iter(BTreeSet::from_iter(selections.concat()));
            self.administer(caller, Request::DeleteAcls(all)).await?;
        }
        Ok(selections)
    }

    /// Without an authorizer nobody can store an ACL, and so believe that it protects anything.
    fn admit_to_acls(&self, caller: &Caller, operation: Operation) -> Result<(), Error> {
        self.authorize(caller, operation, Resource::Cluster)?;
        if self.enforcer.is_on() { Ok(()) } else { Err(Error::NoAuthorizer) }
    }
}

fn check_count(count: usize) -> Result<(), Refusal> {
    if count <= MAX_ACL_CHANGES { Ok(()) } else { Err(Refusal::TooManyAcls) }
}
