"""Published models: `timm:NAME` and `hf:ID`."""

from paritylab.core.errors import ParityError, suggest
from paritylab.sides.base import Setup, Side
from paritylab_adapters.torch.side import TorchSide


def load(text: str, setup: Setup) -> Side:
    prefix, _, name = text.partition(":")
    if prefix == "hf":
        from paritylab_adapters.torch import hub

        return hub.load(text)
    return _from_timm(name.removeprefix("timm/"))


def _from_timm(name: str) -> Side:
    import timm

    if not timm.is_model(name):
        raise ParityError(f"timm has no model '{name}'. {suggest(name, timm.list_models())}")
    try:
        return TorchSide(timm.create_model(name, pretrained=True).eval())
    except Exception as error:  # timm passes on the hub client's errors
        raise ParityError(f"Cannot load timm:{name}: {error}") from None
