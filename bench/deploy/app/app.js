import { load, watchReleases } from "./loading.js";

const page = Object.fromEntries([...document.querySelectorAll("[id]")].map((element) => [element.id, element]));
const worker = new Worker("classify.js", { type: "module" });
let latest = 0;
let isInUse = false;
let version;

function say(text, failed = false) {
  page.status.textContent = text;
  page.status.classList.toggle("failed", failed);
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

function showAnswer({ decision, classes }) {
  page.results.replaceChildren(...classes.sort((a, b) => b.probability - a.probability).map(row));
  page.decision.textContent = decision.name;
  page.reason.textContent = explain(decision, classes[0]);
  page.answer.hidden = false;
}

function showProgress(bytes, total) {
  const [done, all] = [bytes, total].map((count) => (count / 1e6).toFixed(0));
  page.progress.value = bytes / total;
  page.loaded.textContent = `Loading the model: ${done} of ${all} MB`;
}

function showRelease(release) {
  version = release.version;
  page.model.textContent = `Model: ${release.model}, from the study ${release.provenance.study}. Version ${version.slice(0, 8)}.`;
  page.card.textContent = release.card.replace(/^-+\n/gm, "");
  page.advice.textContent = release.warning;
  page.about.hidden = false;
}

// Reloading would lose a photo that is being taken, or an answer that is being read.
function offerUpdate(installed) {
  if (installed === version) return;
  if (isInUse) page.update.hidden = false;
  else location.reload();
}

worker.onerror = () => say("This browser could not start the model.", true);
worker.onmessage = ({ data }) => {
  if (data.request === 0) page.loading.hidden = true;
  // An answer for an earlier photo must never stand beside a later one.
  if (data.request !== latest) return;
  if (data.error) return say(data.error, true);
  if (data.request === 0) return say("Ready.");
  if (data.isDeclined) page.declined.hidden = false;
  else showAnswer(data);
  page.photo.hidden = false;
  say("");
};

for (const input of document.querySelectorAll("input")) {
  input.onclick = () => void (isInUse = true);
  input.onchange = () => {
    const [file] = input.files;
    if (!file) return;
    isInUse = true;
    page.results.replaceChildren();
    page.decision.textContent = page.reason.textContent = "";
    page.answer.hidden = page.declined.hidden = page.photo.hidden = true;
    URL.revokeObjectURL(page.photo.src);
    page.photo.src = URL.createObjectURL(file);
    say("Classifying…");
    worker.postMessage({ request: ++latest, file });
    input.value = "";
  };
}
page.reload.onclick = () => location.reload();

try {
  const interrupted = () => (page.loaded.textContent = "The connection was lost. Loading goes on when it is back.");
  const files = await load(showProgress, interrupted);
  showRelease(files.release);
  page.loaded.textContent = "Starting the model…";
  worker.postMessage({ files }, [files.runtime.buffer, files.model.buffer]);
} catch (error) {
  page.loading.hidden = page.actions.hidden = true;
  say(`The model could not be loaded, because ${error.message}. Try again later.`, true);
}
// Only now, or the service worker would fetch the same files at the same time.
watchReleases(() => (page.offline.textContent = "Works offline."), offerUpdate);
