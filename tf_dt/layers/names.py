"""Names for layers and variables that depend only on the attributes that hold them.

Keras numbers its own names by how many layers the process has made before.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import keras


def named_layers(root: keras.Layer) -> dict[str, keras.Layer]:
    """`root` and all layers below it, each after its parent, as in `transformer/blocks/0/`."""
    found: dict[int, tuple[str, keras.Layer]] = {}
    for path, layer in _walk(root, "", found):
        found[id(layer)] = path, layer
    return dict(found.values())


def named_variables(root: keras.Layer) -> dict[str, keras.Variable]:
    """The weights and random states of all those layers, as in `transformer/norm/gamma`."""
    metrics = {id(variable) for variable in getattr(root, "metrics_variables", ())}
    owned: dict[int, tuple[str, keras.Variable]] = {}
    for path, layer in named_layers(root).items():  # The last to list a variable is its owner.
        owned |= {id(v): (path + v.name, v) for v in layer.variables if id(v) not in metrics}
    named, seen = {}, Counter[str]()
    for name, variable in owned.values():
        named[f"{name}_{seen[name]}" if seen[name] else name] = variable
        seen[name] += 1
    return named


def _walk(value: Any, path: str, found: Mapping[int, Any]) -> Iterator[tuple[str, keras.Layer]]:
    children: Any = ()
    if isinstance(value, keras.Layer) and id(value) not in found:
        yield path, value
        children = [item for item in vars(value).items() if not item[0].startswith("_")]
    elif isinstance(value, Mapping):
        children = value.items()
    elif isinstance(value, list | tuple):
        children = enumerate(value)
    for key, child in children:
        yield from _walk(child, f"{path}{key}/", found)
