"""The compiled scanner of LIBSVM text. It accepts a line only if it is valid and read exactly."""

import numpy as np
from numpy import uint64 as u64  # as an index, it also spares the test for a negative one

from streamsvm.compiling.jit import compiled, leading_zeros, subroutine
from streamsvm.rows.block import MAX_FEATURES

MAX_INDEX = MAX_FEATURES - 1
LABEL_SETS = -1  # in place of a count of leading numbers: any number of labels, joined by commas

_TAB, _LF, _CR, _SPACE, _HASH, _PLUS, _COMMA, _MINUS, _DOT, _ZERO, _COLON = b"\t\n\r #+,-.0:"
_D, _E, _I, _Q = b"deiq"
_LOWER_CASE = 32
_MAX_POWER = 280  # nothing within it overflows or is subnormal
_ROOM_FOR_A_DIGIT = u64(10**18)
_EXACT_TENS = np.array([float(10**power) for power in range(23)])
_TWOS = np.array([2.0**-power for power in range(66)])


def _powers_of_ten() -> tuple[np.ndarray, np.ndarray]:
    """Each 10^q as m × 2^e, with m rounded down to 128 bits: m's two halves, and 2^(e + 139)."""
    halves, scales = [], []
    for power in range(-_MAX_POWER, _MAX_POWER + 1):
        wide = (10**power << 1100) if power >= 0 else (1 << 1100) // 10**-power
        excess = wide.bit_length() - 128
        halves += divmod(wide >> excess, 1 << 64)
        scales.append(2.0 ** (excess - 1100 + 139))
    return np.array(halves, np.uint64), np.array(scales)


_TEN_HALVES, _TEN_SCALES = _powers_of_ten()


@subroutine
def _high_product(a: u64, b: u64) -> u64:
    half, mask = u64(32), u64(0xFFFFFFFF)
    middle = (a >> half) * (b & mask) + ((a & mask) * (b & mask) >> half)
    other = (a & mask) * (b >> half) + (middle & mask)
    return (a >> half) * (b >> half) + (middle >> half) + (other >> half)


@subroutine
def _nearest(digits: u64, power: int) -> float:
    """The float nearest to digits × 10^power, or NaN if that is too close to a tie to call.

    After Eisel and Lemire: the top 128 bits of the product fall short of the truth by less than 2.
    """
    zeros: u64 = leading_zeros(digits)  # type: ignore[call-arg]
    at = power + _MAX_POWER
    digits <<= zeros
    carried = _high_product(digits, _TEN_HALVES[2 * at + 1])
    low = digits * _TEN_HALVES[2 * at] + carried
    high = _high_product(digits, _TEN_HALVES[2 * at]) + u64(low < carried)
    top = high >> u64(63)
    half = u64(512) << top
    rest = high & (half + half - u64(1))
    if (rest == half and low == u64(0)) or (rest + u64(1) == half and ~low < u64(2)):
        return np.nan
    mantissa = np.int64((high >> (u64(10) + top)) + u64(rest >= half))
    return mantissa * _TWOS[zeros + u64(1) - top] * _TEN_SCALES[at]


@subroutine
def _number(text: np.ndarray, at: int) -> tuple[float, int]:
    """The number that starts at `at`, exactly as `float` reads it or else NaN, and where it ends."""
    negative = text[u64(at)] == _MINUS
    at += negative | (text[u64(at)] == _PLUS)
    start, digits, dropped, power, point = at, u64(0), 0, 0, -1
    while True:
        digit = u64(text[u64(at)]) - u64(_ZERO)
        if digit < u64(10):
            if digits < _ROOM_FOR_A_DIGIT:
                digits = digits * u64(10) + digit
            else:
                dropped += 1
        elif text[u64(at)] == _DOT and point < 0:
            point = at
        else:
            break
        at += 1
    if at - start == (point >= 0):
        return np.nan, at
    if text[u64(at)] | _LOWER_CASE == _E:
        sign = text[u64(at + 1)]
        first = end = at + 1 + ((sign == _MINUS) | (sign == _PLUS))
        while u64(text[u64(end)] - _ZERO) < u64(10):
            power = power * 10 + text[u64(end)] - _ZERO
            end += 1
        if not 0 < end - first < 6:
            return np.nan, at
        power = -power if sign == _MINUS else power
    else:
        end = at
    power += dropped - (at - point - 1 if point >= 0 else 0)
    if digits == u64(0) or (digits < u64(1 << 53) and power == 0):
        value = float(np.int64(digits))
    elif digits < u64(1 << 53) and -22 <= power < 0:  # both operands are exact, so it rounds once
        value = np.int64(digits) / _EXACT_TENS[u64(-power)]
    elif abs(power) > _MAX_POWER:
        value = np.nan
    else:
        value = _nearest(digits, power)
        if dropped and value != _nearest(digits + u64(1), power):  # the dropped digits would decide
            value = np.nan
    return -value if negative else value, end


@compiled
def scan(
    text: np.ndarray,
    at: int,
    line: int,
    row: int,
    n_leading: int,
    marks: np.ndarray,
    labels: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
) -> tuple[int, int, int]:
    """Read lines from `at` to the end of `text`, which is a line feed, or to the first that is declined.

    marks[row + 1] gets the counts of values and of labels up to that row's end, and its line number.
    Returns `at`, `line` and `row` as they then stand.
    """
    while at < len(text):
        start, n_values, n_labels = at, marks[row, 0], marks[row, 1]
        owed, listing = abs(n_leading), False
        while True:
            char = text[u64(at)]
            if (char == _SPACE) | (char == _TAB):
                at += 1
                continue
            if (char == _LF) | (char == _CR) | (char == _HASH):
                break
            is_query = char == _Q and text[at + 1] == _I and text[at + 2] == _D and text[at + 3] == _COLON
            end, index = at + 3 * is_query, 0
            while u64(text[u64(end)] - _ZERO) < u64(10) and index <= MAX_INDEX:
                index = index * 10 + text[u64(end)] - _ZERO
                end += 1
            is_pair = text[u64(end)] == _COLON and end > at
            value, at = _number(text, end + 1 if is_pair else at)
            char = text[u64(at)]
            if value != value:
                return start, line, row
            if is_pair:
                if index > MAX_INDEX or (owed and (listing or n_leading >= 0)):
                    return start, line, row
                indices[u64(n_values)], values[u64(n_values)] = index, value
                n_values, owed = n_values + (not is_query), 0
            else:
                continues = char == _COMMA and n_leading < 0
                listing |= continues
                if not owed or (listing and value != np.floor(value)):
                    return start, line, row
                labels[n_labels] = value
                n_labels += 1
                if continues:
                    at += 1
                    continue
                owed -= 1
            if char > _SPACE and char != _HASH:
                return start, line, row
        if n_values > marks[row, 0] or n_labels > marks[row, 1]:
            if owed:
                return start, line, row
            row += 1
            marks[row, 0], marks[row, 1], marks[row, 2] = n_values, n_labels, line
        while text[u64(at)] != _LF and text[u64(at)] != _CR:
            at += 1
        at += 1 + (text[at] == _CR and text[at + 1] == _LF)
        line += 1
    return at, line, row
