"""Experiment 4: the score against the context length (Chen et al. 2021, 5.3, as a curve)."""

import numpy as np
from lab import Job, main
from showing import panels, save, spread, table

from tf_dt.envs import recall


def jobs(lab, contexts):
    return {
        (data, context): Job(data, "DT", changes={"model.context": context})
        for data, lengths in contexts.items()
        for context in lengths
    }


def show(lab, runs, contexts):
    figure, axes = panels(len(contexts))
    rows = []
    for (data, lengths), ax in zip(contexts.items(), axes, strict=True):
        scores = np.array([lab.over_seeds(runs[data, context]) for context in lengths])
        style = ".2f" if data == "Recall" else ",.0f"
        rows += [[data, k, spread(x, style)] for k, x in zip(lengths, scores, strict=True)]
        ax.plot(lengths, scores, ".", color="C0")
        ax.plot(lengths, scores.mean(axis=1), color="C0", label="Mean of the seeds")
        if data == "Recall":
            ax.plot(lengths, recall.optimum(lengths), "--", color="grey", label="Bound")
        ax.set(title=data, xlabel="Context K, in steps", ylabel="Return", xticks=lengths)
        ax.set_ylim(bottom=min(0, scores.min()))
        ax.legend(loc="lower right")
    table(lab, ["Data", "K", "Return"], rows)
    save(lab, figure)


if __name__ == "__main__":
    main(jobs, show)
