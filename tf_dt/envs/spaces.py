"""Gymnasium's spaces as `Part`s, and as the text in which a config declares them."""

import ast
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from tf_dt.errors import InputError
from tf_dt.spaces import ActionSpec, Part, Path

MOST_WHOLE_NUMBERS = 1024
"""An integer action with a wider range is a quantity, and not a choice."""

KINDS = {"discrete": "choice", "continuous": "number", "image": "image", "text": "text"}

_CLASSES = "Discrete", "MultiDiscrete", "MultiBinary", "Box", "Dict", "Tuple"


def leaves_of(space: spaces.Space, path: Path = ()) -> Iterator[tuple[Path, spaces.Space]]:
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        yield path, space
        return
    for key, child in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
        yield from leaves_of(child, (*path, key if isinstance(space, spaces.Tuple) else str(key)))


def action_spec(space: spaces.Space) -> ActionSpec:
    """A `Text` action is a choice whose labels are left to the data."""
    return ActionSpec.of(*(_part(path, leaf) for path, leaf in leaves_of(space)))


def observation_parts(space: spaces.Space) -> tuple[Part, ...]:
    """Its categories. All else in an observation is known by its arrays."""
    kinds = spaces.Discrete | spaces.MultiDiscrete
    return tuple(_part(path, leaf) for path, leaf in leaves_of(space) if isinstance(leaf, kinds))


def declared_parts(declared: str | Sequence[Any]) -> list[Part]:
    """From one of `KINDS`, a list of labels, or text such as `Discrete(3, start=-1)`."""
    if isinstance(declared, str) and declared.strip() in KINDS:
        return [Part((), KINDS[declared.strip()])]  # type: ignore[arg-type]
    try:
        space: Any = (
            _built(ast.parse(declared.strip(), mode="eval").body)
            if isinstance(declared, str)
            else declared
        )
        if not isinstance(space, list | tuple):
            return [_part(path, leaf) for path, leaf in leaves_of(space)]
    except (SyntaxError, ValueError, TypeError, AssertionError, MemoryError) as error:
        raise InputError(
            f"Cannot read the space '{declared}' ({error}). Give {', '.join(KINDS)}, a list of "
            "labels, or a Gymnasium space such as Discrete(3, start=-1)."
        ) from None
    kinds = {isinstance(label, str) for label in space}
    if len(kinds) != 1 or len(set(map(repr, space))) < len(space) or np.ndim(space) != 1:
        raise InputError(f"Labels must differ, and be all text or all numbers, got {list(space)}.")
    return [Part.labelled("", space)]


def written(space: Any) -> Any:
    """A Gymnasium space as text that `declared_parts` reads. Text and labels stay as they are."""
    match space:
        case spaces.Dict():
            return "Dict({" + ", ".join(f"{k!r}: {written(x)}" for k, x in space.items()) + "})"
        case spaces.Tuple():
            return f"Tuple([{', '.join(map(written, space))}])"
        case spaces.MultiDiscrete():
            return f"MultiDiscrete({space.nvec.tolist()}, start={space.start.tolist()})"
        case spaces.Box():
            ends = space.low, space.high
            low, high = (x.item(0) if np.all(x == x.item(0)) else x.tolist() for x in ends)
            return f"Box({low}, {high}, {space.shape}, dtype='{space.dtype}')"
        case spaces.Discrete():
            return f"Discrete({space.n}, start={space.start})"
        case spaces.Text():
            return "text"
        case spaces.Space():
            return repr(space)
    return space if isinstance(space, str) else list(np.asarray(space, object).flat)


def _part(path: Path, space: Any) -> Part:
    match space:
        case spaces.Discrete():
            return Part(path, "choice", (), (int(space.n),), (int(space.start),))
        case spaces.MultiDiscrete():
            return Part(path, "choice", space.shape, _each(space.nvec), _each(space.start))
        case spaces.MultiBinary():
            return Part(path, "choice", space.shape, (2,))
        case spaces.Text():
            return Part(path, "choice")
        case spaces.Box():
            low, high = (x.astype(np.float64).ravel() for x in (space.low, space.high))
            if np.dtype(space.dtype).kind == "f" or np.any(high - low >= MOST_WHOLE_NUMBERS):
                return Part(
                    path, "number", space.shape, low=(*low.tolist(),), high=(*high.tolist(),)
                )
            return Part(path, "choice", space.shape, _each(high - low + 1), _each(low))
    raise InputError(
        f"{space} has no fixed size, which a model needs. Use Box, Discrete, MultiDiscrete or "
        "MultiBinary, or a Dict or Tuple of those."
    )


def _each(values: np.ndarray) -> tuple[int, ...]:
    whole = tuple(values.astype(np.int64).ravel().tolist())
    return whole[:1] if len(set(whole)) == 1 else whole


def _built(node: ast.expr) -> Any:
    """Calls only the classes of spaces, and only on literals."""
    match node:
        case ast.Call(func=ast.Name(id=name)) if name in _CLASSES:
            arguments = [_built(argument) for argument in node.args]
            keywords = {str(keyword.arg): _built(keyword.value) for keyword in node.keywords}
            if name == "Box":
                arguments[:2] = [np.array(x) if isinstance(x, list) else x for x in arguments[:2]]
            return getattr(spaces, name)(*arguments, **keywords)
        case ast.List() | ast.Tuple():
            items = [_built(item) for item in node.elts]
            return items if isinstance(node, ast.List) else tuple(items)
        case ast.Dict():
            return {
                _built(key): _built(x) for key, x in zip(node.keys, node.values, strict=True) if key
            }
        case ast.Name(id="inf"):
            return np.inf
        case ast.UnaryOp(op=ast.USub()):
            return -_built(node.operand)
        case ast.Constant():
            return node.value
    raise ValueError(f"{ast.unparse(node)} is no space and no plain value")
