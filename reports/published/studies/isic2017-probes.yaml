# The candidates for isic2017-ensemble.yaml, cross-validated with the test set sealed. The ensemble is the set of these
# networks whose mean probabilities have the best cross-validated mean AUC.
name: isic2017-probes

data:
  format: isic2017
  path: data/isic2017
  folds: 5
  score_test: false

recipe:
  preset: modern
  method: probe
  resolution: 224

sweep:
  architecture: [vit_small_patch14_dinov2.lvd142m, convnext_tiny.fb_in22k_ft_in1k, vit_base_patch14_dinov2.lvd142m]
