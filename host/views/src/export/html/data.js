// Unpacks what data.rs packed. Times are nanoseconds since the recording began.

/**
 * @typedef {{name: string, short: string, module: string, kind: string}} Fn
 * @typedef {{fn: number, file: string, number: number, text: string | null}} Line
 * @typedef {{name: string, tid: number | null, isOfJob: boolean}} Lane
 * @typedef {{kind: string, from: number, to: number, text: string}} Note
 * @typedef {{from: number, to: number, lane: number | null, text: string}} Episode
 * @typedef {{lane: Float64Array, state: Float64Array, from: Float64Array, length: Float64Array}} Spans
 * @typedef {{reason: string, module: string | null, advice: string}} Ending
 * @typedef {{name: string, short: string, place: string | null, isOwn: boolean, isFolded: boolean}} WaitFrame
 */

/**
 * @typedef {object} Listing
 * @property {[string | null, number | null, string | null][]} lines each a file, a number and text
 * @property {[string, string, number | null][]} rows each an address, an instruction and its line
 * @property {string[]} notes
 */

/**
 * The worst of `times` such waits, which took `total`.
 * @typedef {object} Wait
 * @property {number} lane
 * @property {string} heading
 * @property {number} from
 * @property {number} to
 * @property {number} times
 * @property {number} total
 * @property {WaitFrame[]} frames
 * @property {string[]} notes
 */

/**
 * @typedef {object} Track
 * @property {string} name
 * @property {string} unit
 * @property {number | null} ceiling
 * @property {boolean} isAveraged each value holds from `from` to `to`; otherwise it was read at `to`
 * @property {boolean} isIdle
 * @property {Float64Array} from there is a gap unless this is the last `to`
 * @property {Float64Array} to
 * @property {number[]} value
 * @property {number[]} weight
 */

/**
 * Nodes come depth first, so a node's subtree is the nodes from it up to `nodeEnd`.
 * @typedef {object} Series
 * @property {string} name
 * @property {string} unit
 * @property {boolean} sampled
 * @property {Fn[]} functions
 * @property {Line[]} lines
 * @property {Float64Array} nodeFunction
 * @property {Uint32Array} nodeParent
 * @property {Uint32Array} nodeEnd
 * @property {Float64Array} siteNode
 * @property {Float64Array} siteLine counted from 1; 0 if unknown
 * @property {Float64Array} siteEnding counted from 1; 0 if it has no user stack
 * @property {Float64Array} siteSpots
 * @property {Ending[]} endings
 * @property {Record<number, Listing>} listings by function
 * @property {[number, number | null, number | null, boolean][]} spots each a function, a line, a row, and if it is a leaf
 * @property {Float64Array[]} spotSets
 * @property {Float64Array} site
 * @property {Float64Array} lane
 * @property {Float64Array} time
 * @property {Float64Array} weight
 */

/**
 * @typedef {object} Profile
 * @property {number} start
 * @property {number} end
 * @property {number} tick
 * @property {string} system
 * @property {[string, string][]} facts
 * @property {number} lost
 * @property {string[]} warnings
 * @property {Series[]} series
 * @property {number} wholeRows a longer listing shows only what lies within `nearRows` of a sample
 * @property {number} nearRows
 * @property {Lane[]} lanes
 * @property {Spans} spans
 * @property {Note[]} notes
 * @property {Wait[]} waits
 * @property {Track[]} tracks
 * @property {{name: string, count: number, longest: Episode[]}[]} episodes longest first
 */

const KINDS = ["user", "kernel", "marker", "state", "group"];

/** @param {string} base64 */
async function inflate(base64) {
  const text = atob(base64);
  const packed = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) packed[i] = text.charCodeAt(i);
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new Uint8Array(await new Response(stream).arrayBuffer());
}

/** @param {Uint8Array} bytes */
function readColumns(bytes) {
  let at = 0;
  const varint = () => {
    let value = 0;
    for (let scale = 1; ; scale *= 128) {
      const byte = bytes[at++];
      value += (byte & 127) * scale;
      if (!(byte & 128)) return value;
    }
  };
  const columns = [];
  while (at < bytes.length) {
    const column = new Float64Array(varint());
    for (let i = 0; i < column.length; i++) column[i] = varint();
    columns.push(column);
  }
  return columns;
}

/** @param {Float64Array} steps @param {number} start @param {number} tick */
function timesOf(steps, start, tick) {
  let time = start;
  for (let i = 0; i < steps.length; i++) {
    time += steps[i] * tick;
    steps[i] = time;
  }
  return steps;
}

/** @param {Float64Array} rises */
function linkNodes(rises) {
  const nodeParent = new Uint32Array(rises.length);
  const nodeEnd = new Uint32Array(rises.length).fill(rises.length);
  for (let node = 1; node < rises.length; node++) {
    let parent = node - 1;
    for (let rise = rises[node]; rise > 0; rise--) {
      nodeEnd[parent] = node;
      parent = nodeParent[parent];
    }
    nodeParent[node] = parent;
  }
  return { nodeParent, nodeEnd };
}

/** @param {Float64Array} values @param {Float64Array} lengths */
function split(values, lengths) {
  let end = 0;
  return Array.from(lengths, (length) => {
    end += length;
    return values.subarray(end - length, end);
  });
}

/** @param {string} base64 @returns {Promise<Profile>} */
async function unpack(base64) {
  const bytes = await inflate(base64);
  const newline = bytes.indexOf(10);
  const header = JSON.parse(new TextDecoder().decode(bytes.subarray(0, newline)));
  const columns = readColumns(bytes.subarray(newline + 1));
  for (const series of header.series) {
    /** @type {[string, string, number, string | null][]} */
    const functions = series.functions;
    /** @type {{rows: [number, number, number, string | null][], files: string[]}} */
    const { rows, files } = series.lines;
    series.functions = functions.map(([name, module, kind, short]) => ({
      name,
      short: short ?? name,
      module,
      kind: KINDS[kind],
    }));
    series.lines = rows.map(([fn, file, number, text]) => ({ fn, file: files[file], number, text }));
    for (const key of ["nodeFunction", "siteNode", "siteLine", "siteEnding", "siteSpots", "site", "lane", "weight"]) {
      series[key] = columns[series[key]];
    }
    series.spotSets = split(columns[series.spotSets], columns[series.spotSetLengths]);
    series.time = timesOf(columns[series.time], header.start, header.tick);
    Object.assign(series, linkNodes(columns[series.nodeRise]));
  }
  const { lane, state, from, length } = header.spans;
  header.spans = {
    lane: columns[lane],
    state: columns[state],
    from: timesOf(columns[from], header.start, 1000),
    length: columns[length].map((microseconds) => microseconds * 1000),
  };
  for (const track of header.tracks) {
    const times = timesOf(Float64Array.from(track.steps), 0, 1000);
    [track.from, track.to] = [0, 1].map((end) => times.filter((_, index) => index % 2 === end));
  }
  return header;
}

export const profile = await unpack(document.getElementById("data")?.textContent ?? "");
