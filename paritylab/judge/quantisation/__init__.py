"""Tell a quantised side's noise from its bugs, with no tolerance.

`kernels` checks that each quantised call computes what it is described as. `weights` checks that
its weights are a rounding of the other side's. `unrounded` then runs the side without any of that
rounding, so that the other stages can judge it as they judge any float port.
"""
