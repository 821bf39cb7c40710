"""Four lanes in one register, as Python objects whose arithmetic emits LLVM instructions."""

from typing import Any, Self

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numpy.polynomial import Chebyshev, Polynomial

from bayesreg._averaging.enumeration.lanes import DOUBLE, FUSED, INT64, any_sign, repeat
from bayesreg._averaging.enumeration.plan import LANES

GROUPS = LANES // 4
QUAD, _BITS = ir.VectorType(DOUBLE, 4), ir.VectorType(INT64, 4)

# 2^f on [-1/2, 1/2], with a relative error under 2e-12.
_POWER = Chebyshev.interpolate(np.exp2, 8, [-0.5, 0.5]).convert(kind=Polynomial).coef
# Adding this rounds to a whole number, which is left in the lowest bits.
_ROUNDER = 1.5 * 2**52


class Quad:
    """A value in the code being emitted. In arithmetic, a float stands for itself in each lane."""

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder = builder
        if isinstance(value, Quad):
            value = value.value
        elif isinstance(value, float):
            value = QUAD([float(value)] * 4)
        self.value: Any = value if value.type == QUAD else repeat(builder, value, 4)

    def _of(self, value: Any) -> Self:
        return type(self)(self.builder, value)

    def _emit(self, name: str, *others: Self | float) -> Self:
        values = (self._of(other).value for other in others)
        return self._of(getattr(self.builder, name)(self.value, *values, flags=FUSED))

    def __add__(self, other: Self | float) -> Self:
        return self._emit("fadd", other)

    def __sub__(self, other: Self | float) -> Self:
        return self._emit("fsub", other)

    def __mul__(self, other: Self | float) -> Self:
        return self._emit("fmul", other)

    def __truediv__(self, other: Self | float) -> Self:
        return self._emit("fdiv", other)

    def __neg__(self) -> Self:
        return self._emit("fneg")

    def inverse(self) -> Self:
        """Return the reciprocal."""
        return self._of(1.0) / self

    def choose(self, comparison: str, other: Any, then: Any, otherwise: Any) -> Self:
        """Return ``then`` in the lanes where a comparison with ``other`` holds."""
        holds = self.builder.fcmp_ordered(comparison, self.value, self._of(other).value)
        return self._of(self.builder.select(holds, self._of(then).value, self._of(otherwise).value))

    def call(self, name: str, *others: Any) -> Self:
        """Return the result of one of LLVM's own functions."""
        values = [self._of(x).value for x in (self, *others)]
        kind = ir.FunctionType(QUAD, [QUAD] * len(values))
        function = cgutils.get_or_insert_function(self.builder.module, kind, f"llvm.{name}.v4f64")
        return self._of(self.builder.call(function, values))

    def times_plus(self, factor: Any, term: Any) -> Self:
        """Return a multiply-add, which stays one instruction even if the product recurs."""
        return self.call("fmuladd", factor, term)

    def any_negative(self) -> Any:
        """Emit whether any lane has its sign bit set."""
        return any_sign(self.builder, self.value)

    def exp(self) -> Self:
        """Return the exponential of lanes within ±700, and nonsense for the others."""
        builder, rounded = self.builder, self.times_plus(1 / np.log(2), _ROUNDER)
        x = self.times_plus(1 / np.log(2), self._of(_ROUNDER) - rounded)
        # Even and odd powers go separately, which halves the chain of dependent steps.
        square, parts = x * x, []
        for first, *others in (_POWER[1::2][::-1], _POWER[::2][::-1]):
            parts.append(self._of(first))
            for coefficient in others:
                parts[-1] = parts[-1].times_plus(square, coefficient)
        power = builder.bitcast(x.times_plus(*parts).value, _BITS)
        whole = builder.shl(builder.bitcast(rounded.value, _BITS), _BITS([52] * 4))
        return self._of(builder.bitcast(builder.add(power, whole), QUAD))


class Entries:
    """One group of four lanes in each entry of an array of lanes, from entry ``start`` on."""

    def __init__(self, builder: Any, data: Any, start: Any, group: Any) -> None:
        first = builder.add(builder.mul(start, INT64(GROUPS)), group)
        self.builder = builder
        self.first = builder.gep(builder.bitcast(data, QUAD.as_pointer()), [first])

    def _at(self, entry: int) -> Any:
        return self.builder.gep(self.first, [INT64(entry * GROUPS)])

    def __getitem__(self, entry: int) -> Quad:
        return Quad(self.builder, self.builder.load(self._at(entry), align=8))

    def __setitem__(self, entry: int, quad: Quad) -> None:
        self.builder.store(quad.value, self._at(entry), align=8)


class Group:
    """The kernel's scratch arrays, which are an intrinsic's first argument, for one group."""

    def __init__(self, context: Any, builder: Any, signature: Any, values: Any, group: Any) -> None:
        self.builder, self.group = builder, group
        record = signature.args[0]
        self.data = {
            name: context.make_array(kind)(
                context, builder, builder.extract_value(values[0], i)
            ).data
            for i, (name, kind) in enumerate(zip(record.fields, record.types, strict=True))
            if isinstance(kind, types.Array)
        }

    def entries(self, name: str, start: Any = None, step: int = 1) -> Entries:
        """Return an array's entries from ``start * step`` on."""
        first = self.builder.mul(INT64(0) if start is None else start, INT64(step))
        return Entries(self.builder, self.data[name], first, self.group)

    def scalar(self, name: str, index: Any) -> Quad:
        """Return an element of a plain array in each lane."""
        return Quad(self.builder, self.builder.load(self.builder.gep(self.data[name], [index])))
