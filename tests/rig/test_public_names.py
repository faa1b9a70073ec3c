import inspect
from importlib import import_module

import pytest

from psom import rig


@pytest.mark.parametrize("name", rig.__all__)
def test_every_public_name_is_documented(name):
    assert getattr(rig, name).__name__ == name
    assert inspect.getdoc(getattr(rig, name))


@pytest.mark.parametrize("name", ["fit", "locate"])
def test_a_module_does_not_hide_the_function_of_its_name(name):
    module = import_module(f"psom.rig.{name}")
    assert getattr(rig, name) is getattr(module, name)
