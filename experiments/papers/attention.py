"""Experiment 13: the patches of a frame that the action attends to (Lee et al. 2022, H).

The picture has a block for each game, with a row for each layer and a column for each head.
"""

import numpy as np
from lab import Job, main
from PIL import Image
from showing import atari_table

import tf_dt
from tf_dt.policies.model_file import load_model


def jobs(lab, data, method):
    return {method: Job(data, method)}


def show(lab, runs, data, method):
    atari_table(lab, "Model", {method: lab.play(runs[method])})
    model, policy = load_model(lab.train(runs[method])), lab.policy(runs[method])
    pictures = []
    for task in model.data.tasks:
        played = tf_dt.load_episodes(list(tf_dt.record(policy, task.environment, 1, max_steps=300)))
        window = next(played.windows(model.window_spec, 1).as_numpy_iterator())
        pictures.append(tf_dt.attention_pictures(model, window)[0])
    Image.fromarray(np.vstack(pictures)).save(lab.results / "figure.png")


if __name__ == "__main__":
    main(jobs, show)
