"""Softmax regression from 64 pixels to 10 digits. The model is one matrix of weights."""

import numpy as np


def initial_weights():
    return np.zeros((64, 10))


def predict(weights, x):
    """Each row's probability of each digit."""
    scores = x @ weights
    odds = np.exp(scores - scores.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)


def fit(weights, x, y, steps, learning_rate=0.5):
    """The weights after so many steps of gradient descent."""
    for _ in range(steps):
        errors = predict(weights, x) - np.eye(10)[y]
        weights = weights - learning_rate * x.T @ errors / len(y)
    return weights


def score(weights, x, y):
    probabilities = predict(weights, x)
    return {
        "accuracy": float(np.mean(probabilities.argmax(axis=1) == y)),
        "loss": float(-np.log(probabilities[np.arange(len(y)), y]).mean()),
    }
