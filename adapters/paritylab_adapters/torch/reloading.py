"""Before `--watch` loads a file again, undo what the last version may have set."""

import torch


def reset() -> None:
    torch.set_default_dtype(torch.float32)
    torch.set_float32_matmul_precision("highest")
    torch.set_grad_enabled(True)
