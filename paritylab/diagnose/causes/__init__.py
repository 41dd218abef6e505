"""Each cause is a function that yields guesses for a case.

Their order settles which is named when several fit: the more specific mistake comes first.
"""

from collections.abc import Callable, Iterator

from paritylab.diagnose.causes.activations import activation
from paritylab.diagnose.causes.axes import axis
from paritylab.diagnose.causes.biases import bias
from paritylab.diagnose.causes.fills import pad_value
from paritylab.diagnose.causes.flattening import flatten_order
from paritylab.diagnose.causes.missing_layers import missing_layer
from paritylab.diagnose.causes.modes import train_mode
from paritylab.diagnose.causes.norms import norm_eps, norm_formula
from paritylab.diagnose.causes.other_weights import weights_differ
from paritylab.diagnose.causes.preprocessing import preprocessing
from paritylab.diagnose.causes.recurrent import rnn_form
from paritylab.diagnose.causes.resizing import resize
from paritylab.diagnose.causes.scales import scale
from paritylab.diagnose.causes.skips import residual
from paritylab.diagnose.causes.soft_caps import soft_cap
from paritylab.diagnose.causes.weight_layouts import weight_layout
from paritylab.diagnose.causes.weight_orders import weight_order
from paritylab.diagnose.causes.windows import ceil_mode, dilation, padding, stride
from paritylab.judge.case import Case, Guess

Cause = Callable[[Case], Iterator[Guess]]

CAUSES: tuple[Cause, ...] = (
    ceil_mode,
    dilation,
    stride,
    padding,
    pad_value,
    resize,
    norm_eps,
    norm_formula,
    train_mode,
    rnn_form,
    preprocessing,
    flatten_order,
    axis,
    residual,
    soft_cap,
    activation,
    bias,
    weight_layout,
    weight_order,
    scale,
    missing_layer,
)
LAST_RESORTS: tuple[Cause, ...] = (weights_differ,)
"""These could absorb other mistakes, so they wait until all of those are ruled out."""
SUBTLE: tuple[Cause, ...] = (norm_eps, norm_formula, activation)
"""These can be smaller than the rounding of a half-precision type."""
