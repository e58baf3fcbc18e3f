# A whole study on drawn lesions, in about a minute on two cores. No data set is downloaded.
# Run it with: bench run study.yaml
name: demo

data:
  format: synthetic         # or folders, table, isic2017, isic2018, medmnist
  count: 150                # real data has `path: ../my-images` here, relative to this file
  test_fraction: 0.4        # held out, as there is no test split; so is 15% of the rest, for validation

recipe:                     # settings that every run shares
  preset: mahbod2020        # fills in whatever is not given
  epochs: 2                 # the paper has 15; its schedule scales with this

sweep:                      # every combination is run; any recipe setting can be an axis
  architecture: [resnet18.tv_in1k, densenet121.tv_in1k]   # timm names
  resolution: [32, 64]
  optimiser: [sgdm, rmsprop, adam]

repeats: 1                  # runs per combination, each with its own seed
