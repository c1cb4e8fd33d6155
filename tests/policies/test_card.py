from types import SimpleNamespace

import numpy as np
import pytest

from tf_dt import InputError
from tf_dt.policies.card import PolicyCard
from tf_dt.specs import ActionSpec, ArraySpec, DataSpec, Task

ACTIONS = ActionSpec(4, discrete=True, names=tuple("abcd"))
FIRST, SECOND = Task("First", "First", ACTIONS), Task("Second", "Second", ACTIONS, (1, 2, 3))


def settings(tasks, logged, task):
    data = DataSpec(ArraySpec((1,), "float32"), ACTIONS, tasks, logged)
    card = PolicyCard(data, {}, False, False, False, {}, reads_returns=False)
    found = card.settings_for(SimpleNamespace(task=task, check=lambda _: None))
    return found["task"], np.flatnonzero(found["action_mask"]).tolist()


@pytest.mark.parametrize(
    ("task", "expected"),
    [
        (FIRST, (0, [0, 1])),
        (SECOND, (1, [2])),
        (Task("Unseen", "Unseen"), (2, [0, 1, 2])),
        (Task("Unseen", "Unseen", legal_actions=(1, 3)), (2, [1])),
    ],
)
def test_actions_are_those_accepted_and_logged(task, expected):
    assert settings((FIRST, SECOND), {"First": (0, 1), "Second": (2,)}, task) == expected


def test_data_without_an_environment_stands_for_the_one_named():
    assert settings((Task("episodes"),), {"episodes": (1, 2)}, FIRST) == (0, [1, 2])


def test_an_environment_that_accepts_no_logged_action_is_refused():
    with pytest.raises(InputError, match="accepts none of the actions"):
        settings((FIRST,), {"First": (0,)}, SECOND)
