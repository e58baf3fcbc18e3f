citation: Mahbod, Schaefer, Wang, Ecker, Dorffner and Ellinger, ICPR 2020, arXiv 2006.14715
authors: Mahbod et al.
split: isic2017-test
metric: auc
extra_data: 187 images
hardware: one GTX 1070
results:
  - {table: I, where: {architecture: resnet18, resolution: 128, optimiser: sgdm}, value: 89.38, classes: {melanoma: 85.78, seborrheic_keratosis: 92.99}}
  - {table: I, where: {architecture: resnet18, resolution: 128, optimiser: rmsprop}, value: 88.99, classes: {melanoma: 84.84, seborrheic_keratosis: 93.14}}
  - {table: I, where: {architecture: resnet18, resolution: 128, optimiser: adam}, value: 89.01, classes: {melanoma: 85.15, seborrheic_keratosis: 92.86}}
  - {table: I, where: {architecture: resnet50, resolution: 128, optimiser: sgdm}, value: 88.86, classes: {melanoma: 85.64, seborrheic_keratosis: 92.08}}
  - {table: I, where: {architecture: resnet50, resolution: 128, optimiser: rmsprop}, value: 88.12, classes: {melanoma: 84.74, seborrheic_keratosis: 91.50}}
  - {table: I, where: {architecture: resnet50, resolution: 128, optimiser: adam}, value: 87.97, classes: {melanoma: 83.94, seborrheic_keratosis: 92.00}}
  - {table: I, where: {architecture: densenet121, resolution: 128, optimiser: sgdm}, value: 88.06, classes: {melanoma: 84.47, seborrheic_keratosis: 91.64}}
  - {table: I, where: {architecture: densenet121, resolution: 128, optimiser: rmsprop}, value: 89.15, classes: {melanoma: 84.84, seborrheic_keratosis: 93.46}}
  - {table: I, where: {architecture: densenet121, resolution: 128, optimiser: adam}, value: 89.36, classes: {melanoma: 85.80, seborrheic_keratosis: 92.92}}
  - {table: II, where: {architecture: resnet18, resolution: 64}, value: 84.21, classes: {melanoma: 78.86, seborrheic_keratosis: 89.55}}
  - {table: II, where: {architecture: resnet50, resolution: 64}, value: 82.99, classes: {melanoma: 78.44, seborrheic_keratosis: 87.54}}
  - {table: II, where: {architecture: densenet121, resolution: 64}, value: 83.75, classes: {melanoma: 79.21, seborrheic_keratosis: 88.29}}
  - {table: II, where: {architecture: resnet18, resolution: 128}, value: 89.42, classes: {melanoma: 85.46, seborrheic_keratosis: 93.39}}
  - {table: II, where: {architecture: resnet50, resolution: 128}, value: 89.06, classes: {melanoma: 85.64, seborrheic_keratosis: 92.48}}
  - {table: II, where: {architecture: densenet121, resolution: 128}, value: 89.45, classes: {melanoma: 85.53, seborrheic_keratosis: 93.36}}
  - {table: II, where: {architecture: resnet18, resolution: 224}, value: 89.59, classes: {melanoma: 85.37, seborrheic_keratosis: 93.81}}
  - {table: II, where: {architecture: resnet50, resolution: 224}, value: 88.92, classes: {melanoma: 85.06, seborrheic_keratosis: 92.77}}
  - {table: II, where: {architecture: densenet121, resolution: 224}, value: 89.72, classes: {melanoma: 86.30, seborrheic_keratosis: 93.13}}
  - {table: II, where: {architecture: resnet18, resolution: 448}, value: 92.37, classes: {melanoma: 89.20, seborrheic_keratosis: 95.54}}
  - {table: II, where: {architecture: resnet50, resolution: 448}, value: 90.31, classes: {melanoma: 85.58, seborrheic_keratosis: 95.03}}
  - {table: II, where: {architecture: densenet121, resolution: 448}, value: 89.76, classes: {melanoma: 86.11, seborrheic_keratosis: 93.41}}
  - {table: II, where: {architecture: resnet18, resolution: 768}, value: 92.37, classes: {melanoma: 88.89, seborrheic_keratosis: 95.85}}
  - {table: II, where: {architecture: resnet50, resolution: 768}, value: 92.17, classes: {melanoma: 88.70, seborrheic_keratosis: 95.64}}
  - {table: II, where: {architecture: densenet121, resolution: 768}, value: 89.80, classes: {melanoma: 85.43, seborrheic_keratosis: 94.16}}
  - {table: III, where: {architecture: resnet18}, value: 92.69, classes: {melanoma: 89.12, seborrheic_keratosis: 96.26}}
  - {table: III, where: {architecture: resnet50}, value: 92.27, classes: {melanoma: 88.50, seborrheic_keratosis: 96.03}}
  - {table: III, where: {architecture: densenet121}, value: 91.73, classes: {melanoma: 87.69, seborrheic_keratosis: 95.77}}
  - {table: level 3, where: {}, value: 92.86, classes: {melanoma: 89.16, seborrheic_keratosis: 96.57}, name: "Mahbod et al., three-level fusion of 108 models"}
  - {table: IV, where: {resolution: 64}, value: 85.13, classes: {melanoma: 80.59, seborrheic_keratosis: 89.67}}
  - {table: IV, where: {resolution: 128}, value: 90.32, classes: {melanoma: 86.39, seborrheic_keratosis: 94.26}}
  - {table: IV, where: {resolution: 224}, value: 90.64, classes: {melanoma: 86.86, seborrheic_keratosis: 94.42}}
  - {table: IV, where: {resolution: 448}, value: 92.52, classes: {melanoma: 88.99, seborrheic_keratosis: 96.05}}
  - {table: IV, where: {resolution: 768}, value: 92.17, classes: {melanoma: 88.70, seborrheic_keratosis: 95.64},
     note: "The 768 px row is as printed. It repeats the ResNet-50 row of Table II, and the paper's text says 92.52."}
  - name: Matsunaga et al. (challenge winner)
    table: V
    citation: as quoted in Table V of Mahbod et al. 2020
    extra_data: 1,444 images
    hardware: not stated
    value: 91.1
    classes: {melanoma: 86.8, seborrheic_keratosis: 95.3}
  - name: Gonzalez-Diaz (challenge, second)
    table: V
    citation: as quoted in Table V of Mahbod et al. 2020
    extra_data: 900 images
    hardware: not stated
    value: 91.0
    classes: {melanoma: 85.6, seborrheic_keratosis: 96.5}
  - name: Menegola et al. (challenge, third)
    table: V
    citation: as quoted in Table V of Mahbod et al. 2020
    extra_data: 7,544 images
    hardware: not stated
    value: 90.8
    classes: {melanoma: 87.4, seborrheic_keratosis: 94.3}
  - name: Mahbod et al. (earlier work)
    table: V
    citation: as quoted in Table V of Mahbod et al. 2020
    extra_data: 187 images
    hardware: not stated
    value: 91.4
    classes: {melanoma: 87.3, seborrheic_keratosis: 95.5}
  - name: Zhang et al.
    table: V
    citation: as quoted in Table V of Mahbod et al. 2020
    extra_data: 1,320 images
    hardware: not stated
    value: 91.7
    classes: {melanoma: 87.5, seborrheic_keratosis: 95.8}
  - name: Yan et al.
    table: V
    citation: as quoted in Table V of Mahbod et al. 2020
    extra_data: not stated
    hardware: not stated
    classes: {melanoma: 88.3}
  - name: Guo et al.
    table: V
    citation: as quoted in Table V of Mahbod et al. 2020
    extra_data: not stated
    hardware: not stated
    value: 91.7
    classes: {melanoma: 87.4, seborrheic_keratosis: 95.9}
  - {table: VI, where: {architecture: resnet18, resolution: 64}, others: {minutes: 102}}
  - {table: VI, where: {architecture: resnet50, resolution: 64}, others: {minutes: 140}}
  - {table: VI, where: {architecture: densenet121, resolution: 64}, others: {minutes: 302}}
  - {table: VI, where: {architecture: resnet18, resolution: 128}, others: {minutes: 110}}
  - {table: VI, where: {architecture: resnet50, resolution: 128}, others: {minutes: 177}}
  - {table: VI, where: {architecture: densenet121, resolution: 128}, others: {minutes: 355}}
  - {table: VI, where: {architecture: resnet18, resolution: 224}, others: {minutes: 155}}
  - {table: VI, where: {architecture: resnet50, resolution: 224}, others: {minutes: 230}}
  - {table: VI, where: {architecture: densenet121, resolution: 224}, others: {minutes: 760}}
  - {table: VI, where: {architecture: resnet18, resolution: 448}, others: {minutes: 197}}
  - {table: VI, where: {architecture: resnet50, resolution: 448}, others: {minutes: 320}}
  - {table: VI, where: {architecture: densenet121, resolution: 448}, others: {minutes: 880}}
  - {table: VI, where: {architecture: resnet18, resolution: 768}, others: {minutes: 520}}
  - {table: VI, where: {architecture: resnet50, resolution: 768}, others: {minutes: 825}}
  - {table: VI, where: {architecture: densenet121, resolution: 768}, others: {minutes: 2150}}
