"""Reads spans of episodes from TFRecord files, inside a tf.data graph."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf_dt.data.pipeline.lanes import Lanes
from tf_dt.data.pipeline.rows import IndexedEpisodes, RowFormat, without_autograph
from tf_dt.data.source import Records
from tf_dt.specs import (
    ArraySpec,
    Tensor,
    from_observation_items,
    map_observation,
    observation_items,
)

DAMAGED = (
    "A record or frame cannot be read, or has changed since it was indexed. "
    "Replace or leave out this file:"
)

READ_BUFFER_BYTES = 2**20
FRAMES_AN_ITERATION = 4  # A loop's iteration costs a third of what decoding a small frame does.

Span = dict[str, Any]
"""Its `rows`, the first of them blank; its `place`, a row of `Pool.spans`; and its `number`."""


class SpanReader:
    """Turns the plan of a stream into data sets of decoded spans.

    Args:
        table: The episodes' table in the order of `lanes`, with `shard` an index into `files`.
    """

    def __init__(
        self,
        episodes: IndexedEpisodes,
        table: np.ndarray,
        files: Sequence[Records],
        form: RowFormat,
        lanes: Lanes,
    ) -> None:
        self._form, self._lanes, tasks = form, lanes, episodes.index.tasks
        parsers = {file.layout: file.parse for file in files}
        self._parsers = list(parsers.values())
        self._paths = tf.constant([file.path for file in files])
        self._compressions = tf.constant([file.compression for file in files])
        self._layouts = tf.constant([list(parsers).index(file.layout) for file in files])
        self._mass = tf.constant(lanes.mass)
        rows, observed = form.row_counts(table)
        columns = {name: table[name] for name in ("terminal", "episode_return")} | {
            name: table[name].astype(np.int64) for name in ("shard", "record", "steps")
        }
        columns |= {
            "rows": rows,
            "observed": observed,
            "number": np.arange(len(table)),
            "task": form.task_numbers([task.name for task in tasks])[table["task"]],
            "delayed": np.array([task.delayed_rewards for task in tasks])[table["task"]],
        }
        self._table = {name: tf.constant(column) for name, column in columns.items()}

    def lane(self, key: tf.Tensor, bundle: Tensor, skip: Tensor) -> tf.data.Dataset:
        """A lane's spans in a round after the first `skip`, each for `checked`."""
        lap, episode, depth = self._lanes.picks(key, bundle, self._mass)
        file = tf.gather(self._table["shard"], episode)
        counts = tf.unique_with_counts((lap * len(self._paths) + file)[skip:], tf.int64)[2]
        stops = skip + tf.cumsum(counts)
        return tf.data.Dataset.from_tensor_slices((stops - counts, stops)).flat_map(
            without_autograph(lambda a, b: self._of_file(file[a], episode[a:b], depth[a:b]))
        )

    def checked(self, expected: tf.Tensor, file: tf.Tensor, span: Span) -> Span:
        """Raises an error that names the file, if any span before this one failed."""
        culprit = self._paths[file]
        if added := ", ".join(field.name for field in self._form.spec.fields):
            culprit += f". If the file is sound, computing one of these fields failed: {added}"
        intact = tf.Assert(tf.equal(span["number"], expected), [DAMAGED, culprit])
        with tf.control_dependencies([intact]):
            return {"rows": span["rows"], "place": tf.identity(span["place"])}

    def _of_file(self, file: Tensor, episode: Tensor, depth: Tensor) -> tf.data.Dataset:
        """TensorFlow's own errors name no file. They are skipped, and `checked` finds the gap."""
        record = tf.gather(self._table["record"], episode)
        counts = tf.math.unsorted_segment_sum(tf.ones_like(record), record, record[-1] + 1)
        wanted = tf.data.Dataset.from_tensor_slices((tf.cumsum(counts, exclusive=True), counts))
        records = tf.data.TFRecordDataset(
            self._paths[file], self._compressions[file], READ_BUFFER_BYTES
        )

        def cut(wanted: tuple[Tensor, Tensor], record: tf.Tensor) -> Span:
            numbers = wanted[0] + tf.range(wanted[1])
            entry = {name: x[episode[wanted[0]]] for name, x in self._table.items()}
            spans = self._cut(self._parse(file, record), entry, tf.gather(depth, numbers))
            return spans | {"number": numbers}

        spans = (
            tf.data.Dataset.zip((wanted, records))
            .filter(without_autograph(lambda wanted, _: wanted[1] > 0))
            .map(without_autograph(cut))
            .unbatch()
            .map(
                without_autograph(self._decoded), tf.data.AUTOTUNE if len(self._lanes) < 4 else None
            )
            .ignore_errors(log_warning=True)
        )
        missing = tf.nest.map_structure(lambda x: tf.zeros(x.shape, x.dtype), spans.element_spec)
        missing["number"] = tf.constant(-1, tf.int64)
        return tf.data.Dataset.zip(
            (
                tf.data.Dataset.range(tf.size(episode, tf.int64)),
                tf.data.Dataset.from_tensors(file).repeat(),
                spans.concatenate(tf.data.Dataset.from_tensors(missing).repeat()),
            )
        )

    def _parse(self, file: Tensor, record: tf.Tensor) -> dict[str, Any]:
        if len(self._parsers) == 1:
            return self._selected(self._parsers[0], record)
        branches = [
            tf.function(functools.partial(self._selected, parse), autograph=False)
            for parse in self._parsers
        ]
        outputs = [f.get_concrete_function(record).structured_outputs for f in branches]
        encoded = tf.nest.map_structure(lambda *xs: any(x.dtype == tf.string for x in xs), *outputs)

        def alike(part: tf.Tensor, encoded: bool) -> tf.Tensor:
            """Some files may hold as raw bytes the frames that others hold as images."""
            return tf.io.encode_png(part, 0) if encoded and part.dtype != tf.string else part

        return tf.switch_case(
            self._layouts[file],
            [lambda f=f: tf.nest.map_structure(alike, f(record), encoded) for f in branches],
        )

    def _selected(self, parse: Callable[[Any], dict[str, Any]], record: Tensor) -> dict[str, Any]:
        """What windows need of a record, in types that are the same for all layouts."""
        form, raw = self._form, parse(record)
        stored = observation_items(raw["observation"])
        parts = {}
        for key, field in observation_items(form.read.observation).items():
            parts[key] = stored[key]
            if field.frames or not field.is_image:
                # Grids of symbols are stored as PNG, like any uint8 image.
                if stored[key].dtype == tf.string and len(field.shape) == 3:
                    parts[key] = _decode(stored[key], field.given.shape)
                parts[key] = form.observed(key, parts[key])
        return {
            "observation": from_observation_items(parts),
            "action": tf.cast(raw["action"], form.data.action.dtype),
            "reward": tf.cast(raw["reward"], tf.float32),
            "extras": {
                name: tf.cast(raw["extras"][name], field.dtype)
                for name, field in form.data.extras.items()
            },
        }

    def _cut(self, raw: dict[str, Any], entry: dict[str, Tensor], depth: Tensor) -> Span:
        """The spans of one episode at each `depth`, with their frames still encoded."""
        form, spec, size, steps = self._form, self._form.spec, self._lanes.span_size, entry["steps"]
        observation = raw.pop("observation")
        raw = tf.nest.map_structure(lambda x: x[:steps], raw)
        raw["reward"] = _verified_rewards(raw["reward"], entry)
        about = (entry[name][None] for name in ("steps", "terminal", "task", "number"))
        fields = form.step_fields(raw, *about)

        is_whole = form.comes_whole(steps)
        windows = tf.where(is_whole, np.int64(1), steps) + spec.steps - 1
        first = tf.cast(depth * tf.cast(windows, tf.float64), tf.int64) // size * size
        stop = tf.minimum(first + size, windows)
        lowest = tf.maximum(first - (spec.history + spec.steps - 1), 0)
        after = np.arange(-1, self._lanes.span_rows - 1)
        step = lowest[:, None] + after
        reach = tf.where(is_whole, windows, stop) + spec.future
        needed = (after >= 0) & (step < reach[:, None])

        def take(count: Tensor) -> Callable[[ArraySpec, tf.Tensor], tf.Tensor]:
            index = tf.where(needed & (step < count), step + 1, 0)

            def each(field: ArraySpec, column: tf.Tensor) -> tf.Tensor:
                shape = () if column.dtype == tf.string else field.shape
                column = tf.ensure_shape(column, (None, *shape))
                return tf.gather(tf.concat([tf.zeros((1, *shape), column.dtype), column], 0), index)

            return each

        of_steps = take(steps)
        rows = {name: of_steps(form.fields[name], column) for name, column in fields.items()}
        seen = map_observation(take(entry["observed"]), form.read.observation, observation)
        whole = [tf.fill(tf.shape(first), entry[name]) for name in ("steps", "rows", "task")]
        return {
            "rows": rows | {"observation": seen},
            "place": tf.stack([-lowest, *whole, first, stop], axis=1),
            "observed": tf.minimum(reach, entry["observed"]) - lowest,
        }

    def _decoded(self, span: Span) -> Span:
        def each(field: ArraySpec, rows: tf.Tensor) -> tf.Tensor:
            if rows.dtype == tf.string:
                frames = _decode(rows[1 : 1 + span["observed"]], field.shape)
                padding = (1, self._lanes.span_rows - 1 - span["observed"])
                rows = tf.pad(frames, [padding, (0, 0), (0, 0), (0, 0)])
            return rows

        rows, form = span["rows"], self._form
        rows = rows | {
            "observation": map_observation(each, form.read.observation, rows["observation"])
        }
        shaped = lambda field, x: tf.ensure_shape(x, (self._lanes.span_rows, *field.shape))  # noqa: E731
        return span | {
            "rows": {
                name: map_observation(shaped, form.fields[name], x) for name, x in rows.items()
            }
        }


