"""Check one quantised side against the other side, and word what was found."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from operator import methodcaller

from paritylab.budgets.budget import unit_of
from paritylab.core.arrays import Array
from paritylab.core.errors import listing
from paritylab.core.store import Store
from paritylab.graph import Call, Trace
from paritylab.judge.quantisation.effects import apart, effects, outputs_of
from paritylab.judge.quantisation.floats import float_calls
from paritylab.judge.quantisation.formats import format_of
from paritylab.judge.quantisation.kernels import Kernel, check_kernels
from paritylab.judge.quantisation.mistakes import Mistake
from paritylab.judge.quantisation.weights import Judged, Status, Verdicts, judge_weights
from paritylab.ops import computable
from paritylab.ops.quantisation import Quantisation, is_quantised, unquantised
from paritylab.report.findings import Finding
from paritylab.sides.hosts import Run

_FIT_ANYTHING = ("code", "weight-order", "weights-differ")
_MOST_EFFECTS = 8  # runs
_MUCH_CLIPPED = 0.01
_REROUNDED = 2  # once one code flips, later roundings are independent, which gives sqrt(2)
_ROUNDOFFS = 1000


@dataclass(frozen=True)
class Doubt:
    """Rounding that could not be taken away, so that some differences may be only that."""

    reason: str
    layers: frozenset[str] | None  # where it is; None if it may be anywhere

    def covers(self, fault: Finding, layer: str) -> bool:
        """`layer` is the quantised side's name for the fault's."""
        if self.layers is None or not fault.confirmed or fault.cause in _FIT_ANYTHING:
            return True
        return any(f"{each}.".startswith(f"{layer}.") for each in self.layers)


@dataclass(frozen=True)
class Audit:
    """Its findings have only the quantised side's names: `layer_b`, and in `layer` any other layer
    whose partner is to be named."""

    run: Run  # as it really ran, recorded whole
    kernels: Sequence[Kernel]
    verdicts: Verdicts
    floats: Mapping[str, Call]  # by name, the calls without their rounding

    @classmethod
    def of(cls, run: Run, other: Trace) -> "Audit":
        if any(value.data is None for value in run.trace.values.values()):
            run = replace(run, trace=run.host.record(run.feed).result())
        verdicts = judge_weights(run.trace, other)
        with Store(run.host.folder) as store:
            floats = float_calls(run.trace, other, verdicts, store)
        return cls(run, list(check_kernels(run.trace)), verdicts, floats)

    @property
    def roles(self) -> tuple[str, str]:
        """This side's, and the other's."""
        return ("A", "B") if self.run.host.role == "A" else ("B", "A")

    def layer_of(self, call: Call) -> str:
        """A rounding on its own belongs to the layer whose result it rounds."""
        while call.op.kind == "identity" and call.inputs:
            call = self.run.trace.producer[call.inputs[0]]
        return call.layer

    def _judged(self) -> Iterator[tuple[Call, str, Judged | None]]:
        for call in self.run.trace.calls:
            for role, judged in self.verdicts.get(call.name, {}).items():
                yield call, role, judged

    def originals(self) -> dict[str, str]:
        """For each layer whose weights were found, the other side's layer that has them."""
        found = [
            (call.layer, each.original.call.layer)
            for call, _, each in self._judged()
            if each and each.original.shape
        ]
        return dict(reversed(found))

    def doubt(self, other: Trace) -> Doubt | None:
        role, other_role = self.roles
        if layers := self._layers("equalised"):
            reason = (
                f"{role}'s weights in {listing(layers, 3)} are {other_role}'s with a factor on each "
                "channel, as after AWQ or SmoothQuant, so differences say nothing. Compare it with "
                "the float model that has those factors, and that one with the original."
            )
            return Doubt(reason, None)
        hides = not other.wired or any(
            c.guessed or c.op.settings.get("withheld") for c in other.calls
        )
        layers = [
            c.layer for c in self.run.trace.calls if is_quantised(c.op) and not computable(c.op)
        ]
        layers += [call.layer for call, _, judged in self._judged() if hides and not judged]
        reason = (
            f"{role}'s quantisation could not be checked in {listing(dict.fromkeys(layers), 3)}, so a "
            "difference there says nothing. That takes both sides' weights, and a layer that "
            "paritylab can describe: give live models, record with --with-weights, or set a tolerance."
        )
        return Doubt(reason, frozenset(layers)) if layers else None

    def _layers(self, status: Status) -> list[str]:
        found = (call.layer for call, _, each in self._judged() if each and each.status == status)
        return list(dict.fromkeys(found))

    def faults(self, with_effects: bool) -> list[Finding]:
        found = [*self._weight_faults(), *self._kernel_faults()]
        groups: dict[tuple[str, str], dict[str, Call]] = {}
        for call, fault in found:
            groups.setdefault((fault.a, fault.b), {})[call.name] = call
        trials = dict(list(groups.items())[: _MOST_EFFECTS if with_effects else 0])
        run, moved = self.run, {}
        if trials:
            job = run.host.submit(effects, run.trace, run.feed, self.floats, [*trials.values()])
            moved = {mistake: effect for mistake, (effect, _) in zip(trials, job.result())}
        return [replace(fault, effect=moved.get((fault.a, fault.b))) for _, fault in found]

    def _weight_faults(self) -> Iterator[tuple[Call, Finding]]:
        # The layer before an equalised one holds the same factors in its scales.
        explained = ("other scales",) if self._layers("equalised") else ()
        for call, role, judged in self._judged():
            if judged and judged.mistake and judged.mistake.name not in explained:
                name = role if role in ("weight", "bias") else "weight"
                mistake = judged.mistake._replace(does=f"{name} {judged.mistake.does}")
                yield call, self._fault(call, mistake, judged.error, True)

    def _kernel_faults(self) -> Iterator[tuple[Call, Finding]]:
        for kernel in self.kernels:
            if kernel.mistake:
                fault = self._fault(kernel.call, kernel.mistake, kernel.error, kernel.proven)
                yield kernel.call, self._at_reader(kernel.call, fault)

    def _at_reader(self, call: Call, fault: Finding) -> Finding:
        """Codes that are misread are the fault of the layer that takes them, not of their maker."""
        output, consumers = Quantisation.of(call.op).output, self.run.trace.consumers
        if not (output and output.read_as):
            return fault
        reader = call
        while unquantised(reader.op).only_moves and consumers[reader.outputs[0]]:
            reader = consumers[reader.outputs[0]][0]
        taker = fault.layer_b if reader.op.kind == "output" else reader.layer
        return replace(fault, layer=taker, layer_b=call.layer if call.parent else taker)

    def _fault(self, call: Call, mistake: Mistake, error: float, proven: bool) -> Finding:
        role = self.roles[0]
        a, b = ("sound", mistake.name) if role == "B" else (mistake.name, "sound")
        return Finding(
            "", self.layer_of(call), "quantisation", proven, a, b, mistake.fix,
            f"{role}'s {mistake.does}.", call.source if role == "B" else None, error,
        )  # fmt: skip

    def shipped_outputs(self) -> dict[str, Array]:
        """Of the side run as its user runs it, if that is not how it was recorded."""
        host, job = self.run.host, methodcaller("unobserved_outputs", self.run.feed)
        return dict(host.submit(job).result()) if host.profile.runs_optimised else {}

    def optimising_fault(self, shipped: Mapping[str, Array], noise: float) -> Finding | None:
        """If those outputs are further from the recorded ones than the quantisation's `noise`."""
        run, recorded = self.run, outputs_of(self.run.trace)
        error = apart(recorded, shipped, run.trace)
        if error <= max(_REROUNDED * noise, _ROUNDOFFS * unit_of(run.trace, run.trace.calls)):
            return None
        key = max(recorded, key=lambda key: apart({key: recorded[key]}, shipped, run.trace))
        role = self.roles[0]
        text = (
            f"Compiled or optimised, as it would be shipped, {role}'s output is {error:.0e} away from "
            f"the same model run one step at a time. Its quantisation explains only {noise:.0e}."
        )
        fix = f"Run {role} uncompiled, or at a lower graph optimisation level."
        return Finding(
            key, key, "compiled", True, fix=fix, explanation=text, error=error, effect=error
        )

    def summary(self) -> str:
        calls = [kernel.call for kernel in self.kernels if kernel.call.name in self.floats]
        role, count = self.roles[0], len(set(map(self.layer_of, calls)))
        text = f"{role} is quantised in {count} layer{'s' * (count != 1)}"
        text += f" ({format_of(calls)})." if format_of(calls) else "."
        worst = max(self.kernels, key=lambda kernel: kernel.clipped)
        if worst.clipped > _MUCH_CLIPPED:
            text += (
                f" Its ranges clip {worst.clipped:.0%} of the values at '{self.layer_of(worst.call)}', "
                "so check its calibration."
            )
        return text

    def reoptimised(self) -> Finding | None:
        if not (layers := self._layers("re-optimised")):
            return None
        role, other = self.roles
        text = (
            f"{role}'s weights in {listing(layers, 3)} are not {other}'s rounded to the "
            "nearest, as after GPTQ or with an importance matrix. On this input they err about as "
            f"little as rounding would, but it could not be proven that they were made from {other}'s."
        )
        return Finding("", layers[0], "quantisation", False, explanation=text)
