# Your own images, in one folder per class: images/<class>/ or images/<split>/<class>/.
# Without split folders, seeded test and validation sets are held out for you.
name: my-images

data:
  format: folders           # use table instead if a lesion or patient has several images, and give their ids
  path: images              # relative to this file; ~ and ${VARIABLE} expand
  # positive: melanoma      # with two classes, the disease

recipe:
  preset: mahbod2020
  epochs: 3
  # balance: weighted-loss  # for unequal classes

sweep:
  architecture: [resnet18.tv_in1k, densenet121.tv_in1k]
  resolution: [128]
  optimiser: [sgdm, adam]
