# A good first model for your own images, cheaply: a linear classifier on several layers of a frozen DINOv2.
name: quick

data:
  format: folders
  path: images              # images/<class>/*.jpg, or images/<split>/<class>/*.jpg
  # positive: melanoma      # with two classes, the disease
  # metric: balanced-accuracy

recipe:
  preset: modern
  method: probe
  architecture: vit_small_patch14_dinov2.lvd142m
  resolution: 168           # with a GPU: 224, and add probe_views: 8
