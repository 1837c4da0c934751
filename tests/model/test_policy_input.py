import pytest
from msgspec.structs import asdict, replace

from meshctl.model.errors import BadInput
from meshctl.model.meshfile import check_policy, parse_policy, parse_settings
from meshctl.model.policy import Policy


def test_every_key_takes_its_own_default():
    assert replace(Policy(), **parse_policy(asdict(Policy()))) == Policy()


def test_settings_hold_only_the_keys_given():
    pairs = ["hold=1m", "dwell=5", "min_gain = 0.5", "moves_per_min=0", "compact=OFF", "copy_rate=50MiB/s"]
    expected = {"hold": 60, "dwell": 5, "min_gain": 0.5, "moves_per_min": 0, "compact": None, "copy_rate": 50 * 2**20}
    assert parse_settings(pairs) == expected


@pytest.mark.parametrize(
    ("pairs", "message"),
    [
        ("hold", "expected KEY=VALUE"),
        ("hold=1s hold=2s", "'hold' is given twice"),
        ("dwel=1s", "policy.dwel: unknown key (did you mean 'dwell'?)"),
        ("tick=0", "policy.tick: '0' is below the least, 10ms"),
        ("min_gain=nan", "policy.min_gain: expected a finite number"),
        ("min_gain=25%", "policy.min_gain: expected a plain number"),
        ("owner_cpu=50", "policy.owner_cpu: '50' is above the most, 1"),
        ("max_in_flight=1.5", "policy.max_in_flight: expected a whole number"),
        ("compact=never", '(or write "off")'),
        ("lease=1.9s", "policy.lease: 1.9s is below 2s"),
        ("fence=1s", "policy.fence: 1s must be over 1s"),
        ("fence=5s replace_after=5s", "policy.replace_after: 5s must be longer than fence (5s)"),
    ],
)
def test_a_bad_setting_names_its_key_and_cause(pairs, message):
    with pytest.raises(BadInput) as caught:
        parse_settings(pairs.split())
    assert message in str(caught.value)


def test_one_key_is_judged_against_the_policy_it_joins():
    change = parse_settings(["fence=10s"])
    check_policy(replace(Policy(replace_after=11), **change))
    with pytest.raises(BadInput, match=r"4s must be longer than fence \(10s\)"):
        check_policy(replace(Policy(), **change))
