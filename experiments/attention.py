"""Draws where a model with a grid of tokens looks, a few moments into each of its games.

python experiments/attention.py RUN attention.png
"""

import sys

import keras
import numpy as np
from PIL import Image

import tf_dt

run, out = sys.argv[1:]
model, policy = keras.models.load_model(f"{run}/model.keras", compile=False), tf_dt.load_policy(run)
pictures = []
for task in model.data.tasks:
    played = tf_dt.load_episodes(list(tf_dt.record(policy, task.environment, 1, max_steps=300)))
    window = next(played.windows(model.window_spec, 1).as_numpy_iterator())
    pictures.append(tf_dt.attention_pictures(model, window)[0])
Image.fromarray(np.vstack(pictures)).save(out)
