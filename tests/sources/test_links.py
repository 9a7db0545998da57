"""A file gives its rows once, however many symbolic links lead to it."""

import shutil

import pytest

from tests.promises.commands import lines, manifest, run


class Place:
    def __init__(self, root):
        self.root, self.dataset = root, root / "dataset"

    def put(self, name, *values):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text("n,v\n" + "".join(f"{value},x\n" for value in values))

    def link(self, name, target):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).unlink(missing_ok=True)
        (self.root / name).symlink_to(target)

    def convert(self, *sources, flags=(), spec=None):
        """Give the dataset's values afterwards."""
        if spec:
            (self.root / "spec.yaml").write_text(spec)
            flags = (*flags, "--spec", self.root / "spec.yaml")
        run("convert", *(self.root / source for source in sources), "--to", self.dataset, *flags)
        return sorted(row["n"] for row in lines("cat", self.dataset))

    def names(self):
        uris = (source["uri"] for source in manifest(self.dataset)["sources"])
        return sorted(uri.removeprefix(f"{self.root}/") for uri in uris)


@pytest.fixture
def place(tmp_path):
    made = Place(tmp_path)
    made.put("uploads/2026/a.csv", 1, 2)
    return made


@pytest.mark.parametrize(
    "links",
    [
        {"uploads/current": "2026"},
        {"uploads/0-first": "2026"},
        {"uploads/2026/0.csv": "a.csv", "uploads/z.csv": "2026/0.csv"},
        {"uploads/2026/here": ".", "uploads/2026/up": "..", "uploads/2026/far-up": "../.."},
        {
            "uploads/self": "self",
            "uploads/ping": "pong",
            "uploads/pong": "ping",
            "uploads/none.csv": "absent",
        },
    ],
    ids=["folder", "folder that sorts first", "files", "to its own folders", "to nothing"],
)
def test_a_file_is_taken_once_under_its_real_name(place, links):
    place.put("elsewhere/b.csv", 9)
    for name, target in links.items():
        place.link(name, target)
    assert (place.convert("uploads"), place.names()) == ([1, 2], ["uploads/2026/a.csv"])


def test_a_folder_that_only_links_lead_to_is_read_once(place):
    place.put("elsewhere/b.csv", 3)
    place.link("elsewhere/back", "../uploads")
    for name in ("uploads/one", "uploads/two"):
        place.link(name, "../elsewhere")
    assert (place.convert("uploads"), place.names()) == (
        [1, 2, 3],
        ["uploads/2026/a.csv", "uploads/one/b.csv"],
    )


def test_two_patterns_that_reach_one_file(place):
    place.link("other/same.csv", "../uploads/2026/a.csv")
    assert place.convert("other/*.csv", "uploads/*/a.csv") == [1, 2]


def test_a_glob_that_fits_only_the_link_takes_the_file(place):
    place.link("uploads/current", "2026")
    assert place.convert("uploads/cur*/*.csv", "uploads/curr*/a.csv") == [1, 2]


@pytest.mark.parametrize("mode", ["append", "replace"])
@pytest.mark.parametrize("names", [("uploads/2026/a.csv", "in/b.csv"), ("in/b.csv", "uploads/2026/a.csv")])
def test_a_published_file_is_not_added_under_another_name(place, names, mode):
    place.link("in/b.csv", "../uploads/2026/a.csv")
    place.convert(names[0], spec=f"mode: {mode}")
    assert place.convert(names[1]) == place.convert("uploads", "in") == [1, 2]
    assert manifest(place.dataset)["version"] == 1
    place.put("uploads/2026/a.csv", 5, 6, 7)
    assert (place.convert("uploads", "in"), place.names()) == ([5, 6, 7], [names[0]])


def test_an_overwritten_file_that_is_named_by_a_link_replaces_its_rows(place):
    place.convert("uploads")
    place.put("uploads/2026/a.csv", 5, 6, 7)
    place.link("in/b.csv", "../uploads/2026/a.csv")
    assert place.convert("in/b.csv") == [5, 6, 7]


def test_a_link_that_was_moved_on_takes_no_rows_away_from_a_later_upload(place):
    place.link("latest.csv", "uploads/2026/a.csv")
    place.convert("latest.csv")
    place.put("uploads/2026/b.csv", 3)
    place.link("latest.csv", "uploads/2026/b.csv")
    assert place.convert("uploads/2026/b.csv") == [1, 2, 3]


def test_a_removed_file_does_not_come_back_through_a_link(place):
    place.put("uploads/b.csv", 3)
    place.convert("uploads")
    run("remove", place.dataset, place.root / "uploads/2026/a.csv")
    place.link("uploads/current", "2026")
    assert place.convert("uploads") == [3]
    assert place.convert("uploads", flags=["--retake"]) == [1, 2, 3]


@pytest.mark.parametrize("target", ["../dataset", "../dataset/shards", "../dataset/latest.json"])
def test_a_link_into_the_dataset_is_no_upload(place, target):
    place.convert("uploads", spec="output: {layout: csv}")
    place.link("uploads/out", target)
    assert (place.convert("uploads"), manifest(place.dataset)["version"]) == ([1, 2], 1)


@pytest.mark.parametrize("mended_by", ["a rebuild", "an overwrite"])
def test_a_file_that_is_published_twice_is_held_once_when_it_is_converted_again(place, mended_by):
    """A copy that then gives way to a link leaves what an earlier release made of the link."""
    shutil.copytree(place.root / "uploads/2026", place.root / "uploads/current")
    place.convert("uploads", spec="allow: {copies: true}")
    shutil.rmtree(place.root / "uploads/current")
    place.link("uploads/current", "2026")
    assert place.convert("uploads") == [1, 1, 2, 2]
    if mended_by == "a rebuild":
        assert place.convert(flags=["--rebuild"]) == [1, 2]
    else:
        place.put("uploads/2026/a.csv", 5, 6, 7)
        assert place.convert("uploads") == [5, 6, 7]
