// Large files, for the page and for the service worker. Each has a cache of its own, named by its hash, so an update
// fetches only what changed. It is kept in pieces as they arrive, so an interrupted download goes on where it stopped.

// Other apps on this host keep their own caches.
const CACHE_PREFIX = `${new URL("./", location)} `;
const PIECE_BYTES = 2 ** 20;
const MOST_SILENT_MS = 30_000;

/** A fault of the site, which trying again would not mend. */
class BadFile extends Error {}

/** The bytes of a file that model.json lists. `advance` is told how many have come. */
async function download({ name, size, sha256 }, advance, keep = (cache, key, piece) => cache.put(key, piece)) {
  // Over plain HTTP, and in some private windows, a browser has no caches.
  const cache = await self.caches?.open(CACHE_PREFIX + sha256).catch(() => null);
  const bytes = new Uint8Array(size);
  let kept = 0;
  for (let piece; kept < size && (piece = await cache?.match(`${name}?from=${kept}`)); ) {
    const content = new Uint8Array(await piece.arrayBuffer());
    bytes.set(content, kept);
    kept += content.length;
  }
  let filled = kept;
  advance(filled);
  const damaged = async () => {
    if (cache) await caches.delete(CACHE_PREFIX + sha256);
    return new BadFile(`${name} is not the file that was exported`);
  };
  if (kept < size) {
    for await (const { from, chunk } of chunks(`${name}?${sha256}`, kept)) {
      if (from + chunk.length > size) throw await damaged();
      bytes.set(chunk, from);
      filled = Math.max(filled, from + chunk.length);
      advance(filled);
      if (cache && filled - kept >= Math.min(PIECE_BYTES, size - kept) && kept < size) {
        await keep(cache, `${name}?from=${kept}`, new Response(bytes.subarray(kept, filled)));
        kept = filled;
      }
    }
    if (filled < size) throw await damaged(); // a lost connection throws by itself
  }
  if (crypto.subtle && (await hash(bytes)) !== sha256) throw await damaged();
  return bytes;
}

/** A file's content from `start` on or, if the server ignores ranges, from its beginning. */
async function* chunks(url, start) {
  const stop = new AbortController();
  const unlessSilent = (promise) => {
    const timer = setTimeout(() => stop.abort(), MOST_SILENT_MS);
    return promise.finally(() => clearTimeout(timer));
  };
  const headers = start ? { Range: `bytes=${start}-` } : {};
  const reply = await unlessSilent(fetch(url, { headers, cache: "no-store", signal: stop.signal }));
  if (!reply.ok) throw new (reply.status < 500 ? BadFile : Error)(`the site answered ${reply.status} for ${url.split("?")[0]}`);
  const reader = reply.body.getReader();
  for (let from = reply.status === 206 ? start : 0; ; ) {
    const { done, value: chunk } = await unlessSilent(reader.read());
    if (done) return;
    yield { from, chunk };
    from += chunk.length;
  }
}

async function hash(bytes) {
  const digest = new Uint8Array(await crypto.subtle.digest("SHA-256", bytes));
  return Array.from(digest, (byte) => byte.toString(16).padStart(2, "0")).join("");
}
