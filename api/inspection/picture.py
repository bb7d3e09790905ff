"""Drawings in SVG: an e-graph in layers, with results at the top, and its growth.

The layout is Sugiyama's, much simplified: each class lies one layer below its deepest user, and a few sweeps move it
towards its neighbours. It is done here so that the page needs neither Graphviz nor a script.
"""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from satgrad.egraph.report.sketch import EClass, ENode
from satgrad.egraph.saturate import Size
from satgrad.inspection.markup import Markup, tag

# In pixels. Labels are set in a monospaced font, so their widths are known without a browser.
_LETTER, _PADDING, _GAP = 7.2, 5, 16
_TITLE, _NODE, _LAYER = 16, 20, 80
_BOX = _TITLE + _NODE + _PADDING
_SWEEPS = 6


class Drawing:
    """Some classes of an e-graph. An operand that is not among them has no edge."""

    def __init__(self, classes: Mapping[int, EClass], whole: Mapping[int, EClass]) -> None:
        self.classes, self.whole = classes, whole
        self.operands = {number: self._operands(number) for number in classes}
        self.widths = {number: self._width(each) for number, each in classes.items()}
        self.depths = self._depths()
        self.centres = self._centres()

    def _operands(self, number: int) -> list[int]:
        return [x for node in self.classes[number].members for x in node.operands if x in self.classes and x != number]

    def _texts(self, node: ENode) -> list[str]:
        return [piece if isinstance(piece, str) else self._operand(piece) for piece in node.pieces]

    def _operand(self, number: int) -> str:
        return self.whole[number].name or ("•" if number in self.classes else "…")

    def _node_width(self, node: ENode) -> float:
        return _LETTER * len("".join(self._texts(node))) + 2 * _PADDING

    def _width(self, each: EClass) -> float:
        members = sum(self._node_width(node) + _PADDING for node in each.members) + _PADDING
        return max(members, _LETTER * len(_title(each)) + 2 * _PADDING)

    def _depths(self) -> dict[int, int]:
        """Each class lies below all that use it, except where they form a cycle."""
        finished: dict[int, None] = {}
        seen: set[int] = set()

        def visit(number: int) -> None:
            if number not in seen:
                seen.add(number)
                for operand in self.operands[number]:
                    visit(operand)
                finished[number] = None

        for number in self.classes:
            visit(number)
        depths = dict.fromkeys(self.classes, 0)
        while finished:
            number, _ = finished.popitem()
            for operand in filter(finished.__contains__, self.operands[number]):
                depths[operand] = max(depths[operand], depths[number] + 1)
        return depths

    def _centres(self) -> dict[int, float]:
        """Again and again, move each class to the middle of its neighbours, and push each layer apart."""
        neighbours, layers = defaultdict[int, list[int]](list), defaultdict[int, list[int]](list)
        for number, operands in self.operands.items():
            layers[self.depths[number]].append(number)
            for operand in operands:
                neighbours[number].append(operand)
                neighbours[operand].append(number)
        centres = {number: float(rank) for rank, number in enumerate(self.classes)}
        for sweep in range(_SWEEPS):
            for _, layer in sorted(layers.items(), reverse=sweep % 2 == 1):
                wanted = {n: statistics.fmean(centres[x] for x in neighbours[n] or [n]) for n in layer}
                layer.sort(key=wanted.__getitem__)
                places = _apart([wanted[n] for n in layer], [self.widths[n] + _GAP for n in layer])
                centres.update(zip(layer, places, strict=True))
        left = min(centres[number] - self.widths[number] / 2 for number in centres)
        return {number: centre - left + _GAP for number, centre in centres.items()}

    def _top(self, number: int) -> float:
        return float(_GAP + _LAYER * self.depths[number])

    def svg(self) -> Markup:
        width = max(self.centres[number] + self.widths[number] / 2 for number in self.classes) + _GAP
        height = max(map(self._top, self.classes)) + _BOX + 2 * _GAP
        # Edges go down the page, so the boxes that are drawn later cover those that pass them.
        groups = (tag("g", self._class(n), class_="eclass") for n in sorted(self.classes, key=self.depths.__getitem__))
        return tag("svg", groups, width=width, height=height, class_="egraph", role="img", aria_label="An e-graph")

    def _class(self, number: int) -> Iterator[Markup]:
        each, top = self.classes[number], self._top(number)
        left = self.centres[number] - self.widths[number] / 2
        where = tag("title", f"{each.position}: {each.position.text.strip()}") if each.position else None
        kind = "result" if each.is_result else None
        yield tag("rect", where, x=left, y=top, width=self.widths[number], height=_BOX, rx=7, class_=kind)
        yield tag("text", _title(each), x=left + _PADDING + 1, y=top + _TITLE - 4, class_="name")
        for node in each.members:
            kind = "enode extracted" if node.is_extracted else "enode"
            yield tag("g", self._node(node, number, left + _PADDING, top + _TITLE), class_=kind)
            left += self._node_width(node) + _PADDING

    def _node(self, node: ENode, number: int, left: float, top: float) -> Iterator[Markup]:
        texts, x = self._texts(node), left + _PADDING
        yield tag("rect", x=left, y=top, width=self._node_width(node), height=_NODE, rx=4)
        yield tag("text", "".join(texts), x=x, y=top + _NODE - 6, textLength=self._node_width(node) - 2 * _PADDING)
        for piece, text in zip(node.pieces, texts, strict=True):
            if isinstance(piece, int) and piece in self.classes:
                yield tag("path", d=self._edge(x + _LETTER * len(text) / 2, top + _NODE, number, piece))
            x += _LETTER * len(text)

    def _edge(self, x: float, y: float, source: int, target: int) -> str:
        end_x, end_y, bend = self.centres[target], self._top(target), -24
        if self.depths[target] <= self.depths[source]:  # Part of a cycle: it comes back from below.
            end_x, end_y, bend = end_x - self.widths[target] / 2 + _PADDING, end_y + _BOX, 20
        return f"M{x:.0f} {y:.0f}C{x:.0f} {y + 28:.0f} {end_x:.0f} {end_y + bend:.0f} {end_x:.0f} {end_y:.0f}"


