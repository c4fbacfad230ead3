"""An argument of the wrong type is refused by its name, also where Python would take it for something else."""

import control as ct
import pytest

import iqc_control as iqc

WRONG = ["False", {"a": 1}, 1j, True]


@pytest.mark.parametrize("value", WRONG)
@pytest.mark.parametrize(
    "name", ["sector", "interval", "growth", "delay", "rate", "period", "norm", "copies", "device"]
)
def test_facts(name, value):
    with pytest.raises(TypeError, match=name):
        iqc.Facts(**{name: value})


@pytest.mark.parametrize("value", WRONG)
def test_devices_signs_and_classes_of_terms(value):
    with pytest.raises(TypeError, match="limit"):
        iqc.DeviceForm(value)
    with pytest.raises(ValueError, match="sign"):
        iqc.Feedback(ct.tf(1, [1, 1]), iqc.Sector(0, 1), value)
    with pytest.raises(TypeError, match="classes"):
        iqc.algorithms.sag(9, 1, 10, 0.005, classes=value)


def test_true_is_no_plant_seed_or_shape():
    loop = iqc.Feedback(ct.ss(1, 1, -2, 0), iqc.Saturation(1))
    calls = {"G": lambda x: iqc.Feedback(x, []), "seed": lambda x: loop.sample(1, x), "shape": loop.region}
    for name, call in calls.items():
        with pytest.raises(TypeError, match=f"{name} must be .*, not True"):
            call(True)
    with pytest.raises(TypeError, match=r"shape must be .*, not \[True\]"):
        loop.region(shape=[True])


@pytest.mark.parametrize("args", [(True,), ([[True]], 1, 1, 0), (-iqc.Parameter(1, 2, name="a"), 1, 1, True)])
def test_true_is_no_matrix_or_coefficient(args):
    with pytest.raises(TypeError, match="cannot be True"):
        iqc.ss(*args)
    with pytest.raises(TypeError, match="cannot be True"):
        iqc.tf([1, 2], True)
