"""Write heater.csv, the simulated record that the manual uses.

The plant has a gain of 0.6 °C per percent, a time constant of 40 s and a dead time of 4 s. The room
is at 21 °C, and the sensor's noise is 0.2 °C.
"""

from pathlib import Path

import numpy as np
from scipy.signal import lfilter

rng = np.random.default_rng(1)
step, pole = 2.0, np.exp(-2.0 / 40.0)
heater = np.repeat(10 * rng.integers(0, 11, 30), 20)
temp = 21 + lfilter([0, 0, 0, 0.6 * (1 - pole)], [1, -pole], heater) + rng.normal(0, 0.2, 600)
rows = (f"{step * k:g},{heater[k]},{temp[k]:.2f}\n" for k in range(600))
text = "time,heater,temp\ns,%,°C\n" + "".join(rows)
Path(__file__).with_suffix(".csv").write_text(text, encoding="utf-8")
