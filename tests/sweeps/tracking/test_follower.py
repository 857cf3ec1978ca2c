"""The process that writes MLflow starts before the data is read, so it may be sent away again."""

from sweeps.store.folder import SweepFolder
from sweeps.tracking.address import TrackingAddress
from sweeps.tracking.follower import Follower


def test_it_writes_nothing_for_a_sweep_that_never_begins(tmp_path):
    with Follower(SweepFolder(tmp_path / "refused"), TrackingAddress.embedded(tmp_path)) as follower:
        assert follower.wait() is None
    assert not list(tmp_path.iterdir())
