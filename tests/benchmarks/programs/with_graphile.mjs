// Graphile Worker: with_graphile.mjs install | work defaults|tuned | load | one|bulk|paced JOBS
// The counting mirrors tally.py and the loops mirror producing.py.
import { appendFileSync, openSync, readFileSync, writeSync } from "node:fs";
import { createRequire } from "node:module";
import { setTimeout as sleep } from "node:timers/promises";

const [mode, argument] = process.argv.slice(2);
if (argument === "tuned") process.env.NO_LOG_SUCCESS = "1";
const installed = createRequire(import.meta.url).resolve("graphile-worker"); // by $NODE_PATH
const { makeWorkerUtils, run, runMigrations } = await import(installed);

const BATCH = 1000;
const TUNED = {
  concurrentJobs: 24,
  maxPoolSize: 25,
  localQueue: { size: 2000 },
  completeJobBatchDelay: 50,
  failJobBatchDelay: 50,
};
const now = () => Number(process.hrtime.bigint()) / 1e9;
const record = new Float64Array(2);

function tick() {
  if (record[0]++ > 0) return;
  record[1] = now();
  // Node cannot map a file, so a timer writes the count out.
  const file = openSync(`${process.env.BENCH_TALLY}/${process.pid}.count`, "wx");
  setInterval(() => writeSync(file, record, 0, record.byteLength, 0), 10);
}

function stamp({ sent }) {
  appendFileSync(`${process.env.BENCH_TALLY}/delays`, `${now() - sent}\n`);
  tick();
}

async function produce(jobs) {
  const queue = await makeWorkerUtils({});
  await queue.addJob("noop", { n: -1 });
  const began = now();
  if (mode === "bulk") {
    for (let start = 0; start < jobs; start += BATCH) {
      const length = Math.min(BATCH, jobs - start);
      await queue.addJobs(
        Array.from({ length }, (_, n) => ({ identifier: "noop", payload: { n: start + n } })),
      );
    }
  } else if (mode === "one") {
    for (let n = 0; n < jobs; n++) await queue.addJob("noop", { n });
  } else {
    for (let n = 0; n < jobs; n++) {
      await sleep(5 + 10 * Math.random());
      await queue.addJob("stamp", { sent: now() });
    }
  }
  console.log(now() - began);
  await queue.release();
}

async function load() {
  const { runs, fields } = JSON.parse(readFileSync("backlog.json"));
  const jobs = runs.flatMap(({ name, first, length }) =>
    Array.from({ length }, (_, n) => ({ identifier: name, payload: { n: first + n, ...fields } })),
  );
  const queue = await makeWorkerUtils({});
  for (let start = 0; start < jobs.length; start += BATCH) {
    await queue.addJobs(jobs.slice(start, start + BATCH));
  }
  await queue.release();
}

if (mode === "install") {
  await runMigrations({});
} else if (mode === "work") {
  const worker = argument === "tuned" ? TUNED : {};
  const noops = Object.fromEntries(process.env.BENCH_HANDLERS.split(" ").map((name) => [name, tick]));
  await run({ taskList: { ...noops, stamp }, crontab: "", preset: { worker } });
} else if (mode === "load") {
  await load();
} else {
  await produce(Number(argument));
}
