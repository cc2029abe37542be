"""A file of ids or classes, however it was saved, is never taken as a value or misread."""

from pathlib import Path

import numpy as np
import pytest

import yt8m_grain as yt

pytestmark = pytest.mark.filterwarnings("error")


def kept(config, **settings):
    rows = yt.collect(yt.load(config(include_video_id=True, feature_names=[], **settings)))
    return [id.decode() for id in rows["video_ids"].ravel()]


def saved(tmp_path, text, name="list.csv"):
    (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return str(tmp_path / name)


@pytest.mark.parametrize("name", ["list.csv", "a,b.TXT", "list"])
@pytest.mark.parametrize(
    "text",
    [
        "v002\nv011\n",
        "id\nv002\nv011",
        "sep=,\nOur held-out videos\n\nv002\nv011",
        "v002,1\nv011,0\n",
        "v002,v011\n",
        '"v002"\r\n"v011"\r\n',
        "\ufeffsep=;\r\nHeld out;\r\n;\r\nNote;Video ID\r\nx, y;v002\r\n\r\n;v011\r\n",
        "id\tnote\nv002\tok\nv011\tok\n",
        ",0\n0,v002\n1,v011\n",
        ",id\n0,b'v002'\n1,b'v011'\n",
        ",score\nv002,1\nv011,2\n",
        "# Segments csv created Sun Mar  5\n# num_ytids=2, num_segs=2\n"
        "# YTID, start_seconds, end_seconds, positive_labels\n"
        'v002, 30.000, 40.000, "/m/09x0r,/t/dd00088"\nv011, 0.000, 10.000, "/m/012xff"\n',
    ],
)
def test_any_table_of_ids_chooses_its_videos(config, tmp_path, text, name):
    assert kept(config, include_ids=saved(tmp_path, text, name)) == ["v002", "v011"]


def test_files_and_ids_can_be_listed_together(config, tmp_path):
    files = saved(tmp_path, "id\nv002\n"), Path(saved(tmp_path, "v011\n", "b.txt"))
    assert kept(config, include_ids=[*files, "v001"]) == ["v001", "v002", "v011"]


def test_an_empty_file_is_refused(config, tmp_path):
    with pytest.raises(yt.DataError, match="is empty"):
        kept(config, exclude_ids=saved(tmp_path, "\n", "none.txt"))


def test_the_real_hold_out_is_left_out(real, converted):
    path = converted("yt8m-2018-video/validate0000*")
    config = yt.DataConfig(path, 8, exclude_ids=str(real / "odd/held_out.csv"))
    assert yt.load(config).rows_per_epoch == 281


@pytest.mark.parametrize("option", ["exclude_ids", "classes", "require_classes"])
@pytest.mark.parametrize("name", ["gone.csv", Path("gone"), "gone.xlsx"])
def test_a_missing_file_is_an_error(config, option, name):
    with pytest.raises(yt.DataError, match="gone"):
        yt.load(config(**{option: name}))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,name\n1,v002\n2,v011\n", "None of the 2 .* such as '1'.* the header `id`"),
        ("cat,v002\ndog,v011\n", "such as 'cat'.* the header `id`"),
        ("id\nv002\n".encode("utf-16"), "Save it as UTF-8"),
        ("id\nv002\n".encode("utf-16-le"), "Save it as UTF-8"),
    ],
)
def test_a_table_that_would_be_misread_is_refused(config, tmp_path, text, message):
    with pytest.raises(yt.DataError, match=message):
        yt.load(config(exclude_ids=saved(tmp_path, text)))


def test_an_id_that_a_spreadsheet_ruined_is_refused(config, tmp_path):
    with pytest.raises(yt.DataError, match=r"#NAME.*a spreadsheet"):
        yt.load(config(exclude_ids=saved(tmp_path, "#NAME?\nv002\n")))


def test_an_id_that_looks_like_a_file_is_an_id(tmp_path):
    dataset = yt.write([{"id": f"{n}.npy", "x": [1.0]} for n in range(3)], tmp_path)
    assert yt.load(yt.DataConfig(dataset, 2, exclude_ids=["1.npy", "7.npy"])).rows_per_epoch == 2


NAMES = yt.Vocabulary(
    {7: "Male speech, man speaking", 3: "Dog", 4: "Cat", 5: "Dog, Cat"}, {"/m/d": 3}
)


@pytest.mark.parametrize(
    "text",
    [
        "Index\n7\n3\n",
        "7\n3",
        "7,3\n",
        "Our classes\n7.0\n3.0\n",
        ",Index,Name\n0,7,x\n1,3,y\n",
        "7;Speech\n3;Dog\n",
        "Male speech, man speaking\ndog\n",
        'Name\n"Male speech, man speaking"\n/m/d\n',
    ],
)
def test_any_table_of_classes_gives_them_in_order(config, tmp_path, text):
    assert yt.load(config(classes=saved(tmp_path, text), vocabulary=NAMES)).classes.tolist() == [
        7,
        3,
    ]


def test_the_real_segment_classes_come_from_their_file(real, config):
    path = real / "vocabulary/segment_label_ids.csv"
    classes = yt.load(config(classes=str(path), num_classes=3862)).classes
    assert classes.tolist() == np.loadtxt(path, int, skiprows=1).tolist()


def test_a_comma_in_a_name_does_not_split_it(config):
    def classes(given):
        return yt.load(config(classes=given, vocabulary=NAMES)).classes.tolist()

    assert classes("cat,Male speech, man speaking, 9") == [4, 7, 9]
    assert classes("Dog, Cat;") == [5] and classes(["Dog", "Cat"]) == classes("Dog;Cat") == [3, 4]
    with pytest.raises(yt.DataError, match=r"'Dog, Cat' could be several classes"):
        classes("Dog, Cat")


def test_a_vocabulary_with_two_indices_is_refused(real):
    with pytest.raises(yt.DataError, match=r"Two columns .* 'label_id' and 'index'"):
        yt.Vocabulary.from_csv(real / "odd/reset_index_vocabulary.csv")
