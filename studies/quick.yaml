# A good first model for your own images, cheaply: on two CPU cores, 2,000 images take under 15 minutes.
name: quick

data:
  format: folders
  path: images              # images/<class>/*.jpg, or images/<split>/<class>/*.jpg
  # positive: melanoma      # with two classes, the disease
  # metric: balanced-accuracy

recipe:
  preset: modern
  architecture: convnext_tiny.fb_in22k_ft_in1k
  resolution: 128           # with a GPU: 224, and remove the next two lines
  epochs: 1
  test_views: 1
