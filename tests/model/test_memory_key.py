"""`migrate = "memory"` in a mesh file."""

import pytest

from meshctl.model.errors import BadInput
from meshctl.model.keys import needs_of, without_needs
from meshctl.model.program_input import parse_program
from meshctl.model.spec import Spec


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"lockstep": True, "group_size": 2}, "lockstep.*between the ranks"),
        ({"gpus": 1}, "gpus.*on a GPU"),
        ({"image": "debian"}, "image.*container"),
        ({"ports": {"http": "auto"}}, "ports.*keeps its ports"),
    ],
)
def test_what_cannot_be_in_a_checkpoint_is_refused(keys, cause):
    with pytest.raises(BadInput, match=cause):
        parse_program("p", {"command": ["run"], "migrate": "memory"} | keys)


def test_only_that_value_needs_a_later_keeper():
    spec = Spec(("run",), migrate="memory")
    assert (needs_of(spec), spec.keys_to_honour, spec.fixed_state_path) == (("keeper.memory",), ("memory",), "/state")
    assert needs_of(without_needs(spec)) == ()
    assert without_needs(old := Spec(("run",), migrate="never")) == old and needs_of(old) == ()
