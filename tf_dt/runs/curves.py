"""Reads a run's TensorBoard events, and drops those of steps that will be taken again."""

import logging
from collections import defaultdict
from collections.abc import Iterator
from typing import TypeAlias

import tensorflow as tf
from tensorboard.backend.event_processing.event_file_loader import RawEventFileLoader
from tensorboard.compat.proto.event_pb2 import Event

from tf_dt.runtime import storage

Curve: TypeAlias = dict[int, float]

_FRAMING_BYTES = 16  # A TFRecord's length and two checksums.

log = logging.getLogger(__name__)


def read_curves(folder: str) -> dict[str, Curve]:
    """The scalars by tag. Where a step was logged twice, the later value stands."""
    logged = [
        (event.wall_time, value.tag, event.step, float(tf.make_ndarray(value.tensor)))
        for path in _event_files(folder)
        for event in _events(path)
        for value in event.summary.value
        if value.metadata.plugin_data.plugin_name == "scalars"
    ]
    curves: dict[str, Curve] = defaultdict(dict)
    for _, tag, step, value in sorted(logged, key=lambda entry: entry[0]):
        curves[tag][step] = value
    return {tag: dict(sorted(curve.items())) for tag, curve in curves.items()}


def drop_events_after(step: int, folder: str) -> None:
    """Step 0 drops them all."""
    for name in storage.children(folder):
        if storage.is_folder(f"{folder}/{name}"):
            drop_events_after(step, f"{folder}/{name}")
    for path in _event_files(folder):
        events = list(_events(path)) if step else []
        kept = [event for event in events if event.step <= step]
        if not any(event.HasField("summary") for event in kept):
            storage.remove(path)
        elif len(kept) < len(events):
            with storage.new_file(path) as scratch, tf.io.TFRecordWriter(str(scratch)) as writer:
                for event in kept:
                    writer.write(event.SerializeToString())


def _event_files(folder: str) -> list[str]:
    return [f"{folder}/{name}" for name in storage.children(folder) if "tfevents" in name]


def _events(path: str) -> Iterator[Event]:
    with storage.local(path) as file:
        unread = file.stat().st_size
        for record in RawEventFileLoader(str(file)).Load():
            unread -= len(record) + _FRAMING_BYTES
            yield Event.FromString(record)
    if unread > 0:
        log.warning("%s is cut off or damaged. Its last %d bytes are left out.", path, unread)
