// Every form does what it says in a browser without scripts, and lists are paged.
const assert = require("node:assert/strict");
const { readFileSync } = require("node:fs");
const { api, browse, follow, logIn, shows, submit } = require("./support");

async function topics(page) {
  await page.goto("/new/topic");
  await submit(page, "Create", { Name: "orders", Partitions: "2", Settings: "retention.ms=soon", Tags: "team: shop\n\nenv:prod" });
  await shows(page, "retention.ms");
  await submit(page, "Create", { Settings: "retention.ms = 60000000" });
  await follow(page, "Add partitions…");
  await submit(page, "Add partitions", { "Partitions in all": "3" });
  await follow(page, "Tags");
  await submit(page, "Save", { Tags: "team:till" });
  await follow(page, "Protect…");
  await submit(page, "Protect");
  await follow(page, "Settings");
  await follow(page, "Change max.message.bytes");
  await submit(page, "Save", { Value: "5000000" });
  await shows(page, "Client settings that must follow", /max\.request\.size\s+5000000/);
  await follow(page, "Change retention.ms");
  await submit(page, "Save", { "Return to the default instead": true });
  const topic = await api("GET /topics/orders");
  assert.deepEqual([topic.partitions.length, topic.tags, topic.overrides], [3, { team: "till" }, ["deletion.protection", "max.message.bytes"]]);
}

async function messages(page) {
  await follow(page, "Send a message");
  await submit(page, "Send", { Key: "k", Partition: "0", Value: "one\ntwo", Headers: "trace=a=b" });
  await follow(page, "Send a message");
  await submit(page, "Send", { Partition: "0", Value: "AP8=", "The value is": "base64" });
  const [text, bytes] = (await api("GET /topics/orders/messages")).messages;
  assert.deepEqual([text.value, text.headers, bytes.key, bytes.value], ["one\ntwo", [{ key: "trace", value: "a=b" }], null, { base64: "AP8=" }]);
  await page.goto("/topics/orders/message?partition=0&offset=1");
  await shows(page, "00 ff");
  const [download] = await Promise.all([page.waitForEvent("download"), page.getByRole("link", { name: "Download the value" }).click()]);
  assert.deepEqual([...readFileSync(await download.path())], [0, 255]);

  await api("POST /topics/orders/messages", { messages: Array.from({ length: 60 }, () => ({ partition: 0, value: "filler" })) });
  const offsets = async () => (await page.locator("summary > :nth-child(3)").allInnerTexts()).map(Number);
  await page.goto("/topics/orders/messages");
  const newest = await offsets();
  await follow(page, "Next page");
  assert.deepEqual([...newest, ...(await offsets())], [...Array(62).keys()].reverse());
  await submit(page, "Find", { Key: "k" });
  assert.deepEqual(await offsets(), [0]);
  await submit(page, "Find", { Key: "", Partition: "0", "From offset": "60", Order: "oldest" });
  assert.deepEqual(await offsets(), [60, 61]);
  await submit(page, "Find", { "From offset": "", "From time (UTC)": "2999-01-01T00:00" });
  await shows(page, "No messages");
}

async function groups(page) {
  await page.goto("/new/group");
  await submit(page, "Create", { Name: "billing", Tags: "team:till" });
  await follow(page, "Settings and tags");
  await submit(page, "Save", { "Keep each key in order": false });
  await api("POST /groups/billing/consumers", { name: "worker", topics: ["orders"] });
  await follow(page, "Reset…");
  await submit(page, "Preview", { "Move to": "time", "Time (UTC)": "2999-01-01T00:00" });
  await submit(page, "Reset the group", { "Evict the group's consumers": true });
  const group = await api("GET /groups/billing");
  assert.deepEqual([group.order, group.tags, group.lag, group.consumers], [false, { team: "till" }, 0, []]);
  await page.goto("/tags");
  await shows(page, /team:till\s+1\s+1\s+0\s+0\s+0\s+62/);
  await page.goto("/groups/billing/delete");
  await submit(page, "Delete the group");
  await shows(page, "No groups");
}

