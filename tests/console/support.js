// A browser and an API client for the node at MILLRACE_URL.
const assert = require("node:assert/strict");
const { execFileSync } = require("node:child_process");
const { setTimeout: sleep } = require("node:timers/promises");
const { chromium } = require("playwright-core");

const PATIENCE_MS = 120_000;

/** `request` is such as `PUT /groups/g`, under `/api/v1`. */
async function api(request, body) {
  const [method, path] = request.split(" ");
  const headers = { authorization: `Bearer ${process.env.MILLRACE_TOKEN}` };
  const answer = await fetch(`${process.env.MILLRACE_URL}/api/v1${path}`, { method, headers, body: JSON.stringify(body) });
  const text = await answer.text();
  assert(answer.ok, `${request}: ${text}`);
  return text && JSON.parse(text);
}

/** Gives the first truthy value of `probe`. */
async function until(probe) {
  const deadline = Date.now() + PATIENCE_MS;
  for (;;) {
    const value = await probe();
    if (value) return value;
    assert(Date.now() < deadline, `still not true: ${probe}`);
    await sleep(100);
  }
}

/** Runs `work` with a page. A script error, a dialog or a breach of the security policy fails it. */
async function browse(options, work) {
  const name = process.env.CHROMIUM ?? "chromium";
  const executablePath = execFileSync("sh", ["-c", 'command -v "$0"', name], { encoding: "utf8" }).trim();
  const args = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"];
  const browser = await chromium.launch({ executablePath, args, timeout: PATIENCE_MS });
  const page = await browser.newPage({ baseURL: process.env.MILLRACE_URL, ...options });
  const faults = [];
  page.setDefaultTimeout(PATIENCE_MS);
  page.on("pageerror", (error) => faults.push(error));
  page.on("dialog", (dialog) => faults.push(dialog.message()) && dialog.dismiss());
  page.on("console", (line) => line.text().includes("Content Security Policy") && faults.push(line.text()));
  try {
    await work(page);
    assert.deepEqual(faults, []);
  } catch (error) {
    console.error(`At ${page.url()}:\n${await page.locator("body").innerText()}`);
    throw error;
  } finally {
    await browser.close();
  }
}

/** Does what `act` does, and waits for the page that it leads to. */
async function navigate(page, act) {
  await Promise.all([page.waitForEvent("load"), act()]);
}

function follow(page, name, within = page.locator("main")) {
  return navigate(page, () => within.getByRole("link", { name, exact: true }).first().press("Enter"));
}

/** Fills fields by their labels, and presses a button. */
async function submit(page, button, fields = {}) {
  for (const [label, value] of Object.entries(fields)) {
    const field = page.getByLabel(label, { exact: true });
    if (typeof value === "boolean") await field.setChecked(value, { force: true });
    else if (await field.evaluate((it) => it.tagName === "SELECT")) await field.selectOption(value);
    else await field.fill(value);
  }
  await navigate(page, () => page.getByRole("button", { name: button, exact: true }).press("Enter"));
}

async function shows(page, ...texts) {
  const shown = await page.locator("body").innerText();
  for (const text of texts) assert(typeof text === "string" ? shown.includes(text) : text.test(shown), `missing: ${text}`);
}

async function logIn(page, user, secret) {
  await page.goto("/login");
  await submit(page, "Log in", { User: user, "Password or token": secret });
}

function kafka(clientId) {
  const { Kafka, logLevel } = require("kafkajs");
  process.env.KAFKAJS_NO_PARTITIONER_WARNING = "1";
  return new Kafka({ clientId, brokers: [process.env.MILLRACE_BOOTSTRAP], logLevel: logLevel.NOTHING });
}

module.exports = { api, browse, follow, kafka, logIn, navigate, shows, sleep, submit, until };
