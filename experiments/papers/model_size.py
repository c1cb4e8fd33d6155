"""Experiment 9: the score against model size and training steps (Lee et al. 2022, 4.4, D and G).

Each length is a run of its own, so that it ends its learning-rate schedule.
"""

from lab import Job, main
from showing import atari_table, panels, save

from tf_dt.policies.model_file import load_model


def jobs(lab, data, methods, shares_of_steps):
    runs = {}
    for method in methods:
        for share in shares_of_steps:
            steps = round(share * lab.settings(Job(data, method))["training.steps"])
            runs[method, steps] = Job(data, method, changes={"training.steps": steps})
    return runs


def show(lab, runs, data, methods, shares_of_steps):
    scores = {key: lab.play(job) for key, job in runs.items()}
    labelled = {f"{method}, {steps:,} steps": x for (method, steps), x in scores.items()}
    atari_table(lab, "Model", labelled)

    figure, (by_size, by_steps) = panels(2)
    families = {}
    for method in methods:
        lengths = [steps for name, steps in runs if name == method]
        iqms = [100 * scores[method, n]["aggregates"]["human"]["iqm"]["value"] for n in lengths]
        model = load_model(lab.train(runs[method, lengths[-1]]))
        size = sum(weight.numpy().size for weight in model.trainable_weights)
        by_steps.plot(lengths, iqms, "o-", label=f"{method} ({size / 1e6:.2g}M)")
        families.setdefault(method.split(",")[0], []).append((size, iqms[-1]))
    for family, points in families.items():
        by_size.plot(*zip(*points, strict=True), "o-", label=family)
    by_size.set(xlabel="Parameters", ylabel="Human-normalised IQM, %", xscale="log")
    by_size.tick_params(which="minor", labelbottom=False)
    by_steps.set(xlabel="Training steps")
    by_size.legend()
    by_steps.legend()
    save(lab, figure)


if __name__ == "__main__":
    main(jobs, show)
