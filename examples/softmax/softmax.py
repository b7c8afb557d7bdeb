import numpy as np

axes = ("M", "N")


def inputs(M, N, random):
    return {"X": 4 * random.standard_normal((M, N), np.float32)}


def reference(X):
    weights = np.exp(X - X.max(axis=1, keepdims=True))
    return weights / weights.sum(axis=1, keepdims=True)