def _title(each: EClass) -> str:
    return " ".join(filter(None, (each.name or "result" * each.is_result, f"+{each.left_out}" * bool(each.left_out))))


def _apart(wanted: Sequence[float], widths: Sequence[float]) -> Iterator[float]:
    """Centres in the same order, as near as can be to those wanted: boxes that collide move as one block."""
    offsets = [sum(widths[:k]) + width / 2 for k, width in enumerate(widths)]
    blocks: list[list[float]] = []
    for centre, offset in zip(wanted, offsets, strict=True):
        blocks.append([centre - offset])
        while len(blocks) > 1 and statistics.fmean(blocks[-2]) > statistics.fmean(blocks[-1]):
            blocks[-2:] = [blocks[-2] + blocks[-1]]
    shifts = (statistics.fmean(block) for block in blocks for _ in block)
    return (shift + offset for shift, offset in zip(shifts, offsets, strict=True))


def growth_chart(growth: Sequence[Size]) -> Markup:
    """A bar for each measurement, as wide as the rounds since the one before."""
    width, height, margin = 300, 90, 44
    rounds, most = max(growth[-1].iteration, 1), max(max(size.rows for size in growth), 1)
    bars = []
    for start, size in zip([0, *(size.iteration for size in growth)], growth, strict=False):
        if size.iteration > start:
            tall, left = height * size.rows / most, margin + width * start / rounds
            label = tag("title", f"round {size.iteration}, {size.phase}: {size.rows:,} rows")
            wide = width * (size.iteration - start) / rounds
            bars.append(tag("rect", label, x=left, y=8 + height - tall, width=wide, height=tall, class_=size.phase))
    labels = [
        tag("text", f"{most:,}", x=margin - 5, y=14, text_anchor="end"),
        tag("text", 0, x=margin - 5, y=height + 8, text_anchor="end"),
        tag("text", "round 1", x=margin, y=height + 22),
        tag("text", rounds, x=margin + width, y=height + 22, text_anchor="end"),
    ]
    box = {"width": margin + width + 4, "height": height + 28}
    return tag("svg", bars, labels, **box, class_="growth", role="img", aria_label="Rows after each round")
