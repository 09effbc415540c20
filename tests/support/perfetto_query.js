// Usage: node perfetto_query.js FOLDER TRACE SQL...
// Runs queries in the WebAssembly trace processor of the Perfetto viewer in FOLDER. Each must give
// one column of text; its rows are printed one a line.
'use strict';
const { readFileSync } = require('node:fs');
const { runInThisContext } = require('node:vm');

const [folder, tracePath, ...queries] = process.argv.slice(2);

function encodeNumber(number) {
  const bytes = [];
  for (; number > 127; number = Math.floor(number / 128)) bytes.push(128 + (number % 128));
  return Buffer.from([...bytes, number]);
}

const encodeField = (number, bytes) => Buffer.concat([encodeNumber(number * 8 + 2), encodeNumber(bytes.length), bytes]);

// The values at a path of field numbers, in messages that hold only numbers and byte strings.
function* select(message, wanted, ...rest) {
  let at = 0;
  const decodeNumber = () => {
    let number = 0;
    for (let scale = 1, more = true; more; scale *= 128) {
      more = message[at] > 127;
      number += (message[at++] % 128) * scale;
    }
    return number;
  };
  while (at < message.length) {
    const key = decodeNumber();
    const length = decodeNumber();
    if (key % 8 !== 2) continue;
    const value = message.subarray(at, (at += length));
    if (key >> 3 === wanted) yield* rest.length ? select(value, ...rest) : [value];
  }
}

// The engine is made to run as a web worker.
globalThis.self = { location: { href: '' } };
globalThis.importScripts = () => {};
globalThis.XMLHttpRequest = class {
  open(method, name) {
    this.response = readFileSync(`${folder}/${name}`);
  }
  send() {}
};
runInThisContext(readFileSync(`${folder}/engine_bundle.js`, 'utf8'));

setImmediate(() => {
  let chunks = [];
  const port = { postMessage: (chunk) => chunks.push(chunk) };
  self.onmessage({ data: port });
  // See TraceProcessorRpc in Perfetto's trace_processor.proto.
  const request = (method, ...fields) => {
    chunks = [];
    port.onmessage({ data: encodeField(1, Buffer.concat([Buffer.from([16, method]), ...fields])) });
    const reply = Buffer.concat(chunks);
    for (const path of [[5], [201, 2], [203, 2]]) {
      for (const error of select(reply, 1, ...path)) throw new Error(error.toString());
    }
    return reply;
  };
  request(1, encodeField(101, readFileSync(tracePath)));
  request(2);
  for (const query of queries) {
    const reply = request(3, encodeField(103, encodeField(1, Buffer.from(query))));
    for (const texts of select(reply, 1, 203, 3, 5)) process.stdout.write(texts.toString().replaceAll('\0', '\n'));
  }
});
