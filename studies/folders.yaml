# Your own images, in one folder per class: images/<class>/ or images/<split>/<class>/.
# Without split folders, seeded test and validation sets are held out for you.
name: my-images

data:
  format: folders           # use table instead if a lesion or patient has several images, and give their ids
  path: images              # relative to this file; ~ and ${VARIABLE} expand
  # positive: melanoma      # with two classes, the disease

recipe:
  preset: modern            # or a paper's: mahbod2020, pan2018, emuoyibofarhe2020

sweep:                      # every combination is run; without a GPU, start from the template quick
  architecture: [convnext_tiny.fb_in22k_ft_in1k, vit_small_patch14_dinov2.lvd142m]
  resolution: [128, 224]
