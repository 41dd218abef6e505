"""llama.cpp's RoPE turns neighbouring features where transformers' turns each head's two halves.

So its converter permutes the rows of Q and K. The adapter shows them, and the queries and keys that
they give, in their order before that.
"""

import numpy as np

from paritylab.core.arrays import Array

# The architectures whose Q and K the converter permutes.
PERMUTED = (
    *("arcee", "arctic", "baichuan", "bailingmoe", "deci", "deepseek", "granite", "granitemoe"),
    *("internlm2", "llama", "minicpm", "mistral3", "olmo", "smollm3", "xverse"),
)


def in_halves(size: int, head: int) -> Array | slice:
    """The order that undoes the interleaving of each head's halves. A `head` of 0 changes nothing."""
    return np.arange(size).reshape(-1, head // 2, 2).swapaxes(1, 2).ravel() if head else slice(None)
