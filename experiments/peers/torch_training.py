"""PyTorch's ordinary fast set-up, around a model made of GPT-2 blocks."""

import torch

torch._dynamo.config.recompile_limit = 64  # Past its limit it would quietly stop compiling.


def prepare(blocks, precision, compiled):
    """Compiles the blocks if asked, which hold nearly all the work, and returns the autocast."""
    for block in blocks if compiled else ():
        block.compile(dynamic=False)
    device = torch.get_default_device().type
    return torch.autocast(device, torch.bfloat16, enabled=precision != "float32")


def training(model, loss, autocast):
    optimizer = torch.optim.AdamW(model.parameters(), 3e-4, fused=True)  # PyTorch has no LAMB.

    def run(repeats):
        for _ in range(repeats):
            with autocast:
                value = loss()
            optimizer.zero_grad()
            value.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()

    return run
