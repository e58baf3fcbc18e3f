const ids = ["status", "answer", "decision", "reason", "results", "photo", "model", "offline"];
const [status, answer, decision, reason, results, photo, model, offline] = ids.map((id) => document.getElementById(id));
const worker = new Worker("classify.js", { type: "module" });
let latest = 0;

function say(text, failed = false) {
  status.textContent = text;
  status.classList.toggle("failed", failed);
}

// Neither 0% nor 100% may appear, since either reads as certainty.
function percent(probability) {
  if (probability < 0.001) return "under 0.1%";
  return probability > 0.999 ? "over 99.9%" : `${(100 * probability).toFixed(1)}%`;
}

function explain(flagged, likeliest) {
  if (flagged.probability >= likeliest.probability) return "";
  return (
    `Take this flag seriously, although ${likeliest.name} has a higher chance below. ` +
    `Because ${flagged.name} is rarer, the model flags it even at a lower chance, so as to miss fewer cases. ` +
    "Neither is ruled out."
  );
}

function row({ name, probability }) {
  const make = (tag, properties) => Object.assign(document.createElement(tag), properties);
  const item = make("li");
  item.append(
    make("span", { textContent: name }),
    make("b", { textContent: percent(probability) }),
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
  decision.textContent = data.decision.name;
  reason.textContent = explain(data.decision, data.classes[0]);
  answer.hidden = photo.hidden = false;
  say("");
};

for (const input of document.querySelectorAll("input")) {
  input.onchange = () => {
    const [file] = input.files;
    if (!file) return;
    results.replaceChildren();
    answer.hidden = photo.hidden = true;
    URL.revokeObjectURL(photo.src);
    photo.src = URL.createObjectURL(file);
    say("Classifying…");
    worker.postMessage({ request: ++latest, file });
    input.value = "";
  };
}

navigator.serviceWorker?.register("offline.js");
navigator.serviceWorker?.ready.then(() => (offline.textContent = "Works offline."));
