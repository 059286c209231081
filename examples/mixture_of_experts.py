"""A mixture-of-experts layer: mpiexec -n 3 python examples/mixture_of_experts.py

Each rank holds one expert and some tokens. On every step a gate picks each token's best experts,
the tokens are dispatched to them, and their answers come back to be combined. The traffic is skewed
and new on every step, but the two requests are matched only once.
"""

import numpy as np

import mpistream as ms

TOKENS, WIDTH, STEPS = 256, 64, 5

comm = ms.Comm()
top_k = min(2, comm.size)
random = np.random.default_rng(0)  # a real code holds only its own expert and tokens
experts = random.normal(size=(comm.size, WIDTH, WIDTH)) / np.sqrt(WIDTH)
gate = random.normal(size=(WIDTH, comm.size)) / np.sqrt(WIDTH)
popularity = -0.8 * np.log(1 + np.arange(comm.size))  # Zipf's law
all_tokens = random.normal(size=(comm.size, TOKENS, WIDTH))


def route(tokens):
    """Each token's experts, and their weights."""
    scores = np.exp(tokens @ gate + popularity)
    chosen = np.argsort(-scores)[:, :top_k]
    weights = np.take_along_axis(scores, chosen, axis=1)
    return chosen, weights / weights.sum(axis=1, keepdims=True)


def apply_expert(inputs, outputs):
    np.tanh(inputs @ experts[comm.rank], out=outputs)


# The buffers give the capacity. At worst, every token of every rank picks this rank's expert.
outgoing, returned = np.zeros((2, TOKENS * top_k, WIDTH))
arrived, answers = np.zeros((2, TOKENS * comm.size, WIDTH))
dispatch, combine = comm.alltoallv_init(outgoing, arrived), comm.alltoallv_init(answers, returned)
ms.match(dispatch, combine)
queue = ms.Queue()

tokens = all_tokens[comm.rank].copy()
for _ in range(STEPS):
    chosen, weights = route(tokens)
    order = np.argsort(chosen, axis=None, kind="stable")  # rows are packed in rank order
    outgoing[:] = tokens[order // top_k]
    counts = dispatch.set_counts(np.bincount(chosen.ravel(), minlength=comm.size))
    queue.enqueue(dispatch)
    queue.enqueue_kernel(apply_expert, arrived[: counts.sum()], answers[: counts.sum()])
    combine.set_counts(counts)  # planned while the stream is busy
    queue.enqueue(combine)
    queue.synchronize()
    tokens += np.einsum(
        "tk,tkw->tw", weights, returned[np.argsort(order)].reshape(TOKENS, -1, WIDTH)
    )

serial = all_tokens[comm.rank]
for _ in range(STEPS):
    chosen, weights = route(serial)
    serial += np.einsum(
        "tk,tkw->tw", weights, np.tanh(np.einsum("tv,tkvw->tkw", serial, experts[chosen]))
    )
np.testing.assert_allclose(tokens, serial, atol=1e-9)
if comm.rank == 0:
    print(f"{STEPS} steps with {comm.size} experts equal the serial result")
