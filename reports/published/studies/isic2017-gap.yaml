# Exploratory: does a shallower freeze, or another form of colour constancy, close the gap to Mahbod et al.?
name: isic2017-gap

data:
  format: isic2017
  path: data/isic2017
  train_on: [train, validation]

recipe:
  preset: mahbod2020
  architecture: densenet121.tv_in1k
  resolution: 128
  epochs: 3
  precision: bfloat16       # twice as fast on a CPU with bfloat16 instructions; remove it on one without

sweep:
  freeze: [features.transition3, features.transition2]
  colour_constancy: [grey-world, shades-of-grey]
