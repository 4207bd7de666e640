// From the login to the logout without a mouse, with all that the script adds.
const assert = require("node:assert/strict");
const { api, browse, navigate, shows, until } = require("./support");

/** Presses Tab until the focus is on something of this name. Each stop must show that it has the focus. */
async function tabTo(page, name) {
  for (let presses = 0; presses < 60; presses++) {
    await page.keyboard.press("Tab");
    const { label, outline } = await page.evaluate(() => {
      const it = document.activeElement;
      const label = it === document.body ? "" : (it.ariaLabel ?? it.labels?.[0]?.innerText ?? it.innerText);
      // The parts of a date field mark the focus in their own way.
      return { label: label.trim(), outline: it.matches("body, [type=datetime-local]") || getComputedStyle(it).outlineStyle };
    });
    assert.notEqual(outline, "none", `${label} does not show the focus`);
    if (typeof name === "string" ? label === name : name.test(label)) return;
  }
  assert.fail(`Tab does not reach ${name}`);
}

const enter = (page) => navigate(page, () => page.keyboard.press("Enter"));
const awaitAutofocus = (page) => page.waitForFunction(() => document.activeElement.autofocus);
const background = (page) => page.evaluate(() => getComputedStyle(document.body).backgroundColor);

async function logIn(page) {
  await page.goto("/topics?tag=team");
  await tabTo(page, "User");
  await page.keyboard.type("ana");
  await tabTo(page, "Password or token");
  await page.keyboard.type("wrong");
  await enter(page);
  await shows(page, "The user or the password is wrong");
  await tabTo(page, "Password or token");
  await page.keyboard.type("right");
  await enter(page);
  assert(page.url().endsWith("/topics?tag=team"));
  assert.equal(await page.evaluate(() => document.cookie), "");
}

async function switchTheme(page) {
  const light = await background(page);
  await page.emulateMedia({ colorScheme: "dark" });
  const dark = await background(page);
  assert.notEqual(dark, light);
  await page.emulateMedia({ colorScheme: "light" });
  await tabTo(page, "Switch between light and dark");
  await page.keyboard.press("Space");
  await page.reload();
  assert.equal(await background(page), dark);
}

async function findAndTail(page) {
  await page.keyboard.press("/");
  await page.keyboard.type("ord");
  await enter(page);
  assert.deepEqual(await page.locator("tbody .name").allInnerTexts(), ["orders"]);
  await tabTo(page, "Skip to the content");
  await page.keyboard.press("Enter");
  await page.keyboard.press("Tab");
  assert(await page.evaluate(() => document.querySelector("main").contains(document.activeElement)));
  await tabTo(page, "orders");
  await enter(page);
  await tabTo(page, "Messages");
  await enter(page);
  await tabTo(page, "Tail");
  await page.keyboard.press("Enter");
  const values = () => page.locator("summary > :last-child").allInnerTexts();
  await api("POST /topics/orders/messages", { messages: [{ key: "k", value: "<b>second</b>" }] });
  await until(async () => (await values()).length === 2);
  await api("POST /topics/orders/partitions/0/split", {});
  await api("POST /topics/orders/messages", { messages: [{ key: "k", value: "in a new partition" }] });
  await until(async () => (await values()).length === 3);
  assert.deepEqual(await values(), ["in a new partition", "<b>second</b>", '{"first":1}']);
  await page.keyboard.press("Enter");
  await tabTo(page, /"first"/);
  await page.keyboard.press("Enter");
  await shows(page, '"first": 1');
}

async function deleteTopic(page) {
  await tabTo(page, "Delete…");
  await enter(page);
  await awaitAutofocus(page);
  await page.keyboard.type("order");
  assert(await page.getByRole("button", { name: "Delete the topic" }).isDisabled());
  await page.keyboard.type("s");
  await enter(page);
  await shows(page, "Deleted.");
  assert.deepEqual((await api("GET /topics?search=orders")).topics, []);
}

browse({}, async (page) => {
  await api("POST /users", { name: "ana", password: "right", roles: ["operator"] });
  await api("POST /topics", { name: "orders", partition_count: 1, config: { partitioning: "range" }, tags: { team: "shop" } });
  await api("POST /topics", { name: "payments", tags: { team: "shop" } });
  await api("POST /topics/orders/messages", { messages: [{ key: "k", value: '{"first":1}' }] });
  for (const step of [logIn, switchTheme, findAndTail, deleteTopic]) await step(page);
  await tabTo(page, "Log out");
  await enter(page);
  await page.goto("/topics");
  assert.equal(await page.locator("h1").innerText(), "Log in");
});
