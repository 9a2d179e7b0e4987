"""StableHLO's operations on single numbers, as expressions with the helpers of arithmetic.h."""

import numpy as np

from sandbox_jax.translation.code import FLAG, Code, Scalar, UntranslatableError, type_name

_HELPERS = (
    *("add", "subtract", "multiply", "negate", "divide", "remainder", "maximum", "minimum", "power", "sign"),
    *("shift_left", "shift_right_logical", "shift_right_arithmetic", "is_finite", "exponential", "log_plus_one"),
)
_EXPRESSIONS = {name: f"{name}_of({{all}})" if name == "remainder" else f"{name}({{all}})" for name in _HELPERS} | {
    "and": "{0} & {1}",
    "or": "{0} | {1}",
    "xor": "{0} ^ {1}",
    "not": "~{0}",
    "abs": "magnitude({0})",
    "log": "logarithm({0})",
    "logistic": "1 / (1 + exponential(-{0}))",
    "clamp": "minimum(maximum({1}, {0}), {2})",
    "sqrt": "sqrt({0})",
    "rsqrt": "1 / sqrt({0})",
    "floor": "floor({0})",
    "ceil": "ceil({0})",
    "round_nearest_even": "rint({0})",
    "fma": "fma({0}, {1}, {2})",
    "convert": "converted<{type}>({0})",
    "bitcast_convert": "from_bits<{type}>({0})",
}
# The C library's, which has no vector instructions for them.
_CALLS = {name: name for name in ("tan", "tanh", "atan2", "cbrt", "exp2", "log2")} | {
    "sine": "sin",
    "cosine": "cos",
    "exponential_minus_one": "expm1",
    "round_nearest_afz": "round",
}
_ON_FLAGS = {"add": "{0} | {1}", "multiply": "{0} & {1}", "not": "{0} ^ 1", "convert": "{0} != 0"}
_COMPARISONS = {"EQ": "==", "NE": "!=", "LT": "<", "LE": "<=", "GT": ">", "GE": ">="}
NAMES = {*_EXPRESSIONS, *_CALLS, "select"}


def computed(code: Code, name: str, kind: np.dtype, *operands: Scalar) -> Scalar:
    """The result, of a given kind, of one of the `NAMES`."""
    if name == "select":
        return code.select(*operands)
    if name == "bitcast_convert" and kind.itemsize != operands[0].kind.itemsize:
        raise UntranslatableError("views numbers as a type of another width")
    if name == "convert" and kind == operands[0].kind:
        return operands[0]
    if name in ("maximum", "minimum") and not operands[0].varies:
        operands = operands[::-1]
    template = f"{_CALLS[name]}({{all}})" if name in _CALLS else _EXPRESSIONS[name]
    template = _ON_FLAGS.get(name, template) if kind == FLAG else template
    template = template.replace("{all}", ", ".join("{}" for _ in operands)).replace("{type}", type_name(kind))
    is_serial = name in _CALLS or name == "power" or (name == "remainder" and kind.kind == "f")
    is_serial |= name in ("divide", "remainder") and kind.kind != "f" and operands[1].varies
    is_serial |= name in ("exponential", "logistic", "log", "log_plus_one") and kind.itemsize == 8
    return code.compute(template, kind, *operands, is_serial=is_serial)


def compared(code: Code, direction: str, is_total: bool, first: Scalar, second: Scalar) -> Scalar:
    """In a total order, −NaN < −∞ < −0 < 0 < ∞ < NaN."""
    operand = "rank_of({})" if is_total else "{}"
    return code.compute(f"{operand} {_COMPARISONS[direction]} {operand}", FLAG, first, second)