def _verified_rewards(reward: tf.Tensor, entry: dict[str, Tensor]) -> tf.Tensor:
    """Fails unless they are those that were indexed. Delayed rewards move to the last step."""
    wide, steps = tf.cast(reward, tf.float64), entry["steps"]
    total = tf.reduce_sum(wide)
    differs = tf.abs(total - entry["episode_return"]) > 1e-5 * tf.reduce_sum(tf.abs(wide))
    same = tf.equal(tf.size(reward, tf.int64), steps) & ~differs
    with tf.control_dependencies([tf.Assert(same, ["An episode differs from its index."])]):
        delayed = tf.pad(tf.cast(total, tf.float32)[None], [(steps - 1, 0)])
        return tf.where(entry["delayed"], delayed, reward)


def _decode(encoded: tf.Tensor, shape: tuple[int, ...]) -> tf.Tensor:
    """`[frames]` PNG or JPEG images. The one operation reads both, and gives OpenCV's pixels."""

    def several(images: tf.Tensor) -> tf.Tensor:
        decode = functools.partial(tf.io.decode_jpeg, dct_method="INTEGER_ACCURATE")
        frames = tf.stack([decode(image, shape[-1]) for image in tf.unstack(images)])
        return tf.ensure_shape(frames, (FRAMES_AN_ITERATION, *shape))

    count = tf.size(encoded)
    filled = tf.concat([encoded, tf.fill([-count % FRAMES_AN_ITERATION], encoded[0])], 0)
    groups = tf.reshape(filled, (-1, FRAMES_AN_ITERATION))
    frames = tf.map_fn(without_autograph(several), groups, fn_output_signature=tf.uint8)
    return tf.reshape(frames, (-1, *shape))[:count]
