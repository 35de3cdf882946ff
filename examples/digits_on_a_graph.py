"""`gml_jax` on data that is not text: 1,797 handwritten digits from five labels of each."""

import numpy as np
from sklearn.datasets import load_digits

import gml_jax

pixels, digits = load_digits(return_X_y=True)
labeled_indices = np.concatenate([np.flatnonzero(digits == digit)[:5] for digit in range(10)])
labels = np.full(len(digits), -1)
labels[labeled_indices] = digits[labeled_indices]

result = gml_jax.infer(gml_jax.build_graph(labels, embeddings=pixels))
accuracy = np.mean((result.labels == digits)[labels < 0])
print(f"accuracy on the unlabeled digits: {accuracy:.1%}")
