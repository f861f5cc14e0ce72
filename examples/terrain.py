"""Terrain navigation, from Schön's lecture "Maximum likelihood identification in nonlinear state
space models".

An aircraft knows its speed and measures the height of the ground below it. With a map, a particle
filter finds where it is, though the start is unknown and many places have the same height.

    sysid serve &
    python examples/terrain.py http://127.0.0.1:8000
"""

import sys

import numpy as np
from sysid_client import Client

PLACES = np.arange(0.0, 1201, 5)
HEIGHTS = 40 + 20 * np.sin(PLACES / 37) + 12 * np.sin(PLACES / 17 + 1) + 6 * np.cos(PLACES / 7)
MODEL = {
    "type": "equations",
    "parameters": {"q": 5, "r": 1},
    "tables": {"terrain": {"x": PLACES.tolist(), "y": HEIGHTS.tolist()}},
    "states": {"x": {"initial": "uniform(0, 500)", "next": "normal(x + speed, sqrt(q))"}},
    "outputs": {"height": "normal(terrain(x), sqrt(r))"},
}


def flight(rows=150, seed=0):
    """Return the true positions, and the columns that the aircraft logs."""
    rng = np.random.default_rng(seed)
    speed = 4 + np.sin(np.arange(rows) / 15)
    moves = speed + np.sqrt(5) * rng.standard_normal(rows)
    x = rng.uniform(50, 400) + np.cumsum(moves) - moves
    return x, {"speed": speed, "height": np.interp(x, PLACES, HEIGHTS) + rng.standard_normal(rows)}


def main(url):
    x, columns = flight()
    with Client(url) as client:
        data = {"dataset": client.upload(columns).id, "inputs": ["speed"], "outputs": ["height"]}
        results = {
            method: client.run(
                {"data": data, "model": MODEL, "method": {"type": method}, "seed": 1}
            )
            for method in ("filter", "smooth", "em")
        }
    print("row   true     filtered         smoothed")
    for row in (0, 1, 2, 4, 8, 16, 32, 64, 128):
        tracks = (results[method]["states"]["x"] for method in ("filter", "smooth"))
        cells = (f"{track['mean'][row]:6.1f} ± {track['std'][row]:5.1f}" for track in tracks)
        print(f"{row:3} {x[row]:6.1f}", *cells, sep="   ")
    for name, summary in results["em"]["parameters"].items():
        truth = MODEL["parameters"][name]
        print(f"{name} by EM: {summary['value']:.2f} ± {summary['std']:.2f} (true {truth})")
    return x, results


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "http://127.0.0.1:8000")
