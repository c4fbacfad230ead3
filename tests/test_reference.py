"""The public names: those of release 0.1.0 still exist, and each callable has a full docstring."""

import inspect
import pkgutil
import re

import pytest

import iqc_control as iqc

# What the manual of release 0.1.0 shows. Programs that follow it use these names, so none may go.
SHOWN = {
    "iqc_control": """Basis Block Certificate Constraint Deadzone Delay Dynamics FactorizationError Feedback Gradient
        JumpSystem Multiplier NormBounded Parameter Periodic PiecewiseLinear Polytope RateLimit Result Saturation
        Schedule Sector SlopeRestricted Sweep Witness feedback interconnect load ss sweep tf""",
    "iqc_control.algorithms": """Cyclic FiniteSum JumpSystem Stochastic Terms Tuning admm douglas_rachford first_order
        gradient_descent heavy_ball iag nesterov proximal_gradient sag saga sampled sgd triple_momentum tune""",
    "iqc_control.plots": "Costs Envelope bound costs decay envelope nyquist plot region sweep tightness",
    "iqc_control.blocks.contract": "check_block",
    "iqc_control.signals": "Signals",
    "iqc_control.Feedback": """G analyze at delta gain h2 margin nominal nonlinear_system peak rate region sample
        simulate""",
    "iqc_control.Result": """attained bound certificate certified details ellipsoid loop question reason rejected save
        verify witness""",
    "iqc_control.Certificate": "A B P Q auxiliary claim decay multipliers rho values verify",
    "iqc_control.Witness": "frequency named simulate system values",
    "iqc_control.Block": """ball centre draw freedom grown inputs member name nominal_member nv nw outputs pace radius
        state_iqcs system""",
    "iqc_control.signals.Signals": "at_any_time claim dv filter lifted on_jump unknown_signal",
    "iqc_control.Multiplier": """M decay derivative dt factors frequency_response from_descriptor from_factors game hard
        holds_at is_pn j_spectral nv nw plot psi rho scaled split""",
    "iqc_control.multipliers.game.Game": "K X lower nash_inputs upper",
    "iqc_control.Basis": "anticausal lags poles step",
    "iqc_control.Sweep": "attained axes bound certified errors interrupted outcomes point",
    "iqc_control.Schedule": "at period times values",
    "iqc_control.JumpSystem": "analyze rate",
    "iqc_control.algorithms.FiniteSum": "analyze c rate",
    "iqc_control.algorithms.Cyclic": "analyze rate",
    "iqc_control.algorithms.Stochastic": "analyze closed_form error_bound floor rate",
    "iqc_control.algorithms.Tuning": "momentum result step",
    "iqc_control.plots.Envelope": "certificate constant decay rho",
    "iqc_control.plots.Costs": "bound factor shrunk",
}

# Users get these from a call, and do not construct them.
RETURNED = [
    "Certificate",
    "Costs",
    "Cyclic",
    "Design",
    "Envelope",
    "FactorizationError",
    "FiniteSum",
    "Lyapunov",
    "MethodLoop",
    "Randomized",
    "Result",
    "Stochastic",
    "Sweep",
    "Tuning",
    "Witness",
    "WrittenMethod",
]

# Users call the methods of these. Those of Block and Signals are for the author of a block, who has a page of its own.
USED = [
    *(
        f"iqc_control.{name}"
        for name in ["Certificate", "Feedback", "JumpSystem", "Multiplier", "Result", "Sweep", "Witness"]
    ),
    *(
        f"iqc_control.algorithms.{name}"
        for name in ("Cyclic", "FiniteSum", "Randomized", "Stochastic", "WrittenMethod")
    ),
    "iqc_control.multipliers.game.Game",
]


@pytest.mark.parametrize("home", SHOWN)
def test_every_name_of_the_first_manual_exists(home):
    found = pkgutil.resolve_name(home)
    fields = {name for base in getattr(found, "__mro__", ()) for name in inspect.get_annotations(base)}
    assert [name for name in SHOWN[home].split() if not (hasattr(found, name) or name in fields)] == []


def public_callables():
    names = [f"{module.__name__}.{name}" for module in (iqc, iqc.algorithms, iqc.plots) for name in module.__all__]
    names += ["iqc_control.blocks.contract.check_block"]
    for home in USED:
        own = (name for name, value in vars(pkgutil.resolve_name(home)).items() if name[0] != "_")
        names += [f"{home}.{name}" for name in own if inspect.isroutine(pkgutil.resolve_name(f"{home}.{name}"))]
    return [name for name in names if callable(pkgutil.resolve_name(name))]


def sections(docstring):
    """The text under each numpydoc heading."""
    parts = re.split(r"^(\w[\w ]*)\n-{3,}\n", docstring, flags=re.MULTILINE)
    return dict(zip(parts[1::2], parts[2::2], strict=True))


@pytest.mark.parametrize("name", public_callables())
def test_a_public_callable_is_documented(name):
    thing = pkgutil.resolve_name(name)
    assert thing.__doc__ and not thing.__doc__.startswith(f"{thing.__name__}(")
    if inspect.isclass(thing) and thing.__name__ in RETURNED:
        return
    found, signature = (
        sections(inspect.cleandoc(thing.__doc__) + "\n"),
        inspect.signature(thing.__init__ if inspect.isclass(thing) else thing),
    )
    entries = re.findall(r"^(\S[^:\n]*)", found.get("Parameters", "") + found.get("Other Parameters", ""), re.MULTILINE)
    described = set(re.findall(r"\w+", " ".join(entries)))
    if inspect.isclass(thing) and issubclass(thing, iqc.Block) and thing is not iqc.Block:
        described |= {"name", "inputs", "outputs", "labels"}  # Block describes them
    missing = [f"the parameter {p}" for p in signature.parameters if p not in {*described, "self"}]
    if not inspect.isclass(thing) and signature.return_annotation not in (None, "None") and "Returns" not in found:
        missing.append("Returns")
    if ">>>" not in found.get("Examples", ""):
        missing.append("Examples")
    assert not missing, f"the docstring lacks {', '.join(missing)}"
