import pytest


@pytest.fixture(params=["batches", "tf_dataset"])
def read(request):
    """Each reader in turn, as a function from a dataset and arguments to a list of NumPy batches."""

    def read(data, *args, **options):
        if request.param == "tf_dataset" and not (args or data.label or {"label", "split"} & options.keys()):
            options = {"shuffle": True} | options  # which it must then be told
        batches = getattr(data, request.param)(*args, **options)
        found = list(batches if request.param == "batches" else batches.as_numpy_iterator())
        assert len(found) == len(batches)
        return found

    return read
