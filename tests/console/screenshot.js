// Runs a shop's traffic on a local cluster, and takes the README's picture. scripts/screenshot starts it.
const { spawn } = require("node:child_process");
const { once } = require("node:events");
const { mkdtempSync, rmSync } = require("node:fs");
const { tmpdir } = require("node:os");
const { createInterface } = require("node:readline");
const { api, browse, logIn, sleep } = require("./support");

const SECONDS = 60;
const POISON_SECOND = 20;
/** Each with its partitions, its messages a second and its team. */
const TOPICS = {
  orders: [6, 40, "checkout"],
  payments: [3, 25, "payments"],
  "page-views": [4, 160, "growth"],
  "inventory-changes": [3, 12, "warehouse"],
};
const READERS = { billing: "orders", fulfilment: "orders", "fraud-check": "payments", recommendations: "page-views", sessions: "page-views" };

function order(number, total = `${20 + (number % 180)}.90`) {
  const key = `customer-${number % 7 ? 1000 + ((number * 37) % 900) : 1042}`;
  const headers = [{ key: "traceparent", value: crypto.randomUUID() }];
  return { key, headers, value: JSON.stringify({ order: 80_000 + number, total, currency: "EUR" }) };
}

async function openShop() {
  for (const [name, [partition_count, , team]] of Object.entries(TOPICS)) {
    const config = name === "page-views" ? { partitioning: "range" } : {};
    await api("POST /topics", { name, partition_count, config, tags: { team, env: "prod" } });
  }
  const consumers = [];
  for (const [group, topic] of Object.entries(READERS)) {
    const name = `${group}-7d9f4`;
    await api(`PUT /groups/${group}`, { timeout_seconds: 600, tags: { team: TOPICS[topic][2] } });
    const { session } = await api(`POST /groups/${group}/consumers`, { name, topics: [topic] });
    consumers.push({ group, topic, name, session });
  }
  return consumers;
}

/** Commits all that has arrived. Billing stops at the poison. */
async function consume({ group, topic, name, session }, poison) {
  const { partitions } = await api(`GET /topics/${topic}`);
  const owned = await api(`POST /groups/${group}/consumers/${name}/heartbeat`, { session });
  const cursors = owned.partitions.map(({ partition }) => {
    const isStuck = group === "billing" && partition === poison?.partition;
    return { topic, partition, cursor: isStuck ? poison.offset : partitions[partition].latest_offset };
  });
  await api(`PUT /groups/${group}/cursors`, { consumer: name, session, cursors });
}

/** Runs `work` after a minute, and trades on until that is done. */
async function trade(work) {
  const [consumers, positions] = [await openShop(), {}];
  let [sent, poison, isOpen] = [0, undefined, true];
  const working = sleep(SECONDS * 1000).then(work).finally(() => (isOpen = false));
  for (let second = 0; isOpen; second++) {
    const [tick, wave] = [sleep(1000), 1 + 0.5 * Math.sin(second / 4)];
    for (const [name, [, rate]] of Object.entries(TOPICS)) {
      await api(`POST /topics/${name}/messages`, { messages: Array.from({ length: rate * wave }, () => order(sent++)) });
    }
    if (second === POISON_SECOND) [poison] = (await api("POST /topics/orders/messages", { messages: [order(sent, "NaN")] })).messages;
    for (const consumer of consumers) await consume(consumer, poison);
    for (const [group, topic] of Object.entries(READERS)) {
      const from = positions[group] ? `&positions=${positions[group]}` : "";
      positions[group] = (await api(`GET /topics/${topic}/messages?limit=10000${from}`)).next_positions;
    }
    await tick;
  }
  await working;
}

async function withShop(binary, work) {
  const dir = mkdtempSync(`${tmpdir()}/millrace-`);
  process.env.MILLRACE_TOKEN = crypto.randomUUID();
  const ports = ["--kafka-port=0", "--http-port=0", "--peer-port=0"];
  const settings = [`http.admin.token=${process.env.MILLRACE_TOKEN}`, "history.interval.ms=3000", "disk.capacity.bytes=10000000000", "broker.session.timeout.ms=10000"];
  const options = [...ports, ...settings.map((it) => `--override=${it}`), `--dir=${dir}`];
  const cluster = spawn(binary, ["cluster", "dev", ...options], { stdio: ["ignore", "pipe", "inherit"] });
  const exit = once(cluster, "exit");
  try {
    for await (const line of createInterface(cluster.stdout)) {
      process.env.MILLRACE_URL = /http:\/\/[\d.:]+/.exec(line)?.[0] ?? "";
      if (process.env.MILLRACE_URL) break;
    }
    cluster.stdout.resume();
    await trade(work);
  } finally {
    cluster.kill();
    await exit;
    rmSync(dir, { recursive: true });
  }
}

function photograph(path) {
  return browse({ viewport: { width: 1360, height: 790 } }, async (page) => {
    await logIn(page, "", process.env.MILLRACE_TOKEN);
    await page.screenshot({ path });
  });
}

module.exports = { withShop, photograph };
if (require.main === module) withShop(process.argv[2], () => photograph(process.argv[3]));
