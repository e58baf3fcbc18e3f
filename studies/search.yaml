# Let Optuna search where a grid would be too large. Validation scores alone steer it.
name: search

data:
  format: isic2017
  path: data/isic2017       # bench fetch isic2017, or use your own images as in the template folders
  limit: 400                # images per split; remove it for the whole set

recipe:
  preset: modern
  architecture: resnet18.tv_in1k
  augmentation: none
  test_views: 1
  epochs: 4

sweep:                      # in a search, these are choices to sample from
  optimiser: [adamw, sgdm]

search:
  ranges:
    learning_rate: [1e-5, 1e-2]     # rates and decays are sampled on a log scale
    weight_decay: [1e-5, 1e-1]
    freeze: [3, 4]                  # how many of the network's stages are frozen
    resolution: [64, 96]            # in steps of 32
  trials: 20                # or minutes: 60, or both; raise it later to go on
  # sampler: random         # the default is tpe
  # pruner: none            # the default is median
  # objective: [score, time]
  fuse: 5                   # the headline is the mean of this many best trials
