// The cases of tests/daemon/test_helpers.py. worker.php has the same ones.
import { appendFileSync } from "node:fs";
import { setTimeout as pause } from "node:timers/promises";
import { WaitTimeout, fail, run, success } from "../../../queued/helpers/queued.cjs";

const note = (what) => (appendFileSync("calls", `${what}\n`), what);
let release;

const cases = {
  echo: (value) => value,
  pid: () => process.pid,
  throw: async () => { throw new RangeError("secret"); },
  exit: () => process.exit(0),
  fatal: () => { Promise.reject(new Error("Out of memory")); },
  fail: (_, job) => (job.attempt < 2 ? fail("Busy") : success("Done", 2)),
  unstorable: () => new Map(),
  "unstorable step": (_, job) => job.step("bad", () => NaN),
  twice: async (_, job) => [await job.step("a", Date.now), await job.step("a", Date.now)],
  print: () => console.log(`${"line\n".repeat(40000)}last`),
  leave: () => { new Promise((done) => (release = done)).then(() => { throw new Error("late"); }); },
  release: async () => { release(); await pause(1); return "unharmed"; },
  async cancel(_, job) {
    job.progress("waiting", 40);
    while (!job.cancelRequested) await pause(5);
    try {
      await job.step("never", note, "never");
    } finally {
      await job.step("clean", note, "clean");
    }
  },
  async flow(value, job) {
    const kept = await job.step("keep", () => note("keep") && value);
    const charge = job.step("charge", () => { throw new Error(note("declined")); });
    const declined = await charge.catch((error) => error.message);
    try {
      const rested = await job.step("rest", () => {
        try { job.sleep("nap", "1ms"); } catch { return false; }
        return true;
      });
      if (!rested) return "The step hid its suspension.";
    } catch {
      return "swallowed";
    } finally {
      await job.step("after", note, "after");
    }
    try {
      job.waitSignal("late", "1ms");
    } catch (error) {
      if (error instanceof WaitTimeout) return [kept, declined, job.waitSignal("go")];
    }
  },
};
const handler = (payload, job) => cases[payload.do ?? "echo"](payload.value, job);
run({ stays: handler, once: handler });
