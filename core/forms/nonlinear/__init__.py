"""The nonlinear form: any `core.language.model.Model` on data.

Compile the model, not the algorithm: each module derives the few functions that it needs from the
model's graph, and kernels that serve every model call them by address. `form.Nonlinear` is the way
in. Arrays of particles or of paths have lanes on their last axis.
"""
