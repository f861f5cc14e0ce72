"""What a job returns. Fields that do not apply are left out; NaN is written as null."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

from core.schema.models import AnyStructure

Value = float | None
Values = list[Value]
Level = Literal["good", "caution", "unusable"]
ProfileEnd = Literal["closed", "bound", "open", "unfinished"]


class Part(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True, ser_json_inf_nan="null")


class Density(Part):
    x: Values
    y: Values


class Summary(Part):
    """An estimate with its 95% interval. Over draws, `value` is the mean."""

    value: Value
    std: Value
    """Null where the data do not determine the quantity."""
    interval: tuple[Value, Value] | None
    fixed: bool = False
    median: Value = None
    density: Density | None = None
    mcse: Value = None
    ess_bulk: Value = None
    ess_tail: Value = None
    r_hat: Value = None


class Band(Part):
    """A curve with its pointwise standard deviation and 95% band."""

    value: Values
    std: Values | None = None
    lower: Values | None = None
    upper: Values | None = None


class Curve(Band):
    """A static nonlinearity at the points `x`, which span what the data visit."""

    type: str
    x: Values


class Nonlinearities(Part):
    """By channel: from an input to the linear block, and from the linear block to an output."""

    inputs: dict[str, Curve]
    outputs: dict[str, Curve]


class Covariance(Part):
    names: list[str]
    matrix: list[Values]


class Criteria(Part):
    aic: Value
    aicc: Value
    bic: Value
    fpe: Value
    parameters: int
    """The number of identifiable parameters that the criteria charge for."""
    observations: int


class Score(Part):
    """Fits are 100(1 - ‖y - ŷ‖/‖y - ȳ‖)."""

    simulation: Value
    prediction: Value
    """One step ahead, or `horizon` steps in a `predict` job."""
    naive: Value
    """Of repeating the last sample."""
    simulation_rmse: Value
    prediction_rmse: Value


class Fits(Part):
    estimation: dict[str, Score] | None = None
    validation: dict[str, Score] | None = None


class CorrelationTest(Part):
    lags: list[int]
    correlation: Values
    band: Value
    """Each correlation lies within ± this with probability 0.99 if the model is right."""
    p_value: Value
    passed: bool


class ResidualTests(Part):
    whiteness: CorrelationTest
    independence: dict[str, CorrelationTest]
    """By input. A positive lag pairs a residual with an earlier input."""
    passed: bool


class _Matrices(Part):
    A: list[Values]
    B: list[Values]
    C: list[Values]
    D: list[Values]
    sample_time: float
    input_offset: Values
    output_offset: Values


class System(_Matrices):
    """x' = A x + B (u - input_offset), y = C x + D (u - input_offset) + output_offset."""

    initial_state: Values
    """That of the simulation of the first experiment."""


class DelayedSystem(_Matrices):
    """The same plant as `system`, with its delays kept apart and not written out as states."""

    delays: list[list[int]]
    """By output and input: the rows by which that channel lags the one that the matrices give."""


class Continuous(Part):
    """dx/dt = A x + B u, y = C x + D u, for deviations from the levels of `system`."""

    A: list[Values]
    B: list[Values]
    C: list[Values]
    D: list[Values]
    dead_times: list[Values]
    """By output and input: the time by which that channel lags the one that the matrices give."""
    poles: list[tuple[Value, Value]]
    """In s, as real and imaginary parts, slowest first."""


class Message(Part):
    code: str
    message: str


class Verdict(Part):
    level: Level
    """`good`: use the model and its intervals with no person looking. `caution`: use it once a
    person has read the warnings. `unusable`: do not use it."""
    summary: str
    """One plain sentence."""


class Timing(Part):
    compile_seconds: float
    compute_seconds: float
    """The estimator: its start, warm-up and iterations, summed over chains."""
    summary_seconds: float


class Sampling(Part):
    """What an MCMC job ran. Counts of iterations and draws are for each chain."""

    sampler: Literal["metropolis", "gibbs", "nuts", "pmmh", "pgas", "smc", "direct"]
    chains: int
    warmup: int
    draws: int
    thin: int
    particles: int | None
    acceptance: Value
    """Of the random walk or of the NUTS trajectories, after warm-up."""
    independent_acceptance: Value
    divergences: int
    evaluations: int
    """Of the likelihood or its gradient, by all chains after warm-up."""
    ess: Value
    """The least bulk effective sample size of any identifiable quantity."""
    r_hat: Value
    """The largest."""


