"""Record two sides, and compare them in the way that the options ask for."""

from collections.abc import Sequence
from dataclasses import replace

from paritylab.core.errors import ParityError
from paritylab.inputs.options import Options
from paritylab.pipeline.accepted import Accepted
from paritylab.pipeline.ranks import each_rank
from paritylab.pipeline.stages import Progress, judge
from paritylab.report.model import Report
from paritylab.sides.hosts import Host


def compare(
    a: Host, b: Host, options: Options, progress: Progress = str, accepted: Sequence[Accepted] = ()
) -> Report:
    """`accepted` faults are still in the report, but get no reproducer."""
    if (options.losses or options.optimizers) and not options.train:
        raise ParityError(
            "Losses and optimizers are compared in training. Add --train (train=True)."
        )
    if options.cost and (options.train or options.decode or options.in_turn):
        raise ParityError("--cost cannot be used with --train, --decode or --in-turn. Drop one.")
    progress("Loading and running both sides")
    if not options.copy_weights:
        return _compare(a, b, options, progress, accepted)
    from paritylab.transfer.copying import copy_into

    remarks = copy_into(a, b, options).remarks
    report = _compare(a, b, options, progress, accepted)
    said = "; ".join([report.input, "B was given A's weights", *remarks[:1]])
    more = f" ({len(remarks) - 1} more remarks: see --all-layers)" * (len(remarks) > 1)
    return replace(report, input=said + more, copy_remarks=remarks)


def _compare(
    a: Host, b: Host, options: Options, progress: Progress, accepted: Sequence[Accepted]
) -> Report:
    if options.repro:
        from paritylab.repro.writing import Reproducers, check_repro

        check_repro(options.repro, b, options)
        sequel = Reproducers(options.repro, options, accepted)
        report = each_rank(a, b, options, lambda each: judge(each, options, progress, sequel))
        return sequel.with_notes(report)
    if options.train:
        from paritylab.training.pipeline import compare_training

        return compare_training(a, b, options, progress)
    if options.decode:
        from paritylab.decoding.steps import compare_decoding

        return compare_decoding(a, b, options, progress)
    return each_rank(a, b, options, lambda recording: judge(recording, options, progress))
