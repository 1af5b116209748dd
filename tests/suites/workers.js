// Worker threads, the thread pool, a socket, a signal and a child process.
const { execFileSync } = require("node:child_process");
const { pbkdf2 } = require("node:crypto");
const { once } = require("node:events");
const net = require("node:net");
const { promisify } = require("node:util");
const { Worker, isMainThread, parentPort } = require("node:worker_threads");

async function main() {
  console.log(await Promise.all([1, 2, 3].map(() => once(new Worker(__filename), "message"))));
  console.log((await promisify(pbkdf2)("word", "salt", 200000, 16, "sha256")).toString("hex"));
  const server = net.createServer((peer) => peer.end("hello")).listen(`socket${process.pid}`);
  console.log(String(await once(net.connect(`socket${process.pid}`), "data")));
  const signalled = once(process, "SIGUSR2");
  process.kill(process.pid, "SIGUSR2");
  console.log(await signalled, String(execFileSync("echo", ["child"])));
  server.close();
}

if (isMainThread) main();
else parentPort.postMessage(Array.from({ length: 2e6 }, (_, n) => `${n}`).join("").length);
