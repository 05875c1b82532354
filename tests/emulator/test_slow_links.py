"""The emulator judges a slow link as the server does."""

import pytest

from edge_sdk.errors import EdgefedError
from edge_tools.emulator import Kind, Profile
from tests import toy
from tests.emulator.helpers import population, run


@pytest.mark.parametrize("aggregation", ["pairwise", "plain"])
@pytest.mark.parametrize("link", ["download_mbps", "upload_mbps"])
def test_a_transfer_outlasts_the_deadlines_only_at_32_kbits_or_more(aggregation, link):
    plan = toy.plan(8000, cohort=3, aggregation=aggregation, training_deadline=20, phase_deadline=20)

    def one_round(mbps):
        return next(run(plan, population(3), fleet=Profile((Kind(**{link: mbps}),)), rounds=1, masked=False))

    assert one_round(0.033).contributors == 3
    with pytest.raises(EdgefedError, match="only 0 devices"):
        one_round(0.016)