class PosteriorMode(Part):
    share: float
    """Of the posterior."""
    share_mcse: Value
    parameters: dict[str, Summary]
    """The mean, standard deviation and interval within this mode."""


class Profile(Part):
    """The log-likelihood at `values` of one parameter, with all others at their best."""

    value: Value
    """Where it is highest."""
    interval: tuple[Value, Value]
    """All values that a likelihood-ratio test accepts. An end that was not found is null."""
    ends: tuple[ProfileEnd, ProfileEnd]
    """`closed`: the likelihood has fallen far enough there. `bound`: it has not, but the model's
    range ends. `open`: it never does. `unfinished`: a limit on the work came first."""
    values: Values
    log_likelihood: Values
    threshold: Value
    """The log-likelihood at a closed end."""


class Candidate(Part):
    """A row of the table of an order search."""

    orders: dict[str, int | list[int]]
    parameters: int
    loss: Value
    """The determinant of the prediction errors' covariance, on rows that all candidates share."""
    aic: Value
    bic: Value
    """As in `criteria`, from a fit that is rough unless the candidate was chosen."""
    score: Value = None
    """What candidates are ranked by, lowest first: a BIC with prices on slow poles and delays."""
    model: AnyStructure | None = None
    """The whole of a rival that `auto` tried."""
    focus: str | None = None
    """Given where `auto` went on to rank by simulation: `score` then grows with its errors."""


class Output(Band):
    """A simulated or predicted output. The band is that of a measurement: model error and noise."""

    model_std: Values | None = None
    """The part of `std` that comes from the parameters and a fitted initial state."""


class FrequencyChannel(Part):
    magnitude: Band
    phase: Band
    """In degrees, unwrapped."""


class FrequencyResponse(Part):
    frequencies: Values
    """In radians per unit of time."""
    channels: dict[str, dict[str, FrequencyChannel]]
    """By output, then by input."""


class Resonance(Part):
    """A peak of a spectrum that stands clear of its band."""

    output: str
    input: str
    frequency: float
    """In radians per unit of time."""
    magnitude: float
    damping: Value
    """From the peak's width at half its power; null if the frequencies are too far apart to
    tell."""


class StepResponse(Part):
    time: Values
    channels: dict[str, dict[str, Band]]
    """By output, then by input."""


class TunedController(Part):
    """K = kp (1 + 1/(ti s) + td s/(1 + td s/filter)), for u = K (r - y); `margins` takes it."""

    kp: float
    ti: float
    td: float
    filter: float


class ClosedLoop(Part):
    """Responses to unit steps under the tuned controller, with the 95% limits of the draws."""

    time: Values
    setpoint: Band
    """The output, after a step in its set point."""
    control: Band
    """The plant's input, after that step."""
    disturbance: Band
    """The output, after a step that is added to the plant's input."""


class Integration(Part):
    """How rates were integrated: by equal Runge-Kutta steps, by matrix exponentials, or by a stiff
    solver that controls its error."""

    method: Literal["runge_kutta", "exact", "adaptive"]
    substeps: int
    """The equal parts into which a row was cut."""


class Comparison(Part):
    """One output, thinned to a few thousand rows among which are its peaks."""

    rows: list[int]
    """Counted from 0 over all experiments, end to end."""
    times: Values | None = None
    """Of those rows, from 0 in each experiment, if rows were not evenly spaced."""
    measured: Values
    simulated: Values
    predicted: Values


class Overlay(Part):
    """The response that the data show, at the frequencies where they show one, rounded."""

    frequencies: Values
    magnitude: Band
    phase: Values
    """In degrees, within half a turn of the model's."""


class Plots(Part):
    """What the report of an estimation draws, to about six digits."""

    estimation: dict[str, Comparison]
    validation: dict[str, Comparison] | None = None
    frequency_response: FrequencyResponse | None = None
    spectrum: dict[str, dict[str, Overlay]] | None = None
    """By output, then by input: the points to lay over `frequency_response`."""
    step_response: StepResponse | None = None
    measured_responses: dict[str, dict[str, dict[str, Overlay]]] | None = None
    """Of a fit to frequency responses: by `estimation` or `validation`, output and input."""
    zeros: list[tuple[Value, Value]] | None = None
    """The finite transmission zeros of a plant with as many inputs as outputs."""


class StateTrack(Part):
    """A state in each row, with the rows of all experiments end to end; null while unknown."""

    mean: Values
    std: Values


class Channels(Part):
    inputs: list[str]
    outputs: list[str]
    sample_time: float


