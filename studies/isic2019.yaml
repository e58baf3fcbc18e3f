# ISIC 2019: eight diagnoses, scored by balanced accuracy.
name: isic2019

data:
  format: isic2019
  path: data/isic2019               # bench fetch isic2019
  drop: UNK                         # only test images have this class, so no network can learn it

recipe:
  preset: modern
  architecture: convnext_tiny.fb_in22k_ft_in1k
  resolution: 224
