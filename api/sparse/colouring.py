"""Covering a sparse matrix's entries with few products of it and a vector.

This is greedy distance-2 colouring of the columns. One dense row would force every column to have a colour of its own,
so the longest rows may be left to products from the left, and are coloured in the same way. A *line* is a row or a
column.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from satgrad.runtime.native import native
from satgrad.runtime.unions import Indices

_BITS = 62  # Colours are tried this many at a time, as the bits of an integer.
_COST_OF_ROWS = 2  # A pullback costs about two differentials,
_SETUP_OF_ROWS = 4  # and it needs a forward sweep and a kernel of its own.


class Sweep(NamedTuple):
    """One product: `entries[places] = product(ones at seeds)[reads]`."""

    seeds: Indices
    reads: Indices
    places: Indices


class Colouring(NamedTuple):
    by_columns: list[Sweep]
    by_rows: list[Sweep]


def colouring(pattern: Any, use_rows: bool) -> Colouring:
    """Colour the columns of a `csr_array`, leaving to products from the left those rows that would spoil that."""
    height, width = pattern.shape
    lengths, columns = np.diff(pattern.indptr), pattern.indices.astype(np.int64)
    rows = np.repeat(np.arange(height), lengths)
    is_long = lengths[rows] > (_longest_short_row(lengths, rows, columns) if use_rows else width)
    by_columns = _sweeps(np.flatnonzero(~is_long), columns, width, rows, height)
    return Colouring(by_columns, _sweeps(np.flatnonzero(is_long), rows, height, columns, width))


def recover(entries: Any, sweeps: Sequence[Sweep], product: Callable[[Any], Any], width: int) -> None:
    """Fill in the entries that some sweeps cover."""
    seed = np.empty(width)
    for sweep in sweeps:
        _indicate(seed, sweep.seeds)
        _move(entries, sweep.places, np.asarray(product(seed), float), sweep.reads)


@native
def _indicate(seed: Any, ones: Indices) -> None:
    seed[:] = 0.0
    for line in ones:
        seed[np.uint64(line)] = 1.0


@native
def _move(entries: Any, places: Indices, product: Any, reads: Indices) -> None:
    for k in range(len(places)):
        entries[np.uint64(places[k])] = product[np.uint64(reads[k])]


def _longest_short_row(lengths: Indices, rows: Indices, columns: Indices) -> int:
    """The length above which rows are cheaper to find by pullbacks.

    Short rows need as many colours as the longest has entries, and long ones as many as meet in a column.
    """

    def cost(cut: int) -> int:
        meeting = np.bincount(columns[lengths[rows] > cut]).max(initial=0)
        return cut + (_SETUP_OF_ROWS + _COST_OF_ROWS * int(meeting) if meeting else 0)

    longest = int(lengths.max(initial=0))
    if longest <= _SETUP_OF_ROWS + _COST_OF_ROWS:
        return longest
    distinct = np.flatnonzero(np.bincount(lengths))
    cuts = (int(distinct[distinct <= 2**k].max(initial=0)) for k in range(longest.bit_length() + 1))
    return min({0, *cuts}, key=cost)


def _sweeps(places: Indices, seeds: Indices, seed_count: int, reads: Indices, read_count: int) -> list[Sweep]:
    """For the entries at `places`, each of which is found by seeding one line and reading another."""
    seeds, reads = seeds[places], reads[places]
    order, offsets = _grouped(seeds, seed_count)
    colours = _first_fit(offsets, reads[order], read_count)
    count = colours.max(initial=-1) + 1
    groups = zip(_groups(colours + 1, count + 1)[1:], _groups(colours[seeds], count), strict=True)
    return [Sweep(lines, reads[entries], places[entries]) for lines, entries in groups]


def _groups(keys: Indices, count: int) -> list[Indices]:
    order, offsets = _grouped(keys, count)
    return [order[start:end] for start, end in itertools.pairwise(offsets)]


@native
def _grouped(keys: Indices, count: int) -> tuple[Indices, Indices]:
    """A counting sort: positions in order of key, and where each key's begin."""
    offsets, order = np.zeros(count + 2, np.int64), np.empty(len(keys), np.int64)
    for key in keys:
        offsets[key + 2] += 1
    for key in range(count):
        offsets[key + 2] += offsets[key + 1]
    for position, key in enumerate(keys):
        order[offsets[key + 1]] = position
        offsets[key + 1] += 1
    return order, offsets[:-1]


@native
def _first_fit(offsets: Indices, crossed: Indices, crossed_count: int) -> Indices:
    """Give each line the least colour that no line crossing it has yet. An empty line gets -1."""
    colours, first = np.full(len(offsets) - 1, -1), 0
    while True:
        used, is_finished = np.zeros(crossed_count, np.int64), True
        for line in range(len(colours)):
            if colours[line] >= 0 or offsets[line] == offsets[line + 1]:
                continue
            taken, bit = 0, 0
            for k in range(offsets[line], offsets[line + 1]):
                taken |= used[crossed[k]]
            while taken >> bit & 1:
                bit += 1
            if bit == _BITS:
                is_finished = False
                continue
            colours[line] = first + bit
            for k in range(offsets[line], offsets[line + 1]):
                used[crossed[k]] |= 1 << bit
        if is_finished:
            return colours
        first += _BITS
