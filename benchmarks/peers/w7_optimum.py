"""W7: many starts of fides on AMICI's forward sensitivities, for a differential equation.

The problem is a JSON file. Starts are uniform in the logarithm between the bounds, and the
curvature is the Fisher information, as pyPESTO has it. The compiled model is kept beside AMICI.
"""

import hashlib
import json
import logging
import os
import re
import sys
from pathlib import Path

from common import SEED, emit, main, once

import numpy as np


def as_sbml(problem):
    import libsbml

    model = (document := libsbml.SBMLDocument(3, 2)).createModel()
    values = dict.fromkeys([*problem["parameters"], *problem["define"]], 1.0)
    for name, value in (values | {x: first for x, (first, _) in problem["states"].items()}).items():
        (entry := model.createParameter()).setId(name)
        entry.setValue(float(value))
        entry.setConstant(name in problem["parameters"])
    rates = {x: rate for x, (_, rate) in problem["states"].items()}
    for name, text in (problem["define"] | rates).items():
        rule = model.createRateRule() if name in rates else model.createAssignmentRule()
        rule.setVariable(name)
        rule.setMath(libsbml.parseL3Formula(re.sub(r"\bt\b", "time", text)))
    return libsbml.writeSBMLToString(document)


def compiled(problem):
    import amici

    sbml = as_sbml(problem)
    name = "m" + hashlib.sha256(f"{sbml}{problem['outputs']}".encode()).hexdigest()[:12]
    if not (done := Path(sys.prefix, "models", name, "compiled")).exists():
        # CMake, Ninja and SWIG are in the environment, which has not been activated.
        os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        channels = [
            amici.MeasurementChannel(y, formula=mean, sigma=sd)
            for y, (mean, sd) in problem["outputs"].items()
        ]
        importer = amici.SbmlImporter(sbml, from_file=False)
        importer.sbml2amici(name, done.parent, observation_model=channels)
        done.touch()
    return amici.import_model_module(name, done.parent).get_model()


def run_fides(file, starts):
    import fides
    from amici.sim import sundials

    problem = json.loads(Path(file).read_text())
    model, columns = compiled(problem), problem["columns"]
    model.set_parameter_scale(sundials.ParameterScaling.log10)
    model.set_timepoints(columns["t"])
    solver, data = model.create_solver(), sundials.ExpData(model.get())
    data.set_measurements(np.column_stack([columns[y] for y in problem["outputs"]]).ravel())
    solver.set_sensitivity_order(sundials.SensitivityOrder.first)
    solver.set_sensitivity_method(sundials.SensitivityMethod.forward)
    solver.set_return_data_reporting_mode(sundials.RDataReporting.likelihood)
    logging.disable()
    size = len(problem["parameters"])

    def cost(x):
        data.free_parameters = x
        run = sundials.run_simulation(model, solver, data)
        if run.status != sundials.AMICI_SUCCESS:
            return np.inf, np.zeros(size), np.zeros((size, size))
        return -run.llh, -run.sllh, run.FIM

    def climb(x):
        optimiser = fides.Optimizer(cost, upper, -upper, verbose=logging.CRITICAL)
        try:
            optimiser.minimize(x)
        except RuntimeError:
            return -np.inf
        return -optimiser.fval_min

    upper = np.full(size, problem["bound"])
    points = np.random.default_rng(SEED).uniform(-upper, upper, (starts, size))
    spent, ends = once(lambda: [float(climb(x)) for x in points])
    known = [problem["parameters"][name] for name in model.get_free_parameter_ids()]
    fields = {"cpu_s": spent["cpu"], "ends": ends, "from_known": float(climb(np.log10(known)))}
    emit("W7", "AMICI with fides", ["amici", "fides"], **fields)


if __name__ == "__main__":
    main(run_fides)
