"""The passes of a linear fit, with which a generalised one begins too."""

from ..binding.scan import Scan
from ..model.accumulator import Accumulator
from ..model.fit import Fit
from ..state.learnt.learner import Learner
from .work import Limits, Passes


def learning(scan: Scan) -> Passes[Learner | None]:
    if not scan.spec.learnt:
        return None
    learner = Learner(scan.spec, scan.kinds)
    yield from learner.passes()
    return learner


def accumulating(scan: Scan, learner: Learner | None, limits: Limits) -> Passes[Fit]:
    accumulator = Accumulator(scan.spec, scan.kinds, limits.memory, learner, scan.is_csv)
    yield accumulator
    return accumulator.finish()
