# ISIC 2024: 401,059 tiles of total-body photographs, 393 of them malignant, scored by pAUC on held-out patients.
name: isic2024

data:
  format: isic2024
  path: data/isic2024               # bench fetch isic2024

recipe:
  preset: modern
  architecture: convnext_tiny.fb_in22k_ft_in1k
  resolution: 128
