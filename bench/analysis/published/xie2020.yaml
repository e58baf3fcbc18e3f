citation: Xie et al. 2020, arXiv 1903.03313
split: isic2017-test
metric: auc
extra_data: lesion masks
results:
  - {name: Xie et al., value: 93.8}
