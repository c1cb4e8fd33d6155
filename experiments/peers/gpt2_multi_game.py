"""The Multi-Game DT, from `transformers`' GPT-2 blocks. It is handed a ready batch."""

import numpy as np
import onnx_export
import torch
import torch_training
from torch import nn
from transformers import GPT2Config, GPT2Model

STEPS, PATCHES = 4, 36
CLASSES = (121, 18, 4)  # return, action, reward
SLOTS = PATCHES + len(CLASSES)


class MultiGame(nn.Module):
    def __init__(self, width, layers):
        super().__init__()
        self.patches = nn.Conv2d(1, width, 14, 14)
        self.patch_positions = nn.Parameter(0.02 * torch.randn(PATCHES, width))
        self.tables = nn.ModuleList(nn.Embedding(size, width) for size in CLASSES)
        self.heads = nn.ModuleList(nn.Linear(width, size) for size in CLASSES)
        config = GPT2Config(
            vocab_size=1,
            bos_token_id=0,
            eos_token_id=0,
            n_positions=STEPS * SLOTS,
            n_embd=width,
            n_layer=layers,
            n_head=width // 64,
            activation_function="gelu_pytorch_tanh",  # The fused form of the same function.
            embd_pdrop=0.0,
            attn_pdrop=0.0,
            resid_pdrop=0.1,
            use_cache=False,
            attn_implementation="sdpa",
        )
        self.gpt = GPT2Model(config)
        blocks = torch.arange(4 * STEPS).repeat_interleave(torch.tensor([PATCHES, 1, 1, 1] * STEPS))
        self.mask = (blocks[None] <= blocks[:, None])[None, None]

    def forward(self, frames, *labels):
        patches = self.patches(frames.flatten(0, 1) / 255).flatten(2).transpose(1, 2)
        tokens = [(patches + self.patch_positions).unflatten(0, (-1, STEPS))]
        tokens += [table(x)[:, :, None] for table, x in zip(self.tables, labels, strict=True)]
        sequence = torch.cat(tokens, dim=2).flatten(1, 2)
        hidden = self.gpt(inputs_embeds=sequence, attention_mask=self.mask).last_hidden_state
        return [head(hidden[:, PATCHES - 1 + i :: SLOTS]) for i, head in enumerate(self.heads)]


def prepared(batch, width, layers, precision, compiled):
    model = MultiGame(width, layers)
    frames = torch.randint(256, (batch, STEPS, 1, 84, 84), dtype=torch.uint8)
    labels = [torch.randint(size, (batch, STEPS)) for size in CLASSES]
    return model, frames, labels, torch_training.prepare(model.gpt.h, precision, compiled)


def training(**settings):
    model, frames, labels, autocast = prepared(**settings)

    def loss():
        pairs = zip(model(frames, *labels), labels, strict=True)
        return sum(nn.functional.cross_entropy(x.flatten(0, 1), y.flatten()) for x, y in pairs)

    return torch_training.training(model.train(), loss, autocast)


def acting(**settings):
    """One pass to draw the return and one to draw the action, as in the authors' code."""
    model, frames, labels, autocast = prepared(**settings)
    model.eval()

    @torch.no_grad()
    def run(repeats):
        with autocast:  # Around the loop, so that it casts the weights once.
            for _ in range(repeats):
                returns = labels[0].clone()
                returns[:, :1] = model(frames, *labels)[0][:, 0].softmax(-1).multinomial(1)
                model(frames, returns, *labels[1:])[1][:, -1].softmax(-1).multinomial(1)

    return run


def exported_acting(int8, **settings):
    """The same two passes on ONNX Runtime."""
    model, frames, labels, _ = prepared(precision="float32", compiled=False, **settings)
    forward = onnx_export.exported(model.eval(), (frames, *labels), int8)
    frames, returns, *others = (x.numpy() for x in (frames, *labels))
    noise = np.random.default_rng(0).gumbel

    def draw(logits):
        return (logits + noise(size=logits.shape)).argmax(-1)

    def run(repeats):
        for _ in range(repeats):
            returns[:, 0] = draw(forward(frames, returns, *others)[0][:, 0])
            draw(forward(frames, returns, *others)[1][:, -1])

    return run
