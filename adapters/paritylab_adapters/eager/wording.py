"""What the fixes of several frameworks say alike."""

from paritylab.diagnose.fitting import number
from paritylab.graph import Op


def norm_with_eps(op: Op, template: str) -> str:
    """`template` has a place for the form, as in "Batch" or "RMS", and then one for eps."""
    form = op.settings["form"]
    return template.format("RMS" if form == "rms" else form.title(), number(op.settings["eps"]))
