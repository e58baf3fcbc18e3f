import * as ort from "./runtime.js";
import { toSquare } from "./resize.js";

const MOST_PIXELS = 120e6;
const MOST_CANVAS_PIXELS = 16e6; // iOS refuses a larger canvas

let receive;
let queue = Promise.resolve();
const loaded = new Promise((resolve) => (receive = resolve)).then(start);
loaded.then(
  () => postMessage({ request: 0 }),
  (error) => postMessage({ request: 0, error: `This device could not start the model: ${error.message}` }),
);

async function start({ release, runtime, model }) {
  ort.env.wasm.numThreads = 1; // threads need headers that a static host does not send
  ort.env.wasm.wasmBinary = runtime;
  return { ...release, session: await ort.InferenceSession.create(model) };
}

async function decode(file) {
  const bitmap = await createImageBitmap(file, { colorSpaceConversion: "none" }).catch(() => {
    throw new Error("That file is not an image that this browser can read. Choose a JPEG or PNG photo.");
  });
  const pixels = bitmap.width * bitmap.height;
  if (pixels > MOST_PIXELS) throw new Error("That image is over 120 megapixels. Choose a smaller one.");
  const scale = Math.min(1, Math.sqrt(MOST_CANVAS_PIXELS / pixels));
  const [width, height] = [bitmap.width, bitmap.height].map((side) => Math.max(1, Math.floor(side * scale)));
  // An opaque canvas is black under transparent pixels, as in training.
  const context = new OffscreenCanvas(width, height).getContext("2d", { alpha: false, willReadFrequently: true });
  context.imageSmoothingQuality = "high";
  context.drawImage(bitmap, 0, 0, width, height);
  bitmap.close();
  return context.getImageData(0, 0, width, height);
}

async function classify(file) {
  const [{ inputs, classes, session }, image] = await Promise.all([loaded, decode(file)]);
  const feeds = inputs.map(({ name, resolution, fit }) => [
    name,
    new ort.Tensor("uint8", toSquare(image, resolution, fit), [1, resolution, resolution, 3]),
  ]);
  const { probabilities, decision, unfamiliarity } = await session.run(Object.fromEntries(feeds));
  if (unfamiliarity && !(unfamiliarity.data[0] <= 1)) return { isDeclined: true };
  const risks = classes.map((name, index) => ({ name, probability: probabilities.data[index] }));
  return { decision: risks[decision.data[0]], classes: risks };
}

onmessage = ({ data: { request, file, files } }) => {
  if (files) return receive(files);
  queue = queue
    .then(() => classify(file))
    .then(
      (answer) => postMessage({ request, ...answer }),
      (error) => postMessage({ request, error: error.message }),
    );
};
