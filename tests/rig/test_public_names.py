import inspect
import pkgutil

import pytest

from psom import rig


@pytest.mark.parametrize("name", rig.__all__)
def test_every_public_name_is_documented(name):
    assert getattr(rig, name).__name__ == name
    assert inspect.getdoc(getattr(rig, name))


def test_no_module_can_hide_a_function_of_its_name():
    assert not {module.name for module in pkgutil.iter_modules(rig.__path__)} & set(rig.__all__)
