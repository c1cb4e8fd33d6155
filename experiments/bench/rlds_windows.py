"""The peer for input: windows as RLDS's own tools make them, augmented by Keras's image layers."""

import keras
import rlds
import tensorflow as tf
import tensorflow_datasets as tfds


def windows(folder, steps, batch, in_memory):
    episodes = tfds.builder_from_directory(str(folder)).as_dataset(split="train")

    def of_steps(episode_steps):
        return rlds.transformations.batch(episode_steps, steps, shift=1, drop_remainder=True)

    if in_memory:
        decoded = episodes.map(lambda episode: episode["steps"].batch(10**6).get_single_element())
        episodes = decoded.cache().map(lambda x: {"steps": tf.data.Dataset.from_tensor_slices(x)})
    mixed = episodes.repeat().interleave(
        lambda episode: of_steps(episode["steps"]), 16, num_parallel_calls=tf.data.AUTOTUNE
    )
    nearest = {"fill_mode": "constant", "interpolation": "nearest"}
    shift = keras.layers.RandomTranslation(4 / 84, 4 / 84, **nearest)
    rotate = keras.layers.RandomRotation(3 / 360, **nearest)

    def augment_part(part):
        if part.dtype != tf.uint8:
            return part
        # With time as channels, all frames of a window get the same draw.
        frames = tf.reshape(tf.transpose(part, (0, 2, 3, 1, 4)), (batch, *part.shape[2:4], -1))
        return rotate(shift(frames))

    def augment(window):
        return window | {"observation": tf.nest.map_structure(augment_part, window["observation"])}

    batches = mixed.shuffle(1000).batch(batch, drop_remainder=True)
    return batches.map(augment, tf.data.AUTOTUNE).prefetch(2)
