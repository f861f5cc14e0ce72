# The Silverbox, an electronic Duffing oscillator (Wigren and Schoukens; nonlinearbenchmark.org).
#   sysid fit examples/equations/silverbox.yaml --folder RECORDS
data:
  file: nlb_silverbox_SNLS80mV.csv
  inputs: {u: V1}
  outputs: {y: V2}
  rows: [40650, 105712]
validation:
  - {rows: [105712, 127400], settle: 50}  # Multisine
  - {rows: [100, 40575], settle: 50}      # Arrow
  - {rows: [100, 32100], settle: 50}      # Arrow, within the amplitudes of the data
model:
  type: equations
  # Time is counted in rows. The resonance lies near 0.7 radians a row.
  parameters:
    gain: 0.5
    spring: 0.5
    damping: 0.05
    cubic: 1
    bias: 0
    offset: 0
    skew: 0
    step: 0
    width: 0.01
    tilt: 0
    centre: 0
    f: [0, 0, 0]
    g: [0, 0, 0, 0, 0, 0, 0]
  define:
    duffing: gain*u - spring*x - damping*v - cubic*x^3 + bias
    # A small step in the force, which lowers the damping of small motions.
    crossover: step*tanh((v + tilt*x - centre)/width)
    # Both signals were filtered before sampling, which shifts the harmonics of the cubic.
    inner: v*(f[0]*x^2 + f[1]*x*v + f[2]*v^2)
    outer: g[0]*x^3 + g[1]*x^2*v + g[2]*x*v^2 + g[3]*v^3 + u*(g[4]*x^2 + g[5]*x*v + g[6]*v^2)
  states:
    x:
      initial: normal(0, 1)
      rate: v
    v:
      initial: normal(0, 1)
      rate: duffing + crossover + inner
  outputs:
    y: x + skew*v + outer + offset
  intersample: band_limited
  substeps: 8
method: pe
seed: 0
