# The smartphone paper's six runs, sized for two CPU cores and about 2,000 images.
name: emuoyibofarhe2020-small

data:
  format: folders
  path: data/melanoma-folders       # train/ and test/, each with benign/ and melanoma/
  metric: accuracy
  score_train: true

recipe:
  preset: emuoyibofarhe2020
  resolution: 112                   # the paper has 224
  epochs: 6                         # the paper has 20 or 50
  precision: bfloat16               # as on a GPU; remove it on a CPU that lacks bfloat16 instructions

sweep:
  architecture: [cnn3, vgg16.tv_in1k, inception_v3.tv_in1k]
  augmentation: [none, random-affine]
