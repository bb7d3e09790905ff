"""PCG64, NumPy's default bit generator, and how it is seeded. Its state is laid out as in `streams.words_of`."""

from __future__ import annotations

from typing import Any

import numpy as np

_HALF = 2**32 - 1
_MULTIPLIER_HIGH, _MULTIPLIER_LOW = map(np.uint64, divmod(0x2360ED051FC65DA44385DF649FCCF645, 2**64))


def high_product(a: Any, b: Any) -> Any:
    """The upper 64 bits of a product of two uint64s."""
    middle = (a >> 32) * (b & _HALF) + ((a & _HALF) * (b & _HALF) >> 32)
    return (a >> 32) * (b >> 32) + (middle >> 32) + ((a & _HALF) * (b >> 32) + (middle & _HALF) >> 32)


def _set_to_sum(state: Any, a_high: Any, a_low: Any, b_high: Any, b_low: Any) -> None:
    low = a_low + b_low
    state[0], state[1] = a_high + b_high + ((a_low & b_low | (a_low | b_low) & ~low) >> 63), low


def _step(state: Any) -> None:
    high, low = state[0], state[1]
    high = high * _MULTIPLIER_LOW + low * _MULTIPLIER_HIGH + high_product(low, _MULTIPLIER_LOW)
    _set_to_sum(state, high, low * _MULTIPLIER_LOW, state[2], state[3])


def next_uint64(state: Any) -> Any:
    _step(state)
    folded, turn = state[0] ^ state[1], state[0] >> 58
    return folded >> turn | folded << (-turn & 63)


def next_uint32(state: Any) -> Any:
    if state[4]:
        state[4] = 0
        return np.uint32(state[5])
    bits = next_uint64(state)
    state[4], state[5] = 1, bits >> 32
    return np.uint32(bits)


def next_double(state: Any) -> Any:
    return np.int64(next_uint64(state) >> 11) * 2.0**-53


def next_float(state: Any) -> Any:
    return np.float32(next_uint32(state) >> 8) * 2.0**-24


def at_most(state: Any, most: Any) -> Any:
    """A uniform uint64 from 0 to `most`, by Lemire's method."""
    if most == 0:
        return most
    count, is_small = most + 1, most <= _HALF
    while True:
        if is_small:
            product = np.uint64(next_uint32(state)) * count
            if product & _HALF >= count or product & _HALF >= 2**32 % count:
                return product >> 32
        else:
            bits = next_uint64(state)
            if bits * count >= count or bits * count >= -count % count:
                return high_product(bits, count) if count else bits


def masked(state: Any, most: int) -> int:
    """A uniform integer from 0 to `most`, by masking and rejection, which is how NumPy shuffles."""
    mask = most
    for shift in (1, 2, 4, 8, 16, 32):
        mask |= mask >> shift
    while True:
        drawn = (np.int64(next_uint32(state)) if most <= _HALF else np.int64(next_uint64(state))) & mask
        if drawn <= most:
            return int(drawn)


def _hashed(word: Any, factor: Any, multiplier: int) -> Any:
    word = (word ^ factor) * (factor * multiplier)
    return word ^ word >> 16, factor * multiplier


def seed_with(state: Any, seed: int) -> None:
    """What `SeedSequence` and then `PCG64` make of an integer."""
    if seed < 0:
        raise ValueError("expected non-negative integer")
    pool, factor = np.array([seed & _HALF, seed >> 32, 0, 0], np.uint32), np.uint32(0x43B0D7E5)
    for k in range(4):
        pool[k], factor = _hashed(pool[k], factor, 0x931E8875)
    for source in range(4):
        for k in range(4):
            if k != source:
                word, factor = _hashed(pool[source], factor, 0x931E8875)
                word = pool[k] * 0xCA01F9DD - word * 0x4973F715
                pool[k] = word ^ word >> 16
    words, factor = np.zeros(4, np.uint64), np.uint32(0x8B51F9DD)
    for k in range(8):
        word, factor = _hashed(pool[k % 4], factor, 0x58F38DED)
        words[k // 2] |= np.uint64(word) << 32 * (k % 2)
    state[2], state[3] = words[2] << 1 | words[3] >> 63, words[3] << 1 | 1
    _set_to_sum(state, state[2], state[3], words[0], words[1])
    _step(state)
