import pytest


@pytest.fixture(params=["folder", "bucket"])
def place(request, tmp_path):
    """Where a dataset goes: in a folder, and in the strict loopback bucket."""
    if request.param == "folder":
        return str(tmp_path / "dataset")
    request.getfixturevalue("bucket")
    return "gs://datasets/d"
