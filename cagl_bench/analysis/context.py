"""`analyze context`: how far a finished model ignores the context of rendered objects.

The adversary may change only the background (Jin and Rinard, NeurIPS 2021, Section 5.3).
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, NamedTuple, get_args

import pandas as pd
import torch
import torch.nn.functional as F
from matplotlib.figure import Figure
from tabulate import tabulate
from torch import Tensor
from tqdm import tqdm

from ..errors import UserError
from ..hashing import derive_seed
from ..plugin.algorithm import Algorithm
from ..plugin.composition import Composition, Objects
from ..plugin.dataset import Dataset
from ..training.randomness import own_randomness
from .figures import plain_style, save_figure
from .job import Analysis, AnalysisRequest, SummaryRows

CHAIN_LENGTH = 4
"""The objects come in this many batches, so that there are previous images."""
NO_OBJECTS = "it has no objects to place on contexts; `context` needs a compositional data set, such as BiasedDigits"
START_TITLES = {"random": "from a random background", "previous": "from the previous image"}
Start = Literal["random", "previous"]


class PosedObjects(NamedTuple):
    objects: Objects
    labels: Tensor


def attack_background(
    classify: Callable[[Tensor], Tensor], images: Tensor, mask: Tensor, labels: Tensor, epsilon: float, steps: int
) -> tuple[Tensor, Tensor]:
    """ℓ∞ PGD on the pixels where `mask` is 0: the last iterate, and which images stayed right at every iterate."""
    budget = epsilon * (mask == 0)
    low, high = (images - budget).clamp(min=0), (images + budget).clamp(max=1)
    x, survived = images, torch.ones_like(labels, dtype=torch.bool)
    for _ in range(steps if epsilon else 0):
        with torch.enable_grad():
            x = x.detach().requires_grad_()
            logits = classify(x)
            # The log-odds against the label rise with the cross-entropy, but their gradient never underflows.
            own = F.one_hot(labels, logits.shape[1]).bool()
            log_odds = logits.masked_fill(own, -torch.inf).logsumexp(1) - logits.gather(1, labels[:, None])[:, 0]
            (gradient,) = torch.autograd.grad(log_odds.sum(), x)
        survived &= logits.argmax(1) == labels
        # Madry et al.'s step, which can cross the whole ball.
        x = (x.detach() + 2.5 * epsilon / steps * gradient.sign()).clamp(low, high)
    with torch.no_grad():
        return x, survived & (classify(x).argmax(1) == labels)


def attacked_accuracy(
    model: Callable[[Tensor], Tensor],
    composition: Composition,
    batches: Sequence[PosedObjects],
    epsilon: float,
    start: Start,
    steps: int,
) -> float:
    """The `previous` start puts each batch on the attacked one before it, and the first on the last, unattacked."""

    def classify(x: Tensor) -> Tensor:
        # The finish may have no gradient, which would hide the attack's way; pass straight through it.
        return model(composition.finish(x.detach()) + (x - x.detach()))

    n, survivors = len(batches[0].labels), []
    image = composition.compose(batches[-1].objects, composition.sample_contexts(n))
    for objects, labels in batches:
        composed = composition.compose(objects, image if start == "previous" else composition.sample_contexts(n))
        image, survived = attack_background(classify, composed, objects.mask, labels, epsilon, steps)
        survivors.append(survived)
    return torch.cat(survivors).float().mean().item()


class ContextBias(NamedTuple):
    """The context bias K, and the bounds that it puts on the risk (Jin and Rinard, NeurIPS 2021, Theorem 3.1).

    For an object o, let p_k be the share of contexts in which it is given class k, and y its label. Then
    K = 2·E[1 − Σ p_k²], the object's error is ô = 2(1 − p_y), and the hinge risk is R = E[ô], twice the error rate.
    With two classes these are the paper's definitions. With more they are our extension, and both bounds still follow:
    Σ p_k² ≥ p_y² gives K/2 ≤ R, and Σ p_k² ≤ p_y² + (1 − p_y)² gives K ≥ E[ô(2 − ô)] ≥ (2 − α)R.
    """

    K: float
    risk: float
    alpha: float
    """The largest object error."""
    lower_bound: float
    upper_bound: float | None
    """None unless α < 1, that is, unless every object is right in most contexts."""
    unmet: float
    """The share of objects that break that condition."""


def context_bias(predictions: Tensor, labels: Tensor) -> ContextBias:
    """Exact for the sample: `predictions` holds a class for each object (rows) in each context (columns)."""
    predictions, labels = predictions.cpu(), labels.cpu()
    shares = F.one_hot(predictions).double().mean(1)
    bias = 2 * (1 - shares.square().sum(1)).mean().item()
    errors = 2 * (predictions != labels[:, None]).double().mean(1)
    alpha, unmet = errors.max().item(), (errors >= 1).double().mean().item()
    return ContextBias(bias, errors.mean().item(), alpha, bias / 2, bias / (2 - alpha) if alpha < 1 else None, unmet)


def analyze(job: Analysis) -> SummaryRows | None:
    args, device = job.args, job.device
    for flag, least in (("attack_steps", 1), ("n_objects", CHAIN_LENGTH), ("n_contexts", 2)):
        if getattr(args, flag) < least:
            raise UserError(f"--{flag} must be at least {least}, not {getattr(args, flag)}")
    if not all(0 <= epsilon <= 255 for epsilon in args.epsilons):
        raise UserError("--epsilons are grey levels from 0 to 255; write 8 for 8/255")
    runs = [run for trials in job.finished(all_trials=True) for run in trials]
    attacks, biases = [], []
    for run in tqdm(runs, desc="attacking", unit=" runs", leave=False, disable=None):
        dataset = job.dataset(run)
        stage = dataset if "composition" in dataset.offers else dataset.synthetic_twin()
        composition = stage.composition() if stage else None
        if stage is None or composition is None:
            job.skipped.append(f"{run.cell.dataset}: {NO_OBJECTS}")
            continue
        model, composition = job.reopen(run).algorithm, composition.to(device)
        title = " ".join(
            filter(None, (stage.name, run.cell.shown_options and f"({run.cell.shown_options})", stage.setting))
        )
        label = run.cell.row if stage is dataset else f"{run.cell.row} [{dataset.name}]"
        names = {"dataset": title, "algorithm": label, "trial": run.trial}
        # Every model of a trial meets the same objects and contexts.
        with own_randomness(derive_seed("context", run.trial), device), torch.no_grad():
            batches = _posed(stage, composition, args.n_objects, device)
            biases += [{**names, **row} for row in _biases(model, composition, batches, args.n_contexts)]
            attacks += [{**names, **row} for row in _attacks(model, composition, batches, args)]
    if not attacks:
        return []
    attack_frame, bias_frame = pd.DataFrame(attacks), pd.DataFrame(biases).astype({"upper_bound": float})
    print(_attack_tables(attack_frame, args), _bias_tables(bias_frame, args), sep="\n\n")
    with plain_style():
        save_figure(_attack_figure(attack_frame), attacks, job.folder(runs[0]), "context-attack")
        save_figure(_bias_figure(bias_frame), biases, job.folder(runs[0]), "context-bias")
    return None


def _posed(dataset: Dataset, composition: Composition, count: int, device: torch.device) -> list[PosedObjects]:
    """Training objects in new poses, under the full augmentation."""
    train, size = dataset.data.train, count // CHAIN_LENGTH
    rows, labels = (torch.from_numpy(column).to(device) for column in (train.rows, train.labels))
    order = torch.cat([torch.randperm(len(train), device=device) for _ in range(math.ceil(count / len(train)))])
    parts = order[: size * CHAIN_LENGTH].split(size)
    return [PosedObjects(composition.sample_objects(rows[part], 1.0), labels[part]) for part in parts]


def _attacks(
    model: Algorithm, composition: Composition, batches: list[PosedObjects], args: AnalysisRequest
) -> Iterator[dict[str, Any]]:
    seed = int(torch.randint(2**31, ()))
    for start in get_args(Start):
        for epsilon in sorted(set(args.epsilons)):
            with own_randomness(seed, batches[0].labels.device):
                accuracy = attacked_accuracy(model, composition, batches, epsilon / 255, start, args.attack_steps)
            yield {"start": start, "epsilon": epsilon, "accuracy": 100 * accuracy}


def _biases(
    model: Algorithm, composition: Composition, batches: list[PosedObjects], count: int
) -> Iterator[dict[str, Any]]:
    """Each posed object stays fixed while its context varies."""
    size, labels = len(batches[0].labels), torch.cat([batch.labels for batch in batches])

    def draw(kind: str) -> torch.Tensor:
        fresh = composition.sample_contexts(size)
        if kind == "fresh":
            return fresh
        others = batches[int(torch.randint(len(batches), ()))].objects
        return composition.compose(others, fresh)[torch.randperm(size, device=labels.device)]

    for kind in ("fresh", "images"):
        columns = []
        for contexts in (draw(kind) for _ in range(count)):
            images = (composition.finish(composition.compose(batch.objects, contexts)) for batch in batches)
            columns.append(torch.cat([model(x).argmax(1) for x in images]))
        yield {"contexts": kind, **context_bias(torch.stack(columns, 1), labels)._asdict()}


def _curves(frame: pd.DataFrame) -> pd.DataFrame:
    """The mean over trials, with a row for each model and a column for each ε."""
    return frame.pivot_table("accuracy", "algorithm", "epsilon", sort=False)


def _attack_tables(frame: pd.DataFrame, args: AnalysisRequest) -> str:
    tables = []
    for (dataset, start), part in frame.groupby(["dataset", "start"], sort=False):
        curves = _curves(part)
        headers = ["ε of 255", *(f"{epsilon:g}" for epsilon in curves.columns)]
        title = f"{dataset}: accuracy (%) under the background attack, {START_TITLES[start]}"
        tables.append(f"{title}\n{tabulate(curves, headers, floatfmt='.1f')}")
    count = args.n_objects // CHAIN_LENGTH * CHAIN_LENGTH
    note = f"Means over trials; {count} posed objects a run, {args.attack_steps} steps, --selection {args.selection}."
    return "\n\n".join([*tables, note])


def _bias_tables(frame: pd.DataFrame, args: AnalysisRequest) -> str:
    tables = []
    for dataset, part in frame.groupby("dataset", sort=False):
        rows = []
        for (algorithm, contexts), trials in part.groupby(["algorithm", "contexts"], sort=False):
            unmet = f"does not apply: α ≥ 1 for {trials.unmet.mean():.1%} of objects"
            upper = unmet if trials.upper_bound.isna().any() else f"{trials.upper_bound.mean():.4f}"
            rows.append([algorithm, contexts, *trials[["K", "lower_bound", "risk"]].mean(), trials.alpha.max(), upper])
        headers = ["", "contexts", "K", "K/2 ≤", "risk", "α", "≤ K/(2 − α)"]
        tables.append(f"{dataset}: context bias\n{tabulate(rows, headers, floatfmt='.4f')}")
    note = (
        f"The risk is the hinge risk, twice the error rate, over {args.n_contexts} contexts for each object: fresh "
        "ones, or images of other objects.\nThe upper bound needs α < 1: every object right in most of its contexts."
    )
    return "\n\n".join([*tables, note])


def _figure(frame: pd.DataFrame, width: float) -> Figure:
    """A row for each data set, tall enough for a legend of its models."""
    models = frame.groupby("dataset").algorithm.nunique()
    return Figure(figsize=(width, len(models) * max(3.6, 1 + 0.18 * models.max())), layout="constrained")


def _attack_figure(frame: pd.DataFrame) -> Figure:
    datasets, figure = frame.groupby("dataset", sort=False), _figure(frame, 11)
    for row, (dataset, part) in zip(figure.subplots(len(datasets), 2, squeeze=False), datasets, strict=True):
        for axes, (start, title) in zip(row, START_TITLES.items(), strict=True):
            curves = _curves(part[part.start == start])
            lines = axes.plot(curves.columns, curves.to_numpy().T, markersize=4)
            axes.set_xscale("symlog", base=2, linthresh=2)
            axes.set_xticks(curves.columns, [f"{epsilon:g}" for epsilon in curves.columns])
            axes.set(title=f"{dataset}, {title}", xlabel="ε (of 255)", ylabel="accuracy (%)", ylim=(-2, 102))
        row[1].legend(lines, curves.index, loc="upper left", bbox_to_anchor=(1, 1), fontsize=8)
    return figure


def _bias_figure(frame: pd.DataFrame) -> Figure:
    datasets, figure = frame.groupby("dataset", sort=False), _figure(frame, 8)
    for axes, (dataset, part) in zip(figure.subplots(len(datasets), squeeze=False)[:, 0], datasets, strict=True):
        reach = max(1.1 * part.K.max(), 0.01)
        axes.fill_between([0, reach], [0, reach / 2], [0, reach], color="0.9", label="K/2 to K: the range if α < 1")
        for algorithm, points in part.groupby("algorithm", sort=False):
            axes.plot(points.K, points.risk, linestyle="none", label=algorithm)
        axes.set(title=dataset, xlabel="context bias K", ylabel="hinge risk")
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), fontsize=8)
    return figure
