# What a probe gains from averaging its features over flips and turns, with the test set sealed.
name: isic2017-views

data:
  format: isic2017
  path: data/isic2017
  folds: 5
  score_test: false

recipe:
  preset: modern
  method: probe
  architecture: vit_small_patch14_dinov2.lvd142m
  resolution: 112

sweep:
  probe_views: [1, 8]
