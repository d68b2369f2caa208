"""Run folders as DomainBed writes them."""

import json


def write_run(folder, test_envs, accuracies, *, done=True, envs=range(3), sides=("in", "out"), drawn=None, **args):
    """Each domain scores accuracies[k] at step k. It appends, as DomainBed does."""
    args = {"dataset": "Toy", "algorithm": "ERM", "test_envs": test_envs, "hparams_seed": 0, "trial_seed": 0, **args}
    folder.mkdir(exist_ok=True)
    with (folder / "results.jsonl").open("a") as file:
        for step, accuracy in enumerate(accuracies):
            scores = {f"env{env}_{side}_acc": accuracy for env in envs for side in sides}
            print(json.dumps({"args": args, "hparams": drawn or {"lr": 1}, "step": step, **scores}), file=file)
    if done:
        (folder / "done").write_text("done")
