# Your own idea against a baseline, over three seeds. `bench init idea` also writes idea.py: put your code there.
# Both arms share their seeds, and the report gives their paired difference.
name: idea
data:
  format: synthetic          # or your own, such as {format: folders, path: images}
  count: 600
recipe:
  preset: modern
  architecture: resnet18.tv_in1k   # a network of your own: "idea.py:network"
  resolution: 64
  epochs: 1
sweep:
  loss: [cross-entropy, "idea.py:loss"]
  # augmentation: [random-affine, "idea.py:augmentation"]
repeats: 3
report:
  fusions:
    - {name: Own fusion, strategy: "idea.py:fusion"}
