import json
import pickle

import numpy as np
import pytest
import safetensors.numpy

import tf_dt
from tf_dt import InputError


def write_pickle(weights, path):
    modules = {}
    for key, array in weights.items():
        module, leaf = key.split("|")
        modules.setdefault(module, {})[leaf] = array
    path.write_bytes(pickle.dumps((modules, {})))
    return path


@pytest.mark.parametrize("mode", ["single_return", "every_return"])
def test_multi_game_logits_match_the_pytorch_port(shared, tmp_path, mode):
    path = write_pickle(
        np.load(shared / "parity/multi_game_weights.npz"), tmp_path / "released.pkl"
    )
    case = np.load(shared / "parity/multi_game_case.npz")
    model = tf_dt.import_checkpoint(path, single_return_token=mode == "single_return")
    outputs = model({key: case[key] for key in ("observation", "return_to_go", "action", "reward")})
    for name in ("return_logits", "action_logits", "reward_logits"):
        np.testing.assert_allclose(outputs[name], case[f"{mode}/{name}"], atol=1e-4, rtol=0)


def test_hugging_face_actions_match_transformers(shared):
    case = dict(np.load(shared / "parity/hf_hopper_case.npz"))
    expected, valid = case.pop("predicted_action"), case["valid"]
    plain = tf_dt.import_checkpoint(shared / "parity/hf_hopper")
    np.testing.assert_allclose(plain(case)["action"][valid], expected[valid], atol=1e-4, rtol=0)

    mean, std = np.arange(11), np.linspace(1, 2, 11)
    model = tf_dt.import_checkpoint(
        shared / "parity/hf_hopper", observation_mean=mean, observation_std=std, return_scale=1000
    )
    raw = {
        "observation": case["observation"] * std + mean,
        "return_to_go": case["return_to_go"] * 1000,
    }
    np.testing.assert_allclose(
        model(case | raw)["action"][valid], expected[valid], atol=1e-4, rtol=0
    )


@pytest.fixture
def released(tmp_path):
    """The released layout at width 64 and one layer, whose action head favours DOWN."""
    root, width = "decision_transformer", 64
    shapes = {
        f"{root}|image_pos_enc": (1, 1, 36, width),
        f"{root}|positional_embeddings": (156, width),
    }
    for name, rows in [("embed", 120), ("embed_1", 18), ("embed_2", 4)]:
        shapes[f"{root}/~_embed_inputs/{name}|embeddings"] = (rows, width)
    for name in ("h0_ln_1", "h0_ln_2", "ln_f"):
        shapes |= {f"{root}/~/sequence/{name}|{leaf}": (width,) for leaf in ("scale", "offset")}
    linear = {
        f"~/sequence/h0_attn/{name}": (width, width) for name in ("query", "key", "value", "linear")
    }
    linear |= {"~/sequence/h0_mlp/linear": (width, 256), "~/sequence/h0_mlp/linear_1": (256, width)}
    linear |= {"ret_linear": (width, 120), "act_linear": (width, 18), "rew_linear": (width, 4)}
    for name, shape in (linear | {"~_embed_inputs/image_emb": (14, 14, 1, width)}).items():
        shapes |= {f"{root}/{name}|w": shape, f"{root}/{name}|b": shape[-1:]}
    random = np.random.default_rng(0)
    weights = {
        key: random.normal(0, 0.3, shape).astype(np.float32) for key, shape in shapes.items()
    }
    weights[f"{root}/act_linear|b"][5] = 100
    return write_pickle(weights, tmp_path / "released.pkl")


def test_an_imported_checkpoint_plays_as_its_authors_ran_it(released):
    model = tf_dt.import_checkpoint(released)
    assert (model.config.return_range, model.compute_dtype) == ((-20, 99), "float32")
    policy = tf_dt.make_policy(model)
    state = policy.initial_state(1) | {"action_mask": np.arange(18)[None] < 5}
    frame = np.random.default_rng(0).integers(256, size=(1, 84, 84, 1), dtype=np.uint8)
    for first in (True, False):
        state = policy.act(state, frame, [0.0], [first])
    assert state["action"] == 0, "an action that the game lacks is played as NOOP"
    assert state["window/action"][0, -2] == 5
    error = np.abs(state["window/observation"][:, -1].numpy().astype(int) - frame)
    assert 0 < error.mean() < 5, "frames pass through JPEG"
    unmasked = {
        key: state[f"window/{key}"] for key in ("observation", "return_to_go", "action", "reward")
    }
    np.testing.assert_allclose(
        model(unmasked)["action_logits"][:, -1], state["action_logits"], atol=1e-4
    )


def test_a_hugging_face_folder_is_sized_from_its_config(tmp_path):
    config = {
        "hidden_size": 4,
        "n_layer": 1,
        "n_head": 2,
        "activation_function": "gelu_new",
        "max_ep_len": 7,
        "act_dim": 2,
        "state_dim": 3,
        "action_tanh": False,
    }
    config |= dict.fromkeys(["resid_pdrop", "embd_pdrop", "attn_pdrop"], 0.1)
    linear = {
        "embed_state": (4, 3),
        "embed_return": (4, 1),
        "embed_action": (4, 2),
        "predict_action.0": (2, 4),
    }
    gpt = {
        "attn.c_attn": (4, 12),
        "attn.c_proj": (4, 4),
        "mlp.c_fc": (4, 16),
        "mlp.c_proj": (16, 4),
        "ln_1": (4,),
        "ln_2": (4,),
    }
    gpt = {f"encoder.h.0.{name}": shape for name, shape in gpt.items()} | {
        "embed_ln": (4,),
        "encoder.ln_f": (4,),
    }
    shapes = {
        f"{name}.weight": shape
        for name, shape in (
            linear | gpt | {"embed_timestep": (7, 4), "encoder.wpe": (9, 4)}
        ).items()
    }
    shapes |= {f"{name}.bias": shape[:1] for name, shape in linear.items()}
    shapes |= {f"{name}.bias": shape[-1:] for name, shape in gpt.items()}
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match=r"no model\.safetensors"):
        tf_dt.import_checkpoint(tmp_path)
    safetensors.numpy.save_file(
        {k: np.ones(s, np.float32) for k, s in shapes.items()}, tmp_path / "model.safetensors"
    )
    window = {
        "observation": np.ones((1, 2, 3)),
        "action": np.ones((1, 2, 2)),
        "return_to_go": np.ones((1, 2)),
        "timestep": np.int32([[0, 1]]),
    }
    # Equal features normalise to their offset of 1, and the head sums four of those and its bias.
    np.testing.assert_allclose(tf_dt.import_checkpoint(tmp_path)(window)["action"], 5, 1e-3)


@pytest.mark.parametrize(
    ("content", "message"),
    [(({}, {}), "it lacks"), ([1, 2, 3], "not a Decision"), ((print, {}), "print")],
)
def test_other_pickles_are_refused(tmp_path, content, message):
    (tmp_path / "other.pkl").write_bytes(pickle.dumps(content))
    with pytest.raises(InputError, match=rf"other\.pkl.*{message}"):
        tf_dt.import_checkpoint(tmp_path / "other.pkl")
