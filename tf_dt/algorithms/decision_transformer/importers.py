"""Checkpoints that others trained, loaded without their frameworks."""

import contextlib
import json
from collections.abc import Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from tf_dt.algorithms.decision_transformer.config import SequenceConfig
from tf_dt.algorithms.decision_transformer.model import SequenceModel
from tf_dt.errors import InputError
from tf_dt.models.base import GREY_84
from tf_dt.models.presets import preset
from tf_dt.models.unused import refuse_unused
from tf_dt.runtime.pickles import load_arrays
from tf_dt.specs import ActionSpec, ArraySpec, DataSpec, Task

_ROOT = "decision_transformer"
_HEAD_SIZE = 64
_MOVES = "UP", "RIGHT", "LEFT", "DOWN", "UPRIGHT", "UPLEFT", "DOWNRIGHT", "DOWNLEFT"
_RELEASED_ACTIONS = ActionSpec(18, True, ("NOOP", "FIRE", *_MOVES, *(f"{x}FIRE" for x in _MOVES)))
_ACTIVATIONS = {
    "relu": "relu",
    "gelu": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
}


def import_checkpoint(
    path: str | PathLike[str],
    *,
    observation_mean: Any = None,
    observation_std: Any = None,
    **settings: Any,
) -> SequenceModel:
    """Loads the Multi-Game DT's released pickle, or a Hugging Face `DecisionTransformerModel`.

    Args:
        path: The pickle, or the folder with `config.json` and `model.safetensors`.
        observation_mean: A Hugging Face folder holds no statistics. Without them and a
            `return_scale`, the model expects inputs that are already normalised.
        settings: Overrides of the model's config, such as `single_return_token=False`,
            `return_scale=1000` or `precision="auto"`. The precision is otherwise float32.
    """
    source = Path(path).expanduser()
    if not source.exists():
        raise InputError(f"{path} does not exist.")
    settings = {"precision": "float32"} | settings
    with _explaining(source):
        model = (_hugging_face if source.is_dir() else _multi_game)(source, settings)
    refuse_unused(model, settings, {})
    if observation_mean is not None or observation_std is not None:
        if not source.is_dir():
            raise InputError("A multi-game checkpoint reads frames, which take no statistics.")
        model.observation_tokens.standardise(observation_mean, observation_std)
    return model


def _multi_game(path: Path, settings: Mapping[str, Any]) -> SequenceModel:
    modules, _ = load_arrays(path)
    embed, sequence = f"{_ROOT}/~_embed_inputs", f"{_ROOT}/~/sequence"
    positions = modules[_ROOT]["positional_embeddings"]
    width = positions.shape[1]
    buckets = len(modules[f"{embed}/embed"]["embeddings"])
    sizes = {
        "context": len(positions) // 39,
        "width": width,
        "layers": sum(name.endswith("_ln_1") for name in modules),
        "heads": width // _HEAD_SIZE,
        "return_range": (-20, -20 + buckets - 1),
        "truncate_returns": True,
        "inference": {"mask_history": False, "illegal_actions": "noop"},
    }
    config = SequenceConfig.parse(preset("multi_game_dt_10m")["model"], sizes, settings)
    task = Task("Atari", action=_RELEASED_ACTIONS, clipped_rewards=True, jpeg=True)
    model = SequenceModel(DataSpec(GREY_84, _RELEASED_ACTIONS, (task,)), config, {})

    def load(layer: Any, module: str) -> None:
        leaves = modules[module]
        layer.set_weights(
            [leaves[name] for name in (("w", "b") if "w" in leaves else ("scale", "offset"))]
        )

    patches, patch_weights = model.observation_tokens.tokenizers[0], modules[f"{embed}/image_emb"]
    patches.projection.set_weights([patch_weights["w"].reshape(-1, width), patch_weights["b"]])
    patches.positions.assign(modules[_ROOT]["image_pos_enc"][0, 0])
    model.positions.assign(positions.reshape(model.positions.shape))
    for slot, table, head in [
        ("return", "embed", "ret"),
        ("action", "embed_1", "act"),
        ("reward", "embed_2", "rew"),
    ]:
        model.fields[slot].table.assign(modules[f"{embed}/{table}"]["embeddings"])
        load(model.fields[slot].head, f"{_ROOT}/{head}_linear")
    names = [
        "ln_1",
        "attn/query",
        "attn/key",
        "attn/value",
        "attn/linear",
        "ln_2",
        "mlp/linear",
        "mlp/linear_1",
    ]
    for number, block in enumerate(model.transformer.blocks):
        for layer, name in zip(_block_layers(block), names, strict=True):
            load(layer, f"{sequence}/h{number}_{name}")
    load(model.transformer.norm, f"{sequence}/ln_f")
    return model


