import numpy as np

from tf_dt.layers.attention_mask import AttentionMask
from tf_dt.layers.layout import TokenLayout

LAYOUT = TokenLayout({"observation": 3, "return": 1, "action": 1})


def test_patches_see_their_frame_and_all_else_is_causal():
    assert AttentionMask(LAYOUT).picture(steps=2).split() == [
        "###.......",
        "###.......",
        "###.......",
        "####......",
        "#####.....",
        "########..",
        "########..",
        "########..",
        "#########.",
        "##########",
    ]


def test_an_invalid_token_is_no_ones_key_not_even_its_own():
    valid = dict.fromkeys(LAYOUT.slots, np.array([[True, True]])) | {
        "return": np.array([[True, False]])
    }
    mask = np.asarray(AttentionMask(LAYOUT)(valid))[0]
    assert mask[8].tolist() == [True] * 8 + [False] * 2
    assert not mask[:, 8].any()


def test_slots_are_interleaved_and_predicted_from_the_token_before():
    tokens = {
        "action": [[[5], [10]]],
        "observation": [[[1, 2, 3], [6, 7, 8]]],
        "return": [[[4], [9]]],
    }
    sequence = LAYOUT.interleave({slot: np.array(values) for slot, values in tokens.items()})
    assert np.asarray(sequence).tolist() == [list(range(1, 11))]
    assert LAYOUT.predictors("return", 2).tolist() == [2, 7]
    assert LAYOUT.predictors("action", 2).tolist() == [3, 8]
