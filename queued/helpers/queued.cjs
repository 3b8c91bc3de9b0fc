// Runs JavaScript functions as handlers of queued. It needs Node 18 or later, and nothing else.
//
//     queued.run({ "send-mail": async (payload, job) => { ... } });
"use strict";

const { AsyncLocalStorage } = require("node:async_hooks");
const fs = require("node:fs");
const readline = require("node:readline");
const { inspect } = require("node:util");

const ERROR = "queued:error"; // the key of a stored step that failed
const RESPONSE = ["success", "message", "retry", "delay", "data"];
const STRING_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g;
const enclosingSteps = new AsyncLocalStorage(); // the names of the steps that code runs in

/** The job sleeps or waits. It is suspended even if the handler catches this. */
class Suspended extends Error { name = "Suspended"; }

/** Someone has asked the job to stop. */
class JobCancelled extends Error { name = "JobCancelled"; }

/** A signal did not come in time. */
class WaitTimeout extends Error { name = "WaitTimeout"; }

/** Return this to complete the job with a message that its owner sees. */
const success = (message, data) => ({ success: true, message, data });

/** Return this to fail with a message that the owner sees. `delay` replaces the backoff. */
const fail = (message, { retry = true, delay } = {}) => ({ success: false, message, retry, delay });

/** Return this to run again after `delay`, without using an attempt. With `pause`, other jobs wait too. */
const wait = (message, delay = "5m", { pause = false } = {}) =>
  ({ success: true, message, retry: true, delay, ...(pause && { pause: true }) });

/** The running job. Its public properties are the fields of the job's line. */
class Job {
  #steps; #timedOut; #suspension;
  #names = new Set(); #errors = new Map(); #running = new Set(); #interrupted = new Set();
  #isCleaningUp = false; #hasEnded = false;

  constructor(line) {
    const { id, name, attempt, meta, owner, tenant, results } = line;
    Object.assign(this, { id, name, attempt, meta, owner, tenant, results });
    this.maxAttempts = line.max_attempts;
    this.groupKey = line.group_key;
    this.failedParents = line.failed_parents;
    this.cancelFile = line.cancel_file;
    this.#steps = line.steps;
    this.#timedOut = line.timed_out;
  }

