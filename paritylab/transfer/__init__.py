"""Move weights from one model to another, by the alignment that a diff uses.

A recording holds every layer's weights in one neutral layout, and `survey` finds which parameter
each element came from, so no adapter converts layouts here. `sides.parts.Weights` lists
the little that an adapter must provide.
"""
