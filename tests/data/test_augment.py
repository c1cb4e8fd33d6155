import os
import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.processes import ROOT
from tf_dt import CropRotate, InputError
from tf_dt.data.pipeline.augment import AugmentSettings

FRAMES = np.random.default_rng(0).integers(1, 256, (200, 1, 12, 16, 3), np.uint8).repeat(3, axis=1)


EVERYTHING = dict.fromkeys(
    ["flip_horizontal", "flip_vertical", "permute_channels", "permute_pixels"], True
)


def augmented(frames=FRAMES, **settings):
    layer = CropRotate(**{"pad": 0, "degrees": 0} | settings)
    uniform = np.random.default_rng(0).random((len(frames), layer.draws(frames.shape)), np.float32)
    return layer(frames, uniform=uniform).numpy()


def test_a_crop_is_zero_padding_cut_back_to_size():
    padded = np.pad(FRAMES, [(0, 0), (0, 0), (2, 2), (2, 2), (0, 0)])
    offsets = [
        next(
            (y, x)
            for y in range(5)
            for x in range(5)
            if (source[:, y : y + 12, x : x + 16] == crop).all()
        )
        for source, crop in zip(padded, augmented(pad=2), strict=True)
    ]
    assert len(set(offsets)) == 25


def test_rotation_is_about_the_centre_and_within_its_angle():
    frames = np.zeros((300, 1, 85, 85, 1), np.uint8)
    frames[:, :, 41:44, 79:82] = 255
    turned = augmented(frames, degrees=30)
    y, x = np.array([np.argwhere(frame).mean(axis=0) - 42 for frame in turned[:, 0, :, :, 0]]).T
    np.testing.assert_allclose(np.hypot(x, y), 38, atol=1)
    angles = np.degrees(np.arctan2(y, x))
    assert -31 < angles.min() < -27 and 27 < angles.max() < 31


@pytest.mark.parametrize(("option", "axis"), [("flip_horizontal", 3), ("flip_vertical", 2)])
def test_flips_mirror_about_half_of_the_windows(option, axis):
    result = augmented(**{option: True})
    same, mirrored = ((result == x).all(axis=(1, 2, 3, 4)) for x in (FRAMES, np.flip(FRAMES, axis)))
    assert (same | mirrored).all() and 70 < mirrored.sum() < 130


@pytest.mark.parametrize(("option", "axis"), [("permute_channels", 3), ("permute_pixels", 2)])
def test_permutations_keep_the_values(option, axis):
    before, after = (x.reshape(200, 3, -1, 3) for x in (FRAMES, augmented(**{option: True})))
    assert (before != after).any()
    np.testing.assert_array_equal(np.sort(before, axis), np.sort(after, axis))


@pytest.mark.parametrize(("time", "channels"), [(4, 1), (9, 3)])
def test_bytes_move_four_at_a_time_as_floats_do_alone(time, channels):
    frames = np.random.default_rng(0).integers(
        256, size=(5, time, 20, 14, channels), dtype=np.uint8
    )
    moved, floats = (augmented(x, pad=3, degrees=20) for x in (frames, frames.astype(np.float32)))
    assert moved.dtype == np.uint8 and (moved != frames).any()
    np.testing.assert_array_equal(moved, floats)


def test_all_frames_of_a_window_share_one_draw():
    result = augmented(
        pad=4, degrees=20, flip_vertical=True, permute_channels=True, permute_pixels=True
    )
    assert (result == result[:, :1]).all()


def test_it_draws_anew_in_anyones_map_whatever_the_batch():
    layer, rows = CropRotate(), tf.data.Dataset.from_tensors(FRAMES[0]).repeat(7)
    moved = np.concatenate(list(rows.batch(4).map(layer)))
    assert moved.shape == FRAMES[:7].shape and len({x.tobytes() for x in moved}) > 4
    np.testing.assert_array_equal(layer(FRAMES, training=False), FRAMES)


def test_it_is_saved_with_a_model(tmp_path):
    layer = AugmentSettings(pad=2, flip_vertical=True, on_device=True).layer()
    keras.Sequential([keras.Input(FRAMES.shape[1:], dtype="uint8"), layer]).save(
        tmp_path / "a.keras"
    )
    model = keras.saving.load_model(tmp_path / "a.keras")
    assert (model.layers[0].pad, model.layers[0].flip_vertical) == (2, True)
    assert (model(FRAMES, training=True).numpy() != FRAMES).any()
    np.testing.assert_array_equal(model.predict_on_batch(FRAMES), FRAMES)


def test_bad_settings_and_shapes_are_refused():
    with pytest.raises(InputError, match="Did you mean 'degrees'"):
        CropRotate(degree=3)
    with pytest.raises(InputError, match=r"pad.*got -1"):
        CropRotate(pad=-1)
    with pytest.raises(InputError, match=r"\[batch, time.*got \(3, 12, 16, 3\)"):
        CropRotate()(FRAMES[0])


ON_JAX = f"""
import jax, numpy as np, tensorflow as tf, tf_dt
frames = np.random.default_rng(0).integers(256, size=(9, 3, 12, 16, 3), dtype=np.uint8)
layer = tf_dt.CropRotate(degrees=20, **{EVERYTHING})
uniform = np.random.default_rng(0).random((9, layer.draws(frames.shape)), np.float32)
dataset = tf.data.Dataset.from_tensors((frames, uniform))
mapped, drawn = next(iter(dataset.map(lambda x, u: (layer(x, uniform=u), layer(x)))))
in_a_step = jax.jit(lambda x, u: layer(x, uniform=u))(frames, uniform)
assert np.mean(mapped.numpy() == in_a_step) > 0.999
assert all(np.mean(np.asarray(x) == frames) < 0.1 for x in (mapped, drawn, layer(frames)))
"""


@pytest.mark.slow
def test_a_jax_step_and_a_tensorflow_map_move_the_same_pixels():
    pytest.importorskip("jax")
    environment = os.environ | {"KERAS_BACKEND": "jax"}
    subprocess.run([sys.executable, "-c", ON_JAX], cwd=ROOT, env=environment, check=True)
