"""Every case. With `tiny`, they keep their names but shrink, for a dry run on the CPU."""

from bench.cases import attention, matmul, reproducible, rows, softmax, spellings, sweep
from bench.model import Case


def all_cases(tiny: bool) -> list[Case]:
    named = [case for group in (softmax, rows, matmul, attention) for case in group.cases(tiny)]
    named += [*spellings.cases(tiny), *reproducible.cases(tiny)]
    return named + [*softmax.random_cases(tiny), *sweep.cases(tiny)]
