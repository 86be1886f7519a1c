import pytest

from raygge.data.info import DataInfo
from raygge.installation import find
from raygge.methods import METHODS
from raygge.search.space_file import SpaceFile


@pytest.mark.parametrize("preset", ["paper", "small"])
@pytest.mark.parametrize("name", METHODS)
def test_each_method_ships_a_valid_space_that_holds_its_defaults(tiny, name, preset):
    space = SpaceFile(find("space", name), [preset], {}, DataInfo.of(tiny))
    defaults, outside = space.defaults()
    assert outside == []
    assert space.config(defaults) == space.config({})
    assert space.config(defaults).method.name == name
