// Usage: node run.mjs MODULE.wasm
import assert from "node:assert";
import { readFileSync } from "node:fs";

const { sweeps, committed, found } = (await WebAssembly.instantiate(readFileSync(process.argv[2]))).instance.exports;
const hex = (word) => BigInt.asUintN(64, word).toString(16).padStart(16, "0");
for (let number = 0; number < sweeps(); number++) {
  assert.equal(hex(found(number)), hex(committed(number)));
  console.log(`sweep ${number}: ${hex(committed(number))}`);
}
