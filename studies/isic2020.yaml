# ISIC 2020: melanoma against the rest, scored by AUC on held-out patients.
name: isic2020

data:
  format: isic2020
  path: data/isic2020               # bench fetch isic2020
  # columns: {label: diagnosis}     # the finer labels; rows with no diagnosis are left out

recipe:
  preset: modern
  architecture: convnext_tiny.fb_in22k_ft_in1k
  resolution: 224
