// The resize of bench/data/decoding.py, which the model was trained with: halvings, then antialiased bicubic.
// A canvas's own differs from browser to browser.

const HALVING_GAP = 1.25;
const SMALLEST_HALVING = 384;

function cubic(distance) {
  const x = Math.abs(distance);
  return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? ((-0.5 * x + 2.5) * x - 4) * x + 2 : 0;
}

/** Resample each row's span from `start` to `size` pixels. The result is transposed, ready for the other axis. */
function resampleRows({ data, width, height }, start, span, size) {
  const result = new Uint8ClampedArray(4 * size * height);
  const stretch = Math.max(1, span / size);
  for (let x = 0; x < size; x++) {
    const centre = start + ((x + 0.5) * span) / size;
    const first = Math.max(0, Math.round(centre - 2 * stretch));
    const length = Math.min(width, Math.round(centre + 2 * stretch)) - first;
    const weights = Float64Array.from({ length }, (_, tap) => cubic((first + tap + 0.5 - centre) / stretch));
    const total = weights.reduce((sum, weight) => sum + weight);
    for (let y = 0; y < height; y++) {
      for (let channel = 0; channel < 3; channel++) {
        const offset = 4 * (y * width + first) + channel;
        let sum = 0;
        for (let tap = 0; tap < length; tap++) sum += weights[tap] * data[offset + 4 * tap];
        result[4 * (x * height + y) + channel] = sum / total;
      }
    }
  }
  return { data: result, width: height, height: size };
}

function halve({ data, width, height }) {
  const half = { width: (width + 1) >> 1, height: (height + 1) >> 1 };
  const result = new Uint8Array(4 * half.width * half.height);
  for (let y = 0; y < height; y += 2) {
    for (let x = 0; x < width; x += 2) {
      const [right, down] = [x + 1 < width ? 4 : 0, y + 1 < height ? 4 * width : 0];
      for (let channel = 0; channel < 3; channel++) {
        const at = 4 * (y * width + x) + channel;
        const sum = data[at] + data[at + right] + data[at + down] + data[at + down + right];
        result[2 * (y * half.width + x) + channel] = (sum + 2) >> 2;
      }
    }
  }
  return { data: result, ...half };
}

/** RGBA image data to side × side RGB bytes. */
export function toSquare(image, side, fit) {
  const sides = [image.width, image.height];
  const spans = sides.map((own) => (fit === "crop" ? Math.min(...sides) : own));
  const sizes = sides.map((own) => (fit === "pad" ? Math.max(1, Math.round((own * side) / Math.max(...sides))) : side));
  const room = Math.min(...spans.map((span, axis) => span / sizes[axis] / HALVING_GAP), Math.min(...sides) / SMALLEST_HALVING);
  let step = 1;
  for (; 2 * step <= room; step *= 2) image = halve(image);
  const pass = (source, axis) =>
    resampleRows(source, (sides[axis] - spans[axis]) / 2 / step, spans[axis] / step, sizes[axis]);
  const { data, width, height } = pass(pass(image, 0), 1);
  const square = new Uint8Array(3 * side * side);
  const [left, top] = sizes.map((size) => (side - size) >> 1);
  for (let y = 0; y < height; y++) {
    for (let x = 0; x < width; x++) {
      const from = 4 * (y * width + x);
      square.set(data.subarray(from, from + 3), 3 * ((top + y) * side + left + x));
    }
  }
  return square;
}
