"""How a text divides into words. Python's and TensorFlow's regular expressions agree on this."""

import re

SPACE = " \t\n\r\f\v\u00a0\u3000"

WORD = f"[a-z0-9\u00c0-\u1fff\uac00-\ud7af]+|[^{SPACE}]"
"""A run of letters and digits, or one other sign: a mark, or a Chinese or Japanese character."""

UNKNOWN, FIRST_WORD = 1, 2
"""The numbers of words in a window, where 0 is none."""


def words_of(text: str) -> list[str]:
    return re.findall(WORD, text.lower())
