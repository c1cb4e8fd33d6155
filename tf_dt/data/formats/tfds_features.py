"""The features of a TFDS data set: how `features.json` declares them, and how records hold them."""

import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import tensorflow as tf

from tf_dt.errors import InputError

_PACKAGE = "tensorflow_datasets.core.features."


@dataclass(frozen=True)
class Feature:
    """Rows of numbers or of text under one key of a `tf.train.Example`.

    Attributes:
        shape: Of one row. An image's may be unknown.
        encoding: `none`, or with a string for each row: `bytes`, `zlib` or `image`.
    """

    key: str
    shape: tuple[int, ...]
    dtype: str
    encoding: str = "none"

    @property
    def is_frame(self) -> bool:
        """Frames stay encoded until they are used."""
        return self.encoding == "image" and self.dtype == "uint8"

    @property
    def stored_dtype(self) -> tf.DType:
        if self.encoding != "none" or self.dtype == "string":
            return tf.string
        return tf.float32 if tf.as_dtype(self.dtype).is_floating else tf.int64

    @property
    def values_per_row(self) -> int:
        return math.prod(self.shape) if self.encoding == "none" else 1

    def decode(self, values: tf.Tensor) -> tf.Tensor:
        """`[rows, *shape]` from the stored values, or `[rows]` strings for frames."""
        if self.is_frame:
            return values
        if self.encoding == "image":
            values = tf.map_fn(self._decode_depth, values, fn_output_signature=self.dtype)
        elif self.encoding != "none":
            if self.encoding == "zlib":
                values = tf.io.decode_compressed(values, "ZLIB")
            values = tf.io.decode_raw(values, tf.int64 if self.dtype == "uint64" else self.dtype)
        return tf.cast(tf.reshape(values, [-1, *self.shape]), self.dtype)

    def _decode_depth(self, png: tf.Tensor) -> tf.Tensor:
        if self.dtype == "float32":  # TFDS spreads a float's bytes over four channels.
            return tf.bitcast(tf.io.decode_png(png, channels=4), tf.float32)
        return tf.io.decode_png(png, dtype=self.dtype)


Features = Mapping[str, Feature | None]
"""By `/`-joined name. None stands for whatever varies in shape."""


def read_features(declaration: dict[str, Any]) -> tuple[Features, Features]:
    """The features of each step and those of each episode, from the content of `features.json`."""
    _refuse_custom_classes(declaration)
    children = dict(_modern(declaration).get("featuresDict", {}).get("features", {}))
    if "sequence" not in _modern(children.get("steps", {})):
        raise InputError(
            f"is not RLDS: its records have {sorted(children)} and no sequence of 'steps'. "
            "If they are transitions, use the episodic form of the data."
        )
    step = _leaves("steps", _modern(children.pop("steps"))["sequence"]["feature"])
    episode = (leaf for name, node in children.items() for leaf in _leaves(name, node))
    return {name.removeprefix("steps/"): feature for name, feature in step}, dict(episode)


def declare(step: Mapping[str, Any], episode: Mapping[str, Any]) -> dict[str, Any]:
    """The content of `features.json` for nested dicts of `Feature`s."""
    steps = _node("dataset_feature.Dataset", sequence={"feature": _declare(step), "length": "-1"})
    declaration = _declare(episode)
    declaration["featuresDict"]["features"]["steps"] = steps
    return declaration


def _declare(nest: Mapping[str, Any] | Feature) -> dict[str, Any]:
    if not isinstance(nest, Feature):
        children = {name: _declare(child) for name, child in nest.items()}
        return _node("features_dict.FeaturesDict", featuresDict={"features": children})
    if nest.dtype == "string":
        return _node("text_feature.Text", text={})
    array = {"shape": {"dimensions": list(map(str, nest.shape))}, "dtype": nest.dtype}
    if nest.encoding == "image":
        return _node("image_feature.Image", image=array)
    return _node("tensor_feature.Tensor", tensor=array | {"encoding": nest.encoding})


def _node(class_name: str, **content: Any) -> dict[str, Any]:
    return {"pythonClassName": _PACKAGE + class_name, **content}


def _modern(node: dict[str, Any]) -> dict[str, Any]:
    """TFDS takes seconds to import, so it is asked only about the forms of its old releases."""
    old = json.loads(node["jsonFeature"]["json"]) if "jsonFeature" in node else node
    if "type" not in old:
        return node
    import tensorflow_datasets as tfds
    from google.protobuf.json_format import MessageToDict

    return MessageToDict(tfds.features.FeatureConnector.from_json(old).to_proto())


def _leaves(key: str, node: dict[str, Any]) -> Iterator[tuple[str, Feature | None]]:
    node = _modern(node)
    if "featuresDict" in node:
        for name, child in node["featuresDict"].get("features", {}).items():
            yield from _leaves(f"{key}/{name}", child)
    elif "sequence" in node:
        length = int(node["sequence"].get("length", 0))
        for name, inner in _leaves(key, node["sequence"]["feature"]):
            if length > 0 and inner and inner.encoding == "none":
                flat = f"{name}/ragged_flat_values"
                yield name, replace(inner, key=flat, shape=(length, *inner.shape))
            else:
                yield name, None
    elif "text" in node:
        yield key, Feature(key, (), "string")
    elif "classLabel" in node:
        yield key, Feature(key, (), "int64")
    elif "boundingBox" in node:
        yield key, Feature(key, (4,), "float32")
    else:
        yield key, _array(key, node)


def _array(key: str, node: dict[str, Any]) -> Feature | None:
    array = node.get("tensor") or node.get("image")
    if not array:
        return None
    shape = tuple(map(int, array.get("shape", {}).get("dimensions", ())))
    if array["dtype"] in ("string", "str", "str_", "object"):
        return None if shape else Feature(key, (), "string")
    encoding = "image" if "image" in node else array.get("encoding", "none")
    feature = Feature(key, shape, tf.as_dtype(array["dtype"]).name, encoding)
    return feature if feature.is_frame or min(shape, default=1) > 0 else None


def _refuse_custom_classes(node: Any) -> None:
    """TFDS would import whatever module a feature's class name mentions."""
    items = node.items() if isinstance(node, dict) else enumerate(node)
    for key, value in items:
        if isinstance(value, dict | list):
            _refuse_custom_classes(value)
        elif key == "json":
            _refuse_custom_classes(json.loads(value))
        elif key in ("type", "pythonClassName", "python_class_name"):
            module = str(value).rpartition(".")[0]
            if module and not module.startswith(_PACKAGE):
                raise InputError(
                    f"refused the feature class '{value}', because importing it would run code. "
                    "Load the data set with TFDS yourself and pass the tf.data.Dataset."
                )
