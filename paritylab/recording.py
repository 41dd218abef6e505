"""Start both sides, feed them and record them."""

import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from paritylab.errors import RunError
from paritylab.graph import Trace
from paritylab.inputs.carry import as_declared, candidates
from paritylab.inputs.feeds import Input, describe, make_input
from paritylab.options import Options
from paritylab.sides.base import Feed
from paritylab.sides.hosts import Host, LocalHost, WorkerHost
from paritylab.sides.specs import Setup, Spec, parse_side


@dataclass(frozen=True)
class Run:
    host: Host
    feed: Feed
    trace: Trace


@dataclass(frozen=True)
class Recording:
    a: Run
    b: Run
    input: Input
    reruns_a: bool  # A is the side that isolation runs again


def parse_sides(a: Any, b: Any, setup: Setup) -> tuple[Spec, Spec]:
    return parse_side(a, replace(setup, injections=())), parse_side(b, setup)


@contextmanager
def hosting(
    *specs: Spec, workers: bool = False, verbose: bool = False, timeout: float | None = None
) -> Iterator[list[Host]]:
    """Hosts for A and B, with a shared temporary folder. Nothing is left of either afterwards."""
    with ExitStack() as stack:
        temporary = tempfile.TemporaryDirectory(prefix="paritylab-", ignore_cleanup_errors=True)
        folder = Path(stack.enter_context(temporary))
        hosts: list[Host] = []
        for role, spec in zip("AB", specs):
            remote = workers and spec.needs_worker
            hosts.append(
                WorkerHost(role, spec, folder, verbose, timeout)
                if remote
                else LocalHost(role, spec, folder)
            )
            stack.callback(hosts[-1].close)
        for spec in specs:
            spec.prepare(folder)
        yield hosts


def record_both(a: Host, b: Host, options: Options) -> Recording:
    # Substitution is most precise on a side that hides no code between its layers.
    blind_a = not a.profile.sees_every_op and b.profile.sees_every_op
    reruns_a = not b.profile.live if blind_a or not a.profile.live else True
    lead, follower = (
        (b, a) if options.inputs is None and not a.profile.feed and _is_recorded(b) else (a, b)
    )
    given = _lead_input(lead, follower, options)

    def start(host: Host, feed: Feed) -> Future[Trace]:
        return host.record(feed, whole=(host is a) != reruns_a or not host.profile.live)

    leading = start(lead, given.feed)
    if follower is b and options.inputs_b is not None:
        feed = make_input(options.inputs_b, options, b.profile, lambda: a.profile).feed
        following = Run(b, feed, start(b, feed).result())
    else:
        following = _follow(follower, lead, given.feed, leading, start)
    runs = Run(lead, given.feed, leading.result()), following
    return Recording(*(runs if lead is a else runs[::-1]), given, reruns_a)


def _is_recorded(host: Host) -> bool:
    # A worker holds a live model, and asking it would wait for its framework to load.
    return not host.spec.needs_worker and host.profile.feed is not None


def _lead_input(lead: Host, follower: Host, options: Options) -> Input:
    if options.inputs is None and (feed := lead.profile.feed):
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
