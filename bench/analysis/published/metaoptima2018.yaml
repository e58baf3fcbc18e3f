citation: MetaOptima, ISIC 2018 Task 3
split: isic2018-test
metric: balanced-accuracy
extra_data: external images
results:
  - {name: "MetaOptima (challenge winner), ten models averaged", value: 88.5}
