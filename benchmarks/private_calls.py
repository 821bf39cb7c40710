"""What the twins gain from the private calls in bayesreg/_validation/pymc/internals.py.

Each pair of ways is timed in CPU seconds in this one process, so that other load matters little.
"""

import time

import numpy as np

import bayesreg as br
from bayesreg._validation.pymc.compiled import TWIN
from bayesreg._validation.pymc.reuse import reused
from bayesreg._validation.pymc.sampler import PymcSampler


def seconds(function, *arguments):
    start = time.process_time()
    function(*arguments)
    return time.process_time() - start


def sampler(fit, way):
    model = br.to_pymc(fit)
    if way == "in memory":
        setattr(model, TWIN, None)
    return PymcSampler(reused(model) if way == "from disk" else model)


def main():
    fits = {
        "linear": br.fit("y ~ .", br.dataset("uscrime")),
        "groups": br.fit("Reaction ~ Days + (Days | Subject)", br.dataset("sleepstudy")),
    }
    for name, fit in fits.items():
        rows = sampler(fit, "from disk").rows(500, 1, 0)[0][0]  # which fills the cache
        for way in ("public", "in memory", "from disk"):
            own = sampler(fit, way)
            own.graphs.start()
            compiling = seconds(own.rows, 20, 1, 0) + seconds(own.log_density, rows[:1])
            evaluating = seconds(own.log_density, np.tile(rows, (100, 1)))
            print(f"{name}, {way}: {compiling:.2f} s to a first draw and density,", end=" ")
            print(f"{evaluating:.2f} s for 50,000 densities")


if __name__ == "__main__":
    main()
