# The preset mahbod2020 on the folds of isic2017-best, to compare them without the test set:
#   bench report isic2017-best isic2017-baseline
name: isic2017-baseline

data:
  format: isic2017
  path: data/isic2017
  folds: 3
  score_test: false

recipe:
  preset: mahbod2020
  architecture: densenet121.tv_in1k
  resolution: 128
  epochs: 3
  precision: bfloat16
