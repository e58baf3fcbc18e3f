// The export writes VERSION and FILES above. Other apps on this host keep their own caches.
const PREFIX = `${registration.scope} `;

oninstall = (event) => {
  const requests = ["./", ...FILES].map((file) => new Request(file, { cache: "no-cache" }));
  event.waitUntil(caches.open(PREFIX + VERSION).then((cache) => cache.addAll(requests)));
};

onactivate = (event) => {
  const outdated = (name) => name.startsWith(PREFIX) && name !== PREFIX + VERSION;
  event.waitUntil(caches.keys().then((names) => Promise.all(names.filter(outdated).map((name) => caches.delete(name)))));
};

onfetch = (event) => {
  const options = { cacheName: PREFIX + VERSION, ignoreSearch: true };
  event.respondWith(caches.match(event.request, options).then((kept) => kept ?? fetch(event.request)));
};