def _hugging_face(folder: Path, settings: Mapping[str, Any]) -> SequenceModel:
    stored = json.loads((folder / "config.json").read_text(encoding="utf-8-sig"))
    if not (folder / "model.safetensors").exists():
        raise InputError(
            f"{folder} has no model.safetensors. A pytorch_model.bin is a pickle, and is not read: "
            "load it in `transformers` and call `save_pretrained`."
        )
    if (
        not stored.get("scale_attn_weights", True)
        or stored.get("scale_attn_by_inverse_layer_idx")
        or stored.get("layer_norm_epsilon", 1e-5) != 1e-5
    ):
        raise InputError(
            f"{folder} changes GPT-2's attention scaling or norm epsilon, which is not supported."
        )
    tensors = safetensors.numpy.load_file(folder / "model.safetensors")
    sizes = {
        "width": stored["hidden_size"],
        "layers": stored["n_layer"],
        "heads": stored["n_head"],
        "mlp_width": stored.get("n_inner"),
        "activation": _ACTIVATIONS.get(
            stored["activation_function"], stored["activation_function"]
        ),
        "dropout": stored["resid_pdrop"],
        "embedding_dropout": stored["embd_pdrop"],
        "attention_dropout": stored["attn_pdrop"],
        "timesteps": stored["max_ep_len"],
        "squash_actions": stored["action_tanh"],
        "return_scale": 1.0,
    }
    config = SequenceConfig.parse(preset("dt_gym")["model"], sizes, settings)
    actions = stored["act_dim"]
    action = ActionSpec(actions, discrete=False, low=(-1.0,) * actions, high=(1.0,) * actions)
    model = SequenceModel(
        DataSpec(ArraySpec((stored["state_dim"],), "float32"), action), config, {}
    )

    def pair(name: str) -> list[np.ndarray]:
        return [tensors[f"{name}.weight"], tensors[f"{name}.bias"]]

    for layer, name in [
        (model.observation_tokens.tokenizers[0].projection, "embed_state"),
        (model.fields["return"].projection, "embed_return"),
        (model.fields["action"].projection, "embed_action"),
        (model.fields["action"].head, "predict_action.0"),
    ]:
        weight, bias = pair(name)
        layer.set_weights([weight.T, bias])  # `Linear` stores (out, in); GPT-2's layers do not.
    model.times.assign(tensors["embed_timestep.weight"][:, None])
    scale, offset = pair("embed_ln")
    # Its GPT-2 adds position 0's embedding to every token, which amounts to a bias.
    model.embedding_norm.set_weights([scale, offset + tensors["encoder.wpe.weight"][0]])
    for number, block in enumerate(model.transformer.blocks):
        fused, *others = (
            pair(f"encoder.h.{number}.{name}")
            for name in ["attn.c_attn", "ln_1", "attn.c_proj", "ln_2", "mlp.c_fc", "mlp.c_proj"]
        )
        query_key_value = zip(*(np.split(part, 3, axis=-1) for part in fused), strict=True)
        for layer, weights in zip(
            _block_layers(block), [others[0], *query_key_value, *others[1:]], strict=True
        ):
            layer.set_weights(weights)
    model.transformer.norm.set_weights(pair("encoder.ln_f"))
    return model


def _block_layers(block: Any) -> list[Any]:
    attention = [block.attention_norm, block.query, block.key, block.value, block.projection]
    return [*attention, block.mlp_norm, block.expand, block.contract]


@contextlib.contextmanager
def _explaining(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (KeyError, OSError, TypeError, ValueError, safetensors.SafetensorError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{path} is not a Decision Transformer checkpoint: {cause}") from error
