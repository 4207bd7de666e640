// Puts markup into all that users can name or write, and follows every kind of link on a narrow screen.
const assert = require("node:assert/strict");
const { api, browse, kafka, logIn, navigate, shows, submit, until } = require("./support");

const planted = new Set();
const ODD_NAMES = [".", "..", "~..", "~", "a/../b", "100%2F", "a+b c?d#e&f", "left\u202ethgir", "שלום"];

function markup(what) {
  planted.add(`<x-${what}>`);
  return `<x-${what}>'"><img src=x onerror=alert(1)></textarea></title></pre>&lt;`;
}

async function plant() {
  const tags = { [markup("tag-key")]: markup("tag-value") };
  const [group, user] = [markup("group"), markup("user")];
  await api("POST /topics", { name: "orders", partition_count: 1, tags });
  await api("POST /topics", { name: "clicks", partition_count: 2, config: { partitioning: "range" } });
  const client = kafka(markup("client-id"));
  const [producer, consumer] = [client.producer(), client.consumer({ groupId: markup("kafka-group") })];
  const headers = { [markup("header-key")]: markup("header-value") };
  const values = [JSON.stringify({ [markup("json-key")]: markup("json-value") }), markup("value"), Buffer.from([0xff, 0x3c])];
  await producer.connect();
  await until(async () => {
    await producer.send({ topic: "orders", messages: values.map((value) => ({ key: markup("key"), value, headers })) });
    return (await api("GET /topics/orders/traffic")).keys.length;
  });
  await consumer.subscribe({ topic: "orders" });
  await consumer.run({ eachMessage: async () => {} });
  for (const name of [group, markup("idle-group")].map(encodeURIComponent)) {
    await api(`PUT /groups/${name}`, { tags, timeout_seconds: 3600 });
    await api(`POST /groups/${name}/reset`, { topic: "orders", to: "earliest" });
  }
  await api(`POST /groups/${encodeURIComponent(group)}/consumers`, { name: markup("consumer"), topics: ["orders"] });
  await api("POST /users", { name: user, password: "secret", roles: ["admin"] });
  await api("POST /users", { name: "viewer", password: "secret", roles: ["viewer"] });
  await api("PUT /policies/p", { cedar: `// ${markup("policy")}\npermit (principal == User::"x", action, resource);` });
  await api("POST /acls", { acls: [{ principal: `User:${markup("principal")}`, operation: "Read", resource: `Group:${markup("resource")}` }] });
  await api("PUT /quotas", { user: markup("quota-user"), client_id: markup("quota-client"), producer_byte_rate: 1000 });
  planted.add("<x-rack>");
  return user;
}

/** Opens a page of each path and set of parameters that links lead to. Gives all their text, and their forms. */
async function crawl(page, starts) {
  const [queue, seen, forms] = [[...starts], new Set(), []];
  let text = "";
  for (const address of queue) {
    const url = new URL(address, process.env.MILLRACE_URL);
    const kind = `${url.pathname} ${[...url.searchParams.keys()]}`;
    if (seen.has(kind) || url.pathname.endsWith("/value") || url.pathname.includes("__")) continue;
    seen.add(kind);
    assert.equal((await page.goto(url.href.split("#")[0])).status(), 200);
    const found = await page.evaluate(() => ({
      injected: [...document.querySelectorAll("*")].filter((it) => it.localName.startsWith("x-") || it.hasAttribute("onerror")).length,
      overflow: document.documentElement.scrollWidth - document.documentElement.clientWidth,
      unlabelled: [...document.querySelectorAll("input:not([type=hidden]), select, textarea")].filter((it) => !it.labels.length).length,
      text: document.documentElement.textContent,
      links: [...document.links].map((link) => link.href),
      hasForm: document.querySelector("main form[method=post]") !== null,
    }));
    assert.deepEqual([found.injected, found.overflow, found.unlabelled], [0, 0, 0]);
    text += found.text;
    queue.push(...found.links);
    if (found.hasForm) forms.push(url.pathname);
  }
  return { text, forms };
}

async function visitOddNames(page) {
  for (const name of ODD_NAMES) {
    await page.goto("/new/group");
    await submit(page, "Create", { Name: name });
    const shown = name.replace("\u202e", "‹U+202E›");
    assert.equal(await page.locator("h1").innerText(), shown);
    await page.goto(`/groups?search=${encodeURIComponent(name)}`);
    await navigate(page, () => page.getByRole("link", { name: shown, exact: true }).click());
    assert.equal(await page.locator("h1").innerText(), shown);
  }
  const names = (await api("GET /groups")).groups.map((group) => group.name);
  assert.deepEqual(ODD_NAMES.filter((name) => !names.includes(name)), []);
}

browse({ viewport: { width: 360, height: 720 } }, async (page) => {
  const user = await plant();
  await logIn(page, markup("user"), "wrong");
  assert.equal(await page.getByLabel("User").inputValue(), user);
  await logIn(page, user, "secret");
  const asked = new URLSearchParams({ user, action: "Read", resource: `Group:${markup("group")}` });
  const { text, forms } = await crawl(page, ["/", `/access?${asked}`, `/topics?search=${encodeURIComponent(user)}`]);
  assert.deepEqual([...planted].filter((mark) => !text.includes(mark)), [], "no page shows these");
  assert(forms.length > 20);
  await page.goto(`/topics/${encodeURIComponent(user)}`);
  await shows(page, "the topic's name is invalid");
  assert.equal(await page.locator("x-user").count(), 0);

  await logIn(page, "viewer", "secret");
  const viewed = await crawl(page, ["/"]);
  assert.deepEqual(viewed.forms, [], "a viewer is led to forms");
  assert(viewed.text.includes("<x-group>") && !/<x-(key|value|json-value)>/.test(viewed.text));

  await logIn(page, "", process.env.MILLRACE_TOKEN);
  await visitOddNames(page);
}).then(() => process.exit());
