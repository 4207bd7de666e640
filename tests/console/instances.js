// An instance's life by its forms, without scripts. The fleet's version `old` has feature level 2.
const assert = require("node:assert/strict");
const { api, browse, follow, logIn, shows, submit, until } = require("./support");

/** Waits until the instance matches its specification, and shows its page anew. */
async function running(page) {
  await until(async () => (await api("GET /instances/shop")).state === "running");
  await page.goto("/instances/shop");
  return api("GET /instances/shop");
}

async function create(page) {
  await page.goto("/instances");
  await shows(page, "No instances");
  await follow(page, "Create instance");
  await submit(page, "Create", { Name: "shop", "Traffic in MB/s": "30", "Retention in hours": "23", Version: "old", Tags: "team:till" });
  await shows(page, "must be from 24 to 480");
  await submit(page, "Create", { "Retention in hours": "48", "Disk in GB": "30", "When it is full": "delete-oldest" });
  const it = await running(page);
  assert.deepEqual([it.retention_hours, it.disk_gb, it.disk_full_policy, it.version, it.tags], [48, 30, "delete-oldest", "old", { team: "till" }]);
  await shows(page, it.endpoints.vpc, /Feature level\s+2/);
  assert.equal(await page.getByRole("link", { name: "Major upgrade…" }).count(), 0);
}

async function change(page) {
  const before = await api("GET /instances/shop");
  await follow(page, "Change");
  await submit(page, "Save");
  assert.deepEqual(await api("GET /instances/shop"), before);

  const [Version] = (await api("GET /versions")).versions;
  await follow(page, "Change");
  await submit(page, "Save", { "Traffic in MB/s": "1000" });
  await shows(page, "needs a major upgrade");
  await submit(page, "Save", { "Traffic in MB/s": "60", "Disk in GB": "", Endpoints: "internet", "Public domain": "localhost", Version });
  const it = await running(page);
  assert.deepEqual([it.traffic_mb_per_second, it.disk_is_fixed, it.retention_hours, it.version], [60, false, 48, Version]);
  await shows(page, it.endpoints.internet, "BEGIN CERTIFICATE");

  await follow(page, "Major upgrade…");
  await submit(page, "Upgrade");
  await shows(page, /Feature level\s+3/);
}

async function tagAndDelete(page) {
  await follow(page, "Tags");
  await submit(page, "Save", { Tags: "env:prod" });
  assert.deepEqual((await api("GET /instances/shop")).tags, { env: "prod" });
  await page.goto("/instances");
  await submit(page, "Search", { Tag: "team:till" });
  await shows(page, "No instances");
  await submit(page, "Search", { Tag: "env:prod" });
  await follow(page, "shop");

  await follow(page, "Delete…");
  await submit(page, "Delete the instance", { "Type the instance's name to confirm": "other" });
  await shows(page, "Nothing was deleted");
  await submit(page, "Delete the instance", { "Type the instance's name to confirm": "shop" });
  await until(async () => (await api("GET /instances")).instances.length === 0);
}

browse({ javaScriptEnabled: false }, async (page) => {
  await logIn(page, "", process.env.MILLRACE_TOKEN);
  for (const part of [create, change, tagAndDelete]) await part(page);
});
