# The preset modern's three epochs against one, on seven unequal classes: cross-validation, with the test set sealed.
name: modern-epochs

data:
  format: isic2018
  path: data/isic2018       # bench fetch isic2018
  folds: 3
  score_test: false

recipe:
  preset: modern
  architecture: convnext_tiny.fb_in22k_ft_in1k
  resolution: 128
  precision: bfloat16       # remove it on a CPU that lacks bfloat16 instructions

sweep:
  epochs: [1, 3]
