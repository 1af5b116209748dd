// Usage: node trace_processor.mjs FOLDER
// Passes stdin to the WebAssembly build of Perfetto's trace processor in FOLDER, and its replies to stdout.
// That build expects to be a browser's worker.
import { webcrypto as crypto } from "node:crypto";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { createContext, runInContext } from "node:vm";

const folder = process.argv[2];

class XMLHttpRequest {
  open(_method, name) {
    this.response = readFileSync(join(folder, name));
  }
  send() {}
}

const quiet = { log() {}, warn() {}, error: console.error };
const borrowed = { Uint8Array, TextDecoder, URL, crypto, performance, setTimeout };
const location = { href: "file:///engine_bundle.js" };
const worker = createContext({
  ...borrowed,
  XMLHttpRequest,
  WorkerGlobalScope: {},
  console: quiet,
  location,
});
worker.self = worker;
runInContext(readFileSync(join(folder, "engine_bundle.js"), "utf8"), worker);

const port = { postMessage: (reply) => process.stdout.write(reply) };
worker.onmessage({ data: port });
process.stdin.on("data", (data) => port.onmessage({ data }));
