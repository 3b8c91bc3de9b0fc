// A persistent program for queued. It counts as tally.php does.
const fs = require("node:fs");
const queued = require("../../../queued/helpers/queued.cjs");

const folder = process.env.BENCH_TALLY;
let file;

function noop() {
  if (!file) {
    const record = Float64Array.of(0, Number(process.hrtime.bigint()) / 1e9);
    fs.writeFileSync(`${folder}/${process.pid}.count`, record);
    file = fs.openSync(`${folder}/commands`, "a");
  }
  fs.writeSync(file, ".");
}

queued.run({ noop });
