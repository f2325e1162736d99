// What a search finds, on the page and in an SVG alike.

/** Plain text, in any case, or a regular expression between slashes. Null if blank. @param {string} typed */
export function matcherFor(typed) {
  const query = typed.trim();
  const pattern = /^\/(.+)\/$/.exec(query)?.[1];
  try {
    if (pattern) return RegExp.prototype.test.bind(new RegExp(pattern, "i"));
  } catch {
    // Half-typed, so it is searched for as text.
  }
  return query ? (/** @type {string} */ name) => name.toLowerCase().includes(query.toLowerCase()) : null;
}
