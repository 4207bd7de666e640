//! Creating, listing and deleting one user's ACLs.

use anyhow::Result;
use kafka_protocol::messages::{DeleteAclsRequest, DescribeAclsRequest};
use millrace_harness::acls::{self, ANY, On, Op};
use millrace_harness::text;
use serde_json::{Value, json};

use super::{Bed, Interface, Sheet, call, check_count, check_names, length};
use crate::many::{self, accepted};

const CREATE: &str = "create ACLs";
const LIST: &str = "list ACLs";
const DELETE: &str = "delete ACLs";
const USER: &str = "User:ana";

pub(super) fn measure(bed: &Bed, sheet: &mut Sheet) -> Result<()> {
    let mut client = bed.client();
    for count in [1, 970] {
        let (input, names) =
            (&count.to_string(), Vec::from_iter((0..count).map(|n| format!("t-{n}"))));
        let wanted =
            Vec::from_iter(names.iter().map(|it| acls::allow("ana", Op::Read, On::Topic(it))));
        let list = DescribeAclsRequest::default()
            .with_resource_type_filter(ANY)
            .with_resource_name_filter(None)
            .with_pattern_type_filter(ANY)
            .with_principal_filter(Some(text(USER)))
            .with_host_filter(None)
            .with_operation(ANY)
            .with_permission_type(ANY);
        let filter = acls::everything().with_principal_filter(Some(text(USER)));
        let delete = DeleteAclsRequest::default().with_filters(vec![filter]);
        sheet.repeat(Interface::Protocol, input, |round| {
            let created = round.time(CREATE, || Ok(client.try_call(2, &acls::create(&wanted))?))?;
            created.results.iter().try_for_each(|it| accepted(it.error_code))?;
            // Kafka answers before its broker has them.
            many::eventually(|| check_count(client.try_call(2, &list)?.resources.len(), count))?;
            round.time(LIST, || check_count(client.try_call(2, &list)?.resources.len(), count))?;
            let deleted = round.time(DELETE, || Ok(client.try_call(2, &delete)?))?;
            check_count(deleted.filter_results[0].matching_acls.len(), count)?;
            many::eventually(|| check_count(client.try_call(2, &list)?.resources.len(), 0))
        })?;
        let each =
            |option: &str| String::from_iter(names.iter().map(|name| format!(" {option}{name}")));
        let ours = format!("--principal {USER} --operation Read{}", each("--resource Topic:"));
        let theirs = format!("--allow-principal {USER} --operation Read{}", each("--topic "));
        sheet.repeat(Interface::Command, input, |round| {
            let run = |ours: &str, theirs: &str| {
                bed.command(&format!("acl {ours}"), &format!("AclCommand {theirs}"), None)
            };
            round.time(CREATE, || run(&format!("create {ours}"), &format!("--add {theirs}")))?;
            check_names(&round.time(LIST, || run("list", "--list"))?, "t-0")?;
            let (ours, theirs) =
                (format!("delete --principal {USER}"), format!("--remove --force {theirs}"));
            round.time(DELETE, || run(&ours, &theirs)).map(drop)
        })?;
        let Some(web) = bed.web() else { continue };
        let acl = |name: &String| json!({"principal": USER, "operation": "Read", "resource": format!("Topic:{name}")});
        let new = json!({"acls": Value::from_iter(names.iter().map(acl))});
        let on_own =
            |method| call(web, &format!("{method} /api/v1/acls?principal={USER}"), &Value::Null);
        sheet.repeat(Interface::Http, input, |round| {
            round.time(CREATE, || call(web, "POST /api/v1/acls", &new))?;
            check_names(&round.time(LIST, || web.get("/api/v1/acls?limit=1000"))?, "t-0")?;
            check_count(length(&round.time(DELETE, || on_own("DELETE"))?["acls"]), count)
        })?;
        call(web, "POST /api/v1/acls", &new)?;
        sheet.repeat(Interface::Console, input, |round| {
            check_names(&round.time(LIST, || web.get("/acls"))?, "t-0")
        })?;
        on_own("DELETE")?;
    }
    Ok(())
}
