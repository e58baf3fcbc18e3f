# A corner of the main paper's grid that suits two CPU cores.
name: isic2017-small

data:
  format: isic2017
  path: data/isic2017               # bench fetch isic2017
  train_on: [train, validation]     # as in the paper

recipe:
  preset: mahbod2020
  epochs: 3

sweep:
  architecture: [resnet18.tv_in1k, densenet121.tv_in1k]
  resolution: [64, 128]
  optimiser: [sgdm, adam]
