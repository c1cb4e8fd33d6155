"""The Multi-Game DT at 10M parameters, from `transformers`' GPT-2 blocks, for `benchmark.py`.

It answers each line of standard input, `train|act PRECISION BATCH REPEATS`, with the seconds taken.
"""

import sys
import time

import torch
from torch import nn
from transformers import GPT2Config, GPT2Model

WIDTH, LAYERS, STEPS, PATCHES = 512, 4, 4, 36
CLASSES = (121, 18, 4)  # return, action, reward
SLOTS = PATCHES + len(CLASSES)


class MultiGame(nn.Module):
    def __init__(self):
        super().__init__()
        self.patches = nn.Conv2d(1, WIDTH, 14, 14)
        self.patch_positions = nn.Parameter(0.02 * torch.randn(PATCHES, WIDTH))
        self.tables = nn.ModuleList(nn.Embedding(size, WIDTH) for size in CLASSES)
        self.heads = nn.ModuleList(nn.Linear(WIDTH, size) for size in CLASSES)
        config = GPT2Config(
            vocab_size=1,
            bos_token_id=0,
            eos_token_id=0,
            n_positions=STEPS * SLOTS,
            n_embd=WIDTH,
            n_layer=LAYERS,
            n_head=WIDTH // 64,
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


model = MultiGame()
optimizer = torch.optim.AdamW(model.parameters(), 3e-4, fused=True)  # PyTorch has no LAMB.


def train(frames, labels, autocast):
    with autocast:
        pairs = zip(model(frames, *labels), labels, strict=True)
        loss = sum(nn.functional.cross_entropy(x.flatten(0, 1), y.flatten()) for x, y in pairs)
    optimizer.zero_grad()
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()


@torch.inference_mode()
def act(frames, labels, autocast):
    """One pass to draw the return and one to draw the action, as in the authors' code."""
    with autocast:
        returns = labels[0].clone()
        returns[:, :1] = model(frames, *labels)[0][:, 0].softmax(-1).multinomial(1)
        model(frames, returns, *labels[1:])[1][:, -1].softmax(-1).multinomial(1)


for line in sys.stdin:
    work, precision, batch, repeats = line.split()
    frames = torch.randint(256, (int(batch), STEPS, 1, 84, 84), dtype=torch.uint8)
    labels = [torch.randint(size, (int(batch), STEPS)) for size in CLASSES]
    autocast = torch.autocast("cpu", torch.bfloat16, enabled=precision != "float32")
    model.train(work == "train")
    start = time.perf_counter()
    for _ in range(int(repeats)):
        {"train": train, "act": act}[work](frames, labels, autocast)
    print(time.perf_counter() - start, flush=True)
