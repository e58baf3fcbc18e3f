# The grid of Mahbod et al. at the size that a CPU can finish: reports/published/isic2017-replication.
name: isic2017-replication

data:
  format: isic2017
  path: data/isic2017
  train_on: [train, validation]

recipe:
  preset: mahbod2020
  epochs: 3                 # the paper has 15
  precision: bfloat16       # twice as fast on a CPU with bfloat16 instructions; remove it on one without

sweep:
  architecture: [resnet18.tv_in1k, resnet50.tv_in1k, densenet121.tv_in1k]
  resolution: [64, 128]
  optimiser: [sgdm, rmsprop, adam]
