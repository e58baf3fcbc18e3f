# Table 1 of Pan and Xia (ISIC 2018, Task 3): three methods on three ResNets. It needs a GPU.
name: pan2018

data:
  format: isic2018
  path: data/isic2018               # bench fetch isic2018

recipe:
  preset: pan2018

sweep:
  architecture: [resnet50.tv_in1k, resnet101.tv_in1k, resnet152.tv_in1k]
  method: [fisher, finetune, finetune-fisher]   # the last reuses the second's network
