"""Finding contexts in features that show the object more than its context, so that no simple model fails on them.

A feature vector is taken to be z = m[class] + c[context] + noise, with one usual context for each class. EM fits that
model, but from a blind start it finds the kinds of object within a class instead. An example's nearest neighbours in
its class share its kind, and mostly not a rare context. So EM starts from the examples that differ from their
neighbours in the direction of another class.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from .linear_gaussian import CLASS_RIDGE, log_likelihoods, noise_covariance

NEIGHBOURS, MOST_NEIGHBOURS_TRIED = 20, 4000
ROUNDS, FOLDS = 6, 5
SHRINKAGE = 0.3
MOST_FITTED, WIDEST = 10_000, 512


def context_posteriors(features: Tensor, labels: Tensor, n_classes: int, seed_share: float = 0.03) -> Tensor:
    """For each example, p(context | z, class) under a model that was fitted without it. Context k is class k's own.

    The search starts with `seed_share` of each class in other contexts, and draws from torch's generator.
    """
    z, y = _reduced(features.detach().float().cpu().flatten(1)), labels.cpu()
    order = torch.randperm(len(y), device="cpu")
    fitted, fold = order[:MOST_FITTED], order.argsort() % FOLDS
    posteriors = F.one_hot(y, n_classes).float()
    posteriors[fitted] = F.one_hot(_seeds(z[fitted], y[fitted], n_classes, seed_share), n_classes).float()
    for round_ in range(1, ROUNDS + 1):
        before, placed = posteriors.clone(), order if round_ == ROUNDS else fitted
        for k in range(FOLDS):
            seen, unseen = fitted[fold[fitted] != k], placed[fold[placed] == k]
            posteriors[unseen] = _refitted(z[seen], y[seen], before[seen], z[unseen], y[unseen])
    return posteriors.to(labels.device)


def _reduced(z: Tensor) -> Tensor:
    z = z - z.mean(0)
    if z.shape[1] > WIDEST:
        z = z @ torch.svd_lowrank(z[:: math.ceil(len(z) / MOST_FITTED)], WIDEST)[2]
    return z / z.square().mean().sqrt().clamp(min=1e-12)


def _seeds(z: Tensor, y: Tensor, n_classes: int, share: float) -> Tensor:
    members = F.one_hot(y, n_classes).float()
    weights = (1 / members.sum(0)[y] / n_classes)[:, None]
    centred = z - (weights * z).sum(0)
    scatter = centred.T @ (weights * centred) + _identity(z.shape[1])
    scores, contexts = z @ torch.linalg.solve(scatter, centred.T @ (weights * members)), y.clone()
    for k in y.unique().tolist():
        own = (y == k).nonzero()[:MOST_NEIGHBOURS_TRIED, 0]
        if len(own) > 1:
            directions = F.normalize(z[own])
            similarities = (directions @ directions.T).fill_diagonal_(-math.inf)
            shifts = scores[own] - scores[own][similarities.topk(min(NEIGHBOURS, len(own) - 1)).indices].mean(1)
            gains = shifts - shifts[:, k, None]
            gains[:, k] = -math.inf
            gain, rival = gains.max(1)
            furthest = gain.topk(math.ceil(share * len(own))).indices
            contexts[own[furthest]] = rival[furthest]
    return contexts


def _refitted(z: Tensor, y: Tensor, contexts: Tensor, new_z: Tensor, new_y: Tensor) -> Tensor:
    """The M step on some examples, and the E step on others."""
    n_classes = contexts.shape[1]
    classes, identity = F.one_hot(y, n_classes).float(), _identity(n_classes)
    design = torch.cat([contexts, classes], 1)
    moments = design.T @ design + torch.block_diag(1e-3 * identity, CLASS_RIDGE * identity)
    moments[:n_classes, :n_classes] = (contexts.sum(0) + 1e-3).diag()  # an example has only one context
    effects = torch.linalg.solve(moments, design.T @ z)
    covariance = noise_covariance(z - design @ effects)
    covariance = covariance.lerp((covariance.diag().mean() + 1e-6) * _identity(len(covariance)), SHRINKAGE)
    c, m = effects.split(n_classes)
    usual = (((classes * contexts).sum(0) + 1) / (classes.sum(0) + 2))[:, None]
    priors = torch.where(identity > 0, usual, (1 - usual) / (n_classes - 1))
    return (log_likelihoods(new_z - m[new_y], c, covariance) + priors[new_y].log()).softmax(1)


def _identity(size: int) -> Tensor:
    return torch.eye(size, device="cpu")
