# The heater as a physical model: sysid fit examples/heater.yaml
data:
  file: heater.csv
  inputs: [heater]
  outputs: [temp]
  rows: [0, 400]
validation:
  rows: [400, 600]
model:
  type: equations
  parameters:
    gain: {value: 1, min: 0}
    tau: {value: 20, min: 1}
    room: 20
    noise: {value: 1, min: 1e-3}
  states:
    # Two rows of dead time.
    sent: {initial: 0, next: heater}
    felt: {initial: 0, next: sent}
    rise: {initial: 0, rate: (gain*felt - rise)/tau}
  outputs:
    temp: normal(room + rise, noise)
method: pe
seed: 1
