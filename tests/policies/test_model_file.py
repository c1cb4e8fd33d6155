import sys

import numpy as np
import pytest

import tf_dt
from tests.model_files import named, rewrite
from tf_dt import InputError
from tf_dt.policies.model_file import load_model


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: x | named("keras_hub", "Theirs"), "'Theirs' of the module 'keras_hub'"),
        (lambda x: x | named("keras.layers", "TFSMLayer"), "TFSMLayer"),
        (lambda x: x | {"class_name": "function", "module": "keras_hub"}, "function"),
        (lambda x: x | {"build_config": named("keras_hub", "Inner") | {"config": {}}}, "Inner"),
        (lambda x: x | {"config": {"x": [{"class_name": "__lambda__", "config": {}}]}}, "lambda"),
    ],
)
def test_what_a_file_names_is_not_imported(stored_run, tmp_path, monkeypatch, change, message):
    """Keras itself would import `keras_hub` for a file that names it."""
    (tmp_path / "keras_hub.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    rewrite((run := stored_run()) / "model.keras", change)
    with pytest.raises(InputError, match=f"cannot be loaded.*{message}"):
        tf_dt.load_policy(run)
    assert "keras_hub" not in sys.modules


def test_the_compile_config_is_ignored(stored_run):
    optimizer = named("keras_hub", "Theirs") | {"config": {}}
    run = stored_run()
    rewrite(run / "model.keras", lambda x: x | {"compile_config": {"optimizer": optimizer}})
    assert not load_model(run).compiled


def test_a_users_class_loads_once_it_is_defined(stored_run, own_registry):
    file = stored_run() / "model.keras"
    rewrite(file, lambda x: x | named(__name__, "LateQModel", "Custom>LateQModel"))
    with pytest.raises(InputError, match=r"LateQModel.*--import"):
        load_model(file)

    class LateQModel(tf_dt.QModel):
        pass

    assert type(load_model(file)) is LateQModel


def test_a_flipped_bit_gives_a_message_or_changes_nothing(stored_run):
    file = stored_run() / "model.keras"
    sound, weights, refused = file.read_bytes(), load_model(file).get_weights(), 0
    for place in [*range(0, len(sound), len(sound) // 20), *range(-190, 0, 23)]:
        flipped = bytearray(sound)
        flipped[place] ^= 1
        file.write_bytes(flipped)
        try:
            np.testing.assert_equal(load_model(file).get_weights(), weights)
        except InputError as error:
            refused += "model.keras is damaged" in str(error)
    assert refused >= 20
