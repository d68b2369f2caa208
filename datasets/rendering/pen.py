"""Ways to write one glyph with a pen. Each is a map of the distance to the pen's path, which renders at any width."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

FIELD_SIZE = 48
"""A map covers -2 to 2, and the glyph -0.9 to 0.9."""
USUAL_HALF_WIDTH = 0.13
NEIGHBOURS = ((1, 0), (1, -1), (0, -1), (-1, -1), (-1, 0), (-1, 1), (0, 1), (1, 1))


@dataclass(frozen=True)
class Habits:
    """Chances are for each variant. Lengths are in halves of the glyph's size."""

    variants: int = 16
    open_corner: float = 0.0
    """A closed outline stays open at its highest corner, where the pen starts."""
    loop: float = 0.0
    """The pen turns a sharp corner near the baseline with a loop."""
    tail: float = 0.0
    """A stroke that ends at the top or the bottom is longer and more upright than in type."""
    hook: float = 0.2
    """A stroke runs on past its end, along an arc."""
    hook_length: float = 0.6
    end_shift: float = 0.05


class Landmark(NamedTuple):
    point: int
    outwards: np.ndarray


def is_solid(ink: np.ndarray) -> bool:
    """Whether this is a filled shape, which a pen's path would not describe."""
    from scipy import ndimage

    extent = np.ptp(np.argwhere(ink), axis=0).max() + 1
    return bool(np.max(ndimage.distance_transform_edt(np.pad(ink, 1))) > 0.2 * extent)


def distance_maps(ink: np.ndarray, habits: Habits) -> np.ndarray:
    """variants×1×FIELD_SIZE×FIELD_SIZE, from a mask of the glyph."""
    from scipy.spatial import KDTree

    line = (np.arange(FIELD_SIZE) + 0.5) / FIELD_SIZE * 4 - 2
    grid = np.stack(np.meshgrid(line, line), -1).reshape(-1, 2)
    if is_solid(ink):
        padded = np.pad(ink, 1)
        points = 0.9 * _centred(np.argwhere(np.ones_like(padded))[:, ::-1], np.argwhere(padded)[:, ::-1])
        inside, outside = (KDTree(points[part.ravel()]).query(grid)[0] for part in (padded, ~padded))
        maps = [np.where(inside < outside, -outside, inside) + USUAL_HALF_WIDTH] * habits.variants
    else:
        path, random = PenPath(ink), np.random.RandomState(0)
        maps = [KDTree(0.9 * path.variant(habits, random)).query(grid)[0] for _ in range(habits.variants)]
    return np.array(maps, np.float32).reshape(-1, 1, FIELD_SIZE, FIELD_SIZE)


def skeleton(ink: np.ndarray) -> np.ndarray:
    """Zhang and Suen's thinning (1984), with Lü and Wang's limit of three neighbours, which spares diagonals."""
    from scipy import ndimage

    mask, count = np.pad(ink, 1), -1
    pieces, n_pieces = ndimage.label(mask, np.ones((3, 3)))
    while mask.sum() != count:
        count = mask.sum()
        for first_pass in (True, False):
            ring = np.array([np.roll(mask, offset, (0, 1)) for offset in NEIGHBOURS])
            north, east, south, west = ring[::2]
            inner = (east & south & (north | west)) if first_pass else (north & west & (east | south))
            simple = (~ring & np.roll(ring, -1, 0)).sum(0) == 1
            mask = mask & ~(simple & ~inner & (ring.sum(0) >= 3) & (ring.sum(0) <= 6))
    for piece in set(range(1, n_pieces + 1)) - set(pieces[mask]):  # thinning can erase a dot
        mask[tuple(np.argwhere(pieces == piece).mean(0).round().astype(int))] = True
    return mask[1:-1, 1:-1]


