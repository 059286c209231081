"""Trains a small transformer with FSDP2, on mpistream alone.

    mpiexec -n 2 python fsdp_transformer.py

It needs torch 2.6 or later. Only the call of `init_process_group` differs from a program for
torchrun. The model learns to continue a count, such as 5 8 11 14, whose step it must work out.
"""

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

import mpistream as ms
from mpistream.torch import init_process_group

TOKENS, LENGTH, WIDTH, BATCH, STEPS = 16, 8, 64, 32, 150


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.places = nn.Embedding(TOKENS, WIDTH), nn.Embedding(LENGTH, WIDTH)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(WIDTH, 4, 2 * WIDTH, 0, batch_first=True, norm_first=True)
            for _ in range(2)
        )
        self.head = nn.Linear(WIDTH, TOKENS)

    def forward(self, tokens):
        mask = nn.Transformer.generate_square_subsequent_mask(LENGTH, tokens.device)
        state = self.tokens(tokens) + self.places(torch.arange(LENGTH, device=tokens.device))
        for layer in self.layers:
            state = layer(state, mask, is_causal=True)
        return self.head(state)


def counts(device):
    first, step = torch.randint(TOKENS, (BATCH, 1)), torch.randint(1, 4, (BATCH, 1))
    return ((first + step * torch.arange(LENGTH + 1)) % TOKENS).to(device)


def main():
    device = "cuda" if torch.cuda.is_available() else "cpu"
    if device == "cuda":
        ms.select_gpu()
    comm = ms.Comm()
    init_process_group(comm, backend="mpistream")

    torch.manual_seed(0)
    model, mesh = Transformer(), init_device_mesh(device, (comm.size,))
    for module in [*model.layers, model]:
        fully_shard(module, mesh=mesh)
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-3)

    torch.manual_seed(1 + comm.rank)
    for step in range(1, STEPS + 1):
        tokens = counts(device)
        guesses = model(tokens[:, :-1])[:, 1:]  # One token does not show the step.
        loss = nn.functional.cross_entropy(guesses.flatten(0, 1), tokens[:, 2:].flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 30 == 0:
            dist.all_reduce(loss := loss.detach(), dist.ReduceOp.AVG)
            if comm.rank == 0:
                print(f"step {step}: loss {loss:.3f}")
    assert loss < 0.2, "the model has not learned to count"
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
