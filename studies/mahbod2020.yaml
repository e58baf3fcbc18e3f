# The full grid of Mahbod et al. (ICPR 2020): 135 runs on ISIC 2017. It needs a GPU.
name: mahbod2020

data:
  format: isic2017
  path: data/isic2017               # bench fetch isic2017
  # The paper added the other melanomas of ISIC 2016 (bench fetch isic2016):
  # also: [{format: isic2016, path: data/isic2016, classes: {melanoma: malignant}}]
  train_on: [train, validation]     # as in the paper, so nothing is left to choose a "best" on

recipe:
  preset: mahbod2020

sweep:
  architecture: [resnet18.tv_in1k, resnet50.tv_in1k, densenet121.tv_in1k]
  resolution: [64, 128, 224, 448, 768]
  optimiser: [sgdm, rmsprop, adam]

repeats: 3
