// Somebody on call finds a stuck group and skips its message, then clears another group's backlog.
const assert = require("node:assert/strict");
const { api, browse, follow, kafka, logIn, shows, sleep, submit, until } = require("./support");

const POISON = '{"total":"NaN"}';

/** A stock consumer that tries the poison again and again. */
async function startBilling(handled) {
  const consumer = kafka("billing-service").consumer({ groupId: "billing", heartbeatInterval: 200, maxWaitTimeInMs: 200 });
  await consumer.subscribe({ topic: "orders", fromBeginning: true });
  const eachMessage = async ({ message, heartbeat }) => {
    while (`${message.value}` === POISON) await Promise.all([heartbeat(), sleep(200)]);
    handled.push(`${message.value}`);
  };
  await consumer.run({ eachMessage, autoCommitThreshold: 1 });
}

async function story(page) {
  const handled = [];
  await api("POST /topics", { name: "orders", partition_count: 1 });
  await api("POST /topics/orders/messages", { messages: ["a", "b", POISON, "c", "d"].map((value) => ({ key: "customer-7", value })) });
  await api("PUT /groups/archive", {});
  await api("POST /groups/archive/reset", { topic: "orders", to: "earliest" });
  await api("POST /users", { name: "ana", password: "on call", roles: ["operator"] });
  await startBilling(handled);
  const [stuck] = await until(async () => {
    const { diagnoses } = handled.length === 2 ? await api("GET /groups/billing") : { diagnoses: [] };
    return diagnoses[0]?.cause === "stuck" && diagnoses;
  });

  await logIn(page, "ana", "on call");
  const first = page.locator("article").first();
  const finding = await first.innerText();
  for (const words of ["billing", "Stuck on a message", "3 messages", "orders, partition 0, offset 2", "customer-7", '"total": "NaN"', "commits nothing"]) {
    assert(finding.includes(words), `the first finding lacks ${words}`);
  }
  assert.equal(await first.locator("time").first().getAttribute("datetime"), stuck.since);

  await follow(page, "Skip this message…");
  await shows(page, "will never handle this message", '"total": "NaN"');
  assert.deepEqual(handled, ["a", "b"]);
  await submit(page, "Skip the message");
  await shows(page, "The message is skipped");
  await until(async () => (await api("GET /groups/billing")).lag === 0);
  assert.deepEqual(handled, ["a", "b", "c", "d"]);

  await page.goto("/");
  await shows(page, "archive", "No consumers");
  await follow(page, "Reset…");
  await submit(page, "Preview", { "Move to": "offset", "Next to read": "2" });
  await shows(page, "passes over 2 messages");
  await submit(page, "Preview", { "Move to": "latest" });
  await shows(page, "passes over 5 messages");
  assert.equal((await api("GET /groups/archive")).lag, 5);
  await submit(page, "Reset the group");
  await page.goto("/");
  await shows(page, "No group that you may see is behind");
}

browse({}, story).then(() => process.exit());
