citation: Pan and Xia, Residual Network based Aggregation Model for Skin Lesion Classification, ISIC 2018 Task 3
authors: Pan and Xia
split: isic2018-validation
metric: balanced-accuracy
extra_data: none
results:
  - {table: 1, where: {architecture: resnet50, method: fisher}, value: 78.5}
  - {table: 1, where: {architecture: resnet50, method: finetune}, value: 82.4}
  - {table: 1, where: {architecture: resnet50, method: finetune-fisher}, value: 90.4, name: Fine-tuned ResNet-50 with Fisher vectors}
  - {table: 1, where: {architecture: resnet101, method: fisher}, value: 74.9}
  - {table: 1, where: {architecture: resnet101, method: finetune}, value: 87.7}
  - {table: 1, where: {architecture: resnet101, method: finetune-fisher}, value: 88.4}
  - {table: 1, where: {architecture: resnet152, method: fisher}, value: 78.1}
  - {table: 1, where: {architecture: resnet152, method: finetune}, value: 82.2}
  - {table: 1, where: {architecture: resnet152, method: finetune-fisher}, value: 85.0}
