"""The Keras layers that the models are made of, for models of your own. See docs/extending.md."""

from tf_dt.layers.attention_mask import AttentionMask
from tf_dt.layers.dropout import Dropout
from tf_dt.layers.heads import Categorical, Continuous, Gaussian, Head, Structured
from tf_dt.layers.layout import TokenLayout
from tf_dt.layers.mlp import Mlp
from tf_dt.layers.observations import Encoder, ObservationTokens
from tf_dt.layers.tokenizers import ConvTokenizer, ImpalaTokenizer, PatchTokenizer, Tokenizer
from tf_dt.layers.transformer import LayerNorm, Transformer

__all__ = [
    "AttentionMask",
    "Categorical",
    "Continuous",
    "ConvTokenizer",
    "Dropout",
    "Encoder",
    "Gaussian",
    "Head",
    "ImpalaTokenizer",
    "LayerNorm",
    "Mlp",
    "ObservationTokens",
    "PatchTokenizer",
    "Structured",
    "TokenLayout",
    "Tokenizer",
    "Transformer",
]
