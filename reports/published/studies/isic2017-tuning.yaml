# How the preset modern got its learning rate and colours: cross-validation, small and with the test set sealed.
name: isic2017-tuning

data:
  format: isic2017
  path: data/isic2017
  folds: 3
  score_test: false

recipe:
  preset: modern
  resolution: 112
  augmentation: none
  test_views: 1
  precision: bfloat16       # twice as fast on a CPU with bfloat16 instructions; remove it on one without

sweep:
  architecture: [convnext_tiny.fb_in22k_ft_in1k, vit_small_patch14_dinov2.lvd142m]
  colour_constancy: [none, shades-of-grey]
  learning_rate: [5e-5, 2e-4]
