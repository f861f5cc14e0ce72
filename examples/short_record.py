"""Error bounds from twenty samples: Figures 4 and 5 of Ninness, "Some System Identification
Challenges and Approaches".

A first-order plant is measured in uniform noise. The posterior of its parameters, and of the
margins of a PI controller, is drawn beside numerical integration and the asymptotic Gaussian of PE.

    sysid serve &
    python examples/short_record.py http://127.0.0.1:8000 short-record.png
"""

import sys

import httpx
import numpy as np
from scipy.signal import lfilter

BOUND = np.sqrt(3 * 0.01)
MODEL = {
    "type": "oe",
    "nb": 1,
    "nf": 1,
    "nk": 1,
    "offset": False,
    "initial_state": "zero",
    "noise": {"distribution": "uniform"},
    "parameters": {
        "f1": {"min": -1, "max": 1},
        "b1": {"min": 0, "max": 10},
        "noise_variance": {"value": 0.01, "fixed": True},
    },
}
# K = 2 + 0.1/(z - 1)
MARGINS = {
    "type": "margins",
    "controller": {"numerator": [2, -1.9], "denominator": [1, -1]},
    "require": {"gain_margin": 3.7, "phase_margin": 95},
}


def record(seed):
    u = np.repeat([1.0, 0.0], 10)
    return u, lfilter([0, 0.2], [1, -0.8], u) + np.random.default_rng(seed).uniform(
        -BOUND, BOUND, 20
    )


def by_service(http, u, y, method):
    """Return the summaries of the parameters and margins, and the probability of meeting both."""

    def run(job):
        job_id = http.post("/v1/jobs", json={"seed": 1, **job}).raise_for_status().json()["id"]
        while (answer := http.get(f"/v1/jobs/{job_id}/result?wait=60")).status_code == 202:
            pass
        return job_id, answer.raise_for_status().json()

    upload = http.post("/v1/datasets", json={"columns": {"u": u.tolist(), "y": y.tolist()}})
    data = {"dataset": upload.raise_for_status().json()["id"], "inputs": ["u"], "outputs": ["y"]}
    job_id, fit = run({"data": data, "model": MODEL, "method": method})
    _, margins = run({"model": {"type": "fitted", "job": job_id}, "method": MARGINS})
    summaries = {name: fit["parameters"][name] for name in ("b1", "f1")}
    summaries |= {name: margins[name] for name in ("gain_margin", "phase_margin")}
    return summaries, margins["probability_met"]


def by_integration(u, y):
    """Return the same quantities at the points of a Fibonacci lattice that the data allow.

    The posterior is flat on those points, and for this loop the margins have a closed form.
    """
    i = np.arange(5_000_000)
    b, f = 0.5 * i / len(i), -1 + 0.5 * (i * (np.sqrt(5) - 1) / 2 % 1)
    output = np.zeros(len(i))
    for now, measured in zip(u, y, strict=True):
        kept = np.abs(measured - output) <= BOUND
        b, f, output = b[kept], f[kept], output[kept]
        output = b * now - f * output
    # |L| = 1 is a quadratic equation in cos ω.
    square, linear = -4 * f, 4 * f - 2 * (1 + f**2) + 7.6 * b**2
    constant = 2 * (1 + f**2) - 7.61 * b**2
    cosine = (-linear - np.sqrt(linear**2 - 4 * square * constant)) / (2 * square)
    z = np.exp(1j * np.arccos(cosine))
    phase = np.degrees(np.angle(-b * (2 * z - 1.9) / ((z - 1) * (z + f))))
    gain = (1 - f) / (1.95 * b)
    points = {"b1": b, "f1": f, "gain_margin": gain, "phase_margin": phase}
    return points, np.mean((gain >= 3.7) & (phase >= 95))


def draw(posterior, points, asymptotic, file):
    from matplotlib.figure import Figure

    truth = {"b1": 0.2, "f1": -0.8, "gain_margin": 4.615, "phase_margin": 101.45}
    figure = Figure(figsize=(8, 5), layout="constrained")
    for axes, name in zip(figure.subplots(2, 2).flat, truth, strict=True):
        mean, std = asymptotic[name]["value"], asymptotic[name]["std"]
        x = mean + std * np.linspace(-3, 3, 200)
        gaussian = np.exp(-0.5 * ((x - mean) / std) ** 2) / (std * np.sqrt(2 * np.pi))
        axes.hist(points[name], 40, density=True, color="0.85", label="numerical integration")
        axes.plot(posterior[name]["density"]["x"], posterior[name]["density"]["y"], label="MCMC")
        axes.plot(x, gaussian, "-.", label="PE, asymptotic")
        axes.axvline(truth[name], color="k", linewidth=0.8, label="true plant")
        axes.set(xlabel=name.replace("_", " "), yticks=[])
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=4)
    figure.savefig(file, dpi=90)


def main(url, file):
    u, y = record(seed=0)
    with httpx.Client(base_url=url, timeout=120) as http:
        posterior, met = by_service(http, u, y, {"type": "mcmc", "draws": 25_000})
        asymptotic, met_asymptotically = by_service(http, u, y, {"type": "pe"})
    points, met_exactly = by_integration(u, y)
    print(f"{'':14}{'MCMC':>19}{'integration':>19}{'PE':>19}")
    for name, values in points.items():
        exact = {"value": values.mean(), "std": values.std()}
        cells = (
            f"{s['value']:10.4f} ± {s['std']:.4f}"
            for s in (posterior[name], exact, asymptotic[name])
        )
        print(f"{name:14}{''.join(cells)}")
    print(f"{'both are met':14}{met:19.3f}{met_exactly:19.3f}{met_asymptotically:19.3f}")
    draw(posterior, points, asymptotic, file)


if __name__ == "__main__":
    main(*sys.argv[1:])
