"""Every class of a DomainBed checkout through --domainbed, on pictures and on frozen features.

    python benchmarks/domainbed_classes.py CHECKOUT [--classes ERM SelfReg]

For each, a short sweep must finish, its saved model must load, and a run that is saved and rebuilt must end exactly as
one that was not. Then its first updates are repeated by DomainBed alone (see domainbed_alone.py), from the same
weights, batches and random state. The pictures are noise, so this says nothing of accuracy.
"""

import argparse
import contextlib
import io
import math
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from domainbed_alone import FIRST_PHASES, MLP_WIDTH, layers_of, seed
from picture_trees import dataset_text, write_tree
from tabulate import tabulate
from torch import nn

from cagl_bench import get_algorithm_class, load_model, register_network, run_sweep, testing
from cagl_bench.errors import describe
from cagl_bench.loading.plugin_files import load_plugin_files
from cagl_bench.plugin.dataset import expand_dataset
from cagl_bench.plugin.registry import ALGORITHMS
from cagl_bench.plugin.resolution import default_hparams
from cagl_bench.training.process import tune_for_speed
from cagl_bench.vision.backbones import mnist_cnn

STEPS, BATCH_SIZE = 4, 4


@register_network("vector_mlp")
def vector_mlp(shape, model):
    """`model` linear layers, laid out as in the MLP that DomainBed gives to vectors."""
    layers = [nn.Flatten(), nn.Linear(math.prod(shape), MLP_WIDTH)]
    for _ in range(int(model) - 1):
        layers += [nn.ReLU(), nn.Linear(MLP_WIDTH, MLP_WIDTH)]
    return nn.Sequential(*layers)


@register_network("plain_mnist_cnn")
def plain_mnist_cnn(shape):
    """In DomainBed's memory layout. Ours rounds differently, which Adam's first steps magnify."""
    return nn.Sequential(*mnist_cnn(shape)).to(memory_format=torch.contiguous_format)


def short_hparams(name: str, dataset) -> dict:
    """Each warm-up ends after the first update, so that the penalties take part."""
    names = default_hparams(get_algorithm_class(name), dataset)
    return {"batch_size": BATCH_SIZE, **{key: 1 for key in names if key.endswith(FIRST_PHASES)}}


def trains(name: str, text: str, checkout: Path, folder: Path) -> str:
    (dataset,) = expand_dataset(text)
    hparams = {**short_hparams(name, dataset), "steps": STEPS, "evaluations": 1}
    flags = {"n_trials": 1, "command_launcher": "inline", "device": "cpu", "output_dir": folder}
    run_sweep(datasets=text, algorithms=name, domainbed=checkout, hparams=hparams, **flags)
    (run,) = (path.parent for path in folder.rglob("run.json"))
    load_model(run, "last")  # which compares its predictions with those that the run saved

    straight, resumed = (testing.make_trainer(name, dataset, hparams) for _ in range(2))
    before = straight.weights()
    for _ in range(STEPS // 2):
        straight.advance()
    torch.save(straight.state_dict(), saved := io.BytesIO())
    while not straight.finished:
        straight.advance()
    resumed.load_state_dict(torch.load(io.BytesIO(saved.getvalue()), weights_only=True))
    while not resumed.finished:
        resumed.advance()
    after, again = straight.weights(), resumed.weights()
    if all(torch.equal(before[key], after[key]) for key in before):
        return "changes no weight"
    return "yes" if all(torch.equal(after[key], again[key]) for key in after) else "resumes inexactly"


def our_updates(name: str, text: str) -> dict:
    """The first updates, with all that DomainBed needs to repeat them."""
    (dataset,) = expand_dataset(text)
    hparams, are_features = short_hparams(name, dataset), dataset.data.features is not None
    depth = default_hparams(get_algorithm_class(name), dataset).get("mlp_depth") or 3
    network = f"vector_mlp/{depth}" if are_features else "plain_mnist_cnn"
    trainer = testing.make_trainer(name, dataset, {**hparams, "network": network})
    algorithm, batches, losses = trainer.algorithm, [], []
    weights = [
        {key: value.clone() for key, value in layer.state_dict().items()} for layer in layers_of(algorithm.model)
    ]
    for step in range(STEPS):
        batch = algorithm.train_set.fetch(trainer.samplers[0](step))
        batches.append([(batch.x[rows], batch.y[rows]) for rows in batch.by_context().values()])
        seed(step)
        losses.append({key: float(value) for key, value in trainer.stages[0].update(batch).items()})
    start = {"name": name.partition(":")[2], "hparams": hparams, "n_classes": algorithm.n_classes}
    return start | {"are_features": are_features, "weights": weights, "batches": batches, "losses": losses}


def difference(ours: list[dict], theirs: list[dict] | str) -> str:
    """The largest over all the values that the updates return, relative to the value if that is above 1."""
    if isinstance(theirs, str):
        return f"DomainBed alone fails: {theirs[:60]}"
    pairs = [(own[key], value) for own, other in zip(ours, theirs, strict=True) for key, value in other.items()]
    return f"{torch.tensor([abs(a - b) / max(1, abs(b)) for a, b in pairs]).max():.0e}"


def attempt(work, *arguments):
    try:
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            return work(*arguments)
    except Exception as error:
        return describe(error)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--classes", nargs="+", help="by default all")
    args = parser.parse_args()
    tune_for_speed()
    load_plugin_files([args.checkout])
    names = [f"domainbed:{name}" for name in args.classes] if args.classes else list(ALGORITHMS.members())
    with tempfile.TemporaryDirectory() as place:
        folder = Path(place)
        pictures = dataset_text(write_tree(folder / "pictures", 60, side=32), 28)
        texts = {"pictures": pictures, "features": f"{pictures},features=cnn"}
        cases = [(name, kind) for name in names for kind in texts]
        trained = {
            (name, kind): attempt(trains, name, texts[kind], args.checkout, folder / str(number))
            for number, (name, kind) in enumerate(cases)
        }
        updates = {(name, kind): attempt(our_updates, name, texts[kind]) for name, kind in cases}
        torch.save({case: found for case, found in updates.items() if isinstance(found, dict)}, file := folder / "file")
        alone = [sys.executable, Path(__file__).with_name("domainbed_alone.py"), args.checkout, file]
        subprocess.run(alone, check=True, stdout=subprocess.DEVNULL)
        theirs = torch.load(file, weights_only=True)
    differences = {case: difference(updates[case]["losses"], found) for case, found in theirs.items()}
    rows = [
        [
            name,
            *(
                cell
                for kind in texts
                for cell in ("yes" if trained[name, kind] == "yes" else "no", differences.get((name, kind), ""))
            ),
        ]
        for name in names
    ]
    headers = ["", *(heading for kind in texts for heading in (f"trains on {kind}", "largest difference in a loss"))]
    print(tabulate(rows, headers, "github", disable_numparse=True), end="\n\n")
    for kind in texts:
        print(f"On {kind}, {sum(trained[name, kind] == 'yes' for name in names)} of {len(names)} train.")
    for name, kind in cases:
        for outcome in {trained[name, kind], updates[name, kind] if (name, kind) not in theirs else "yes"} - {"yes"}:
            print(f"{name} on {kind}: {outcome}")


if __name__ == "__main__":
    main()
