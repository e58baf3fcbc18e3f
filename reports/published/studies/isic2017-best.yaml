# The preset modern on ISIC 2017, at the size that a CPU can finish: reports/published/isic2017-best.
name: isic2017-best

data:
  format: isic2017
  path: data/isic2017
  folds: 3                  # over the training and validation images; the test set gets the mean of the folds' models

recipe:
  preset: modern
  resolution: 224
  epochs: 1                 # with a GPU, remove these three lines
  test_views: 1
  precision: bfloat16

sweep:
  architecture: [convnext_tiny.fb_in22k_ft_in1k, vit_small_patch14_dinov2.lvd142m]

report:
  fusions:
    - name: Images alone
      where: {architecture: [convnext_tiny.fb_in22k_ft_in1k, vit_small_patch14_dinov2.lvd142m]}
  headline: Images alone    # stacking with age and sex is reported beside it