  progress(phase = null, percent = null) {
    if (!this.#hasEnded) send(encode({ phase, percent }, "The progress"));
  }

  get cancelRequested() {
    return fs.existsSync(this.cancelFile);
  }

  /** Throws JobCancelled if someone has asked the job to stop. */
  checkCancelled() {
    if (!this.cancelRequested) return;
    this.#isCleaningUp = true;
    throw new JobCancelled(`Job ${this.id} was cancelled.`);
  }

  /** Awaits the function and stores its result. A later attempt gets that result instead. */
  async step(name, action, ...args) {
    if (this.#begin(name)) {
      const value = this.#steps[name];
      if (value?.[ERROR]) throw Object.assign(new Error(), value[ERROR]);
      return value;
    }
    if (!this.#isCleaningUp) this.checkCancelled();
    const running = this.#perform(name, action, args);
    this.#running.add(running);
    return running.finally(() => this.#running.delete(running));
  }

  /** Suspends the job. After a duration such as "3d" it starts again, and this then returns. */
  sleep(name, duration) {
    if (!this.#begin(name)) this.#suspend({ sleep: name, duration: checkedDuration(duration) });
  }

  /** Suspends the job until it has the signal, and returns its data, or throws WaitTimeout. */
  waitSignal(name, timeout = null) {
    if (this.#begin(name)) return this.#steps[name];
    if (this.#timedOut.includes(name)) {
      throw new WaitTimeout(`The signal "${name}" did not come in time.`);
    }
    this.#suspend({ wait_signal: name, timeout: timeout === null ? null : checkedDuration(timeout) });
  }

  /** For queued's own use: lets running steps finish, and starts no more. */
  static async end(job) {
    job.#hasEnded = true;
    await Promise.allSettled(job.#running);
    await new Promise(setImmediate); // Node reports unhandled rejections before this.
  }

  /** For queued's own use: sends the answer, unless the job is suspended. */
  static answer(job, answer) {
    send(job.#suspension ?? answer);
  }

  async #perform(name, action, args) {
    let value;
    try {
      value = await enclosingSteps.run([...(enclosingSteps.getStore() ?? []), name], action, ...args);
      if (this.#interrupted.has(name)) this.#interrupt();
    } catch (error) {
      if (!(error instanceof Suspended || error instanceof JobCancelled)) {
        const { name: kind, message = String(error), code } = Object(error);
        this.#errors.set(name, { name: kind, message, code });
      }
      throw error;
    }
    const json = encode(value ?? null, `The result of the step "${name}"`);
    if (Buffer.byteLength(json) > 2 ** 20) {
      throw new RangeError(`The result of the step "${name}" is larger than 1 MiB.`);
    }
    send(`{"step":${JSON.stringify(name)},"data":${json}}`);
    return decode(json);
  }

  /** Returns whether an earlier attempt has finished this step. */
  #begin(name) {
    if (this.#suspension) this.#interrupt();
    if (this.#hasEnded) throw new Error(`Job ${this.id} has ended. Is an await missing?`);
    if (typeof name !== "string" || !/^[^\0]{1,200}$/u.test(name)) {
      throw new TypeError("A step's name must be a string of 1 to 200 characters.");
    }
    if (this.#names.has(name)) throw new Error(`The step "${name}" is used twice in one attempt.`);
    this.#names.add(name);
    // The handler went on after these errors, so later attempts must take the same path.
    for (const [step, error] of this.#errors) send(encode({ step, data: { [ERROR]: error } }, step));
    this.#errors.clear();
    return Object.hasOwn(this.#steps, name);
  }

  #suspend(answer) {
    this.#suspension = JSON.stringify(answer);
    this.#interrupt();
  }

  /** The steps that this is called in have not finished, even if they catch the error. */
  #interrupt() {
    for (const name of enclosingSteps.getStore() ?? []) this.#interrupted.add(name);
    throw new Suspended(`Job ${this.id} is suspended.`);
  }
}

/** A number would be minutes to queued, and milliseconds to the reader. */
function checkedDuration(duration) {
  if (typeof duration !== "string") throw new TypeError('A duration is a string, such as "30s".');
  return duration;
}

/** Refuses the values that JSON.stringify would silently lose. */
function encode(value, what) {
  const check = (_, item) => {
    const isLost = typeof item === "number" ? !Number.isFinite(item)
      : ["function", "symbol"].includes(typeof item) || [Map, Set, Promise].some((c) => item instanceof c);
    if (isLost) throw new TypeError(`it has ${inspect(item, { depth: -1 })}`);
    return typeof item === "bigint" ? String(item) : item;
  };
  try {
    return JSON.stringify(value, check);
  } catch (error) {
    throw new TypeError(`${what} cannot be stored as JSON: ${error.message}`);
  }
}

/** An integer that a number cannot hold becomes a string. */
function decode(json) {
  const quoted = (token) => (/^-?\d+$/.test(token) && !Number.isSafeInteger(+token) ? `"${token}"` : token);
  return JSON.parse(/\d{16}/.test(json) ? json.replace(STRING_OR_NUMBER, quoted) : json);
}

function send(json) {
  fs.writeFileSync(3, `${json}\n`);
}

function failure(error) {
  const summary = error instanceof Error ? `${error.name}: ${error.message}` : inspect(error);
  const fields = { error: summary.slice(0, 2000), diagnostics: inspect(error).slice(0, 32000) };
  return JSON.stringify({ success: false, retry: false, ...fields });
}

async function answerOf(handlers, job, payload) {
  try {
    if (!Object.hasOwn(handlers, job.name)) {
      const known = Object.keys(handlers).join(", ");
      throw new Error(`The program has no handler "${job.name}". It has: ${known}`);
    }
    const value = await handlers[job.name](payload, job);
    if (value?.success === true && value.retry === true && value.pause === true) {
      return encode({ wait: value.delay, message: value.message, data: value.data, pause: true }, "The result");
    }
    if (typeof value?.success === "boolean") {
      if (Object.keys(value).every((key) => RESPONSE.includes(key))) return encode(value, "The result");
      if (!value.success) return failure(new Error("The handler returned success: false", { cause: value }));
    }
    return encode(success(undefined, value), "The result");
  } catch (error) {
    return error instanceof JobCancelled ? '{"cancelled":true}' : failure(error);
  }
}

/** Output that is still buffered when the answer arrives would not be stored with its job. */
async function flushOutput() {
  for (const stream of [process.stdout, process.stderr]) {
    if (stream.writableLength) await new Promise((done) => stream.write("", done));
  }
}

/** Yields the jobs of a persistent program, or the one job of a command. */
async function* jobLines() {
  const env = process.env;
  if (env.QUEUED_JOB_ID === undefined) {
    for await (const line of readline.createInterface({ input: process.stdin })) {
      if (line.trim()) yield decode(line);
    }
    return;
  }
  const read = (path, otherwise) => (path === undefined ? otherwise : decode(fs.readFileSync(path, "utf8")));
  yield {
    id: Number(env.QUEUED_JOB_ID),
    name: env.QUEUED_JOB_NAME,
    attempt: Number(env.QUEUED_ATTEMPT),
    payload: read(0),
    meta: decode(env.QUEUED_META),
    tenant: env.QUEUED_TENANT || null,
    group_key: env.QUEUED_GROUP_KEY || null,
    cancel_file: env.QUEUED_CANCEL_FILE,
    steps: read(env.QUEUED_STEPS_FILE),
    timed_out: read(env.QUEUED_TIMED_OUT_FILE, []),
    results: read(env.QUEUED_RESULTS_FILE, {}),
    failed_parents: read(env.QUEUED_FAILED_PARENTS_FILE, []),
  };
}

/** Runs jobs until queued sends no more, and exits. `handlers` has a function for each name. */
async function run(handlers) {
  for (const [name, handler] of Object.entries(handlers)) {
    if (typeof handler !== "function") throw new TypeError(`The handler "${name}" is not a function.`);
  }
  const origin = new AsyncLocalStorage(); // the job that started a promise or a timer
  let current, abandon, isSpent = false;

  // An error that nothing catches fails the job that caused it, and no other. The process is then
  // in an unknown state, so it exits as soon as it has no job, and queued starts a new one.
  process.on("uncaughtException", (error) => {
    if (error instanceof Suspended) return;
    isSpent = true;
    if (current && origin.getStore() === current) return abandon(failure(error));
    console.error("An error outside the running job:", error);
    if (!current) process.exit(1);
  });
  process.on("exit", () => {
    if (current) Job.answer(current, failure(new Error("The process exited during the job")));
  });

  for await (const line of jobLines()) {
    const job = (current = new Job(line));
    const answer = await new Promise((resolve) => {
      abandon = resolve;
      origin.run(job, async () => {
        const own = await answerOf(handlers, job, line.payload);
        await Job.end(job);
        resolve(own);
      });
    });
    await flushOutput();
    current = undefined;
    Job.answer(job, answer);
    if (isSpent) break;
  }
  process.exit(0); // An open pool of connections would keep it running.
}

module.exports = { run, success, fail, wait, Job, Suspended, JobCancelled, WaitTimeout };
