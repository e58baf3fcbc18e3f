# MILK10k: eleven diagnoses, scored by macro F1 on held-out lesions.
name: milk10k

data:
  format: milk10k
  path: data/milk10k                # bench fetch milk10k
  where: {image_type: dermoscopic}  # or "clinical: close-up"; without this line, both are used

recipe:
  preset: modern
  architecture: convnext_tiny.fb_in22k_ft_in1k
  resolution: 224
