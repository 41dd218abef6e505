"""Start both sides, feed them and record them."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from operator import methodcaller
from pathlib import Path

from paritylab.align.last_position import returns_only_last
from paritylab.core.errors import ParityError, RunError
from paritylab.graph import Trace
from paritylab.inputs.carry import as_declared, candidates
from paritylab.inputs.feeds import Input, describe, make_input
from paritylab.inputs.files import check_input
from paritylab.inputs.front_ends import prepared_input
from paritylab.inputs.options import Options
from paritylab.sides.base import Feed
from paritylab.sides.hosts import Host, LocalHost, Run
from paritylab.sides.remote import GuestHost, WorkerHost
from paritylab.sides.specs import Saved, Spec


@dataclass(frozen=True)
class Recording:
    a: Run
    b: Run
    input: Input
    reruns_a: bool  # A is the side that isolation runs again


@contextmanager
def hosting(
    *specs: Spec,
    workers: bool = False,
    verbose: bool = False,
    timeout: float | None = None,
    share: bool = False,
) -> Iterator[list[Host]]:
    """Hosts for A and B, with a shared temporary folder. Nothing is left of either afterwards.

    With `share`, two published models of one framework run in one worker. The user's own code never
    does, since it may change the framework's global settings.
    """
    with ExitStack() as stack:
        temporary = tempfile.TemporaryDirectory(prefix="paritylab-", ignore_cleanup_errors=True)
        folder = Path(stack.enter_context(temporary))
        hosts: list[Host] = []
        for role, spec in zip("AB", specs):
            if not (workers and spec.needs_worker):
                hosts.append(LocalHost(role, spec, folder))
            elif share and hosts and isinstance(hosts[0], WorkerHost) and _are_published(specs):
                hosts.append(GuestHost(role, spec, hosts[0]))
            else:
                hosts.append(WorkerHost(role, spec, folder, verbose, timeout))
            stack.callback(hosts[-1].close)
        for spec in specs:
            spec.prepare(folder)
        yield hosts


def _are_published(specs: Sequence[Spec]) -> bool:
    prefixed = [each for each in specs if isinstance(each, Saved) and each.is_published]
    return len(prefixed) == len(specs) and len({each.adapter.name for each in prefixed}) == 1


def record_both(a: Host, b: Host, options: Options) -> Recording:
    if chooses_input(a, b, options) and not any(
        spec.shape and spec.shape[0] for host in (a, b) for spec in host.profile.inputs
    ):
        with suppress(RunError):  # a model may take one item only, and not say so
            return _record_both(a, b, replace(options, batch=2))  # one item hides what mixes items
    return _record_both(a, b, options)


def chooses_input(a: Host, b: Host, options: Options) -> bool:
    """Whether the input is left to paritylab, for two live models of the user's own."""
    given = options.inputs is not None or options.inputs_b is not None
    chosen = options.shape or options.batch or options.text or options.setup.model
    return not (given or chosen or options.in_turn) and a.profile.live and b.profile.live


def _record_both(a: Host, b: Host, options: Options) -> Recording:
    in_turn = options.in_turn and a.spec.needs_worker and b.spec.needs_worker
    for file in (options.inputs, options.inputs_b):  # before waiting for any framework
        check_input(file)
    reruns_a = not in_turn and _suits_isolation(a, b)
    lead, follower = (
        (b, a) if options.inputs is None and not _has_input(a) and _has_input(b) else (a, b)
    )
    given = first_input(lead, follower, options)

    for host in (a, b) if _share_a_device(a, b) and not (options.train or options.decode) else ():
        host.submit(methodcaller("stay_on_device")).result()

    def start(host: Host, feed: Feed) -> Future[Trace]:
        compared_with = (host is a) != reruns_a and (in_turn or not options.only)
        return host.record(feed, whole=compared_with or not host.profile.live)

    leading = start(lead, given.feed)
    if in_turn:
        leading.result()
        a.close()
    if follower is b and options.inputs_b is not None:
        feed = make_input(options.inputs_b, options, b.profile, lambda: a.profile).feed
        following = Run(b, feed, start(b, feed).result())
    else:
        following = _follow(follower, lead, given.feed, leading, start)
    runs = Run(lead, given.feed, leading.result()), following
    run_a, run_b = runs if lead is a else runs[::-1]
    ours, theirs = (run_a, run_b) if reruns_a else (run_b, run_a)
    if returns_only_last(theirs.trace, ours.trace) and not in_turn:
        # Only the side that does not run again can be cut to its last position.
        ours = replace(ours, trace=ours.host.record(ours.feed).result())
        return Recording(*((ours, theirs) if reruns_a else (theirs, ours)), given, not reruns_a)
    return Recording(run_a, run_b, given, reruns_a)


def _share_a_device(a: Host, b: Host) -> bool:
    local = isinstance(a, LocalHost) and isinstance(b, LocalHost)
    return local and a.profile.device == b.profile.device != "cpu"


def _suits_isolation(a: Host, b: Host) -> bool:
    """Whether to run A again: it is best to run a live side that hides no code between layers."""
    if a.profile.live and a.profile.sees_every_op:
        return True
    if not (a.profile.live or b.profile.live):
        return a.profile.replayable >= b.profile.replayable
    return not b.profile.live or (a.profile.live and not b.profile.sees_every_op)


def _recorded_feed(host: Host) -> Feed | None:
    # A worker holds a live model, and asking it would wait for its framework to load.
    return None if host.spec.needs_worker else host.profile.feed


def _has_input(host: Host) -> bool:
    return bool((feed := _recorded_feed(host)) and feed.arrays)


def first_input(lead: Host, follower: Host, options: Options) -> Input:
    if prepared := prepared_input(lead, follower, options):
        return prepared
    recorded = [host for host in (lead, follower) if _recorded_feed(host)]
    if options.inputs is None and recorded:
        feed = lead.profile.feed
        if feed is None or not (feed.arrays or len(recorded) == 2):
            raise ParityError(
                f"{recorded[0].spec.label} holds no tensor named 'input'. "
                "Save the model's input under that name, or give it with --input."
            )
        return Input(feed, f"{describe(feed)} from {lead.spec.label}")
    return make_input(options.inputs, options, lead.profile, lambda: follower.profile)


def _follow(
    host: Host,
    lead: Host,
    feed: Feed,
    leading: Future[Trace],
    start: Callable[[Host, Feed], Future[Trace]],
) -> Run:
    """Record the second side on the first one's input, in whichever layout it takes."""
    if _recorded_feed(host):  # it checks for itself that this is its input, in whichever layout
        return Run(host, feed, start(host, feed).result())
    errors = []
    for candidate in candidates(feed, lead.profile, host.profile):
        try:
            run = Run(host, candidate, start(host, candidate).result())
            break
        except RunError as error:
            leading.result()  # if the first side fails too, its error is the one to show
            errors.append(error)
    else:
        raise errors[0]
    if host.profile.live and (corrected := as_declared(run.feed, leading.result(), run.trace)):
        with suppress(RunError):
            return Run(host, corrected, start(host, corrected).result())
    return run
