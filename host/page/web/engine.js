// Loads the engine, which holds the recording and works out every figure. Times are nanoseconds since its start.
import { byId } from "./dom.js";

/** @typedef {[string, number, number]} Item */
/** What a click does to the view. @typedef {Record<string, unknown>} Change */
/** @typedef {{memory: WebAssembly.Memory, buffer(length: number): number, load(at: number): number, ask(): number}} Exports */

const DAMAGED = "This file is cut short or damaged. Copy it again, or export it again with stackwire.";

/** Says why in place of the page. @param {string} message @returns {never} */
function fail(message) {
  byId("status-text").textContent = message;
  delete document.body.dataset.ready;
  document.body.dataset.failed = "true";
  throw new Error(message);
}

/** The text is in the base 85 of lib.rs. @param {string} id */
async function inflate(id) {
  const holder = document.getElementById(id);
  const [text, length] = [holder?.textContent ?? "", Number(holder?.dataset.length)];
  if (text.length !== 5 * Math.ceil(length / 4)) fail(DAMAGED);
  try {
    const words = new DataView(new ArrayBuffer((text.length / 5) * 4));
    for (let at = 0; at < text.length; at += 5) {
      let word = 0;
      for (let place = 4; place >= 0; place--) {
        const code = text.charCodeAt(at + place);
        word = word * 85 + (code === 126 ? 60 : code) - 40;
      }
      words.setUint32((at / 5) * 4, word, true);
    }
    const packed = new Uint8Array(words.buffer, 0, length);
    const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("deflate"));
    return new Uint8Array(await new Response(stream).arrayBuffer());
  } catch {
    return fail(DAMAGED);
  }
}

/** @returns {Promise<Exports>} */
async function compile() {
  const bytes = await inflate("engine-data");
  try {
    return /** @type {Exports} */ ((await WebAssembly.instantiate(bytes)).instance.exports);
  } catch {
    return fail("This page needs WebAssembly, which this browser lacks or has turned off. Open it in another.");
  }
}

if (!globalThis.DecompressionStream) fail("This browser is too old for this page. Open it in one from 2023 or later.");
const [engine, tableData, sampleData] = await Promise.all([compile(), inflate("table-data"), inflate("sample-data")]);

/** @param {Uint8Array[]} parts @param {() => number} call */
function exchange(parts, call) {
  let length = 0;
  try {
    let at = engine.buffer(parts.reduce((sum, part) => sum + part.length, 0)) >>> 0;
    for (const part of parts) {
      new Uint8Array(engine.memory.buffer).set(part, at);
      at += part.length;
    }
    length = call();
  } catch {
    fail("The page's engine has stopped. Remove what follows the # in the address, and load the page again.");
  }
  const start = engine.buffer(Math.abs(length)) >>> 0;
  const text = new TextDecoder().decode(new Uint8Array(engine.memory.buffer, start, Math.abs(length)));
  return length < 0 ? fail(`The page's engine has failed: ${text}`) : JSON.parse(text);
}

/** The engine's `Question` lists them. @param {unknown} question */
export const ask = (question) => exchange([new TextEncoder().encode(JSON.stringify(question))], engine.ask);

exchange([tableData, sampleData], () => engine.load(tableData.length));

/**
 * @typedef {object} Finding
 * @property {Item} item
 * @property {string} kind
 * @property {string} title
 * @property {string | null} cause
 * @property {string} command
 * @property {[string, Item][]} occasions
 * @property {string | null} unlisted
 */

/**
 * @typedef {object} Header
 * @property {string} system
 * @property {Record<string, string>} figures
 * @property {[number, number]} window
 * @property {string[]} warnings
 * @property {string[]} omissions
 * @property {[string, string][]} facts
 * @property {string[]} series
 * @property {boolean} hasTracks
 * @property {boolean} hasOthers whether threads outside the job were recorded
 * @property {{hasFaults: boolean, all: Finding[], unknowns: string[]}} findings
 * @property {{title: string, pieces: [string, string][]}[]} transcripts
 */

/** @type {Header} */
export const header = ask("header");
