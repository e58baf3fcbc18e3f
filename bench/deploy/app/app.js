const [status, results, photo, model, offline] = ["status", "results", "photo", "model", "offline"].map((id) =>
  document.getElementById(id),
);
const worker = new Worker("classify.js", { type: "module" });
let latest = 0;

function say(text, failed = false) {
  status.textContent = text;
  status.classList.toggle("failed", failed);
}

function row({ name, probability }) {
  const make = (tag, properties) => Object.assign(document.createElement(tag), properties);
  const item = make("li");
  item.append(
    make("span", { textContent: name }),
    make("b", { textContent: `${(100 * probability).toFixed(1)}%` }),
    make("progress", { value: probability, ariaLabel: name }),
  );
  return item;
}

worker.onerror = () => say("This browser could not start the model.", true);
worker.onmessage = ({ data }) => {
  if (data.model) model.textContent = `Model: ${data.model}`;
  // An answer for an earlier photo must never stand beside a later one.
  if (data.request !== latest) return;
  if (data.error) return say(data.error, true);
  if (!data.classes) return say("Ready.");
  results.replaceChildren(...data.classes.sort((a, b) => b.probability - a.probability).map(row));
  photo.hidden = false;
  say("The model's confidence in each class:");
};

for (const input of document.querySelectorAll("input")) {
  input.onchange = () => {
    const [file] = input.files;
    if (!file) return;
    results.replaceChildren();
    photo.hidden = true;
    URL.revokeObjectURL(photo.src);
    photo.src = URL.createObjectURL(file);
    say("Classifying…");
    worker.postMessage({ request: ++latest, file });
    input.value = "";
  };
}

navigator.serviceWorker?.register("offline.js");
navigator.serviceWorker?.ready.then(() => (offline.textContent = "Works offline."));