async function ranges(page) {
  await page.goto("/topics/orders/convert");
  await submit(page, "Convert", { Ranges: "1" });
  await follow(page, "Split…");
  await submit(page, "Split", { "Split at": "4" });
  await shows(page, "open, 25.0 %", "open, 75.0 %");
  await follow(page, "Merge…");
  await submit(page, "Merge");
  assert.deepEqual([await page.locator(".lineage g").count(), await page.locator(".lineage path").count()], [7, 7]);
  await follow(page, "Unprotect…");
  await submit(page, "Unprotect");
  await follow(page, "Delete…");
  await submit(page, "Delete the topic", { "Type the topic's name to confirm": "other" });
  await shows(page, "Nothing was deleted");
  await submit(page, "Delete the topic", { "Type the topic's name to confirm": "orders" });
  assert.deepEqual((await api("GET /topics?search=orders")).topics, []);
}

async function cluster(page) {
  await page.goto("/settings/edit?key=message.max.bytes");
  await submit(page, "Save", { Value: "3000000" });
  await shows(page, /max\.request\.size\s+3000000/);
  await page.goto("/quotas/edit");
  await submit(page, "Save", { User: "ana", "Writes, in bytes a second": "2048" });
  await follow(page, "Change");
  await submit(page, "Save", { "Reads, in bytes a second": "4096" });
  await shows(page, /ana\s+2 KiB\/s\s+4 KiB\/s/);
  await follow(page, "Remove…");
  await submit(page, "Remove the quota");
  await shows(page, "No quotas");
}

async function security(page) {
  await page.goto("/new/user");
  await submit(page, "Create", { Name: "ana", viewer: true });
  await shows(page, "mrt_");
  await follow(page, "Done");
  await follow(page, "Revoke…");
  await submit(page, "Revoke");
  await follow(page, "Roles and password");
  await submit(page, "Save", { viewer: false, operator: true, "New password": "secret" });
  await follow(page, "New token");
  await submit(page, "Create", { "The token expires": "0" });
  const user = await api("GET /users/ana");
  assert.deepEqual([user.roles, user.has_password, user.tokens.map((it) => it.expires)], [["operator"], true, [null]]);

  await page.goto("/new/policy");
  await submit(page, "Create", { Name: "no-writes", "Statements, in Cedar": "forbid (principal, action, resource);" });
  await follow(page, "Change");
  await submit(page, "Save", { "Statements, in Cedar": 'forbid (principal, action == Action::"Write", resource);' });
  await page.goto("/access");
  await submit(page, "Check", { Action: "Write", Resource: "Topic:t", User: "ana" });
  await shows(page, "Denied.", "no-writes");
  await submit(page, "Check", { Action: "Read" });
  await shows(page, "Allowed.");
  await page.goto("/policies/no-writes/delete");
  await submit(page, "Delete the policy");

  for (const Operation of ["Read", "Write"]) {
    await page.goto("/new/acl");
    await submit(page, "Create", { Principal: "User:ana", Operation, Resource: "Topic:t" });
  }
  await follow(page, "Delete…");
  await submit(page, "Delete the ACL");
  assert.equal((await api("GET /acls")).acls.length, 1);
  await page.goto("/users/ana/delete");
  await submit(page, "Delete the user");
  await shows(page, "No users");
  await page.goto("/audit");
  await submit(page, "Search", { Kind: "Change" });
  await shows(page, "no-writes");
}

async function paging(page) {
  const names = Array.from({ length: 52 }, (_, number) => `many-${100 + number}`);
  await Promise.all(names.map((name, index) => api("POST /topics", { name, partition_count: index ? 1 : 51, tags: { lot: "a" } })));
  await page.goto("/topics");
  await submit(page, "Search", { Tag: "lot:a" });
  const first = await page.locator("tbody .name").allInnerTexts();
  await follow(page, "Next page");
  assert.deepEqual([...first, ...(await page.locator("tbody .name").allInnerTexts())], names);
  await page.goto("/topics/many-100");
  await follow(page, "Next page");
  assert.deepEqual(await page.locator("tbody b").allInnerTexts(), ["50"]);
}

browse({ javaScriptEnabled: false }, async (page) => {
  await logIn(page, "", process.env.MILLRACE_TOKEN);
  for (const part of [topics, messages, groups, ranges, cluster, security, paging]) await part(page);
});
