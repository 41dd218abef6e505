"""Mistakes in a normalisation."""

from collections.abc import Iterator

from paritylab.diagnose.case import Case, Guess


def norm_eps(case: Case) -> Iterator[Guess]:
    for call in case.calls("norm"):
        ours, theirs = call.op.settings["eps"], case.counterpart(call)
        declared = [theirs.settings["eps"]] if theirs else []
        for eps in dict.fromkeys([*declared, 1e-3, 1e-5, 1e-6, 1e-12]):
            if eps != ours:
                step = case.changed(call, call.op.with_settings(eps=eps))
                clauses = f"uses eps {ours:g}", f"uses eps {eps:g}"
                yield Guess("norm-eps", call, step, (ours, eps), clauses)
