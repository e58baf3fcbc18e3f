// Getting the model onto the device, and hearing of a newer one. index.html loads download.js before this.

const RETRY_MS = 3000;
const UPDATE_CHECK_MS = 10 * 60_000;

async function described() {
  const reply = await fetch("model.json", { cache: "no-cache" });
  if (reply.status === 404) throw new BadFile("the site has no model.json");
  return reply.json();
}

/** model.json, with the bytes of the model and the runtime. It keeps trying while the connection is down. */
export async function load(advance, interrupted) {
  // With its storage full, a phone can still use the app online.
  const keep = (cache, key, piece) => cache.put(key, piece).catch(() => {});
  for (;;) {
    try {
      const release = await described();
      const { runtime, model } = release.downloads;
      const total = runtime.size + model.size;
      return {
        release,
        runtime: await download(runtime, (bytes) => advance(bytes, total), keep),
        model: await download(model, (bytes) => advance(runtime.size + bytes, total), keep),
      };
    } catch (error) {
      if (error instanceof BadFile) throw error;
      interrupted();
      await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
    }
  }
}

/** Calls `kept` once the app can start offline, and `arrived` with the version of each release that is installed. */
export function watchReleases(kept, arrived) {
  const workers = navigator.serviceWorker;
  if (!workers) return;
  // Registering again restarts an installation that failed. Offline, both steps fail, which does no harm.
  const check = () =>
    workers
      .register("offline.js", { updateViaCache: "none" })
      .then((registration) => registration.update())
      .catch(() => {});
  workers.oncontrollerchange = async () => arrived((await described()).version);
  workers.ready.then(kept);
  addEventListener("online", check);
  document.addEventListener("visibilitychange", () => document.hidden || check());
  setInterval(check, UPDATE_CHECK_MS);
  check();
}