class PenPath:
    """The points of a glyph's skeleton, from -1 to 1 with y downwards, and its corners and stroke ends."""

    def __init__(self, ink: np.ndarray) -> None:
        from scipy.sparse.csgraph import shortest_path
        from scipy.spatial.distance import cdist

        pixels = np.argwhere(skeleton(ink))[:, ::-1]
        self.points = _centred(pixels, pixels)
        self.apart = cdist(self.points, self.points)
        self.links = np.where(cdist(pixels, pixels) < 1.5, self.apart, 0)
        self.along = shortest_path(self.links)
        corners, self.ends = self._landmarks()
        self.opening: tuple[np.ndarray, list[tuple[np.ndarray, np.ndarray]]] | None = None
        self.low_corners = []
        for corner in sorted(corners, key=lambda corner: -self.points[corner.point, 1]):
            if opening := self._opening_at(corner.point):
                self.opening = opening
            elif self.points[corner.point, 1] > 0.5 and all(self.apart[corner.point, e.point] > 0.3 for e in self.ends):
                self.low_corners.append(corner)

    def _landmarks(self) -> tuple[list[Landmark], list[Landmark]]:
        """Seen from a corner, the path leaves in nearby directions; from an end, in only one."""
        corners, ends = [], []
        for point, along in enumerate(self.along):
            offsets = self.points - self.points[point]
            directions = _unit(offsets[(along > 0.3) & (along < 0.5)])
            if len(directions) < 2:
                continue
            mean = directions.mean(0)
            found = (float(np.linalg.norm(mean)), Landmark(point, -_unit(mean)))
            if (directions @ directions.T).min() < np.cos(np.pi / 6):
                corners += [found] if found[0] > 0.7 else []
            elif (offsets[along < 0.3] @ mean >= -1e-9).all():
                ends.append(found)
        return self._sharpest(corners), self._sharpest(ends)

    def _sharpest(self, candidates: list[tuple[float, Landmark]]) -> list[Landmark]:
        kept: list[Landmark] = []
        for _, landmark in sorted(candidates, key=lambda candidate: -candidate[0]):
            if all(self.apart[landmark.point, other.point] > 0.5 for other in kept):
                kept.append(landmark)
        return kept

    def _opening_at(self, point: int) -> tuple[np.ndarray, list[tuple[np.ndarray, np.ndarray]]] | None:
        """If the corner closes an outline: the points to drop, and each loose arm's distances and way to swing."""
        from scipy.sparse.csgraph import shortest_path

        gap = self.apart[point] < 0.25
        links = self.links * ~gap * ~gap[:, None]
        tips = np.flatnonzero(~gap & (self.links[gap] > 0).any(0))
        first = shortest_path(links, indices=tips[0])
        if not 1 < first[tips].max() < np.inf:
            return None
        second = shortest_path(links, indices=tips[first[tips].argmax()])
        away = _unit(self.points[first < 0.4].mean(0) - self.points[second < 0.4].mean(0))
        return gap, [(first, away), (second, -0.3 * away)]

    def variant(self, habits: Habits, random: np.random.RandomState) -> np.ndarray:
        points, kept, added = self.points.copy(), np.ones(len(self.points), bool), []
        if self.opening and random.rand() < habits.open_corner:
            gap, arms = self.opening
            kept &= ~gap
            for along, away in arms:
                points += np.clip(1 - along / 1.4, 0, 1)[:, None] * away * random.uniform(0, 0.9)
                kept &= along >= random.uniform(-0.3, 0.3)
        if self.low_corners and random.rand() < habits.loop:
            corner = self.low_corners[random.randint(len(self.low_corners))]
            angle, length = _angle(corner.outwards) + 0.3 * random.randn(), random.uniform(0.3, 1.1)
            axis, across, turn = _heading(angle), _heading(angle + np.pi / 2), np.linspace(0, np.pi, 40)[:, None]
            # The corner gives way, so that the loop stays roughly within the glyph.
            points -= (
                axis * length * random.uniform(0.3, 1) * np.exp(-0.5 * (self.along[corner.point, :, None] / 0.6) ** 2)
            )
            loop = np.sin(turn) * axis + random.uniform(0.2, 0.45) * np.sin(2 * turn) * across
            added.append(points[corner.point] + length * loop)
        for end in self.ends:
            shift = random.randn(2) * habits.end_shift
            is_tail = abs(self.points[end.point, 1]) > 0.85 and abs(end.outwards[1]) > 0.6
            if is_tail and random.rand() < habits.tail:
                shift += end.outwards * (-1.2, 0.9) * random.rand(2)
            points += np.clip(1 - self.along[end.point, :, None] / 1.2, 0, 1) ** 1.5 * shift
        for end in self.ends:
            if random.rand() < habits.hook:
                length = random.uniform(0, habits.hook_length)
                angles = _angle(end.outwards) + 3 * random.randn() * np.linspace(0, length, 16)
                added.append(points[end.point] + np.cumsum(_heading(angles), 0) * length / 16)
        path = np.concatenate([points[kept], *added])
        return _centred(path, path)


def _centred(points: np.ndarray, glyph: np.ndarray) -> np.ndarray:
    return (points - (glyph.max(0) + glyph.min(0)) / 2) / max(np.ptp(glyph, axis=0).max(), 1) * 2


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-9)


def _angle(vector: np.ndarray) -> float:
    return float(np.arctan2(vector[1], vector[0]))


def _heading(angle: np.ndarray | float) -> np.ndarray:
    return np.stack([np.cos(angle), np.sin(angle)], -1)
