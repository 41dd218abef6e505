"""Move weights from one model to another, by the alignment that a diff uses.

A recording holds every layer's weights in one neutral layout, and `survey` finds which parameter
each element came from, so no adapter converts layouts here. Its `weights` module has only:

    read(side) -> {name: array}   every floating-point parameter and saved statistic, once
    learned(side) -> {name}       those that training sets; the rest may stay as they are
    write(side, {name: array})    set these in place, from borrowed arrays of the same type
    SUFFIX                        of the file that `save` writes
    save(side, path, momenta)     `momenta` has a norm's momentum under its running mean's name
    load(side, path) -> Side      the model as that file gives it back
"""
