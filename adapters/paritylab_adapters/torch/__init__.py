"""PyTorch."""

from paritylab.registry import Adapter

ADAPTER = Adapter(
    "torch",
    __name__,
    modules=("torch",),
    requires=("torch", "torchvision"),
    prefixes={"timm": "timm", "hf": "transformers"},
    layer_class="torch.nn:Module",
)