class Result(Part):
    verdict: Verdict | None = None
    source: str | None = None
    """The ID of the fit that an analysis rests on."""
    model: AnyStructure | None = None
    """The structure that was used, with any search resolved."""
    channels: Channels | None = None
    equation: str | None = None
    algorithm: str | None = None
    """What the method chose to run."""
    algorithm_reason: str | None = None
    """Why it chose that."""
    integration: Integration | None = None
    uncertainty: Literal["asymptotic", "draws", "none"] | None = None

    parameters: dict[str, Summary] | None = None
    covariance: Covariance | None = None
    derived: dict[str, Summary] | None = None
    """Quantities that do not depend on a state basis: gains, poles, the innovation covariance."""
    log_likelihood: Value = None
    log_likelihood_mcse: Value = None
    """The Monte Carlo standard error of a log-likelihood that particles have estimated."""
    log_evidence: Value = None
    """From the sampler `smc`: the log of the likelihood's mean over the priors."""
    log_evidence_mcse: Value = None
    criteria: Criteria | None = None
    fit: Fits | None = None
    validations: list[dict[str, Score]] | None = None
    """The fit of each validation experiment, if there are several. `fit` pools them."""
    response_errors: dict[str, dict[str, dict[str, Value]]] | None = None
    """Of a fit to frequency responses H: ‖H - G‖/‖H‖ over the lines, by `estimation` or
    `validation`, output and input."""
    residuals: dict[str, ResidualTests] | None = None
    """By output, on the estimation data."""
    system: System | None = None
    """Left out if a delay is over 500 rows and the delays would make over 1,000 states."""
    delayed_system: DelayedSystem | None = None
    poles: list[tuple[Value, Value]] | None = None
    continuous: Continuous | None = None
    """The plant of a model in continuous time, of which `system` is the sampled form."""
    nonlinearities: Nonlinearities | None = None
    operating_point: dict[str, float] | None = None
    """The inputs at which a nonlinear plant has its gains, responses and margins."""
    search: list[Candidate] | None = None
    """The orders tried, best first."""
    converged: bool | None = None
    termination: Literal["converged", "stalled", "max_iterations", "max_seconds"] | None = None
    """How an estimation ended: at an optimum, with no way on from elsewhere, or at a limit."""
    iterations: int | None = None
    trace: dict[str, Values] | None = None
    sampling: Sampling | None = None
    modes: list[PosteriorMode] | None = None
    """Each distinct mode of the posterior, the heaviest first."""
    priors: dict[str, str] | None = None
    """The prior of each parameter that was drawn, whether given or default."""
    profiles: dict[str, Profile] | None = None
    """Of a `profile` job, by parameter."""

    times: Values | None = None
    """Of the rows of `outputs` and `states`, from 0 in each experiment, if not evenly spaced."""
    outputs: dict[str, Output] | None = None
    """By name, with the rows of all experiments end to end."""
    states: dict[str, StateTrack] | None = None
    score: dict[str, Value] | None = None
    """The gradient of the log-likelihood, by parameter."""
    frequency_response: FrequencyResponse | None = None
    resonances: list[Resonance] | None = None
    impulse_response: StepResponse | None = None
    """Of an `impulse_response` model: the response to an input of 1 in one row."""
    coherence: dict[str, Values] | None = None
    """By output, at the frequencies of a `spectrum`: the share of its power that is a linear
    response to the inputs."""
    noise_spectrum: dict[str, Band] | None = None
    """By output, at the same frequencies. White noise has its variance times the sample time."""
    distortion_spectrum: dict[str, Values] | None = None
    """The same of what repeats with periodic inputs, and yet is no linear response to them."""
    step_response: StepResponse | None = None
    controller: TunedController | None = None
    """Of a `tune` job; null if no controller meets the requirements."""
    closed_loop: ClosedLoop | None = None
    gain_margin: Summary | None = None
    """A ratio. The value of a margin that does not exist is null."""
    lower_gain_margin: Summary | None = None
    phase_margin: Summary | None = None
    """In degrees; negative for an unstable loop."""
    delay_margin: Summary | None = None
    """In the unit of the sample time."""
    peak_sensitivity: Summary | None = None
    probability_stable: Value = None
    probability_met: Value = None
    values: dict[str, Summary] | None = None
    """Of a `functional` job, by name."""
    plots: Plots | None = None

    warnings: list[Message] = []
    notes: list[Message] = []
    """Choices made for the user that are no cause for concern."""
    timing: Timing | None = None
    seed: int | None = None
    versions: dict[str, str] | None = None

    def to_json(self) -> str:
        return self.model_dump_json(exclude_unset=True)
