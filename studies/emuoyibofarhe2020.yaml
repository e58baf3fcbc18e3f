# Tables 2 to 5 of Emuoyibofarhe et al. (2020): three networks, with and without augmentation. It needs a GPU.
# The paper's split is unpublished, so bring your own: train/ and test/, each with benign/ and melanoma/.
name: emuoyibofarhe2020

data:
  format: folders
  path: data/melanoma-folders
  metric: accuracy
  score_train: true                 # the paper also scores its training images

recipe:
  preset: emuoyibofarhe2020

sweep:
  architecture: [cnn3, vgg16.tv_in1k, inception_v3.tv_in1k]
  augmentation: [none, random-affine]
