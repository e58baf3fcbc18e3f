citation: Emuoyibofarhe, Ajisafe, Babatunde and Meinel, IJIEEB 12(2), 2020, doi:10.5815/ijieeb.2020.02.04
authors: Emuoyibofarhe et al.
split: emuoyibofarhe2020-test
metric: accuracy
extra_data: none
hardware: one K80
results:
  - {table: 2, where: {architecture: cnn3}, value: 96.50, others: {loss: 0.10, sensitivity: 94.86, precision: 98.08}, split: its training images}
  - {table: 2, where: {architecture: vgg16}, value: 96.14, others: {loss: 0.14, sensitivity: 94.42, precision: 97.78}, split: its training images}
  - {table: 2, where: {architecture: inception_v3}, value: 84.71, others: {loss: 0.35, sensitivity: 81.57, precision: 87.04}, split: its training images}
  - {table: 3, where: {architecture: cnn3}, value: 67.50, others: {loss: 2.38, sensitivity: 65.67, precision: 68.17}}
  - {table: 3, where: {architecture: vgg16}, value: 73.82, others: {loss: 0.78, sensitivity: 76.01, precision: 72.84}}
  - {table: 3, where: {architecture: inception_v3}, value: 76.48, others: {loss: 0.58, sensitivity: 72.00, precision: 78.97}}
  - {table: 4, where: {architecture: cnn3}, value: 83.57, others: {loss: 0.37, sensitivity: 73.71, precision: 91.81}, split: its training images}
  - {table: 4, where: {architecture: vgg16}, value: 86.50, others: {loss: 0.25, sensitivity: 86.03, precision: 86.92}, split: its training images}
  - {table: 4, where: {architecture: inception_v3}, value: 90.00, others: {loss: 0.23, sensitivity: 89.51, precision: 90.30}, split: its training images}
  - {table: 5, where: {architecture: cnn3}, value: 71.17, others: {loss: 0.94, sensitivity: 67.67, precision: 72.76},
     name: Three-layer CNN with augmentation}
  - {table: 5, where: {architecture: vgg16}, value: 76.67, others: {loss: 0.75, sensitivity: 78.00, precision: 75.97},
     name: VGG16 with augmentation}
  - {table: 5, where: {architecture: inception_v3}, value: 81.00, others: {loss: 0.49, sensitivity: 84.33, precision: 79.06},
     name: Inception v3 with augmentation}
