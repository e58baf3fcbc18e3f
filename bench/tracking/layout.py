"""The names under which runs are stored. They are part of the stored format."""

FORMAT = "bench.format"
KIND = "bench.kind"
KEY = "bench.key"
EVALUATION_KEY = "bench.evaluation_key"
REASON = "bench.reason"
OWNER = "bench.owner"
USED_AT = "bench.used_at"
TRIAL = "bench.trial."
LOOK = "bench.look."

TRAINING, STUDY, SEARCH = "training", "study", "search"

PROBABILITIES = "probabilities.csv"
WEIGHTS = "weights.safetensors"
FUSED = "own-fusions.safetensors"
SNAPSHOT = "snapshot.json"
