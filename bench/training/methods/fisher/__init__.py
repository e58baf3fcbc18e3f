"""Pan and Xia's method: multi-scale descriptors, Fisher vectors and a linear SVM."""
