# A download from the ISIC Archive: Benign, Indeterminate and Malignant. Rows with no diagnosis are left out.
name: isic-archive

data:
  format: isic-archive
  path: data/isic-archive             # the folder that isic image download filled
  # drop: Indeterminate               # leaves two classes
  # columns: {label: diagnosis_2}     # finer classes
  # where: {image_type: dermoscopic}  # only these rows

recipe:
  preset: modern
  architecture: convnext_tiny.fb_in22k_ft_in1k
  resolution: 224
