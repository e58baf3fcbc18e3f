# Pan and Xia's three methods on ResNet-50, sized for two CPU cores and about 2,500 small images.
name: pan2018-small

data:
  format: isic2018
  path: data/isic2018               # bench fetch isic2018

recipe:
  preset: pan2018
  architecture: resnet50.tv_in1k
  epochs: 10                        # the paper has 15
  precision: bfloat16               # as on a GPU; remove it on a CPU that lacks bfloat16 instructions

sweep:
  method: [fisher, finetune, finetune-fisher]
