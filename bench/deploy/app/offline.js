// The export writes VERSION and FILES above. A release takes over only once all of it is on the device.
// This stays a classic script, since phones that have an earlier release fetch it as one.
importScripts("download.js");

const CACHE = CACHE_PREFIX + VERSION;

async function release() {
  return (await caches.match("model.json", { cacheName: CACHE })).json();
}

async function install() {
  const cache = await caches.open(CACHE);
  await cache.addAll(["./", ...FILES].map((file) => new Request(file, { cache: "reload" })));
  const { version, downloads } = await release();
  if (version !== VERSION) throw new Error("the site is only partly published");
  for (const file of Object.values(downloads)) await download(file, () => {});
  await skipWaiting();
}

async function activate() {
  const used = [CACHE, ...Object.values((await release()).downloads).map(({ sha256 }) => CACHE_PREFIX + sha256)];
  for (const name of await caches.keys()) {
    if (name.startsWith(CACHE_PREFIX) && !used.includes(name)) await caches.delete(name);
  }
  await clients.claim();
}

oninstall = (event) => event.waitUntil(install());
onactivate = (event) => event.waitUntil(activate());
onfetch = (event) => {
  const options = { cacheName: CACHE, ignoreSearch: true };
  event.respondWith(caches.match(event.request, options).then((kept) => kept ?? fetch(event.request)));
};
